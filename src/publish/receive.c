/*
 * receive.c
 *		Taking capture's frames and sorting their records by topic.
 *
 * Half of cdc.publisher_memory is for the queues and half for what is in
 * flight. No transaction is begun once the queues are half full, so one of up
 * to a quarter of the memory always fits whole.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/settings.h"
#include "ipc/crashes.h"
#include "ipc/queue.h"
#include "publish/copy_merge.h"
#include "publish/receive.h"
#include "publish/sender_table.h"

ReceiveState received;

static Queue *queue;

bool
receive_is_stalled(void)
{
	return senders_queued_bytes >=
		   (int64) cdc_publisher_memory * 1024 / (received.mid_transaction ? 2 : 4);
}

bool
receive_allows_write(void)
{
	return !received.mid_transaction || receive_is_stalled();
}

XLogRecPtr
receive_safe_lsn(void)
{
	const UnseenTruncate *oldest =
		received.unseen_truncates ? linitial(received.unseen_truncates) : NULL;

	return oldest ? Min(oldest->lsn, received.decoded_lsn) : received.decoded_lsn;
}

static void
note_unseen_truncate(const Record *record)
{
	UnseenTruncate *unseen = NULL;
	ListCell *cell;

	foreach (cell, received.unseen_truncates)
		if (((UnseenTruncate *) lfirst(cell))->topic_id == record->topic_id)
			unseen = lfirst(cell);
	if (unseen == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		unseen = palloc(sizeof(UnseenTruncate));
		*unseen = (UnseenTruncate){.topic_id = record->topic_id, .lsn = record->position.lsn};
		received.unseen_truncates = lappend(received.unseen_truncates, unseen);
		MemoryContextSwitchTo(caller);
	}
	unseen->copy_id = record->offset;
	unseen->is_whole |= (record->flags & RECORD_ALL_PARTITIONS) != 0;
}

/* Copying a large record may take the last of the memory. */
static void
accept_record(Sender *sender, const Record *record)
{
	if (unlikely(record->size > BATCH_BYTES))
		work_begin(sender->topic_id, NO_RECORD);
	sender_accept(sender, record);
	work_end();
}

static void
sort_records(const Batch *frame)
{
	Sender *sender = NULL;

	foreach_record_from (record, frame, TYPEALIGN(8, sizeof(FrameHead)))
	{
		if (sender == NULL || sender->topic_id != record->topic_id)
			sender = sender_table_find(record->topic_id);
		if (sender == NULL)
			continue;
		if (record->kind == RECORD_COPY_MARK)
			copy_merge_place_chunk(sender, record);
		else if (record->kind == RECORD_UNSEEN_TRUNCATE)
			note_unseen_truncate(record);
		else if (record->kind != RECORD_DATA || !copy_merge_is_open(sender) ||
				 copy_merge_note_change(sender, record))
			accept_record(sender, record);
	}
}

ReceiveResult
receive_frame(void (*catch_up)(void))
{
	shm_mq_result result;
	const FrameHead *head;
	Batch frame;

	if (queue == NULL)
		queue = queue_attach();
	if (queue == NULL || receive_is_stalled())
		return RECEIVE_NOTHING;
	result = queue_receive(queue, &frame);
	if (result != SHM_MQ_SUCCESS)
		return result == SHM_MQ_DETACHED ? RECEIVE_ENDED : RECEIVE_NOTHING;

	catch_up();
	sort_records(&frame);
	head = (const FrameHead *) frame.data;
	Assert(head->decoded_lsn >= received.decoded_lsn);
	received.decoded_lsn = head->decoded_lsn;
	received.mid_transaction = head->mid_transaction;
	if (head->wants_confirm)
		received.confirm_wanted = head->decoded_lsn;
	return RECEIVE_FRAME;
}
