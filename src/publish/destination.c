/*
 * destination.c
 *		One gateway's writer, or that of the local streams, and its jobs.
 *
 * One write is under way at a time, and all that arrives meanwhile goes into
 * the next. So an idle destination gets each commit at once, and a busy one
 * gets large writes. base/pace.h spaces those out further.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "publish/destination.h"
#include "publish/opening.h"
#include "publish/shipment.h"

#define FIRST_RETRY_MS 100
#define MAX_RETRY_DOUBLINGS 5

/* Gives whoever fenced us the time to store progress, which tells us to stay away. */
#define FENCED_RETRY_MS 3000

/* A write of this size gains little by waiting for more. */
#define LARGE_WRITE_BYTES (2 * 1024 * 1024)

Destination *
destination_create(int32 gateway_id)
{
	Destination *destination = MemoryContextAllocZero(TopMemoryContext, sizeof(Destination));

	destination->gateway_id = gateway_id;
	destination->job_context =
		AllocSetContextCreate(TopMemoryContext, "cdc job", ALLOCSET_DEFAULT_SIZES);
	return destination;
}

void
destination_destroy(Destination *destination)
{
	destination_reset(destination);
	MemoryContextDelete(destination->job_context);
	pfree(destination);
}

static void
end_job(Destination *destination)
{
	ListCell *cell;

	foreach (cell, destination->job_feeds)
		feed_land(lfirst(cell));
	destination->job = JOB_NONE;
	destination->job_feeds = NIL;
	MemoryContextReset(destination->job_context);
}

void
destination_reset(Destination *destination)
{
	ListCell *cell;

	if (destination->writer)
		destination->writer->methods->close(destination->writer);
	destination->writer = NULL;
	destination->retry_at = 0;
	end_job(destination);

	foreach (cell, destination->feeds)
	{
		Feed *feed = lfirst(cell);

		feed->stage = FEED_CLOSED;
		feed->retry_at = 0;
	}
}

/* With "news_only", leaves the reason of those that buffer already as it is. */
static void
report_outage(Destination *destination, const char *reason, bool news_only)
{
	ListCell *cell;

	foreach (cell, destination->feeds)
	{
		Feed *feed = lfirst(cell);

		if (news_only && feed->trouble != TROUBLE_NONE)
			continue;
		if (feed->stage == FEED_OPEN ? feed->changelog != NULL : feed_needs_opening(feed))
			feed_set_trouble(feed, TROUBLE_BUFFERING, reason);
	}
}

/* A feed with something to send has recovered only once that is written. */
static void
report_recovery(Destination *destination)
{
	ListCell *cell;

	foreach (cell, destination->feeds)
	{
		Feed *feed = lfirst(cell);

		if (feed->trouble == TROUBLE_BUFFERING && feed->stage == FEED_OPEN &&
			!(feed_may_deliver(feed) && feed_has_records(feed)))
			feed_set_trouble(feed, TROUBLE_NONE, NULL);
	}
}

static void
take_failure(Destination *destination, LogStatus status)
{
	long delay = FIRST_RETRY_MS << Min(destination->failures, MAX_RETRY_DOUBLINGS);

	report_outage(destination, destination->writer->error, false);
	destination_reset(destination);
	destination->failures++;
	destination->retry_at = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(), status == LOG_FENCED ? FENCED_RETRY_MS : delay);
}

static void
take_write(List *feeds)
{
	bool written = true;
	ListCell *cell;

	foreach (cell, feeds)
	{
		Feed *feed = lfirst(cell);

		written &= feed->log.status == LOG_OK;
		if (feed->log.status == LOG_REFUSED)
			shipment_rejected(feed);
		else if (feed->log.status != LOG_OK)
			opening_take_fault(feed);
	}
	if (!written)
		return;
	foreach (cell, feeds)
		shipment_delivered(lfirst(cell));
}

/* A feed that began a new epoch during the job is back at the start, and stays there. */
static void
take_success(Destination *destination)
{
	ListCell *cell;

	if (destination->job == JOB_WRITE)
	{
		take_write(destination->job_feeds);
		destination->failures = 0;
	}
	foreach (cell, destination->job_feeds)
	{
		Feed *feed = lfirst(cell);

		if (destination->job == JOB_PEEK)
			opening_take_peek(feed);
		else if (destination->job == JOB_OPEN && feed->stage == FEED_PEEKED)
			opening_take_open(feed);
	}
	end_job(destination);
	report_recovery(destination);
}

