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
#include "publish/receive.h"
#include "publish/sender_table.h"
#include "publish/topic_write.h"

#define FIRST_RETRY_MS 100
#define MAX_RETRY_DOUBLINGS 5

/* Gives whoever fenced us the time to store progress, which tells us to stay away. */
#define FENCED_RETRY_MS 3000

/* A write of this size gains little by waiting for more. */
#define LARGE_WRITE_BYTES (2 * 1024 * 1024)

/* What a write on a slow link should take, unless the writer's own limit asks for less. */
#define TARGET_WRITE_MS 4000

#define largest_write() ((int64) cdc_publisher_memory * 1024 / 4)

/* How long one destination may keep the others waiting for memory. */
#define stall_timeout() (cdc_outage_timeout / 5)

Destination *
destination_create(int32 gateway_id)
{
	Destination *destination = MemoryContextAllocZero(TopMemoryContext, sizeof(Destination));

	destination->gateway_id = gateway_id;
	destination->write_limit = PG_INT32_MAX;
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

static long
job_duration_ms(const Destination *destination)
{
	return TimestampDifferenceMilliseconds(destination->job_start, monotonic_now());
}

/* A write that has failed after a long time may have needed much longer. */
static void
adjust_write_limit(Destination *destination, bool has_succeeded)
{
	int max_ms = destination->writer->max_write_ms;
	long target_ms = max_ms > 0 ? Min(TARGET_WRITE_MS, max_ms / 4) : TARGET_WRITE_MS;
	long took_ms = job_duration_ms(destination);
	int64 limit = Min(destination->write_limit, largest_write());

	if (took_ms > target_ms && destination->job_bytes > BATCH_BYTES)
		limit = destination->job_bytes * target_ms / took_ms / (has_succeeded ? 1 : 2);
	else if (has_succeeded && took_ms < target_ms / 2 && destination->job_bytes >= limit / 2)
		limit *= 2;
	destination->write_limit = Max(limit, BATCH_BYTES);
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
take_write(List *senders, bool is_slow)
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
		topic_write_delivered(lfirst(cell), is_slow);
}

/* A sender that began a new epoch during the job is back at the start, and stays there. */
static void
take_success(Destination *destination)
{
	ListCell *cell;

	if (destination->job == JOB_WRITE)
	{
		take_write(destination->job_senders, job_duration_ms(destination) >= stall_timeout());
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

/* Whether its records are much of what keeps the publisher from taking more, and freeing WAL. */
static bool
holds_up_others(const Destination *destination)
{
	int64 bytes = 0;
	ListCell *cell;

	if (!receive_is_stalled())
		return false;
	foreach (cell, destination->senders)
		bytes += ((Sender *) lfirst(cell))->queued_bytes;
	return bytes * list_length(all_destinations) >= senders_queued_bytes;
}

/*
 * An overdue job goes on and may still succeed, but records now wait in the
 * buckets: also those of a changelog that is added or resynced meanwhile.
 */
static void
watch_job(Destination *destination, Waiter *waiter)
{
	bool is_in_the_way = destination->gateway && holds_up_others(destination);
	Instant due = TimestampTzPlusMilliseconds(destination->job_start,
											  is_in_the_way ? stall_timeout() : cdc_outage_timeout);
	const char *cause = destination->writer->error;

	if (monotonic_now() < due)
	{
		waiter_wake_at(waiter, due);
		return;
	}
	if (cause[0] == '\0')
		cause = is_in_the_way ? "the destination takes records more slowly than they come" :
								"the destination does not answer within cdc.outage_timeout";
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
	if (status != LOG_PENDING && destination->job == JOB_WRITE)
		adjust_write_limit(destination, status == LOG_OK);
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
add_part(Destination *destination, List *parts, Sender *sender, LogPart *part)
{
	for (int i = 0; i < part->nbatches; i++)
		destination->job_bytes += part->batches[i]->maxlen;
	destination->job_senders = lappend(destination->job_senders, sender);
	return lappend(parts, part);
}

/* An idle topic's progress is written again now and then, so that it is found quickly. */
static bool
has_stale_progress(const Destination *destination, const Sender *sender)
{
	return sender->log.progress_offset < destination->writer->stale_before &&
		   sender->stage == SENDER_OPEN && sender->error_state == ERROR_STATE_NONE &&
		   sender->changelog && !sender->changelog->removed && !is_ready_to_write(sender) &&
		   sender->delivered.position.epoch == sender->changelog->epoch &&
		   position_cmp(sender->changelog->skip_through, sender->delivered.position) <= 0;
}

/* The buckets share what a write may hold, so they take turns to be first. */
static List *
gather_parts(Destination *destination, List *senders)
{
	int64 room = Min(destination->write_limit, largest_write());
	int count = list_length(senders);
	int first = destination->next_sender;
	List *parts = NIL;
	ListCell *cell;

	destination->job_bytes = 0;
	for (int i = 0; i < count; i++)
	{
		Sender *sender = list_nth(senders, (first + i) % count);
		LogPart *part;

		if (!is_ready_to_write(sender))
			continue;
		if (room > 0 && sender->bucket.bytes > 0 && !is_last_try)
			destination->next_sender = (first + i + 1) % count;
		if ((part = topic_write_build(sender, &room, false)) != NULL)
			parts = add_part(destination, parts, sender, part);
		else if (!sender_has_records(sender))
			sender_set_error_state(sender, ERROR_STATE_NONE, NULL);
	}
	foreach (cell, destination->senders)
	{
		Sender *target = lfirst(cell);
		LogPart *part = target->routed ? topic_write_build_routed(target) : NULL;

		if (part)
			parts = add_part(destination, parts, target, part);
	}
	if (parts == NIL || destination->writer->stale_before <= 0)
		return parts;
	foreach (cell, senders)
		if (has_stale_progress(destination, lfirst(cell)) &&
			!list_member_ptr(destination->job_senders, lfirst(cell)))
			parts = add_part(destination, parts, lfirst(cell),
							 topic_write_build(lfirst(cell), &room, true));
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

	Assert(destination->job == JOB_NONE && destination->job_senders == NIL);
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
		destination->writer = log_writer_create(destination->gateway, publisher_instance->id);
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
