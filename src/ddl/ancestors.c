/*
 * ancestors.c
 *		The followed tables above the partitions that a statement names.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/parsenodes.h"
#include "utils/lsyscache.h"

#include "ddl/ancestors.h"
#include "definition/history.h"
#include "definition/partition_tree.h"

List *
followed_among_ancestors(Oid table)
{
	List *ancestors = table_and_ancestors(table);
	ListCell *cell;

	foreach (cell, ancestors)
		if (!table_is_followed(lfirst_oid(cell)))
			ancestors = foreach_delete_current(ancestors, cell);
	return ancestors;
}

List *
followed_above(const List *tables)
{
	List *result = NIL;
	const ListCell *table;
	ListCell *cell;

	foreach (table, tables)
	{
		List *followed;

		if (!get_rel_relispartition(lfirst_oid(table)))
			continue;
		followed = followed_among_ancestors(lfirst_oid(table));
		foreach (cell, followed)
		{
			List *ancestors = table_and_ancestors(lfirst_oid(cell));

			if (list_length(list_difference_oid(ancestors, tables)) == list_length(ancestors))
				result = list_append_unique_oid(result, lfirst_oid(cell));
		}
	}
	return result;
}

List *
tables_named_by(const DropStmt *drop)
{
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, drop->removeType == OBJECT_TABLE ? drop->objects : NIL)
		tables = lappend_oid(
			tables, RangeVarGetRelid(makeRangeVarFromNameList(lfirst(cell)), NoLock, true));
	return tables;
}
