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

/* "values" are all the table's columns. The caller keeps other writers of the row out. */
extern void row_insert(const char *table, const SqlArg *values, int nvalues);
extern void row_update(const Row *row, const SqlArg *values, int nvalues);
extern void row_delete(const Row *row);

#endif