/*
 * An overdue job goes on and may still succeed, but records now wait in the
 * buckets: also those of a changelog that is added or resynced meanwhile.
 */
static void
watch_job(Destination *destination, Waiter *waiter)
{
	TimestampTz due = TimestampTzPlusMilliseconds(destination->job_start, cdc_outage_timeout);
	const char *cause = destination->writer->error;

	if (GetCurrentTimestamp() < due)
	{
		waiter_wake_at(waiter, due);
		return;
	}
	if (cause[0] == '\0')
		cause = "the destination does not answer within cdc.outage_timeout";
	report_outage(destination, cause, destination->job_overdue);
	destination->job_overdue = true;
}

/* Returns whether the job has ended. */
static bool
poll_job(Destination *destination, Waiter *waiter)
{
	LogStatus status;

	trail_note(destination->suspect.id, destination->suspect.place);
	status = destination->writer->methods->poll(destination->writer, waiter);
	if (status == LOG_PENDING)
		watch_job(destination, waiter);
	else if (status == LOG_OK)
		take_success(destination);
	else
		take_failure(destination, status);
	trail_note(0, PLACE_NOWHERE);
	return status != LOG_PENDING;
}

/* Differs once anything more has been delivered to these. */
static uint64
place_of(const List *feeds)
{
	uint64 place = 0;
	ListCell *cell;

	foreach (cell, feeds)
	{
		Position delivered = ((const Feed *) lfirst(cell))->delivered.position;

		place = hash_combine64(hash_combine64(place, delivered.lsn), delivered.ordinal);
	}
	return place;
}

/* Opening has no place: it comes with each start, and lasts while a destination is down. */
static void
suspect_job(Destination *destination, const Feed *feed, uint64 place)
{
	destination->suspect = (Suspect){destination->is_careful ? feed->topic_id : 0, place};
	trail_note(destination->suspect.id, place);
}

/* The LogTopic of each feed at this stage that is due to be opened. */
static List *
gather_topics(Destination *destination, List *feeds, FeedStage stage, TimestampTz now,
			  Waiter *waiter)
{
	List *topics = NIL;
	ListCell *cell;

	foreach (cell, feeds)
	{
		Feed *feed = lfirst(cell);

		if (feed->stage != stage || !feed_needs_opening(feed))
			continue;
		if (feed->retry_at > now)
		{
			waiter_wake_at(waiter, feed->retry_at);
			continue;
		}
		suspect_job(destination, feed, PLACE_NOWHERE);
		opening_prepare(feed);
		topics = lappend(topics, &feed->log);
		destination->job_feeds = lappend(destination->job_feeds, feed);
	}
	return topics;
}

static bool
is_ready_to_write(const Feed *feed)
{
	return feed_has_records(feed) && feed->stage == FEED_OPEN && feed_may_deliver(feed);
}

static bool
write_is_due(const Destination *destination, WriteDemand demand, TimestampTz now, Waiter *waiter)
{
	int64 bytes = 0;
	ListCell *cell;

	if (demand != WRITE_WHEN_DUE || now >= destination->next_write)
		return demand != WRITE_NOT_NOW;
	foreach (cell, destination->feeds)
	{
		const Feed *feed = lfirst(cell);

		if (is_ready_to_write(feed))
			bytes += feed->queued_bytes + feed->bucket.bytes;
	}
	if (bytes > 0)
		waiter_wake_at(waiter, destination->next_write);
	return bytes >= LARGE_WRITE_BYTES;
}

static void
schedule_next_write(Destination *destination, TimestampTz now)
{
	int64 records = 0;
	int delay_ms;
	ListCell *cell;

	foreach (cell, destination->job_feeds)
		records += ((Feed *) lfirst(cell))->shipped_records;
	delay_ms = pace_delay_after(&destination->pace, records, now);
	destination->next_write =
		TimestampTzPlusMilliseconds(now, Max(delay_ms, destination->writer->min_interval_ms));
}

