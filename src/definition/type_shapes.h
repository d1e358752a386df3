/*
 * type_shapes.h
 *		What decides how the values of users' types read: labels and attributes.
 *
 * Unlike a definition this goes by OIDs and numbers, so it is exact, and is of no
 * use beyond one transaction. All of it also works under a historic snapshot.
 */
#ifndef CDC_TYPE_SHAPES_H
#define CDC_TYPE_SHAPES_H

#include "nodes/pg_list.h"

/* One element for each of the users' types in the table's columns, at any depth. */
extern List *table_shapes(Oid table);
extern List *shapes_copy(const List *shapes);

/* The OIDs of the types in both lists whose stored values have come to read otherwise. */
extern List *reshaped_types(const List *before, const List *after);

/* A hash of the shapes and the schema's name, which others can change without seeing the table. */
extern uint64 hash_surroundings(Oid table, const List *shapes);

/* A hash of all that shows in its records: those, its name and its columns. Never 0. */
extern int64 table_stamp(Oid table, const List *shapes);

#endif
