/*
 * spill.c
 *		Moving the records that cannot be delivered now into their buckets.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "catalog/outbox.h"
#include "ipc/crashes.h"
#include "publish/sender_table.h"
#include "publish/spill.h"

/* Small batches cost several times the WAL of full ones. */
#define SPILL_INTERVAL_MS 100

#define DISK_RETRY_MS 1000

/* Before any commit, so that kept records come first in their epoch. */
#define KEPT_LSN 1

static char last_error[256];

const char *
spill_error(void)
{
	return last_error[0] ? last_error : NULL;
}

static bool
must_spill(const Sender *sender)
{
	if (sender_oldest_unsafe(sender) == NULL)
		return false;

	/* A search for a rejected record delivers in pieces, which a copied chunk must survive. */
	if (!sender_may_deliver(sender) || sender->error_state != ERROR_STATE_NONE ||
		sender->record_limit > 0)
		return true;

	/* Once the bucket's end is in flight, the queue waits, or the bucket would never empty. */
	return sender->bucket.bytes > 0 &&
		   (sender->in_flight == NIL ||
			position_cmp(((QueuedBatch *) llast(sender->in_flight))->last, sender->bucket.last) <
				0);
}

static void
store_batches(const Sender *sender, List *batches)
{
	ListCell *cell;

	foreach (cell, batches)
	{
		QueuedBatch *queued = lfirst(cell);

		if (!queued->in_bucket)
			(void) bucket_append(sender->topic_id, &queued->batch);
		CHECK_FOR_INTERRUPTS();
	}
}

/* What is in flight may yet arrive. If it does, the floor rises past it. */
static void
store_unsafe(void *senders)
{
	ListCell *cell;

	foreach (cell, (List *) senders)
	{
		const Sender *sender = lfirst(cell);

		work_begin(sender->topic_id, NO_RECORD);
		store_batches(sender, sender->in_flight);
		store_batches(sender, sender->queue);
		work_end();
	}
}

static void
note_stored(Sender *sender)
{
	ListCell *cell;

	foreach (cell, sender->in_flight)
		((QueuedBatch *) lfirst(cell))->in_bucket = true;
	sender_drop_queue(sender);
	sender->bucket = bucket_summary(sender->topic_id);
	sender_release_bucket(sender, sender_floor(sender));
}

static void
give_up_bucket(Sender *sender)
{
	sender_set_error_state(sender, ERROR_STATE_LOST,
						   "its bucket was the largest when cdc.max_bucket_size was reached");
	sender_release_bucket(sender, sender->bucket.last);

	/* In this transaction, or a crash could leave the gap unmarked. */
	sender_store_state(sender);
}

static void
enforce_bucket_limit(void)
{
	static bool warned;
	int64 limit = (int64) cdc_max_bucket_size * 1024;

	while (limit >= 0)
	{
		Sender *largest = NULL;
		int64 total = 0;
		ListCell *cell;

		foreach (cell, all_senders)
		{
			Sender *sender = lfirst(cell);

			total += sender->bucket.bytes;
			if (largest == NULL || sender->bucket.bytes > largest->bucket.bytes)
				largest = sender;
		}
		if (total > limit / 2 && !warned)
			ereport(
				WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("buckets hold more than half of cdc.max_bucket_size"),
				errdetail("The largest is that of changelog \"%s\", which is lost at the limit.",
						  sender_address(largest)),
				errhint("Resume or fix it, or raise cdc.max_bucket_size."));
		warned = total > limit / 2;
		if (total <= limit)
			break;
		give_up_bucket(largest);
	}
}

/* While the disk is full the records stay in memory, and the slot holds their WAL. */
static bool
try_to_store(List *senders)
{
	ErrorData *error = transaction_try(store_unsafe, senders);

	work_end();
	last_error[0] = '\0';
	if (error && error->sqlerrcode != ERRCODE_DISK_FULL)
		ReThrowError(error);
	if (error)
		snprintf(last_error, sizeof(last_error), "the disk of %s is full: %s",
				 *cdc_tablespace ? "cdc.tablespace" : "the database", error->message);
	return error == NULL;
}

bool
spill_turn(bool urgent, Waiter *waiter)
{
	static Instant next_spill;
	List *senders = NIL;
	Instant now;
	ListCell *cell;

	foreach (cell, all_senders)
	{
		if (must_spill(lfirst(cell)))
			senders = lappend(senders, lfirst(cell));
	}
	if (senders == NIL)
	{
		last_error[0] = '\0';
		return false;
	}
	now = monotonic_now();
	if ((!urgent || spill_error()) && now < next_spill)
	{
		waiter_wake_at(waiter, next_spill);
		return false;
	}
	next_spill = TimestampTzPlusMilliseconds(now, SPILL_INTERVAL_MS);
	if (!try_to_store(senders))
	{
		next_spill = TimestampTzPlusMilliseconds(now, DISK_RETRY_MS);
		waiter_wake_at(waiter, next_spill);
		return false;
	}

	transaction_begin();
	foreach (cell, senders)
		note_stored(lfirst(cell));
	enforce_bucket_limit();
	transaction_commit();
	return true;
}

/* A transaction a batch, since there may be gigabytes. Returns false at the end. */
static bool
spill_kept_batch(Sender *sender, int64 *after)
{
	Position position =
		position_max(sender->accepted, (Position){sender->changelog->epoch, KEPT_LSN, 0});
	int64 now = record_time(GetCurrentTimestamp());
	Batch records;
	bool found;

	transaction_begin();
	initStringInfo(&records);
	found = outbox_take_kept(sender->topic_id, after, &records);
	foreach_record (record, &records)
	{
		position.ordinal++;
		record->topic_id = sender->topic_id;
		record->position = position;
		record->timestamp = now;
		sender_accept(sender, record);
	}
	store_unsafe(list_make1(sender));
	note_stored(sender);
	enforce_bucket_limit();
	transaction_commit();
	return found;
}

/* A lost topic keeps its rows until it is resynced. */
static void
spill_kept_of(Sender *sender)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc kept records", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64 after = 0;

	while (sender->error_state != ERROR_STATE_LOST && spill_kept_batch(sender, &after))
		MemoryContextReset(context);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
spill_kept_records(void)
{
	List *topic_ids;
	ListCell *cell;

	transaction_begin();
	topic_ids = outbox_kept_topics();
	transaction_commit();
	foreach (cell, topic_ids)
	{
		Sender *sender = sender_table_find(lfirst_int(cell));

		if (sender && sender->changelog)
			spill_kept_of(sender);
	}
}