static List *
gather_parts(Destination *destination, List *feeds)
{
	int64 room = (int64) cdc_publisher_memory * 1024 / 4;
	uint64 place = PLACE_NOWHERE;
	List *parts = NIL;
	ListCell *cell;

	foreach (cell, feeds)
	{
		Feed *feed = lfirst(cell);
		LogPart *part;

		if (!is_ready_to_write(feed))
			continue;
		if (place == PLACE_NOWHERE)
			place = place_of(feeds);
		suspect_job(destination, feed, place);
		if ((part = shipment_pack(feed, &room)) != NULL)
		{
			parts = lappend(parts, part);
			destination->job_feeds = lappend(destination->job_feeds, feed);
		}
		else if (!feed_has_records(feed))
			feed_set_trouble(feed, TROUBLE_NONE, NULL);
	}
	return parts;
}

/* Opening comes first, so that a transaction reaches all of its topics in one write. */
static List *
gather_from(Destination *destination, List *feeds, WriteDemand demand, TimestampTz now,
			Waiter *waiter)
{
	List *items;

	if ((items = gather_topics(destination, feeds, FEED_CLOSED, now, waiter)) != NIL)
		destination->job = JOB_PEEK;
	else if ((items = gather_topics(destination, feeds, FEED_PEEKED, now, waiter)) != NIL)
		destination->job = JOB_OPEN;
	else if (write_is_due(destination, demand, now, waiter) &&
			 (items = gather_parts(destination, feeds)) != NIL)
		destination->job = JOB_WRITE;
	return items;
}

/* The feeds take turns, and unpaced, since each has to wait for all the others. */
static List *
gather_from_one(Destination *destination, WriteDemand demand, TimestampTz now, Waiter *waiter)
{
	int count = list_length(destination->feeds);
	List *items = NIL;

	if (demand == WRITE_WHEN_DUE)
		demand = WRITE_AT_ONCE;
	for (int i = 0; i < count && items == NIL; i++)
	{
		Feed *feed = list_nth(destination->feeds, destination->next_feed % count);

		destination->next_feed = (destination->next_feed + 1) % count;
		items = gather_from(destination, list_make1(feed), demand, now, waiter);
	}
	return items;
}

static List *
gather_job(Destination *destination, WriteDemand demand, TimestampTz now, Waiter *waiter)
{
	MemoryContext caller = MemoryContextSwitchTo(destination->job_context);
	List *items = destination->is_careful ?
					  gather_from_one(destination, demand, now, waiter) :
					  gather_from(destination, destination->feeds, demand, now, waiter);

	MemoryContextSwitchTo(caller);
	return items;
}

static void
start_job(Destination *destination, WriteDemand demand, Waiter *waiter)
{
	TimestampTz now = GetCurrentTimestamp();
	LogWriter *writer;
	List *items;

	if (destination->retry_at > now)
	{
		waiter_wake_at(waiter, destination->retry_at);
		return;
	}
	destination->retry_at = 0;
	items = gather_job(destination, demand, now, waiter);
	if (items == NIL)
	{
		end_job(destination);
		trail_note(0, PLACE_NOWHERE);
		return;
	}

	if (destination->writer == NULL)
		destination->writer =
			log_writer_create(destination->gateway, publisher_instance->slot_name);
	writer = destination->writer;
	destination->job_start = now;
	destination->job_overdue = false;
	if (destination->job == JOB_PEEK)
		writer->methods->peek(writer, items);
	else if (destination->job == JOB_OPEN)
		writer->methods->open(writer, items);
	else
	{
		schedule_next_write(destination, now);
		trail_note_meanwhile(destination->suspect);
		writer->methods->write(writer, items);
	}
}

bool
destination_turn(Destination *destination, WriteDemand demand, Waiter *waiter)
{
	bool was_opening = destination->job == JOB_OPEN;
	bool ended = destination->job != JOB_NONE && poll_job(destination, waiter);

	if (destination->job != JOB_NONE)
		return false;

	/* The round must store that the topics are ours, or after a crash their records are not. */
	if (was_opening)
		return true;
	start_job(destination, demand, waiter);
	if (destination->job != JOB_NONE && poll_job(destination, waiter))
		ended = true;
	return ended;
}
