/*
 * hooks.h
 *		Noticing DDL.
 */
#ifndef CDC_HOOKS_H
#define CDC_HOOKS_H

#include "nodes/pg_list.h"

/* Called after a statement, with a list of Rule and the OIDs of what it has made or altered. */
typedef void (*RuleApplier)(const List *rules, const List *relations);

extern void ddl_init(RuleApplier applier);

#endif
