/*
 * rows.c
 *		Turning the rows of a scan into the records of one chunk.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "base/settings.h"
#include "copy/rows.h"
#include "ipc/crashes.h"

/* Small enough to stay in the processor's cache, large enough to wake the publisher rarely. */
#define PIECE_BYTES (256 * 1024)

/* Writers may be waiting for these rows, so they are not held for long. */
#define MAX_LOCKED_ROWS 1000

/* The publisher waits for no destination, so it only stalls this long if it is stuck. */
#define SEND_TIMEOUT_MS 2000

typedef enum RowFate
{
	ROW_WANTED,
	ROW_PASSED,
	ROW_BUSY
} RowFate;

Size
chunk_max_bytes(void)
{
	return Min((Size) cdc_publisher_memory * 1024 / 16, 4 * 1024 * 1024);
}

void
chunk_send_piece(CopyChunk *chunk)
{
	PieceHead head = {chunk->mark.session, chunk->mark.chunk, chunk->job->last_chunk};
	Instant began = monotonic_now();
	shm_mq_result result;

	while ((result = copy_link_send(chunk->link, &head, sizeof(head), &chunk->piece)) !=
		   SHM_MQ_SUCCESS)
	{
		if (result == SHM_MQ_DETACHED ||
			TimestampDifferenceExceeds(began, monotonic_now(),
									   SEND_TIMEOUT_MS + chunk->piece.len / 10000))
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the publisher takes no more copied rows"));
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 100,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	chunk->bytes += chunk->piece.len;
	resetStringInfo(&chunk->piece);
}

void
chunk_add_gap(CopyChunk *chunk, const char *reason)
{
	record_append(&chunk->piece, RECORD_GAP, NULL, 0, reason, (int) strlen(reason));
}

/* Whether the row may stem from an update, during the copy, that was not sent in full. */
static bool
may_need_reread(const CopyChunk *chunk, TupleTableSlot *row)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(row, false, NULL);

	/* The raw xmin outlasts freezing. One from an earlier wraparound only costs a repeat. */
	return (chunk->loses_updated_rows || HeapTupleHasExternal(tuple)) &&
		   (tuple->t_data->t_infomask & HEAP_UPDATED) &&
		   TransactionIdFollowsOrEquals(HeapTupleHeaderGetRawXmin(tuple->t_data),
										chunk->cursor.oldest_xid);
}

/*
 * Locks the newest version of a row, whatever its key is now, and puts it in the
 * slot. Only the first lock of a chunk is waited for, so there is no deadlock.
 */
static RowFate
lock_newest_version(const CopyChunk *chunk, Relation leaf, ItemPointerData tid,
					TupleTableSlot *slot)
{
	TableScanDesc chain = table_beginscan_tid(leaf, chunk->latest);
	TM_FailureData failure;
	TM_Result result;

	/* Locking raises an error on a row that left its partition, so such rows are ruled out. */
	table_tuple_get_latest_tid(chain, &tid);
	table_endscan(chain);
	if (!table_tuple_fetch_row_version(leaf, &tid, chunk->latest, slot))
		return ROW_PASSED;

	result = table_tuple_lock(leaf, &tid, chunk->latest, slot, GetCurrentCommandId(true),
							  LockTupleShare, chunk->rows == 0 ? LockWaitBlock : LockWaitSkip,
							  TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure);
	if (result == TM_WouldBlock)
		return ROW_BUSY;
	return result == TM_Ok ? ROW_WANTED : ROW_PASSED;
}

/* Returns false if the row is the job's bad one, which ends the chunk. */
static bool
encode_row(CopyChunk *chunk, const RowScan *scan, TupleTableSlot *slot, MemoryContext scratch)
{
	BadRow *bad = &chunk->job->bad_row;
	RowImage row = copy_table_row(chunk->table, scan->leaf, slot);
	Change change = {.op = 'r', .after = &row, .source = &chunk->source};
	MemoryContext caller;

	chunk->last_row.leaf = RelationGetRelid(scan->leaf->relation);
	chunk->last_row.tid = slot->tts_tid;
	chunk->rows++;
	if (unlikely(bad->leaf == chunk->last_row.leaf) && ItemPointerEquals(&bad->tid, &slot->tts_tid))
	{
		if (chunk->comparison)
			ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE), errmsg("%s", bad->reason));
		chunk_add_gap(chunk, bad->reason);
		return false;
	}

	change.lsn = chunk->source.commit_lsn;
	if (scan->at_end)
		change.marker = COPY_LAST;
	else if (chunk->cursor.rows == 0 && !chunk->rereads)
		change.marker = COPY_FIRST;

	caller = MemoryContextSwitchTo(scratch);
	chunk->was_encoding = true;
	work_begin(chunk->job->topic_id, NO_RECORD);
	if (chunk->condition == NULL || filter_passes(chunk->condition, &row))
		encoder_encode(chunk->encoder, &change, &chunk->piece);
	work_end();
	chunk->was_encoding = false;
	if (chunk->comparison)
		(void) comparison_add_row(chunk->comparison, &chunk->piece, chunk->last_row.leaf,
								  slot->tts_tid);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);

	if (chunk->piece.len >= PIECE_BYTES)
		chunk_send_piece(chunk);
	return true;
}

/* Returns false if the chunk must end. With ROW_BUSY in "fate", it must end before this row. */
static bool
encode_locked_row(CopyChunk *chunk, const RowScan *scan, MemoryContext scratch, RowFate *fate)
{
	Relation leaf = scan->leaf->relation;
	TupleTableSlot *slot = table_slot_create(leaf, NULL);
	bool goes_on;

	*fate = lock_newest_version(chunk, leaf, scan->row->tts_tid, slot);
	goes_on = *fate == ROW_WANTED ? encode_row(chunk, scan, slot, scratch) : *fate == ROW_PASSED;
	ExecDropSingleTupleTableSlot(slot);
	return goes_on && chunk->rows < MAX_LOCKED_ROWS;
}

void
chunk_read_rows(CopyChunk *chunk, RowScan *scan)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "cdc copied row", ALLOCSET_DEFAULT_SIZES);
	Size max_bytes = chunk_max_bytes();
	int64 max_seen = chunk->rereads ? (int64) 10 * cdc_copy_chunk_rows : chunk->max_rows;
	RowFate fate = ROW_WANTED;
	bool goes_on = true;

	for (int64 seen = 0; goes_on && !scan->at_end && seen < max_seen; seen++)
	{
		CHECK_FOR_INTERRUPTS();
		if (chunk->locks_rows)
			scan->save(scan);
		scan->next(scan);
		if (chunk->rereads && !may_need_reread(chunk, scan->row))
			continue;

		goes_on = chunk->locks_rows ? encode_locked_row(chunk, scan, scratch, &fate) :
									  encode_row(chunk, scan, scan->row, scratch);
		goes_on &= chunk->rows < chunk->max_rows && chunk->bytes + chunk->piece.len < max_bytes;
		chunk->cursor.rows += fate != ROW_BUSY;
	}

	chunk->at_end = fate != ROW_BUSY && scan->save(scan);
	scan->close(scan);
}
