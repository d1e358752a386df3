/*
 * destination.c
 *		One gateway's writer, or that of the local streams, and its jobs.
 *
 * One write is under way at a time, and all that arrives meanwhile goes into
 * the next. So an idle destination gets each commit at once, and a busy one
 * gets large writes. base/pace.h spaces those out further.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/settings.h"
#include "ipc/crashes.h"
#include "publish/destination.h"
#include "publish/opening.h"
#include "publish/topic_write.h"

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

	foreach (cell, destination->job_senders)
		sender_requeue(lfirst(cell));
	destination->job = JOB_NONE;
	destination->job_senders = NIL;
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

	foreach (cell, destination->senders)
	{
		Sender *sender = lfirst(cell);

		sender->stage = SENDER_CLOSED;
		sender->retry_at = 0;
	}
}

/* With "news_only", leaves the reason of those that buffer already as it is. */
static void
report_outage(Destination *destination, const char *reason, bool news_only)
{
	ListCell *cell;

	foreach (cell, destination->senders)
	{
		Sender *sender = lfirst(cell);

		if (news_only && sender->error_state != ERROR_STATE_NONE)
			continue;
		if (sender->stage == SENDER_OPEN ? sender->changelog != NULL : sender_needs_opening(sender))
			sender_set_error_state(sender, ERROR_STATE_BUFFERING, reason);
	}
}

/* A sender with something to send has recovered only once that is written. */
static void
report_recovery(Destination *destination)
{
	ListCell *cell;

	foreach (cell, destination->senders)
	{
		Sender *sender = lfirst(cell);

		if (sender->error_state == ERROR_STATE_BUFFERING && sender->stage == SENDER_OPEN &&
			!(sender_may_deliver(sender) && sender_has_records(sender)))
			sender_set_error_state(sender, ERROR_STATE_NONE, NULL);
	}
}

static void
take_failure(Destination *destination, LogStatus status)
{
	long delay = FIRST_RETRY_MS << Min(destination->failures, MAX_RETRY_DOUBLINGS);

	report_outage(destination, destination->writer->error, false);
	destination_reset(destination);
	destination->failures++;
	destination->retry_at = monotonic_after(status == LOG_FENCED ? FENCED_RETRY_MS : delay);
}

static void
take_write(List *senders)
{
	bool written = true;
	ListCell *cell;

	foreach (cell, senders)
	{
		Sender *sender = lfirst(cell);

		written &= sender->log.status == LOG_OK;
		if (sender->log.status == LOG_REFUSED)
			topic_write_rejected(sender);
		else if (sender->log.status != LOG_OK)
			opening_take_fault(sender);
	}
	if (!written)
		return;
	foreach (cell, senders)
		topic_write_delivered(lfirst(cell));
}

