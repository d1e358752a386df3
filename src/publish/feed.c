/*
 * feed.c
 *		One topic, as the publisher sees it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "ipc/shared.h"
#include "publish/feed.h"
#include "publish/seam.h"

Instance *publisher_instance;
int64 feeds_queued_bytes;

Feed *
feed_create(int32 topic_id)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "cdc feed", ALLOCSET_SMALL_SIZES);
	Feed *feed = MemoryContextAllocZero(context, sizeof(Feed));

	feed->topic_id = topic_id;
	feed->context = context;
	feed->state = *topic_state_get(topic_id);
	if (feed->state.last_error)
		feed->state.last_error = MemoryContextStrdup(context, feed->state.last_error);
	feed->bucket = bucket_summary(topic_id);
	feed->accepted = feed->bucket.last;

	feed->counters = topic_counters(topic_id, true);
	if (feed->counters == NULL)
		feed->counters = MemoryContextAllocZero(context, sizeof(TopicCounters));
	feed->counters->records_sent = Max(feed->counters->records_sent, feed->state.records_sent);
	return feed;
}

void
feed_destroy(Feed *feed)
{
	seam_close(feed);
	feed_land(feed);
	feed_drop_queue(feed);
	topic_counters_forget(MyDatabaseId, feed->topic_id);
	MemoryContextDelete(feed->context);
}

static bool
has_schema(const Feed *feed, int32 id)
{
	ListCell *cell;

	foreach (cell, feed->log.schemas)
	{
		if (((TopicSchema *) lfirst(cell))->id == id)
			return true;
	}
	return false;
}

/* A new schema is published by opening the topic again. */
static void
load_schemas(Feed *feed)
{
	ListCell *cell;

	foreach (cell, topic_schemas(feed->topic_id))
	{
		const TopicSchema *stored = lfirst(cell);
		MemoryContext caller;
		TopicSchema *schema;

		if (has_schema(feed, stored->id))
			continue;
		caller = MemoryContextSwitchTo(feed->context);
		schema = palloc(sizeof(TopicSchema));
		*schema = (TopicSchema){.id = stored->id, .is_key = stored->is_key};
		schema->text = pstrdup(stored->text);
		feed->log.schemas = lappend(feed->log.schemas, schema);
		MemoryContextSwitchTo(caller);
		feed->stage = Min(feed->stage, FEED_PEEKED);
	}
}

static void
set_last_error(Feed *feed, const char *text)
{
	char *former = feed->state.last_error;

	feed->state.last_error = text ? MemoryContextStrdup(feed->context, text) : NULL;
	if (former)
		pfree(former);
	feed->state_dirty = true;
}

/* The user has resumed, skipped or resynced, so what went wrong is tried afresh. */
static void
start_over(Feed *feed, int64 epoch, int32 attempt)
{
	if (feed->state.epoch != epoch)
	{
		/* Whose records a topic holds is not asked while it has no changelog. */
		if (feed->state.epoch == 0)
			feed->state.partitions = 0;
		feed->state.opened = false;
		feed->state.key_schema_id = 0;
		feed->was_open = false;
	}
	feed->state.epoch = epoch;
	feed->state.attempt = attempt;
	feed->state.trouble = TROUBLE_NONE;
	feed->state.failed_at = (Position){0};
	set_last_error(feed, NULL);
	feed->rejected = (Position){0};
	feed->stage = FEED_CLOSED;
	feed->retry_at = 0;
}

void
feed_configure(Feed *feed, const Stream *stream, const Topic *topic, const Changelog *changelog)
{
	int64 epoch = changelog ? changelog->epoch : 0;
	int32 attempt = changelog ? changelog->attempt : 0;
	const char *reason;

	if (feed->log.topic && feed->log.topic->partitions != topic->partitions)
		feed->stage = Min(feed->stage, FEED_PEEKED);
	feed->log.stream = stream;
	feed->log.topic = topic;
	feed->changelog = changelog;

	if (feed->state.epoch != epoch ||
		(feed->state.trouble == TROUBLE_FAILED && feed->state.attempt != attempt))
		start_over(feed, epoch, attempt);
	feed->trouble = trouble_of(changelog, &feed->state, publisher_instance, &reason);
	if (feed->trouble == TROUBLE_LOST)
		feed_drop_queue(feed);
	if (changelog == NULL)
		return;

	if (changelog->format && strcmp(changelog->format, "avro") == 0)
		load_schemas(feed);
	feed_release_bucket(feed, changelog->skip_through);
}

void
feed_store_state(Feed *feed)
{
	feed->state.records_sent = feed->counters->records_sent;
	topic_state_store(&feed->state);
	feed->state_dirty = false;
}

void
feed_release_bucket(Feed *feed, Position through)
{
	if (feed->bucket.bytes == 0 || position_cmp(through, feed->bucket.first) < 0)
		return;
	bucket_release(feed->topic_id, through);
	feed->bucket = bucket_summary(feed->topic_id);
}

Position
feed_floor(const Feed *feed)
{
	return position_max(feed->delivered.position, feed->changelog->skip_through);
}

