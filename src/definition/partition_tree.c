/*
 * partition_tree.c
 *		The partitioned tables that a table is part of, and its own partitions.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "executor/tuptable.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "definition/partition_tree.h"

/* A larger table is not searched for a live row. */
#define MAX_EMPTY_BLOCKS 128

/* Unlike get_partition_parent(), raises no error if it was detached just now. */
static Oid
parent_of(Oid partition)
{
	Relation inherits = table_open(InheritsRelationId, AccessShareLock);
	Oid parent = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(partition));
	scan = systable_beginscan(inherits, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple))
		parent = ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent;
	systable_endscan(scan);
	table_close(inherits, AccessShareLock);
	return parent;
}

List *
table_and_ancestors(Oid table)
{
	List *ancestors = NIL;

	for (; OidIsValid(table); table = get_rel_relispartition(table) ? parent_of(table) : InvalidOid)
		ancestors = lappend_oid(ancestors, table);
	return ancestors;
}

List *
partition_tree(Oid table)
{
	List *tree = list_make1_oid(table);

	/* Without locks, and with those whose concurrent detach is unfinished. */
	for (int i = 0; i < list_length(tree); i++)
		if (get_rel_relkind(list_nth_oid(tree, i)) == RELKIND_PARTITIONED_TABLE)
			tree = list_concat(tree, find_inheritance_children_extended(list_nth_oid(tree, i),
																		false, NoLock, NULL, NULL));
	return tree;
}

char *
qualified_relation_name(Oid relation)
{
	const char *name = get_rel_name(relation);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table with OID %u does not exist", relation),
				errhint("Give the name of a table."));
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)), name);
}

static bool
leaf_is_empty(Oid leaf)
{
	Relation table = table_open(leaf, AccessShareLock);
	bool empty = RelationGetNumberOfBlocks(table) <= MAX_EMPTY_BLOCKS;

	if (empty)
	{
		Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
		TupleTableSlot *slot = table_slot_create(table, NULL);
		TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);

		empty = !table_scan_getnextslot(scan, ForwardScanDirection, slot);
		table_endscan(scan);
		ExecDropSingleTupleTableSlot(slot);
		UnregisterSnapshot(snapshot);
	}
	table_close(table, NoLock);
	return empty;
}

bool
table_is_known_empty(Oid table)
{
	ListCell *cell;

	foreach (cell, partition_tree(table))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION &&
			!leaf_is_empty(lfirst_oid(cell)))
			return false;
	return true;
}

void
lock_out_writers(Oid table)
{
	LockRelationOid(table, ShareRowExclusiveLock);
	if (get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE)
		(void) find_all_inheritors(table, ShareRowExclusiveLock, NULL);
}
