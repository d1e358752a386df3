/*
 * scan.h
 *		Reading a table's rows from a cursor on, in key order or in physical order.
 */
#ifndef CDC_COPY_SCAN_H
#define CDC_COPY_SCAN_H

#include "utils/snapshot.h"

#include "copy/cursor.h"
#include "copy/table.h"

typedef struct RowScan RowScan;

/* A scan reads one row ahead, so that the last row is known to be the last. */
struct RowScan
{
	/* Moves to the next row. Only while "at_end" is false. */
	void (*next)(RowScan *scan);

	/* Moves the cursor behind the current row. Returns whether all that counts has been read. */
	bool (*save)(RowScan *scan);

	void (*close)(RowScan *scan);

	const Leaf *leaf; /* of the current row; NULL before the first */
	TupleTableSlot *row;
	bool at_end;
};

/* The index that gives each key one row and an order, or InvalidOid. */
extern Oid key_scan_choose_index(const CopyTable *table, const AttrNumber *key, int nkey);

/* Starts again from the first row if the cursor was made for another order. */
extern RowScan *key_scan_begin(const CopyTable *table, Oid index, Snapshot snapshot,
							   CopyCursor *cursor);

/* Whether the rows are still where they were when the cursor passed them. */
extern bool block_scan_can_resume(const CopyTable *table, const CopyCursor *cursor);

/* Starts again from the first row if they are not. */
extern RowScan *block_scan_begin(const CopyTable *table, Snapshot snapshot, CopyCursor *cursor);

#endif
