/*
 * old_value.h
 *		Values that were written before a type in them was altered.
 *
 * A table that shares an enum or a composite type with its source cannot read a
 * label that has been renamed since, or a row with other attributes.
 */
#ifndef CDC_CONSUME_OLD_VALUE_H
#define CDC_CONSUME_OLD_VALUE_H

#include "nodes/pg_list.h"

/* The steps from the first of a column's definitions to the last. NIL if values read the same. */
extern List *conversion_plan(const List *definitions);

/* A value's text as it would be written after those steps. */
extern char *convert_old_value(const List *plan, char *text);

#endif
