/*
 * intake.c
 *		Taking capture's frames and sorting their records by topic.
 *
 * Half of cdc.publisher_memory is for the queues and half for what is in
 * flight. No transaction is begun once the queues are half full, so one of up
 * to a quarter of the memory always fits whole.
 */
#include "postgres.h"

#include "utils/memutils.h"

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

XLogRecPtr
intake_safe_lsn(void)
{
	const UnseenDeparture *oldest = intake.departures ? linitial(intake.departures) : NULL;

	return oldest ? Min(oldest->lsn, intake.decoded_lsn) : intake.decoded_lsn;
}

static void
note_departure(const Record *record)
{
	UnseenDeparture *departure = NULL;
	ListCell *cell;

	foreach (cell, intake.departures)
		if (((UnseenDeparture *) lfirst(cell))->topic_id == record->topic_id)
			departure = lfirst(cell);
	if (departure == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		departure = palloc(sizeof(UnseenDeparture));
		*departure = (UnseenDeparture){.topic_id = record->topic_id, .lsn = record->position.lsn};
		intake.departures = lappend(intake.departures, departure);
		MemoryContextSwitchTo(caller);
	}
	departure->copy_id = record->offset;
}

/* Copying a large record may take the last of the memory. */
static void
accept_record(Feed *feed, const Record *record)
{
	if (unlikely(record->size > BATCH_BYTES))
		trail_note(feed->topic_id, record->position.lsn + record->position.ordinal);
	feed_accept(feed, record);
	trail_note(0, PLACE_NOWHERE);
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
		else if (record->kind == RECORD_DEPARTURE)
			note_departure(record);
		else if (record->kind != RECORD_DATA || !seam_is_open(feed) ||
				 seam_note_change(feed, record))
			accept_record(feed, record);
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
	trail_note_if_alone(intake.decoded_lsn);
	result = queue_receive(queue, &frame);
	trail_note(0, PLACE_NOWHERE);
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
