/*
 * table.c
 *		The table of a copy, locked and opened for one chunk.
 *
 * Rows are read through the access methods and never through the planner. So no
 * row security applies, and nothing that the table's owner wrote is run.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "copy/table.h"

static void
report_locked(Oid relation)
{
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("another transaction holds a lock on \"%s\"", get_rel_name(relation)));
}

static Relation
open_without_waiting(Oid relation, LOCKMODE mode)
{
	if (!ConditionalLockRelationOid(relation, mode))
		report_locked(relation);
	return try_table_open(relation, NoLock);
}

static void
add_leaf(CopyTable *table, Oid oid, LOCKMODE mode)
{
	Relation relation = open_without_waiting(oid, mode);

	if (relation && relation->rd_rel->relkind == RELKIND_RELATION)
		table->leaves[table->nleaves++] = (Leaf){
			relation,
			cdc_build_attrmap(RelationGetDescr(relation), RelationGetDescr(table->root)),
		};
	else if (relation)
		table_close(relation, NoLock);
}

/* In order of oid. Children by plain inheritance are tables of their own. */
static List *
list_relations(Relation root)
{
	List *relations = root->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
						  find_all_inheritors(RelationGetRelid(root), NoLock, NULL) :
						  list_make1_oid(RelationGetRelid(root));

	list_sort(relations, list_oid_cmp);
	return relations;
}

CopyTable *
copy_table_open(Oid source, LOCKMODE mode)
{
	Relation root = open_without_waiting(source, mode);
	CopyTable *table;
	ListCell *cell;

	if (!root)
		return NULL;
	table = palloc0(sizeof(CopyTable));
	table->root = root;
	table->image.values = palloc(sizeof(Datum) * RelationGetNumberOfAttributes(root));
	table->image.nulls = palloc(sizeof(bool) * RelationGetNumberOfAttributes(root));
	table->relations = list_relations(root);
	table->leaves = palloc(sizeof(Leaf) * list_length(table->relations));
	foreach (cell, table->relations)
		add_leaf(table, lfirst_oid(cell), mode);
	return table;
}

void
copy_table_close(CopyTable *table)
{
	for (int i = 0; i < table->nleaves; i++)
		table_close(table->leaves[i].relation, NoLock);
	table_close(table->root, NoLock);
}

/* Notes who writes to the relation now, and returns whether all the earlier ones have ended. */
static bool
writers_have_turned_over(Oid relation, Blockers *blockers)
{
	LOCKTAG tag;
	int count;
	VirtualTransactionId *writers;
	bool turned_over = blockers->count > 0;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
	writers = GetLockConflicts(&tag, ShareLock, &count);
	for (int i = 0; i < count; i++)
		for (int j = 0; j < blockers->count; j++)
			if (VirtualTransactionIdEquals(writers[i], blockers->ids[j]))
				turned_over = false;

	blockers->count = Min(count, (int) lengthof(blockers->ids));
	memcpy(blockers->ids, writers, sizeof(VirtualTransactionId) * blockers->count);
	return turned_over;
}

/*
 * A busy table is never without a writer, so the lock must be queued for. New
 * writers then queue behind us. Hence it is only done when the writers have
 * shown themselves to be brief, and lock_timeout bounds it.
 */
void
copy_table_exclude_writers(const CopyTable *table, Blockers *blockers)
{
	ListCell *cell;

	foreach (cell, table->relations)
	{
		Oid relation = lfirst_oid(cell);

		if (ConditionalLockRelationOid(relation, ShareLock))
			continue;
		if (!writers_have_turned_over(relation, blockers))
			report_locked(relation);
		LockRelationOid(relation, ShareLock);
	}

	/* Until now ATTACH was not kept out, and the rows written since would be in no scan. */
	if (!equal(table->relations, list_relations(table->root)))
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("the partitions of \"%s\" have changed", RelationGetRelationName(table->root)));
}

RowImage
copy_table_row(const CopyTable *table, const Leaf *leaf, TupleTableSlot *slot)
{
	slot_getallattrs(slot);
	if (!leaf->columns)
		return (RowImage){slot->tts_values, slot->tts_isnull};

	for (int i = 0; i < leaf->columns->maplen; i++)
	{
		AttrNumber column = leaf->columns->attnums[i];

		table->image.values[i] = column ? slot->tts_values[column - 1] : (Datum) 0;
		table->image.nulls[i] = !column || slot->tts_isnull[column - 1];
	}
	return table->image;
}

bool
copy_table_has_toasted_values(const CopyTable *table)
{
	bool found = false;

	for (int i = 0; i < table->nleaves && !found; i++)
	{
		Oid oid = table->leaves[i].relation->rd_rel->reltoastrelid;

		if (OidIsValid(oid))
		{
			Relation toast = table_open(oid, AccessShareLock);

			found = RelationGetNumberOfBlocks(toast) > 0;
			table_close(toast, AccessShareLock);
		}
	}
	return found;
}

double
copy_table_estimate_rows(const CopyTable *table)
{
	double total = 0;

	for (int i = 0; i < table->nleaves; i++)
	{
		BlockNumber pages;
		double rows;
		double visible_fraction;

		estimate_rel_size(table->leaves[i].relation, NULL, &pages, &rows, &visible_fraction);
		total += rows;
	}
	return total;
}
