/*
 * expression.h
 *		Expressions that a superuser's worker may evaluate for a table's owner.
 */
#ifndef CDC_EXPRESSION_H
#define CDC_EXPRESSION_H

#include "nodes/nodes.h"

/* Enums count as built in: all their functions are. */
extern bool type_is_trusted(Oid type);

/*
 * NULL if an analysed expression uses only immutable built-in functions and
 * trusted types. Otherwise what it uses, as a noun phrase.
 */
extern const char *expression_fault(Node *expression);

#endif
