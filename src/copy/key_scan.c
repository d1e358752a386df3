/*
 * key_scan.c
 *		Reading rows in the order of a unique index, merged across partitions.
 *
 * The rows after the key (a, b, c) are those of three index ranges in turn:
 * (= a, = b, > c), then (= a, > b), then (> a). Unlike a row comparison, this
 * also suits an index whose columns do not all ascend.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/nbtree.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "catalog/pg_am_d.h"
#include "common/hashfn.h"
#include "lib/binaryheap.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/sortsupport.h"

#include "base/compat.h"
#include "copy/scan.h"

typedef struct LeafScan
{
	const Leaf *leaf;
	Relation index;
	IndexScanDesc range;
	int depth; /* the number of key columns that bound the range */
	TupleTableSlot *ahead;
	TupleTableSlot *current;
} LeafScan;

typedef struct KeyScan
{
	RowScan base;
	CopyCursor *cursor;
	Snapshot snapshot;
	Relation index; /* the root's */
	int nkeys;
	SortSupportData order[INDEX_MAX_KEYS];
	Datum after[INDEX_MAX_KEYS]; /* the cursor's last key */

	LeafScan *leaves;
	int nleaves;
	binaryheap *pending; /* the leaves that have a row ahead, the least on top */
	LeafScan *latest;
} KeyScan;

static bool
is_among(AttrNumber column, const AttrNumber *key, int nkey)
{
	for (int i = 0; i < nkey; i++)
		if (key[i] == column)
			return true;
	return false;
}

static bool
index_identifies_key(Relation root, Relation index, const AttrNumber *key, int nkey)
{
	if (!index->rd_index->indisunique || !index->rd_index->indisvalid ||
		index->rd_rel->relam != BTREE_AM_OID ||
		!heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL))
		return false;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		AttrNumber column = index->rd_index->indkey.values[i];

		if (!is_among(column, key, nkey) ||
			!TupleDescAttr(RelationGetDescr(root), column - 1)->attnotnull)
			return false;
	}
	return true;
}

Oid
key_scan_choose_index(const CopyTable *table, const AttrNumber *key, int nkey)
{
	Oid chosen = InvalidOid;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(table->root))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if ((!OidIsValid(chosen) || index->rd_index->indisprimary) &&
			index_identifies_key(table->root, index, key, nkey))
			chosen = RelationGetRelid(index);
		index_close(index, NoLock);
	}
	return chosen;
}

static Form_pg_attribute
key_column(Relation table, Relation index, int i)
{
	return TupleDescAttr(RelationGetDescr(table), index->rd_index->indkey.values[i] - 1);
}

static bool
descends(Relation index, int i)
{
	return (index->rd_indoption[i] & INDOPTION_DESC) != 0;
}

/* The operator that says of one value that it comes after another in the index. */
static StrategyNumber
follows_strategy(Relation index, int i)
{
	return descends(index, i) ? BTLessStrategyNumber : BTGreaterStrategyNumber;
}

static Oid
index_operator(Relation index, int i, StrategyNumber strategy)
{
	return get_opfamily_member(index->rd_opfamily[i], index->rd_opcintype[i],
							   index->rd_opcintype[i], (int16) strategy);
}

/* Not the index's oid, so that a copy goes on through REINDEX CONCURRENTLY. */
static uint64
layout_of(Relation root, Relation index)
{
	uint64 layout = 1;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Form_pg_attribute column = key_column(root, index, i);
		Oid traits[] = {column->attnum, column->atttypid, index->rd_indcollation[i],
						index->rd_opfamily[i], descends(index, i)};

		layout = hash_bytes_extended((unsigned char *) traits, sizeof(traits), layout);
	}
	return layout;
}

static void
prepare_order(KeyScan *scan)
{
	for (int i = 0; i < scan->nkeys; i++)
	{
		StrategyNumber precedes = BTCommuteStrategyNumber(follows_strategy(scan->index, i));

		scan->order[i].ssup_cxt = CurrentMemoryContext;
		scan->order[i].ssup_collation = scan->index->rd_indcollation[i];
		PrepareSortSupportFromOrderingOp(index_operator(scan->index, i, precedes), &scan->order[i]);
	}
}

