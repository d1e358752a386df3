/*
 * frame.c
 *		Capture's records on their way to the publisher.
 *
 * The publisher keeps transactions whole by cutting only at frames that end
 * between two. So a transaction that spans frames ends one with its commit.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/memutils.h"

#include "decode/frame.h"

#define HEAD_SIZE ((int) TYPEALIGN(8, sizeof(FrameHead)))

/* Through WAL that gives no records, the publisher still hears from us this often. */
#define SILENT_WAL_BYTES (UINT64CONST(16) * 1024 * 1024)

Batch frame;

static Queue *queue;
static FrameHead next;
static FrameHead sent;
static TimestampTz last_commit_time;

static void
start_frame(void)
{
	/* One huge row should not cost its memory for ever. */
	if (frame.data == NULL || frame.maxlen > 16 * BATCH_BYTES)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		if (frame.data)
			pfree(frame.data);
		initStringInfo(&frame);
		MemoryContextSwitchTo(caller);
	}
	frame.len = HEAD_SIZE;
}

static void
send_frame(bool mid_transaction)
{
	Assert(frame.len >= HEAD_SIZE && next.decoded_lsn >= sent.decoded_lsn);
	next.mid_transaction = mid_transaction;
	memcpy(frame.data, &next, sizeof(next));

	worker_report_wait("publisher");
	if (queue_send(queue, frame.data, frame.len) != SHM_MQ_SUCCESS)
		proc_exit(0);
	worker_report_wait("%s", "");

	(void) advance_lsn(&my_database_state()->decoded_lsn, next.decoded_lsn);
	(void) advance_lsn(&my_database_state()->oldest_undecoded, last_commit_time);
	sent = next;
	next.wants_confirm = false;
	start_frame();
}

void
frame_open(XLogRecPtr start_lsn)
{
	queue = queue_create();
	next.decoded_lsn = start_lsn;
	start_frame();
	send_frame(false);
}

void
frame_after_change(void)
{
	if (frame.len >= BATCH_BYTES)
		send_frame(true);
}

void
frame_after_commit(XLogRecPtr end_lsn, TimestampTz commit_time)
{
	last_commit_time = commit_time;
	next.decoded_lsn = Max(next.decoded_lsn, end_lsn);
	if (sent.mid_transaction || frame.len >= BATCH_BYTES / 2)
		send_frame(false);
}

void
frame_advance(XLogRecPtr lsn)
{
	next.decoded_lsn = Max(next.decoded_lsn, lsn);
	if (next.decoded_lsn - sent.decoded_lsn >= SILENT_WAL_BYTES)
		send_frame(false);
}

void
frame_want_confirm(void)
{
	next.wants_confirm = true;
}

void
frame_flush(void)
{
	if (frame.len > HEAD_SIZE || next.decoded_lsn > sent.decoded_lsn)
		send_frame(false);
}
