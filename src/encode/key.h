/*
 * key.h
 *		Finding a table's columns by name, and choosing its key.
 */
#ifndef CDC_KEY_H
#define CDC_KEY_H

#include "utils/rel.h"

typedef struct TableKey
{
	int count; /* 0 for a keyless table */
	AttrNumber numbers[INDEX_MAX_KEYS];
	Bitmapset *set;
	bool is_deferrable; /* two rows may share it for a while */
} TableKey;

/* Whether rows hold it: it is neither dropped nor a virtual generated column. */
extern bool column_is_stored(Form_pg_attribute column);

/* Refuses what is not a stored column. "argument" says who named it. */
extern AttrNumber column_number(Relation table, const char *name, const char *argument);

/*
 * The named columns; else the primary key, the replica identity's index, or the
 * unique index on NOT NULL columns that comes first by name. Locks no index.
 */
extern TableKey choose_key(Relation table, const List *names);

#endif
