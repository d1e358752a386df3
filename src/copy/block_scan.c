/*
 * block_scan.c
 *		Reading rows in physical order, one leaf after another.
 *
 * A leaf is read up to the size that it had when its turn came. What lies
 * beyond was written since, and comes as changes.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"

#include "copy/scan.h"

typedef struct BlockScan
{
	RowScan base;
	const CopyTable *table;
	CopyCursor *cursor;
	Snapshot snapshot;
	BlockNumber current_blocks; /* of the current row's leaf */

	/* The leaf that holds the row ahead. */
	int number;
	BlockNumber blocks;
	TableScanDesc range;
	TupleTableSlot *ahead;
} BlockScan;

/* Partitions that are made during the copy move no row, so they do not count. */
static uint64
layout_of(const CopyTable *table, Oid newest_leaf)
{
	uint64 layout = 1;

	for (int i = 0; i < table->nleaves; i++)
	{
		Relation leaf = table->leaves[i].relation;

		if (RelationGetRelid(leaf) <= newest_leaf)
			layout = hash_bytes_uint32_extended(leaf->rd_rel->relfilenode, layout);
	}
	return layout;
}

bool
block_scan_can_resume(const CopyTable *table, const CopyCursor *cursor)
{
	return cursor->layout == layout_of(table, cursor->newest_leaf);
}

static void
open_leaf(BlockScan *scan)
{
	Relation leaf = scan->table->leaves[scan->number].relation;
	const CopyCursor *cursor = scan->cursor;
	ItemPointerData first;
	ItemPointerData last;

	if (RelationGetRelid(leaf) < cursor->leaf)
		return;
	if (RelationGetRelid(leaf) == cursor->leaf)
	{
		scan->blocks = cursor->leaf_blocks;
		first = cursor->tid;
		ItemPointerInc(&first);
	}
	else
	{
		scan->blocks = RelationGetNumberOfBlocks(leaf);
		ItemPointerSet(&first, 0, FirstOffsetNumber);
	}
	if (scan->blocks == 0)
		return;

	ItemPointerSet(&last, scan->blocks - 1, MaxOffsetNumber);
	scan->range = table_beginscan_tidrange(leaf, scan->snapshot, &first, &last);
	scan->ahead = table_slot_create(leaf, NULL);
}

static void
close_leaf(BlockScan *scan)
{
	if (!scan->range)
		return;
	ExecDropSingleTupleTableSlot(scan->ahead);
	table_endscan(scan->range);
	scan->range = NULL;
}

static bool
read_ahead(BlockScan *scan)
{
	while (!scan->range ||
		   !table_scan_getnextslot_tidrange(scan->range, ForwardScanDirection, scan->ahead))
	{
		close_leaf(scan);
		if (++scan->number == scan->table->nleaves)
			return false;
		open_leaf(scan);
	}
	return true;
}

static void
next_row(RowScan *base)
{
	BlockScan *scan = (BlockScan *) base;
	const Leaf *leaf = &scan->table->leaves[scan->number];

	if (base->leaf != leaf)
	{
		if (base->row)
			ExecDropSingleTupleTableSlot(base->row);
		base->row = table_slot_create(leaf->relation, NULL);
		base->leaf = leaf;
		scan->current_blocks = scan->blocks;
	}
	ExecCopySlot(base->row, scan->ahead);
	base->at_end = !read_ahead(scan);
}

static bool
save_place(RowScan *base)
{
	BlockScan *scan = (BlockScan *) base;

	if (base->leaf)
	{
		scan->cursor->leaf = RelationGetRelid(base->leaf->relation);
		scan->cursor->tid = base->row->tts_tid;
		scan->cursor->leaf_blocks = scan->current_blocks;
	}
	return base->at_end;
}

static void
close_scan(RowScan *base)
{
	if (base->row)
		ExecDropSingleTupleTableSlot(base->row);
	close_leaf((BlockScan *) base);
}

RowScan *
block_scan_begin(const CopyTable *table, Snapshot snapshot, CopyCursor *cursor)
{
	BlockScan *scan = palloc(sizeof(BlockScan));

	if (!block_scan_can_resume(table, cursor))
	{
		cursor_rewind(cursor);
		cursor->newest_leaf = llast_oid(table->relations);
		cursor->layout = layout_of(table, cursor->newest_leaf);
	}
	*scan = (BlockScan){
		.base = {.next = next_row, .save = save_place, .close = close_scan},
		.table = table,
		.cursor = cursor,
		.snapshot = snapshot,
		.number = -1,
	};
	scan->base.at_end = !read_ahead(scan);
	return &scan->base;
}
