/*
 * compare.h
 *		The expression that says whether a record changes its row.
 */
#ifndef CDC_COMPARE_H
#define CDC_COMPARE_H

#include "executor/tuptable.h"
#include "utils/rel.h"

typedef struct Compare Compare;

/* Refuses text that is not one expression. */
extern Node *compare_parse(const char *text);

/* Binds it to the table, as the current user, in the current memory context. */
extern Compare *compare_create(const char *text, Relation table);

/* Whether it has the same value for both rows. Two nulls are the same. */
extern bool compare_equal(Compare *compare, TupleTableSlot *a, TupleTableSlot *b);

#endif
