/*
 * sql.h
 *		Reading and writing the extension's own tables.
 *
 * Users have no rights on these tables. Statements run here as the extension's
 * owner, with search_path pinned to pg_catalog, under the latest snapshot
 * whatever the isolation level. Pass only constant text, and values as
 * arguments. Plans are kept.
 */
#ifndef CDC_SQL_H
#define CDC_SQL_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "catalog/pg_type_d.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"

/* The version of the extension that this library is for. */
#define CDC_VERSION "1.1"

typedef struct SqlArg
{
	Oid type;
	Datum value;
	bool isnull;
} SqlArg;

#define arg_bool(v) ((SqlArg){BOOLOID, BoolGetDatum(v), false})
#define arg_char(v) ((SqlArg){CHAROID, CharGetDatum((char) (v)), false})
#define arg_int32(v) ((SqlArg){INT4OID, Int32GetDatum(v), false})
#define arg_int64(v) ((SqlArg){INT8OID, Int64GetDatum(v), false})
#define arg_timestamptz(v) ((SqlArg){TIMESTAMPTZOID, Int64GetDatum(v), false})

/* For these, InvalidOid and a NULL pointer are SQL's NULL. */
extern SqlArg arg_oid(Oid value);
extern SqlArg arg_text(const char *value);
extern SqlArg arg_pointer(Oid type, const void *value);

/* A text[] from a list of C strings. NIL is NULL. */
extern SqlArg arg_text_list(const List *values);

typedef struct Row
{
	HeapTuple tuple;
	TupleDesc desc;
} Row;

#define SQL_ARG_LIST(...) ((SqlArg[]){{InvalidOid, 0, true}, __VA_ARGS__})
#define SQL_ARGS(...) SQL_ARG_LIST(__VA_ARGS__) + 1, lengthof(SQL_ARG_LIST(__VA_ARGS__)) - 1

/* The rows, as a list of Row in the caller's memory context. */
#define sql_query(query, ...) sql_run(query, SQL_ARGS(__VA_ARGS__), NULL)

/* The first row, or NULL. */
#define sql_row(query, ...) sql_first(sql_query(query, __VA_ARGS__))

/* The number of rows that the statement changed. */
#define sql_execute(query, ...) sql_count(query, SQL_ARGS(__VA_ARGS__))

extern List *sql_run(const char *query, const SqlArg *args, int nargs, uint64 *processed);
extern uint64 sql_count(const char *query, const SqlArg *args, int nargs);
extern Row *sql_first(const List *rows);

/* Columns by name. SQL's NULL gives false, 0, NULL or NIL. Values are detoasted. */
extern bool row_has(const Row *row, const char *column); /* the tables of 1.0 lack some */
extern Datum row_datum(const Row *row, const char *column, bool *isnull);
extern bool row_is_null(const Row *row, const char *column);
extern bool row_bool(const Row *row, const char *column);
extern int32 row_int32(const Row *row, const char *column);
extern int64 row_int64(const Row *row, const char *column); /* also timestamptz and pg_lsn */
extern Oid row_oid(const Row *row, const char *column);
extern char *row_text(const Row *row, const char *column);
extern List *row_text_list(const Row *row, const char *column);
extern Jsonb *row_jsonb(const Row *row, const char *column);
extern bytea *row_bytea(const Row *row, const char *column);

/* The C strings of a text[], with NULL for a null element. */
extern List *text_array_to_list(Datum array);

/* Whether the extension exists in this database, and is not being created. */
extern bool extension_is_installed(void);

/*
 * Whether the extension's tables and functions are those of another release
 * than this library's, as they are from an upgrade's restart until ALTER
 * EXTENSION UPDATE. Meanwhile no worker runs, but the application's writes, DDL
 * and cdc.produce() must work. It scans pg_extension.
 */
extern bool extension_is_outdated(void);

/* For what needs this release's tables: raises an error if the extension is outdated. */
extern void require_extension_updated(void);

#define UPDATE_STATEMENT "ALTER EXTENSION cdc UPDATE"

/* One of the extension's tables, indexes or sequences, or InvalidOid. */
extern Oid own_relation(const char *name);
extern Relation own_table_open(const char *name, LOCKMODE mode, bool missing_ok);

/* Becomes the extension's owner, as above, until restore_user() or an error. */
typedef struct SavedUser
{
	Oid user;
	int security_context;
	int guc_level;
} SavedUser;

extern SavedUser become_extension_owner(void);
extern void restore_user(SavedUser saved);

/*
 * A worker's transaction, with an active snapshot. The memory context is the
 * caller's throughout.
 */
extern void transaction_begin(void);
extern void transaction_commit(void);

/*
 * Runs "body" in a transaction of its own, or in a subtransaction if one is
 * open. Returns NULL, or after rolling back, the error that it raised.
 */
extern ErrorData *transaction_try(void (*body)(void *), void *arg);

#endif
