/*
 * ancestors.h
 *		The followed tables above the partitions that a statement names.
 */
#ifndef CDC_ANCESTORS_H
#define CDC_ANCESTORS_H

#include "nodes/parsenodes.h"
#include "nodes/pg_list.h"

/* The OIDs of the followed tables among a table and its ancestors. */
extern List *followed_among_ancestors(Oid table);

/* The followed tables that have a partition among "tables", and are not in or below them. */
extern List *followed_above(const List *tables);

/* The OIDs of the tables that a DROP names, InvalidOid for a missing one. No lock. */
extern List *tables_named_by(const DropStmt *drop);

#endif
