/*
 * spill.c
 *		Moving the records that cannot be delivered now into their buckets.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "catalog/outbox.h"
#include "ipc/trail.h"
#include "publish/roster.h"
#include "publish/spill.h"

/* Small batches cost several times the WAL of full ones. */
#define SPILL_INTERVAL_MS 100

/* Before any commit, so that kept records come first in their epoch. */
#define KEPT_LSN 1

static bool
must_spill(const Feed *feed)
{
	if (feed_oldest_unsafe(feed) == NULL)
		return false;

	/* A search for a rejected record delivers in pieces, which a copied chunk must survive. */
	if (!feed_may_deliver(feed) || feed->trouble != TROUBLE_NONE || feed->record_limit > 0)
		return true;

	/* Once the bucket's end is in flight, the queue waits, or the bucket would never empty. */
	return feed->bucket.bytes > 0 &&
		   (feed->flight == NIL ||
			position_cmp(((Parcel *) llast(feed->flight))->last, feed->bucket.last) < 0);
}

static void
store_parcels(const Feed *feed, List *parcels)
{
	ListCell *cell;

	foreach (cell, parcels)
	{
		Parcel *parcel = lfirst(cell);

		if (!parcel->in_bucket)
			(void) bucket_append(feed->topic_id, &parcel->batch);
		parcel->in_bucket = true;
		CHECK_FOR_INTERRUPTS();
	}
}

/* What is in flight may yet arrive. If it does, the floor rises past it. */
static void
spill_feed(Feed *feed)
{
	Position stored = position_max(feed->bucket.last, feed->delivered.position);

	trail_note(feed->topic_id, hash_combine64(stored.lsn, stored.ordinal));
	store_parcels(feed, feed->flight);
	store_parcels(feed, feed->queue);
	feed_drop_queue(feed);
	feed->bucket = bucket_summary(feed->topic_id);
	feed_release_bucket(feed, feed_floor(feed));
	trail_clear_suspect();
}

static void
give_up_bucket(Feed *feed)
{
	feed_set_trouble(feed, TROUBLE_LOST,
					 "its bucket was the largest when cdc.max_bucket_size was reached");
	feed_release_bucket(feed, feed->bucket.last);

	/* In this transaction, or a crash could leave the gap unmarked. */
	feed_store_state(feed);
}

static void
enforce_bucket_limit(void)
{
	static bool warned;
	int64 limit = (int64) cdc_max_bucket_size * 1024;

	while (limit >= 0)
	{
		Feed *largest = NULL;
		int64 total = 0;
		ListCell *cell;

		foreach (cell, all_feeds)
		{
			Feed *feed = lfirst(cell);

			total += feed->bucket.bytes;
			if (largest == NULL || feed->bucket.bytes > largest->bucket.bytes)
				largest = feed;
		}
		if (total > limit / 2 && !warned)
			ereport(
				WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("buckets hold more than half of cdc.max_bucket_size"),
				errdetail("The largest is that of changelog \"%s\", which is lost at the limit.",
						  feed_address(largest)),
				errhint("Resume or mend it, or raise cdc.max_bucket_size."));
		warned = total > limit / 2;
		if (total <= limit)
			break;
		give_up_bucket(largest);
	}
}

bool
spill_turn(bool urgent, Waiter *waiter)
{
	static TimestampTz next_spill;
	List *feeds = NIL;
	TimestampTz now;
	ListCell *cell;

	foreach (cell, all_feeds)
	{
		if (must_spill(lfirst(cell)))
			feeds = lappend(feeds, lfirst(cell));
	}
	if (feeds == NIL)
		return false;
	now = GetCurrentTimestamp();
	if (!urgent && now < next_spill)
	{
		waiter_wake_at(waiter, next_spill);
		return false;
	}
	next_spill = TimestampTzPlusMilliseconds(now, SPILL_INTERVAL_MS);

	transaction_begin();
	foreach (cell, feeds)
		spill_feed(lfirst(cell));
	enforce_bucket_limit();
	transaction_commit();
	trail_note(0, PLACE_NOWHERE);
	return true;
}

/* A transaction a batch, since there may be gigabytes. Returns false at the end. */
static bool
spill_kept_batch(Feed *feed, int64 *after)
{
	Position position =
		position_max(feed->accepted, (Position){feed->changelog->epoch, KEPT_LSN, 0});
	int64 now = record_time(GetCurrentTimestamp());
	Batch records;
	bool found;

	transaction_begin();
	initStringInfo(&records);
	found = outbox_take_kept(feed->topic_id, after, &records);
	foreach_record (record, &records)
	{
		position.ordinal++;
		record->topic_id = feed->topic_id;
		record->position = position;
		record->timestamp = now;
		feed_accept(feed, record);
	}
	spill_feed(feed);
	enforce_bucket_limit();
	transaction_commit();
	return found;
}

/* A lost topic keeps its rows until it is resynced. */
static void
spill_kept_of(Feed *feed)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc kept records", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64 after = 0;

	while (feed->trouble != TROUBLE_LOST && spill_kept_batch(feed, &after))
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
		Feed *feed = roster_find(lfirst_int(cell));

		if (feed && feed->changelog)
			spill_kept_of(feed);
	}
}