static void
get_key(const KeyScan *scan, const LeafScan *leaf, TupleTableSlot *row, Datum *key)
{
	bool isnull;

	for (int i = 0; i < scan->nkeys; i++)
		key[i] = slot_getattr(row, leaf->index->rd_index->indkey.values[i], &isnull);
}

static int
compare_keys(KeyScan *scan, const Datum *a, const Datum *b)
{
	int result = 0;

	for (int i = 0; i < scan->nkeys && result == 0; i++)
		result = ApplySortComparator(a[i], false, b[i], false, &scan->order[i]);
	return result;
}

static bytea *
pack_key(const KeyScan *scan, const LeafScan *leaf, TupleTableSlot *row)
{
	Datum key[INDEX_MAX_KEYS];
	StringInfoData packed;

	get_key(scan, leaf, row, key);
	initStringInfo(&packed);
	appendStringInfoSpaces(&packed, VARHDRSZ);
	for (int i = 0; i < scan->nkeys; i++)
	{
		Form_pg_attribute column = key_column(leaf->leaf->relation, leaf->index, i);
		Datum value = column->attlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM(key[i])) : key[i];
		char *end;

		enlargeStringInfo(&packed,
						  (int) datumEstimateSpace(value, false, column->attbyval, column->attlen));
		end = packed.data + packed.len;
		datumSerialize(value, false, column->attbyval, column->attlen, &end);
		packed.len = (int) (end - packed.data);
	}
	SET_VARSIZE(packed.data, packed.len);
	return (bytea *) packed.data;
}

static void
unpack_key(const KeyScan *scan, bytea *packed, Datum *key)
{
	char *next = VARDATA(packed);
	bool isnull;

	for (int i = 0; i < scan->nkeys; i++)
		key[i] = datumRestore(&next, &isnull);
}

/* A binaryheap keeps its greatest on top, so the order is turned round. */
static int
compare_rows_ahead(Datum a, Datum b, void *arg)
{
	KeyScan *scan = arg;
	LeafScan *leaves[2] = {&scan->leaves[DatumGetInt32(a)], &scan->leaves[DatumGetInt32(b)]};
	Datum keys[2][INDEX_MAX_KEYS];

	get_key(scan, leaves[0], leaves[0]->ahead, keys[0]);
	get_key(scan, leaves[1], leaves[1]->ahead, keys[1]);
	return compare_keys(scan, keys[1], keys[0]);
}

/* A depth of 0 is the whole index. */
static void
open_range(const KeyScan *scan, LeafScan *leaf, int depth)
{
	ScanKeyData bounds[INDEX_MAX_KEYS];

	for (int i = 0; i < depth; i++)
	{
		StrategyNumber strategy =
			i < depth - 1 ? BTEqualStrategyNumber : follows_strategy(leaf->index, i);

		ScanKeyEntryInitialize(&bounds[i], 0, (AttrNumber) (i + 1), strategy, InvalidOid,
							   leaf->index->rd_indcollation[i],
							   get_opcode(index_operator(leaf->index, i, strategy)),
							   scan->after[i]);
	}
	if (leaf->range)
		index_endscan(leaf->range);
	leaf->depth = depth;
	leaf->range = cdc_index_beginscan(leaf->leaf->relation, leaf->index, scan->snapshot, depth);
	index_rescan(leaf->range, bounds, depth, NULL, 0);
}

static bool
read_ahead(const KeyScan *scan, LeafScan *leaf)
{
	while (!index_getnext_slot(leaf->range, ForwardScanDirection, leaf->ahead))
	{
		if (leaf->depth <= 1)
			return false;
		open_range(scan, leaf, leaf->depth - 1);
	}
	return true;
}

/* Rows past the greatest key of the start come as changes. Chasing them might never end. */
static void
extend_end_key(KeyScan *scan, LeafScan *leaf)
{
	Datum key[INDEX_MAX_KEYS];
	Datum end[INDEX_MAX_KEYS];

	open_range(scan, leaf, 0);
	if (!index_getnext_slot(leaf->range, BackwardScanDirection, leaf->ahead))
		return;
	get_key(scan, leaf, leaf->ahead, key);
	if (scan->cursor->end_key)
		unpack_key(scan, scan->cursor->end_key, end);
	if (!scan->cursor->end_key || compare_keys(scan, key, end) > 0)
		scan->cursor->end_key = pack_key(scan, leaf, leaf->ahead);
}

