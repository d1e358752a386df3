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

#include "catalog/sql.h"

/*
 * Copies of the rows that have these values in the index's first columns, under
 * the catalog snapshot: the historic one while decoding, else the latest.
 */
#define rows_find(table, index, ...) rows_lookup(table, index, false, SQL_ARGS(__VA_ARGS__))
#define row_find(table, index, ...) sql_first(rows_find(table, index, __VA_ARGS__))

/* The same, but finds none where the extension is not installed. */
#define rows_find_if_installed(table, index, ...) \
	rows_lookup(table, index, true, SQL_ARGS(__VA_ARGS__))

extern List *rows_lookup(const char *table, const char *index, bool missing_ok, const SqlArg *keys,
						 int nkeys);
extern void rows_free(List *rows);

/* Waits for the row's writers and keeps others out. Returns its latest version, or NULL. */
extern Row *row_lock(const Row *row);

/* "values" are all the table's columns. The caller keeps other writers of the row out. */
extern void row_insert(const char *table, const SqlArg *values, int nvalues);
extern void row_update(const Row *row, const SqlArg *values, int nvalues);
extern void row_delete(const Row *row);

#endif
