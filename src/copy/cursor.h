/*
 * cursor.h
 *		How far a copy has read, and where that is kept.
 */
#ifndef CDC_COPY_CURSOR_H
#define CDC_COPY_CURSOR_H

#include "access/xlogdefs.h"
#include "storage/itemptr.h"

/* Start from a zeroed one. All but the keys is stored as it is. */
typedef struct CopyCursor
{
	int64 rows; /* read so far */

	/* A transaction that commits after start_lsn has no id before oldest_xid. */
	XLogRecPtr start_lsn;
	TransactionId oldest_xid;

	/* What must stay as it is for the place below to keep its meaning; 0 at the start. */
	uint64 layout;

	/* In physical order: the last row read, and how far its leaf is to be read. */
	Oid newest_leaf;
	Oid leaf;
	ItemPointerData tid;
	BlockNumber leaf_blocks;

	/* In key order: the last key read, and the greatest that the table had at the start. */
	bytea *last_key;
	bytea *end_key;
} CopyCursor;

/* Goes back to before the first row. */
extern void cursor_rewind(CopyCursor *cursor);

/* Replaces "to", which owns its keys, by a copy of "from" in the given context. */
extern void cursor_assign(CopyCursor *to, const CopyCursor *from, MemoryContext context);

/* A cursor is stored by the transaction that marks its chunk. One that is missing is zeroed. */
extern void cursor_store(int32 topic_id, int64 chunk, const CopyCursor *cursor);
extern CopyCursor cursor_load(int32 topic_id, int64 chunk);

/* Deletes the cursors of the copies that are no longer due. */
extern void cursors_sweep(void);

#endif
