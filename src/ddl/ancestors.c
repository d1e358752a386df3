/*
 * ancestors.c
 *		The followed tables above the partitions that a statement names.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "catalog/definition_history.h"
#include "catalog/lineage.h"
#include "ddl/ancestors.h"

List *
followed_in_lineage(Oid table)
{
	List *lineage = partition_lineage(table);
	ListCell *cell;

	foreach (cell, lineage)
		if (!table_is_followed(lfirst_oid(cell)))
			lineage = foreach_delete_current(lineage, cell);
	return lineage;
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
		followed = followed_in_lineage(lfirst_oid(table));
		foreach (cell, followed)
		{
			List *lineage = partition_lineage(lfirst_oid(cell));

			if (list_length(list_difference_oid(lineage, tables)) == list_length(lineage))
				result = list_append_unique_oid(result, lfirst_oid(cell));
		}
	}
	return result;
}

static List *
dropped_names(const DropStmt *drop)
{
	List *names = NIL;
	const ListCell *cell;

	if (drop->removeType == OBJECT_TABLE)
		foreach (cell, drop->objects)
			names = lappend(names, makeRangeVarFromNameList(lfirst(cell)));
	return names;
}

/* RangeVars, of which some may be NULL. */
static List *
names_in(const Node *tree)
{
	switch (nodeTag(tree))
	{
		case T_AlterObjectSchemaStmt:
			return list_make1(((const AlterObjectSchemaStmt *) tree)->relation);
		case T_AlterTableStmt:
			return list_make1(((const AlterTableStmt *) tree)->relation);
		case T_CreateStmt:
			return ((const CreateStmt *) tree)->inhRelations;
		case T_DropStmt:
			return dropped_names((const DropStmt *) tree);
		case T_IndexStmt:
			return list_make1(((const IndexStmt *) tree)->relation);
		case T_RenameStmt:
			return list_make1(((const RenameStmt *) tree)->relation);
		case T_TruncateStmt:
			return ((const TruncateStmt *) tree)->relations;
		default:
			return NIL;
	}
}

List *
tables_named_by(const Node *tree)
{
	List *names = names_in(tree);
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, names)
		if (lfirst(cell))
			tables = lappend_oid(tables, RangeVarGetRelid(lfirst(cell), NoLock, true));
	return tables;
}

/* Such a statement commits on its way, which releases all locks. */
static bool
is_concurrent(const Node *tree)
{
	const AlterTableCmd *command;

	if (IsA(tree, IndexStmt))
		return ((const IndexStmt *) tree)->concurrent;
	if (!IsA(tree, AlterTableStmt) || ((const AlterTableStmt *) tree)->cmds == NIL)
		return false;
	command = linitial(((const AlterTableStmt *) tree)->cmds);
	return command->subtype == AT_DetachPartition &&
		   castNode(PartitionCmd, command->def)->concurrent;
}

static List *
with_parents(const List *tables)
{
	List *result = list_copy(tables);
	const ListCell *cell;

	foreach (cell, tables)
		result = list_concat(result, list_truncate(partition_lineage(lfirst_oid(cell)), 2));
	return result;
}

List *
lock_ancestors(const Node *tree)
{
	List *tables = is_concurrent(tree) ? NIL : tables_named_by(tree);
	List *ancestors;

	/* DROP locks a partition's parent by itself, and two that had to upgrade would deadlock. */
	ancestors = followed_above(IsA(tree, DropStmt) ? with_parents(tables) : tables);

	for (int i = list_length(ancestors) - 1; i >= 0; i--)
		LockRelationOid(list_nth_oid(ancestors, i), AccessShareLock);
	return ancestors;
}

void
unlock_ancestors(const List *locked)
{
	const ListCell *cell;

	foreach (cell, locked)
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
}
