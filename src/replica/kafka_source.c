/*
 * kafka_source.c
 *		A stream on Kafka as the source of a link: answers lists and fetches with log readers.
 *
 * Records keep Kafka's offsets, and their Avro frames the registry's ids. The
 * schemas go along under those ids, so that the replica needs no registry.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/batch.h"
#include "base/compat.h"
#include "catalog/sql.h"
#include "log/local/serve.h"
#include "replica/link.h"

#define FETCH_TIMEOUT_MS 30000

/* After this many ids that the registry does not know, and no other, the topic is not Avro. */
#define MAX_UNKNOWN_IDS 32

typedef struct SourceTopic
{
	char name[MAX_TOPIC_NAME_LEN + 1];
	bool is_listed;
	int32 topic_id;
	LogReader *reader; /* NULL after a fault */
	int32 partitions;
	int64 *floors;
	List *schemas; /* of TopicSchema */
	List *unasked; /* the same, for ids that the registry has yet to be asked about */
	List *unknown_ids;
} SourceTopic;

typedef struct KafkaSource
{
	Peer base;
	MemoryContext context;
	const Gateway *gateway;
	const Stream *stream;
	HTAB *topics;

	/* Of the request that is under way. */
	Message *reply;
	int64 *offsets;
	Instant deadline;
} KafkaSource;

static void
close_topic(SourceTopic *topic)
{
	if (topic->reader)
		log_reader_close(topic->reader);
	memset(&topic->is_listed, 0, sizeof(SourceTopic) - offsetof(SourceTopic, is_listed));
}

/* All that is kept of a topic is in its reader's context. */
static void
open_topic(KafkaSource *source, const Topic *definition)
{
	bool found;
	SourceTopic *topic = hash_search(source->topics, definition->name, HASH_ENTER, &found);

	if (!found)
		topic->reader = NULL;
	if (topic->reader == NULL || topic->topic_id != definition->id)
	{
		MemoryContext caller = MemoryContextSwitchTo(source->context);

		close_topic(topic);
		topic->topic_id = definition->id;
		topic->reader = log_reader_create(source->gateway, source->stream, definition);
		MemoryContextSwitchTo(caller);
	}
	topic->is_listed = true;
}

static void
fail_topic(SourceTopic *topic, MessageItem *answer)
{
	item_fail(answer, LOG_UNAVAILABLE, topic->reader->error);
	close_topic(topic);
}

static void
begin_list(KafkaSource *source, const Message *request)
{
	Message *reply = source->reply;
	HASH_SEQ_STATUS scan;
	SourceTopic *topic;
	ListCell *cell;

	reply->stream = *source->stream;
	reply->sender = stream_uid(source->stream);
	reply->label = stream_label(source->stream);
	foreach (cell, topics_of_stream(source->stream->id))
	{
		const Topic *definition = lfirst(cell);
		MessageItem *item = message_add_item(reply, definition->name);

		open_topic(source, definition);
		item->status = LOG_PENDING;
		item->provenance = topic_provenance(source->stream, definition);
		if (request->with_cursors)
			item->cursors = serve_cursors(definition->id);
	}

	hash_seq_init(&scan, source->topics);
	while ((topic = hash_seq_search(&scan)) != NULL)
	{
		if (!topic->is_listed)
			close_topic(topic);
		topic->is_listed = false;
	}
}

static void
describe_topic(SourceTopic *topic, MessageItem *item, Waiter *waiter)
{
	LogExtent *extents;
	int partitions;

	item->status = topic->reader->methods->describe(topic->reader, waiter, &extents, &partitions);
	if (item->status == LOG_PENDING)
		return;
	if (item->status != LOG_OK)
	{
		fail_topic(topic, item);
		return;
	}
	if (partitions > MAX_PARTITIONS)
	{
		item_fail(item, LOG_REFUSED, psprintf("it has more than %d partitions", MAX_PARTITIONS));
		return;
	}

	if (topic->floors)
		pfree(topic->floors);
	topic->floors =
		MemoryContextAlloc(GetMemoryChunkContext(topic->reader), sizeof(int64) * partitions);
	topic->partitions = item->partitions = partitions;
	for (int32 i = 0; i < partitions; i++)
		topic->floors[i] =
			item_add_mark(item, i, extents[i].first_offset, extents[i].next_offset)->first_offset;
}

static bool
go_on_listing(KafkaSource *source, Waiter *waiter)
{
	bool done = true;
	ListCell *cell;

	foreach (cell, source->reply->items)
	{
		MessageItem *item = lfirst(cell);

		if (item->status == LOG_PENDING)
			describe_topic(hash_search(source->topics, item->name, HASH_FIND, NULL), item, waiter);
		done &= item->status != LOG_PENDING;
	}
	return done;
}

static void
begin_fetch(KafkaSource *source, SourceTopic *topic, const MessageItem *item)
{
	MessageItem *answer = message_add_item(source->reply, item->name);
	ListCell *cell;

	answer->status = LOG_PENDING;
	source->deadline = monotonic_after(FETCH_TIMEOUT_MS);
	source->offsets = palloc(sizeof(int64) * topic->partitions);
	for (int32 i = 0; i < topic->partitions; i++)
		source->offsets[i] = -1;
	foreach (cell, item->marks)
	{
		const Mark *mark = lfirst(cell);
		int64 floor = topic->floors[mark->partition];

		if (mark->next_offset < floor)
			(void) item_add_chunk(answer, mark->partition, mark->next_offset, floor, NULL);
		source->offsets[mark->partition] = Max(mark->next_offset, floor);
	}
	for (int32 i = 0; i < topic->partitions; i++)
		topic->reader->methods->seek(topic->reader, i, source->offsets[i]);
}

