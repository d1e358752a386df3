/*
 * partition_tree.h
 *		The partitioned tables that a table is part of, and its own partitions.
 */
#ifndef CDC_DEFINITION_PARTITION_TREE_H
#define CDC_DEFINITION_PARTITION_TREE_H

#include "nodes/pg_list.h"

/*
 * The OID of the table itself, then those of its ancestors, nearest first. A
 * partition counts until its concurrent detach has ended, because that is when
 * its rows are sent as deletes. Takes no lock on any of them, and works under a
 * historic snapshot.
 */
extern List *table_and_ancestors(Oid table);

/* The table and its partitions at all levels. Takes no lock on them. */
extern List *partition_tree(Oid table);

/* Quoted where need be. Raises an error if there is no such relation. */
extern char *qualified_relation_name(Oid relation);

/* May answer false for one that is. The caller keeps the writers of all its partitions out. */
extern bool table_is_known_empty(Oid table);

/* Of the table and all its partitions, until commit. */
extern void lock_out_writers(Oid table);

#endif
