/*
 * topic_write.c
 *		One topic's share of a write: making it, and taking in how it went.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "encode/key_frames.h"
#include "publish/opening.h"
#include "publish/routing.h"
#include "publish/topic_write.h"

/* The headers that stand for a record's position and table version take at most this. */
#define IMPLIED_HEADER_BYTES 96

/* Unkeyed records stay on a partition for this many, which makes for larger batches. */
#define UNKEYED_RUN 256

typedef struct Loading
{
	Sender *sender;
	int64 *room;
} Loading;

static bool
load_batch(const Batch *batch, void *arg)
{
	Loading *loading = arg;

	*loading->room -=
		queued_batches_append_stored(&loading->sender->in_flight, batch)->batch.maxlen;
	return *loading->room > 0;
}

static void
load_bucket(Sender *sender, int64 *room)
{
	transaction_begin();
	sender_release_bucket(sender, sender_floor(sender));
	(void) bucket_read(sender->topic_id, sender_floor(sender), load_batch,
					   &(Loading){sender, room});
	transaction_commit();
}

/* The queue may follow the bucket only once the end of that is in flight. */
static void
put_in_flight(Sender *sender, int64 *room)
{
	MemoryContext caller;

	if (sender->bucket.bytes > 0 && *room > 0)
		load_bucket(sender, room);
	if (sender->bucket.bytes > 0 &&
		(sender->in_flight == NIL || *room <= 0 ||
		 position_cmp(((QueuedBatch *) llast(sender->in_flight))->last, sender->bucket.last) < 0))
		return;

	caller = MemoryContextSwitchTo(queued_batch_context());
	sender->in_flight = list_concat(sender->in_flight, sender->queue);
	MemoryContextSwitchTo(caller);
	list_free(sender->queue);
	sender->queue = NIL;
	Assert(senders_queued_bytes >= sender->queued_bytes);
	senders_queued_bytes -= sender->queued_bytes;
	sender->queued_bytes = 0;
}

/* NULL for what has no Avro frame: a null, or the reserved key of a truncate. */
static const TopicSchema *
schema_in_frame(const Sender *sender, const char *bytes, int len)
{
	const TopicSchema *schema;
	int32 id;

	if (!avro_frame_id(bytes, len, &id))
		return NULL;
	schema = schema_with_id(sender->log.schemas, id);
	if (schema == NULL)
		elog(ERROR, "topic \"%s\" has no schema %d", sender_address(sender), id);
	return schema;
}

