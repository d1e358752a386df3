/*
 * composite.h
 *		Spelling expressions over composite types without those types' locks.
 */
#ifndef CDC_COMPOSITE_H
#define CDC_COMPOSITE_H

#include "nodes/pg_list.h"

/* Adds to a list of OIDs the users' types that a type is or has inside it, at any depth. */
extern List *add_types_within(List *found, Oid type);

/* The same for the types that deparsing an expression, or a list of them, looks into. */
extern List *add_types_of_expression(List *found, Node *expression);

/* Lets the server look into the composite ones among the types without locking them. */
extern void composites_preload(const List *types);

/*
 * Runs a body that calls composites_preload() and then relies on it. The body
 * may be run several times, each but the last being rolled back.
 */
extern void run_with_preloading(void (*body)(void *), void *argument);

/* As deparse_expression() for one that reads no column. */
extern char *deparse_without_type_locks(Node *expression);

#endif
