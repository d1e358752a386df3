/*
 * shipment.c
 *		One topic's share of a write: making it, and taking in how it went.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "publish/opening.h"
#include "publish/shipment.h"

/* The headers that stand for a record's position and table version take at most this. */
#define IMPLIED_HEADER_BYTES 96

/* Unkeyed records stay on a partition for this many, which makes for larger batches. */
#define UNKEYED_RUN 256

typedef struct Loading
{
	Feed *feed;
	int64 *room;
} Loading;

static bool
load_batch(const Batch *batch, void *arg)
{
	Loading *loading = arg;

	*loading->room -= parcels_append_stored(&loading->feed->flight, batch)->batch.maxlen;
	return *loading->room > 0;
}

static void
load_bucket(Feed *feed, int64 *room)
{
	transaction_begin();
	feed_release_bucket(feed, feed_floor(feed));
	(void) bucket_read(feed->topic_id, feed_floor(feed), load_batch, &(Loading){feed, room});
	transaction_commit();
}

/* The queue may follow the bucket only once the end of that is in flight. */
static void
take_off(Feed *feed, int64 *room)
{
	MemoryContext caller;

	if (feed->bucket.bytes > 0 && *room > 0)
		load_bucket(feed, room);
	if (feed->bucket.bytes > 0 &&
		(feed->flight == NIL ||
		 position_cmp(((Parcel *) llast(feed->flight))->last, feed->bucket.last) < 0))
		return;

	caller = MemoryContextSwitchTo(parcel_context());
	feed->flight = list_concat(feed->flight, feed->queue);
	MemoryContextSwitchTo(caller);
	list_free(feed->queue);
	feed->queue = NIL;
	feeds_queued_bytes -= feed->queued_bytes;
	feed->queued_bytes = 0;
}

/* NULL for what has no Avro frame: a null, or the reserved key of a truncate. */
static const TopicSchema *
schema_in_frame(const Feed *feed, const char *bytes, int len)
{
	const TopicSchema *schema;
	int32 id;

	if (!avro_frame_id(bytes, len, &id))
		return NULL;
	schema = schema_with_id(feed->log.schemas, id);
	if (schema == NULL)
		elog(ERROR, "topic \"%s\" has no schema %d", feed_address(feed), id);
	return schema;
}

static void
write_published_id(const TopicSchema *schema, char *frame)
{
	uint32 id = schema ? pg_hton32(schema->published_id) : 0;

	if (schema)
		memcpy(frame + 1, &id, sizeof(id));
}

/* Swaps in the ids that the topic's readers look up. Returns why it cannot, or NULL. */
static const char *
publish_schema_ids(Feed *feed, Record *record)
{
	const TopicSchema *key = schema_in_frame(feed, record_key(record), record->key_len);
	const TopicSchema *value = schema_in_frame(feed, record_value(record), record->value_len);

	if (key && key->refusal)
		return key->refusal;
	if (value && value->refusal)
		return value->refusal;
	if (key && record->position.epoch == feed->state.epoch &&
		key->published_id != feed->state.key_schema_id)
	{
		if (feed->state.key_schema_id != 0)
			return "the registry now gives its key's schema another id, which would move rows to "
				   "other partitions; call cdc.changelog_resync()";
		feed->state.key_schema_id = key->published_id;
		feed->state_dirty = true;
	}

	write_published_id(key, record_key(record));
	write_published_id(value, record_value(record));
	record->flags &= ~RECORD_LOCAL_SCHEMA;
	return NULL;
}

static int32
choose_partition(const Record *record, int32 partitions)
{
	if (partitions == 1)
		return 0;
	if (record->key_len >= 0)
		return partition_for_key(record_key(record), record->key_len, partitions);
	return (int32) ((murmurhash32((uint32) record->position.lsn) +
					 record->position.ordinal / UNKEYED_RUN) %
					partitions);
}

/* Makes a data record or a gap ready to be written. Returns why it cannot be, or NULL. */
static const char *
prepare_record(Feed *feed, Record *record)
{
	const char *objection;

	if (unlikely(record->kind == RECORD_GAP))
		return pnstrdup(record_value(record), Max(record->value_len, 0));
	if (unlikely(position_cmp(record->position, feed->rejected) == 0))
		return feed->rejection;
	if (unlikely(record_payload_size(record) + IMPLIED_HEADER_BYTES > feed->log.max_record_size))
		return psprintf("it is too large: the topic takes %d bytes",
						feed->log.max_record_size - IMPLIED_HEADER_BYTES);
	if ((record->flags & RECORD_LOCAL_SCHEMA) && (objection = publish_schema_ids(feed, record)))
		return objection;
	record->partition = choose_partition(record, feed->log.partitions);
	return NULL;
}