static const TopicSchema *
key_schema_of(const Sender *sender, const Record *record)
{
	return record->flags & RECORD_PUBLISHED_KEY ?
			   NULL :
			   schema_in_frame(sender, record_key(record), record->key_len);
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
publish_schema_ids(Sender *sender, Record *record)
{
	const TopicSchema *key = key_schema_of(sender, record);
	const TopicSchema *value = schema_in_frame(sender, record_value(record), record->value_len);

	if (key && key->refusal)
		return key->refusal;
	if (value && value->refusal)
		return value->refusal;
	if (key && record->position.epoch == sender->state.epoch &&
		sender->changelog->kind != CHANGELOG_ROUTE && has_one_key_schema(sender->changelog) &&
		key->published_id != sender->state.key_schema_id)
	{
		if (sender->state.key_schema_id != 0)
			return "the registry now gives its key's schema another id, which would move rows to "
				   "other partitions; call cdc.changelog_resync()";
		sender->state.key_schema_id = key->published_id;
		sender->state_dirty = true;
	}

	write_published_id(key, record_key(record));
	write_published_id(value, record_value(record));
	record->flags &= ~RECORD_LOCAL_SCHEMA;
	return NULL;
}

/* Returns true if the record must wait for its topic to be opened again, with one more schema. */
static bool
wake_schemas(Sender *sender, const Record *record)
{
	const TopicSchema *schemas[] = {
		key_schema_of(sender, record),
		schema_in_frame(sender, record_value(record), record->value_len)};

	for (size_t i = 0; i < lengthof(schemas); i++)
	{
		MemoryContext caller;

		if (schemas[i] == NULL || schemas[i]->published_id != 0 || !schemas[i]->is_dormant)
			continue;
		caller = MemoryContextSwitchTo(sender->context);
		sender->used_schemas = lappend_int(sender->used_schemas, schemas[i]->id);
		MemoryContextSwitchTo(caller);
		sender->stage = SENDER_PEEKED;
		waiter_skip_sleep();
	}
	return sender->stage != SENDER_OPEN;
}

static int32
choose_partition(const Record *record, int32 partitions)
{
	Assert(partitions > 0);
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
prepare_record(Sender *sender, Record *record)
{
	const char *objection;

	if (unlikely(record->kind == RECORD_GAP))
		return pnstrdup(record_value(record), Max(record->value_len, 0));
	if (unlikely(position_cmp(record->position, sender->rejected) == 0))
		return sender->rejection;
	if (unlikely(record_payload_size(record) + IMPLIED_HEADER_BYTES > sender->log.max_record_size))
		return psprintf("it is too large: the topic takes %d bytes",
						sender->log.max_record_size - IMPLIED_HEADER_BYTES);
	if ((record->flags & RECORD_LOCAL_SCHEMA) && (objection = publish_schema_ids(sender, record)))
		return objection;
	record->partition = choose_partition(record, sender->log.partitions);
	return NULL;
}

static void
fail_at(Sender *sender, const Record *record, const char *objection)
{
	const char *table = sender->changelog->source_name;
	const char *what = record->kind == RECORD_GAP ?
						   "a change" :
						   psprintf("a record of %d bytes", record_payload_size(record));

	sender_fail(sender, record->position,
				psprintf("cannot deliver %s%s%s at position %s: %s", what,
						 table ? " of table " : "", table ? table : "",
						 position_to_text(record->position), objection));
}

/* Returns false if the record must wait, or else sets "objection" if it cannot be sent. */
static bool
route_record(Sender *source, const Record *record, int64 now, const char **objection)
{
	Sender *target = routing_find_target(source, record, objection);
	int64 timestamp = route_header_of(record).timestamp;
	Record *copy;

	if (target == NULL)
		return *objection != NULL;
	if ((record->flags & RECORD_LOCAL_SCHEMA) && wake_schemas(target, record))
		return false;

	copy = routing_copy(target, record);
	copy->timestamp = timestamp ? timestamp : now;
	*objection = prepare_record(target, copy);
	if (*objection)
		target->routed->len -= (int) copy->size;
	else
	{
		target->written.position = copy->position;
		target->written_records++;
	}
	return true;
}

/* Returns false if the part must end before this record. */
static bool
add_record(Sender *sender, Record *record, Position floor, int64 now)
{
	const char *objection = NULL;

	if (record->kind == RECORD_COPY_STATE)
	{
		sender->written.copy_state =
			cstring_to_text_with_len(record_value(record), record->value_len);
		return true;
	}
	if (sender->record_limit > 0 && sender->written_records >= sender->record_limit)
		return false;
	if (unlikely(record->flags & RECORD_ROUTED))
	{
		if (!route_record(sender, record, now, &objection))
			return false;
	}
	else if ((record->flags & RECORD_LOCAL_SCHEMA) && wake_schemas(sender, record))
		return false;
	else
		objection = prepare_record(sender, record);

	if (likely(objection == NULL))
	{
		/* Retention goes by this time, and must not count the wait in the bucket. */
		record->timestamp = now;
		sender->written_records++;
		return true;
	}

	/* A resync has copied the row again. A new epoch alone, as from cdc.attach(), has not. */
	if (record->position.epoch < sender->changelog->epoch &&
		record->offset < sender->changelog->copy_id)
	{
		record->kind = RECORD_GAP;
		return true;
	}

	/* What comes before it is delivered first. */
	if (position_cmp(sender->written.position, floor) == 0)
		fail_at(sender, record, objection);
	return false;
}

static void
add_records(Sender *sender, LogPart *part)
{
	int64 now = record_time(GetCurrentTimestamp());
	ListCell *cell;

	foreach (cell, sender->in_flight)
	{
		QueuedBatch *queued = lfirst(cell);

		part->batches[part->nbatches++] = &queued->batch;
		foreach_record (record, &queued->batch)
		{
			if (position_cmp(record->position, part->after) <= 0)
				continue;
			Assert(position_cmp(record->position, sender->written.position) >= 0);
			if (!add_record(sender, record, part->after, now))
				return;
			sender->written.position = record->position;
		}
	}
}

LogPart *
topic_write_build(Sender *sender, int64 *room, bool progress_only)
{
	LogPart *part = palloc0(sizeof(LogPart));

	Assert(sender->stage == SENDER_OPEN && sender->in_flight == NIL);
	if (!progress_only)
		put_in_flight(sender, room);
	part->topic = &sender->log;
	part->partitions = sender->log.partitions;
	part->batches = palloc(list_length(sender->in_flight) * sizeof(Batch *));
	part->after = sender_floor(sender);

	sender->written = sender->delivered;
	sender->written.position = part->after;
	sender->written.may_lag = sender->at_least_once;
	sender->written_records = 0;
	add_records(sender, part);
	if (position_cmp(sender->written.position, part->after) == 0 && !progress_only)
	{
		sender_requeue(sender);
		return NULL;
	}

	sender->written.records = sender->counters->records_sent + sender->written_records;
	sender->log.status = LOG_OK;
	part->through = sender->written.position;
	if (sender->log.is_progress_only)
		part->nbatches = 0;
	part->progress = progress_encode(&sender->written, publisher_instance->id);
	return part;
}

LogPart *
topic_write_build_routed(Sender *sender)
{
	LogPart *part = palloc(sizeof(LogPart));

	if (sender->written_records == 0)
	{
		sender->routed = NULL;
		return NULL;
	}
	sender->written.may_lag = sender->at_least_once;
	sender->written.records = sender->counters->records_sent + sender->written_records;
	sender->log.status = LOG_OK;
	*part = (LogPart){.topic = &sender->log,
					  .partitions = sender->log.partitions,
					  .batches = memcpy(palloc(sizeof(Batch *)), &sender->routed, sizeof(Batch *)),
					  .nbatches = 1,
					  .progress = progress_encode(&sender->written, publisher_instance->id)};
	return part;
}

void
topic_write_delivered(Sender *sender, bool is_slow)
{
	Position position = sender->written.position;

	sender_set_delivered(sender, &sender->written);
	if (sender->state.delivered_epoch != position.epoch)
	{
		sender->state.delivered_epoch = position.epoch;
		sender->state_dirty = true;
	}
	if (position_cmp(position, sender->search_end) >= 0)
		sender->record_limit = 0;

	sender_requeue(sender);
	if (sender->bucket.bytes > 0)
	{
		transaction_begin();
		sender_release_bucket(sender, position);
		transaction_commit();
	}
	if (!is_slow || sender->bucket.bytes == 0)
		sender_set_error_state(sender, ERROR_STATE_NONE, NULL);
	opening_note_partitions(sender);
	opening_check_schemas(sender);
}

/* The first data record of what is in flight. */
static Position
first_in_flight(const Sender *sender)
{
	ListCell *cell;

	foreach (cell, sender->in_flight)
	{
		foreach_record (record, &((QueuedBatch *) lfirst(cell))->batch)
		{
			if (record->kind == RECORD_DATA &&
				position_cmp(record->position, sender_floor(sender)) > 0)
				return record->position;
		}
	}
	return (Position){0};
}

/* A destination rejects whole batches, so the record is found by halving the writes. */
void
topic_write_rejected(Sender *sender)
{
	sender->record_limit = sender->written_records / 2;
	sender->search_end = sender->written.position;
	if (sender->written_records == 0 || sender->routed)
		sender_fail(sender, (Position){0}, sender->log.error);
	else if (sender->written_records == 1)
	{
		if (sender->rejection)
			pfree(sender->rejection);
		sender->rejection = MemoryContextStrdup(sender->context, sender->log.error);
		sender->rejected = first_in_flight(sender);
	}
}