static Relation
open_leaf_index(const Leaf *leaf, Relation root_index)
{
	Oid wanted = RelationGetRelid(root_index);
	ListCell *cell;

	foreach (cell, RelationGetIndexList(leaf->relation))
	{
		Oid index = lfirst_oid(cell);

		if (index == wanted || list_member_oid(get_partition_ancestors(index), wanted))
			return index_open(index, AccessShareLock);
	}

	/* The partition was detached since it was listed; the next try will not see it. */
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("\"%s\" has no partition of index \"%s\"",
				   RelationGetRelationName(leaf->relation), RelationGetRelationName(root_index)));
}

static void
begin_leaf(KeyScan *scan, int number, const Leaf *leaf)
{
	LeafScan *state = &scan->leaves[number];
	bool from_start = scan->cursor->last_key == NULL;

	state->leaf = leaf;
	state->index = open_leaf_index(leaf, scan->index);
	state->ahead = table_slot_create(leaf->relation, NULL);
	state->current = table_slot_create(leaf->relation, NULL);
	if (from_start)
		extend_end_key(scan, state);
	open_range(scan, state, from_start ? 0 : scan->nkeys);
	if (read_ahead(scan, state))
		binaryheap_add(scan->pending, Int32GetDatum(number));
}

static void
next_row(RowScan *base)
{
	KeyScan *scan = (KeyScan *) base;
	Datum number = binaryheap_first(scan->pending);
	LeafScan *leaf = &scan->leaves[DatumGetInt32(number)];

	/* This shares the buffer; it does not copy the row. */
	base->row = ExecCopySlot(leaf->current, leaf->ahead);
	base->leaf = leaf->leaf;
	scan->latest = leaf;

	if (read_ahead(scan, leaf))
		binaryheap_replace_first(scan->pending, number);
	else
		binaryheap_remove_first(scan->pending);
	base->at_end = binaryheap_empty(scan->pending);
}

static bool
save_place(RowScan *base)
{
	KeyScan *scan = (KeyScan *) base;
	Datum key[INDEX_MAX_KEYS];
	Datum end[INDEX_MAX_KEYS];

	if (!scan->latest)
		return base->at_end;
	scan->cursor->last_key = pack_key(scan, scan->latest, base->row);
	get_key(scan, scan->latest, base->row, key);
	unpack_key(scan, scan->cursor->end_key, end);
	return base->at_end || compare_keys(scan, key, end) >= 0;
}

static void
close_scan(RowScan *base)
{
	KeyScan *scan = (KeyScan *) base;

	for (int i = 0; i < scan->nleaves; i++)
	{
		ExecDropSingleTupleTableSlot(scan->leaves[i].ahead);
		ExecDropSingleTupleTableSlot(scan->leaves[i].current);
		index_endscan(scan->leaves[i].range);
		index_close(scan->leaves[i].index, NoLock);
	}
	index_close(scan->index, NoLock);
}

RowScan *
key_scan_begin(const CopyTable *table, Oid index, Snapshot snapshot, CopyCursor *cursor)
{
	KeyScan *scan = palloc0(sizeof(KeyScan));
	uint64 layout;

	scan->base = (RowScan){.next = next_row, .save = save_place, .close = close_scan};
	scan->cursor = cursor;
	scan->snapshot = snapshot;
	scan->index = index_open(index, AccessShareLock);
	scan->nkeys = IndexRelationGetNumberOfKeyAttributes(scan->index);
	prepare_order(scan);

	layout = layout_of(table->root, scan->index);
	if (cursor->layout != layout)
		cursor_rewind(cursor);
	cursor->layout = layout;
	if (cursor->last_key)
		unpack_key(scan, cursor->last_key, scan->after);

	scan->nleaves = table->nleaves;
	scan->leaves = palloc0(sizeof(LeafScan) * table->nleaves);
	scan->pending = binaryheap_allocate(table->nleaves, compare_rows_ahead, scan);
	for (int i = 0; i < table->nleaves; i++)
		begin_leaf(scan, i, &table->leaves[i]);
	scan->base.at_end = binaryheap_empty(scan->pending);
	return &scan->base;
}