static void
fail_at(Feed *feed, const Record *record, const char *objection)
{
	const char *table = feed->changelog->source_name;
	const char *what = record->kind == RECORD_GAP ?
						   "a change" :
						   psprintf("a record of %d bytes", record_payload_size(record));

	feed_fail(feed, record->position,
			  psprintf("cannot deliver %s%s%s at position %s: %s", what, table ? " of table " : "",
					   table ? table : "", position_to_text(record->position), objection));
}

/* Returns false if the part must end before this record. */
static bool
add_record(Feed *feed, Record *record, Position floor, int64 now)
{
	const char *objection;

	if (record->kind == RECORD_COPY_STATE)
	{
		feed->shipped.copy_state =
			cstring_to_text_with_len(record_value(record), record->value_len);
		return true;
	}
	if (feed->record_limit > 0 && feed->shipped_records >= feed->record_limit)
		return false;

	objection = prepare_record(feed, record);
	if (likely(objection == NULL))
	{
		/* Retention goes by this time, and must not count the wait in the bucket. */
		record->timestamp = now;
		feed->shipped_records++;
		return true;
	}

	/* A resync has copied the row again. A new epoch alone, as from cdc.attach(), has not. */
	if (record->position.epoch < feed->changelog->epoch &&
		record->offset < feed->changelog->copy_id)
	{
		record->kind = RECORD_GAP;
		return true;
	}

	/* What comes before it is delivered first. */
	if (position_cmp(feed->shipped.position, floor) == 0)
		fail_at(feed, record, objection);
	return false;
}

static void
add_records(Feed *feed, LogPart *part)
{
	int64 now = record_time(GetCurrentTimestamp());
	ListCell *cell;

	foreach (cell, feed->flight)
	{
		Parcel *parcel = lfirst(cell);

		part->batches[part->nbatches++] = &parcel->batch;
		foreach_record (record, &parcel->batch)
		{
			if (position_cmp(record->position, part->after) <= 0)
				continue;
			if (!add_record(feed, record, part->after, now))
				return;
			feed->shipped.position = record->position;
		}
	}
}

LogPart *
shipment_pack(Feed *feed, int64 *room)
{
	LogPart *part = palloc0(sizeof(LogPart));

	take_off(feed, room);
	part->topic = &feed->log;
	part->partitions = feed->log.partitions;
	part->batches = palloc(list_length(feed->flight) * sizeof(Batch *));
	part->after = feed_floor(feed);

	feed->shipped = feed->delivered;
	feed->shipped.position = part->after;
	feed->shipped.may_lag = feed->at_least_once;
	feed->shipped_records = 0;
	add_records(feed, part);
	if (position_cmp(feed->shipped.position, part->after) == 0)
	{
		feed_land(feed);
		return NULL;
	}

	feed->shipped.records = feed->counters->records_sent + feed->shipped_records;
	feed->log.status = LOG_OK;
	part->through = feed->shipped.position;
	part->progress = progress_encode(&feed->shipped, publisher_instance->slot_name);
	return part;
}

void
shipment_delivered(Feed *feed)
{
	Position position = feed->shipped.position;

	feed_set_delivered(feed, &feed->shipped);
	if (feed->state.delivered_epoch != position.epoch)
	{
		feed->state.delivered_epoch = position.epoch;
		feed->state_dirty = true;
	}
	if (position_cmp(position, feed->search_end) >= 0)
		feed->record_limit = 0;

	feed_land(feed);
	if (feed->bucket.bytes > 0)
	{
		transaction_begin();
		feed_release_bucket(feed, position);
		transaction_commit();
	}
	feed_set_trouble(feed, TROUBLE_NONE, NULL);
	opening_check_schemas(feed);
}

/* The first data record of what is in flight. */
static Position
first_shipped(const Feed *feed)
{
	ListCell *cell;

	foreach (cell, feed->flight)
	{
		foreach_record (record, &((Parcel *) lfirst(cell))->batch)
		{
			if (record->kind == RECORD_DATA && position_cmp(record->position, feed_floor(feed)) > 0)
				return record->position;
		}
	}
	return (Position){0};
}

/* A destination rejects whole batches, so the record is found by halving the writes. */
void
shipment_rejected(Feed *feed)
{
	feed->record_limit = feed->shipped_records / 2;
	feed->search_end = feed->shipped.position;
	if (feed->shipped_records == 0)
		feed_fail(feed, (Position){0}, feed->log.error);
	else if (feed->shipped_records == 1)
	{
		if (feed->rejection)
			pfree(feed->rejection);
		feed->rejection = MemoryContextStrdup(feed->context, feed->log.error);
		feed->rejected = first_shipped(feed);
	}
}
