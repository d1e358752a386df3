/*
 * result.h
 *		Results of set-returning functions.
 *
 * Rows go to a tuplestore, which spills to disk past work_mem. Columns are
 * given as the arg_*() values of catalog/sql.h.
 */
#ifndef CDC_RESULT_H
#define CDC_RESULT_H

#include "fmgr.h"

#include "base/record.h"
#include "catalog/sql.h"

/* Call it first, then result_add() for each row, and return (Datum) 0. */
extern void result_begin(FunctionCallInfo fcinfo);

#define result_add(fcinfo, ...) result_add_row(fcinfo, SQL_ARGS(__VA_ARGS__))
extern void result_add_row(FunctionCallInfo fcinfo, const SqlArg *columns, int ncolumns);

/* The column, or NULL unless "present". */
extern SqlArg only_if(bool present, SqlArg column);

#define arg_float8(v) ((SqlArg){FLOAT8OID, Float8GetDatum(v), false})
#define arg_lsn(v) ((SqlArg){LSNOID, Int64GetDatum((int64) (v)), (v) == 0})
extern SqlArg arg_interval(int64 ms);

/* A negative length is NULL, as in a record. */
extern SqlArg arg_bytes(const char *data, int len);

/* A record's headers as a jsonb object. What is not text is written as a bytea would be. */
extern SqlArg arg_headers(const Record *record);

#endif
