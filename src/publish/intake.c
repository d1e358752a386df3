/*
 * intake.c
 *		Taking capture's frames and sorting their records by topic.
 *
 * Half of cdc.publisher_memory is for the queues and half for what is in
 * flight. No transaction is begun once the queues are half full, so one of up
 * to a quarter of the memory always fits whole.
 */
#include "postgres.h"

#include "base/settings.h"
#include "ipc/queue.h"
#include "publish/intake.h"
#include "publish/roster.h"
#include "publish/seam.h"

Intake intake;

static Queue *queue;

bool
intake_is_stalled(void)
{
	return feeds_queued_bytes >=
		   (int64) cdc_publisher_memory * 1024 / (intake.mid_transaction ? 2 : 4);
}

bool
intake_allows_write(void)
{
	return !intake.mid_transaction || intake_is_stalled();
}

static void
sort_records(const Batch *frame)
{
	Feed *feed = NULL;

	foreach_record_from (record, frame, TYPEALIGN(8, sizeof(FrameHead)))
	{
		if (feed == NULL || feed->topic_id != record->topic_id)
			feed = roster_find(record->topic_id);
		if (feed == NULL)
			continue;
		if (record->kind == RECORD_COPY_MARK)
			seam_place_chunk(feed, record);
		else if (record->kind != RECORD_DATA || !seam_is_open(feed) ||
				 seam_note_change(feed, record))
			feed_accept(feed, record);
	}
}

IntakeResult
intake_frame(void (*catch_up)(void))
{
	shm_mq_result result;
	const FrameHead *head;
	Batch frame;

	if (queue == NULL)
		queue = queue_attach();
	if (queue == NULL || intake_is_stalled())
		return INTAKE_NOTHING;
	result = queue_receive(queue, &frame);
	if (result != SHM_MQ_SUCCESS)
		return result == SHM_MQ_DETACHED ? INTAKE_ENDED : INTAKE_NOTHING;

	catch_up();
	sort_records(&frame);
	head = (const FrameHead *) frame.data;
	intake.decoded_lsn = head->decoded_lsn;
	intake.mid_transaction = head->mid_transaction;
	if (head->wants_confirm)
		intake.confirm_wanted = head->decoded_lsn;
	return INTAKE_FRAME;
}
