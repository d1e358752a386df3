/*
 * rows.h
 *		Reaching rows of the extension's tables without a query.
 *
 * A query takes predicate locks, so two serializable transactions would fail
 * over tables that their users never named. All that DDL reads or updates is
 * therefore reached from here. No privilege is checked and no trigger fires.
 */
#ifndef CDC_ROWS_H
#define CDC_ROWS_H

#include "nodes/lockoptions.h"
#include "utils/snapshot.h"

#include "catalog/sql.h"

/*
 * Copies of the rows that have these values in the index's first columns, under
 * the catalog snapshot: the historic one while decoding, else the latest.
 */
#define rows_find(table, index, ...) rows_lookup(NULL, table, index, false, SQL_ARGS(__VA_ARGS__))
#define row_find(table, index, ...) sql_first(rows_find(table, index, __VA_ARGS__))

/* The same under a snapshot, unless that is NULL. Finds none if the extension is not installed. */
#define rows_find_under(snapshot, table, index, ...) \
	rows_lookup(snapshot, table, index, true, SQL_ARGS(__VA_ARGS__))

/* The catalog snapshot, for lookups that must agree. The caller unregisters it. */
extern Snapshot rows_snapshot(void);

extern List *rows_lookup(Snapshot snapshot, const char *table, const char *index, bool missing_ok,
						 const SqlArg *keys, int nkeys);
extern void rows_free(List *rows);

/* Keeps other writers out. Returns the row's latest version, or NULL if it is gone or skipped. */
extern Row *row_lock(const Row *row, LockWaitPolicy policy);

typedef struct NamedArg
{
	const char *column;
	SqlArg arg;
} NamedArg;

/* A row of the table that is all NULL, and is not stored. */
extern Row *row_begin(const char *table);

/* Changes only the copy in memory. Passes over a column that the table lacks, as in 1.0. */
extern void row_set(Row *row, const NamedArg *columns, int count);

/* Such a row as an argument of its table's type. */
extern SqlArg arg_row(const Row *row);

/* The caller has locked the row that goes. */
extern void row_replace(const Row *former, const Row *row);
extern void row_delete(const Row *row);

#endif