static void
note_frame(SourceTopic *topic, const char *data, int32 len, bool is_key)
{
	MemoryContext caller;
	TopicSchema *schema;
	int32 id;

	if (!avro_frame_id(data, len, &id) || schema_with_id(topic->schemas, id) ||
		schema_with_id(topic->unasked, id) || list_member_int(topic->unknown_ids, id) ||
		list_length(topic->unknown_ids) > MAX_UNKNOWN_IDS * (1 + list_length(topic->schemas)))
		return;
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(topic->reader));
	schema = palloc(sizeof(TopicSchema));
	*schema = (TopicSchema){.id = id, .is_key = is_key};
	topic->unasked = lappend(topic->unasked, schema);
	MemoryContextSwitchTo(caller);
}

static LogStatus
read_chunks(KafkaSource *source, SourceTopic *topic, MessageItem *answer, Waiter *waiter)
{
	LogStatus status = LOG_OK;
	Batch batch;

	initStringInfo(&batch);
	for (int64 bytes = 0; bytes < 8 * FETCH_BYTES && topic->unasked == NIL; bytes += batch.len + 1)
	{
		int32 partition;
		int64 next_offset;

		resetStringInfo(&batch);
		status =
			topic->reader->methods->read(topic->reader, waiter, &batch, &partition, &next_offset);
		if (status != LOG_OK)
			break;
		foreach_record (record, &batch)
		{
			if (record->kind != RECORD_GAP)
				continue;
			snprintf(topic->reader->error, sizeof(topic->reader->error), "partition %d: %.*s",
					 partition, record->value_len, record_value(record));
			return LOG_REFUSED;
		}
		(void) item_add_chunk(answer, partition, source->offsets[partition], next_offset,
							  batch_pack(&batch));
		source->offsets[partition] = next_offset;
		if (source->gateway->schema_registry == NULL)
			continue;
		foreach_record (record, &batch)
		{
			note_frame(topic, record_key(record), record->key_len, true);
			note_frame(topic, record_value(record), record->value_len, false);
		}
	}
	pfree(batch.data);
	return status == LOG_PENDING && answer->chunks != NIL ? LOG_OK : status;
}

static LogStatus
ask_for_schemas(SourceTopic *topic, Waiter *waiter)
{
	while (topic->unasked != NIL)
	{
		TopicSchema *schema = linitial(topic->unasked);
		char *text;
		LogStatus status = topic->reader->methods->schema(topic->reader, waiter, schema->id, &text);
		MemoryContext caller;

		if (status != LOG_OK && status != LOG_REFUSED)
			return status;
		caller = MemoryContextSwitchTo(GetMemoryChunkContext(topic->reader));
		topic->unasked = list_delete_first(topic->unasked);
		if (status == LOG_OK)
		{
			schema->text = pstrdup(text);
			topic->schemas = lappend(topic->schemas, schema);
		}
		else
			topic->unknown_ids = lappend_int(topic->unknown_ids, schema->id);
		MemoryContextSwitchTo(caller);
	}
	return LOG_OK;
}

/* The answer is pending while it reads, and then waits for the schemas of what was read. */
static bool
go_on_fetching(KafkaSource *source, SourceTopic *topic, const MessageItem *item, Waiter *waiter)
{
	MessageItem *answer = linitial(source->reply->items);
	LogStatus status = answer->status;

	if (status == LOG_PENDING)
		status = answer->status = read_chunks(source, topic, answer, waiter);
	if (status == LOG_OK)
		status = ask_for_schemas(topic, waiter);

	if (status == LOG_PENDING && monotonic_now() < source->deadline)
	{
		waiter_wake_at(waiter, source->deadline);
		return false;
	}
	if (status == LOG_PENDING)
		strlcpy(topic->reader->error, "Kafka does not answer", sizeof(topic->reader->error));
	if (status != LOG_OK)
		fail_topic(topic, answer);
	else if (list_length(topic->schemas) > item->known_schemas)
		answer->schemas = topic->schemas;
	return true;
}

static LogStatus
source_call(Peer *peer, const Message *request, Waiter *waiter, Message **reply)
{
	KafkaSource *source = (KafkaSource *) peer;
	bool is_new = source->reply == NULL;
	bool done;

	if (is_new)
		source->reply = message_create(request->verb);
	transaction_begin();
	if (request->verb == VERB_LIST)
	{
		if (is_new)
			begin_list(source, request);
		done = go_on_listing(source, waiter);
	}
	else
	{
		const MessageItem *item = linitial(request->items);
		SourceTopic *topic = hash_search(source->topics, item->name, HASH_FIND, NULL);

		if (is_new)
			begin_fetch(source, topic, item);
		done = go_on_fetching(source, topic, item, waiter);
	}
	transaction_commit();

	if (!done)
		return LOG_PENDING;
	*reply = source->reply;
	source->reply = NULL;
	return LOG_OK;
}

Peer *
kafka_source_create(const Gateway *gateway, const Stream *stream)
{
	KafkaSource *source = palloc0(sizeof(KafkaSource));

	source->base.call = source_call;
	source->context = CurrentMemoryContext;
	source->gateway = gateway;
	source->stream = stream;
	source->topics = topic_table_create(sizeof(SourceTopic));
	return &source->base;
}