/* A sender that began a new epoch during the job is back at the start, and stays there. */
static void
take_success(Destination *destination)
{
	ListCell *cell;

	if (destination->job == JOB_WRITE)
	{
		take_write(destination->job_senders);
		destination->failures = 0;
	}
	foreach (cell, destination->job_senders)
	{
		Sender *sender = lfirst(cell);

		if (destination->job == JOB_PEEK)
			opening_take_peek(sender);
		else if (destination->job == JOB_OPEN && sender->stage == SENDER_PEEKED)
			opening_take_open(sender);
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
	Instant due = TimestampTzPlusMilliseconds(destination->job_start, cdc_outage_timeout);
	const char *cause = destination->writer->error;

	if (monotonic_now() < due)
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

	if (list_length(destination->job_senders) == 1)
		work_begin(((Sender *) linitial(destination->job_senders))->topic_id, NO_RECORD);
	status = destination->writer->methods->poll(destination->writer, waiter);
	if (status == LOG_PENDING)
		watch_job(destination, waiter);
	else if (status == LOG_OK)
		take_success(destination);
	else
		take_failure(destination, status);
	return status != LOG_PENDING;
}

/* The LogTopic of each sender at this stage that is due to be opened. */
static List *
gather_topics(Destination *destination, List *senders, SenderStage stage, Instant now,
			  Waiter *waiter)
{
	List *topics = NIL;
	ListCell *cell;

	foreach (cell, senders)
	{
		Sender *sender = lfirst(cell);

		if (sender->stage != stage || !sender_needs_opening(sender))
			continue;
		if (sender->retry_at > now)
		{
			waiter_wake_at(waiter, sender->retry_at);
			continue;
		}
		opening_prepare(sender);
		topics = lappend(topics, &sender->log);
		destination->job_senders = lappend(destination->job_senders, sender);
	}
	return topics;
}

static bool
is_ready_to_write(const Sender *sender)
{
	return sender_has_records(sender) && sender->stage == SENDER_OPEN && sender_may_deliver(sender);
}

static bool
write_is_due(const Destination *destination, WriteDemand demand, Instant now, Waiter *waiter)
{
	int64 bytes = 0;
	ListCell *cell;

	if (demand != WRITE_WHEN_DUE || now >= destination->next_write)
		return demand != WRITE_NOT_NOW;
	foreach (cell, destination->senders)
	{
		const Sender *sender = lfirst(cell);

		if (is_ready_to_write(sender))
			bytes += sender->queued_bytes + sender->bucket.bytes;
	}
	if (bytes > 0)
		waiter_wake_at(waiter, destination->next_write);
	return bytes >= LARGE_WRITE_BYTES;
}

static void
schedule_next_write(Destination *destination, Instant now)
{
	int64 records = 0;
	int delay_ms;
	ListCell *cell;

	foreach (cell, destination->job_senders)
		records += ((Sender *) lfirst(cell))->written_records;
	delay_ms = pace_delay_after(&destination->pace, records, now);
	destination->next_write =
		TimestampTzPlusMilliseconds(now, Max(delay_ms, destination->writer->min_interval_ms));
}

static List *
gather_parts(Destination *destination, List *senders)
{
	int64 room = (int64) cdc_publisher_memory * 1024 / 4;
	List *parts = NIL;
	ListCell *cell;

	foreach (cell, senders)
	{
		Sender *sender = lfirst(cell);
		LogPart *part;

		if (!is_ready_to_write(sender))
			continue;
		if ((part = topic_write_build(sender, &room)) != NULL)
		{
			parts = lappend(parts, part);
			destination->job_senders = lappend(destination->job_senders, sender);
		}
		else if (!sender_has_records(sender))
			sender_set_error_state(sender, ERROR_STATE_NONE, NULL);
	}
	return parts;
}

/* Opening comes first, so that a transaction reaches all of its topics in one write. */
static List *
gather_from(Destination *destination, List *senders, WriteDemand demand, Instant now,
			Waiter *waiter)
{
	List *items;

	if ((items = gather_topics(destination, senders, SENDER_CLOSED, now, waiter)) != NIL)
		destination->job = JOB_PEEK;
	else if ((items = gather_topics(destination, senders, SENDER_PEEKED, now, waiter)) != NIL)
		destination->job = JOB_OPEN;
	else if (write_is_due(destination, demand, now, waiter) &&
			 (items = gather_parts(destination, senders)) != NIL)
		destination->job = JOB_WRITE;
	return items;
}

/*
 * During the worker's last try each job is for one sender, so that a crash names
 * it. The senders take turns, unpaced, since each has to wait for all the others.
 */
static List *
gather_from_one(Destination *destination, WriteDemand demand, Instant now, Waiter *waiter)
{
	int count = list_length(destination->senders);
	List *items = NIL;

	if (demand == WRITE_WHEN_DUE)
		demand = WRITE_AT_ONCE;
	for (int i = 0; i < count && items == NIL; i++)
	{
		Sender *sender = list_nth(destination->senders, destination->next_sender % count);

		destination->next_sender = (destination->next_sender + 1) % count;
		work_begin(sender->topic_id, NO_RECORD);
		items = gather_from(destination, list_make1(sender), demand, now, waiter);
	}
	return items;
}

static List *
gather_job(Destination *destination, WriteDemand demand, Instant now, Waiter *waiter)
{
	MemoryContext caller = MemoryContextSwitchTo(destination->job_context);
	List *items = is_last_try ? gather_from_one(destination, demand, now, waiter) :
								gather_from(destination, destination->senders, demand, now, waiter);

	MemoryContextSwitchTo(caller);
	return items;
}

static void
start_job(Destination *destination, WriteDemand demand, Waiter *waiter)
{
	Instant now = monotonic_now();
	LogWriter *writer;
	List *items;

	if (destination->obstacle)
	{
		report_outage(destination, destination->obstacle, false);
		return;
	}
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
		writer->methods->write(writer, items);
	}
}

bool
destination_turn(Destination *destination, WriteDemand demand, Waiter *waiter)
{
	bool was_opening = destination->job == JOB_OPEN;
	bool ended = destination->job != JOB_NONE && poll_job(destination, waiter);

	/* The round must store that the topics are ours, or after a crash their records are not. */
	if (destination->job == JOB_NONE && !was_opening)
	{
		start_job(destination, demand, waiter);
		if (destination->job != JOB_NONE && poll_job(destination, waiter))
			ended = true;
	}
	work_end();
	return ended;
}