/* Stored at once: the records that use it may go to the bucket. */
static void
accept_schema(Feed *feed, const Record *record)
{
	if (has_schema(feed, (int32) record->offset))
		return;
	transaction_begin();
	(void) topic_schema_store(feed->topic_id, record);
	load_schemas(feed);
	transaction_commit();
}

void
feed_accept(Feed *feed, const Record *record)
{
	int64 bytes;

	if (unlikely(feed->changelog == NULL || feed->trouble == TROUBLE_LOST))
		return;
	if (unlikely(record->kind == RECORD_SCHEMA))
	{
		accept_schema(feed, record);
		return;
	}
	if (unlikely(position_cmp(record->position, feed->accepted) <= 0 ||
				 position_cmp(record->position, feed_floor(feed)) <= 0))
		return;

	feed->accepted = record->position;
	bytes = parcels_append(&feed->queue, record);
	feed->queued_bytes += bytes;
	feeds_queued_bytes += bytes;
}

void
feed_drop_queue(Feed *feed)
{
	ListCell *cell;

	foreach (cell, feed->queue)
		parcel_free(lfirst(cell));
	list_free(feed->queue);
	feed->queue = NIL;
	feeds_queued_bytes -= feed->queued_bytes;
	feed->queued_bytes = 0;
}

void
feed_land(Feed *feed)
{
	MemoryContext caller = MemoryContextSwitchTo(parcel_context());
	int requeued = 0;
	ListCell *cell;

	foreach (cell, feed->flight)
	{
		Parcel *parcel = lfirst(cell);

		if (parcel->in_bucket || feed->trouble == TROUBLE_LOST ||
			position_cmp(parcel->last, feed_floor(feed)) <= 0)
		{
			parcel_free(parcel);
			continue;
		}
		feed->queue = list_insert_nth(feed->queue, requeued++, parcel);
		feed->queued_bytes += parcel->batch.maxlen;
		feeds_queued_bytes += parcel->batch.maxlen;
	}
	list_free(feed->flight);
	feed->flight = NIL;
	MemoryContextSwitchTo(caller);
}

void
feed_set_delivered(Feed *feed, const Progress *progress)
{
	bytea *former = feed->delivered.copy_state;
	MemoryContext caller = MemoryContextSwitchTo(feed->context);

	feed->delivered = *progress;
	if (progress->copy_state)
		feed->delivered.copy_state = DatumGetByteaPCopy(PointerGetDatum(progress->copy_state));
	if (former)
		pfree(former);
	MemoryContextSwitchTo(caller);
	feed->counters->records_sent = progress->records;
}

const Parcel *
feed_oldest_unsafe(const Feed *feed)
{
	ListCell *cell;

	foreach (cell, feed->flight)
	{
		if (!((Parcel *) lfirst(cell))->in_bucket)
			return lfirst(cell);
	}
	return feed->queue != NIL ? linitial(feed->queue) : NULL;
}

bool
feed_may_deliver(const Feed *feed)
{
	return feed->changelog && !feed->changelog->paused &&
		   (feed->trouble == TROUBLE_NONE || feed->trouble == TROUBLE_BUFFERING);
}

bool
feed_is_direct(const Feed *feed)
{
	return feed->stage == FEED_OPEN && feed_may_deliver(feed) && feed->trouble == TROUBLE_NONE &&
		   feed->bucket.bytes == 0;
}

char *
feed_address(const Feed *feed)
{
	return topic_address(feed->log.stream, feed->log.topic);
}

static void
log_trouble(const Feed *feed, const char *reason)
{
	const char *address = feed_address(feed);

	if (feed->trouble == TROUBLE_NONE)
		ereport(LOG, errmsg("changelog \"%s\" is delivering again", address));
	else if (feed->trouble == TROUBLE_BUFFERING)
		ereport(LOG, errmsg("changelog \"%s\" is buffering: %s", address, reason));
	else if (feed->trouble == TROUBLE_FAILED)
		ereport(WARNING, errmsg("changelog \"%s\" has failed: %s", address, reason),
				errhint("Mend the cause and call cdc.changelog_resume(), or call "
						"cdc.changelog_skip() or cdc.changelog_resync()."));
	else
		ereport(WARNING, errmsg("changelog \"%s\" is lost: %s", address, reason),
				errhint("Call cdc.changelog_resync()."));
}

void
feed_set_trouble(Feed *feed, Trouble trouble, const char *reason)
{
	bool is_new = trouble != feed->trouble;

	if (feed->trouble == TROUBLE_LOST ||
		(feed->trouble == TROUBLE_FAILED && trouble != TROUBLE_LOST))
		return;
	if (!is_new && (reason == NULL || strcmp(reason, feed->state.last_error) == 0))
		return;

	feed->trouble = feed->state.trouble = trouble;
	feed->state.attempt = feed->changelog ? feed->changelog->attempt : 0;
	if (is_new)
		log_trouble(feed, reason);
	set_last_error(feed, reason);
	if (trouble == TROUBLE_LOST)
		feed_drop_queue(feed);
}

void
feed_fail(Feed *feed, Position position, const char *reason)
{
	if (feed->trouble != TROUBLE_FAILED)
		feed->state.failed_at = position;
	feed_set_trouble(feed, TROUBLE_FAILED, reason);
}
