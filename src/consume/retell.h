/*
 * retell.h
 *		Values that were written before a type in them was altered.
 *
 * A table that shares an enum or a composite type with its source cannot read a
 * label that has been renamed since, or a row with other attributes.
 */
#ifndef CDC_RETELL_H
#define CDC_RETELL_H

#include "nodes/pg_list.h"

/* The steps from the first of a column's definitions to the last. NIL if values read the same. */
extern List *retelling_plan(const List *definitions);

/* A value's text as it would be written after those steps. */
extern char *retell(const List *plan, char *text);

#endif
