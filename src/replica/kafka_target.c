/*
 * kafka_target.c
 *		Kafka as the target of a link: answers joins and appends with a log writer.
 *
 * Kafka chooses its own offsets, so a header carries the original one, and where
 * each copy ends is the progress that is written with its records. That is a
 * message with one item.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/batch.h"
#include "base/compat.h"
#include "log/local/serve.h"
#include "replica/link.h"

#define OFFSET_HEADER "cdc.offset"

/* Unpacked. What a request holds beyond it is fetched again. */
#define WRITE_BYTES (16 * 1024 * 1024)

typedef struct TargetTopic
{
	char name[MAX_TOPIC_NAME_LEN + 1];
	MemoryContext context;
	Topic topic;
	LogTopic log;
	Mark *ends;			 /* of the copy, in the offsets of the original */
	const char *refusal; /* for a record whose schema has no id there */
} TargetTopic;

typedef enum TargetJob
{
	JOB_NONE,
	JOB_PEEK,
	JOB_OPEN,
	JOB_PUBLISH, /* opening again, for new schemas */
	JOB_WRITE
} TargetJob;

typedef struct KafkaReplicaTarget
{
	Peer base;
	MemoryContext context;
	MemoryContextCallback cleanup;
	const Gateway *gateway;
	const Stream *settings; /* of a stream of that name that this database has there, or NULL */
	Stream stream;
	char *writer_name;
	LogWriter *writer;
	HTAB *topics;

	TargetJob job;
	Message *reply;
} KafkaReplicaTarget;

static void
close_writer(void *arg)
{
	KafkaReplicaTarget *target = arg;

	if (target->writer)
		target->writer->methods->close(target->writer);
}

static void
create_writer(KafkaReplicaTarget *target, const Message *request)
{
	MemoryContext caller = MemoryContextSwitchTo(target->context);

	if (target->settings)
		target->stream = *target->settings;
	else
		target->stream = (Stream){.name = pstrdup(request->stream.name),
								  .ttl_ms = request->stream.ttl_ms,
								  .compact = request->stream.compact,
								  .topic_prefix = psprintf("%s.", request->stream.name),
								  .create_topics = true};
	target->stream.is_changelog = false; /* so that topics grow with their originals */
	target->writer_name = psprintf("replica-%s-%s", request->sender, request->stream.name);
	target->writer = log_writer_create(target->gateway, target->writer_name);
	MemoryContextSwitchTo(caller);
}

static TargetTopic *
find_topic(KafkaReplicaTarget *target, const MessageItem *item)
{
	return hash_search(target->topics, item->name, HASH_FIND, NULL);
}

static void
define_topic(KafkaReplicaTarget *target, const MessageItem *item, MessageItem *answer)
{
	bool found;
	TargetTopic *topic = hash_search(target->topics, item->name, HASH_ENTER, &found);
	MemoryContext caller;

	if (found)
		MemoryContextReset(topic->context);
	else
		topic->context =
			AllocSetContextCreate(target->context, "cdc replica topic", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(topic->context);
	topic->topic =
		(Topic){.name = topic->name,
				.external_name = psprintf("%s%s", target->stream.topic_prefix, item->name),
				.partitions = item->partitions};
	topic->log = (LogTopic){.stream = &target->stream, .topic = &topic->topic};
	topic->refusal = "the schema registry has not taken its Avro schema";
	topic->ends = palloc(sizeof(Mark) * item->partitions);
	for (int32 i = 0; i < item->partitions; i++)
		topic->ends[i] = (Mark){i, 0, 0, -1, 0};
	MemoryContextSwitchTo(caller);

	if (strlen(topic->topic.external_name) > MAX_TOPIC_NAME_LEN)
		item_fail(answer, LOG_REFUSED, "its name with the replica's prefix is too long for Kafka");
}

/* Takes where the copy ends from its progress. Returns why it is not ours to write, or NULL. */
static const char *
read_progress(KafkaReplicaTarget *target, TargetTopic *topic, const Provenance *offered)
{
	const bytea *bytes = topic->log.progress;
	const char *name = topic->topic.external_name;
	const Message *progress;
	const MessageItem *copy;
	const char *error;
	ListCell *cell;

	if (bytes == NULL)
		return topic->log.has_records ?
				   psprintf("Kafka topic \"%s\" holds records that no replica wrote", name) :
				   NULL;
	progress = message_decode(VARDATA_ANY(bytes), (int) VARSIZE_ANY_EXHDR(bytes), &error);
	if (progress == NULL || list_length(progress->items) != 1)
		return psprintf("Kafka topic \"%s\" is written by a changelog", name);

	/* Only the heir of a promotion succeeds another writer. */
	copy = linitial(progress->items);
	if (strcmp(copy->provenance.lineage, offered->lineage) != 0 ||
		(strcmp(progress->sender, target->writer_name) != 0 &&
		 offered->generation <= copy->provenance.generation))
		return psprintf("it comes from %s, but Kafka topic \"%s\" comes from %s, by way of %s",
						offered->origin_label, name, copy->provenance.origin_label,
						progress->label);
	topic->log.foreign_writer = MemoryContextStrdup(topic->context, progress->sender);
	foreach (cell, copy->marks)
	{
		const Mark *mark = lfirst(cell);

		if (mark->partition < topic->topic.partitions)
			topic->ends[mark->partition] = *mark;
	}
	return NULL;
}

static void
judge_topic(KafkaReplicaTarget *target, const MessageItem *item, MessageItem *answer)
{
	TargetTopic *topic = find_topic(target, item);
	const char *refusal;

	if (topic->log.status != LOG_OK)
		item_fail(answer, topic->log.status, topic->log.error);
	else if ((refusal = read_progress(target, topic, &item->provenance)) != NULL)
		item_fail(answer, LOG_REFUSED, refusal);
	else if (target->job != JOB_PEEK && topic->log.partitions < item->partitions)
		item_fail(answer, LOG_REFUSED,
				  psprintf("Kafka topic \"%s\" has %d partitions, and needs %d",
						   topic->topic.external_name, topic->log.partitions, item->partitions));
}

/* Takes the result of the job that has ended, and returns the topics that are still well. */
static List *
remaining_topics(KafkaReplicaTarget *target, const Message *request)
{
	List *topics = NIL;
	ListCell *cell;

	foreach (cell, request->items)
	{
		MessageItem *answer = list_nth(target->reply->items, foreach_current_index(cell));

		if (answer->status == LOG_OK && target->job != JOB_NONE)
			judge_topic(target, lfirst(cell), answer);
		if (answer->status == LOG_OK)
			topics = lappend(topics, &find_topic(target, lfirst(cell))->log);
	}
	return topics;
}

static List *
marks_of(TargetTopic *topic)
{
	List *marks = NIL;

	for (int32 i = 0; i < topic->topic.partitions; i++)
		marks = lappend(marks, &topic->ends[i]);
	return marks;
}

/* Each of the next two starts the following job and returns it, or JOB_NONE at the end. */
static TargetJob
go_on_joining(KafkaReplicaTarget *target, const Message *request)
{
	List *topics;
	ListCell *cell;

	foreach (cell, target->job == JOB_NONE ? request->items : NIL)
		define_topic(target, lfirst(cell),
					 list_nth(target->reply->items, foreach_current_index(cell)));
	topics = remaining_topics(target, request);
	if (topics != NIL && target->job == JOB_NONE)
	{
		target->writer->methods->peek(target->writer, topics);
		return JOB_PEEK;
	}
	if (topics != NIL && target->job == JOB_PEEK)
	{
		target->writer->methods->open(target->writer, topics);
		return JOB_OPEN;
	}
	foreach (cell, target->reply->items)
		((MessageItem *) lfirst(cell))->marks = marks_of(find_topic(target, lfirst(cell)));
	return JOB_NONE;
}

static void
keep_schemas(TargetTopic *topic, const List *schemas)
{
	MemoryContext caller = MemoryContextSwitchTo(topic->context);
	ListCell *cell;

	foreach (cell, schemas)
	{
		const TopicSchema *schema = lfirst(cell);
		TopicSchema *kept;

		if (schema_with_id(topic->log.schemas, schema->id))
			continue;
		kept = palloc(sizeof(TopicSchema));
		*kept = (TopicSchema){
			.id = schema->id, .is_key = schema->is_key, .text = pstrdup(schema->text)};
		topic->log.schemas = lappend(topic->log.schemas, kept);
	}
	MemoryContextSwitchTo(caller);
}

/* Returns false if the registry has not taken the frame's schema. */
static bool
swap_schema_id(const TargetTopic *topic, char *data, int32 len)
{
	const TopicSchema *schema = NULL;
	uint32 published;
	int32 id;

	if (topic->log.schemas != NIL && avro_frame_id(data, len, &id))
		schema = schema_with_id(topic->log.schemas, id);
	if (schema == NULL)
		return true;
	published = pg_hton32(schema->published_id);
	memcpy(data + 1, &published, sizeof(published));
	return schema->published_id != 0;
}

static bool
has_offset_header(const Record *record)
{
	HeaderCursor header = {0};

	while (record_next_header(record, &header))
		if (header.name_len == strlen(OFFSET_HEADER) &&
			memcmp(header.name, OFFSET_HEADER, header.name_len) == 0)
			return true;
	return false;
}

/* Returns why it cannot go to Kafka, or NULL. */
static const char *
add_record(TargetTopic *topic, const Record *original, Batch *out)
{
	int start = out->len;
	char offset[MAXINT8LEN + 1];
	Record *record;

	appendBinaryStringInfoNT(out, (const char *) original,
							 (int) RECORD_HEAD_SIZE + record_payload_size(original));
	if (!has_offset_header(original))
		record_add_header(out, start, OFFSET_HEADER, strlen(OFFSET_HEADER), offset,
						  pg_lltoa(original->offset, offset));
	record = record_end(out, start);
	record->flags = 0; /* each partition has its own truncate record already */

	if (record_payload_size(record) > topic->log.max_record_size)
		return psprintf("the record at offset " INT64_FORMAT " of partition %d is larger than the "
						"%d bytes that Kafka takes",
						record->offset, record->partition, topic->log.max_record_size);
	if (!swap_schema_id(topic, record_key(record), record->key_len) ||
		!swap_schema_id(topic, record_value(record), record->value_len))
		return topic->refusal;
	return NULL;
}

/* Moves the topic's ends past the records. After any fault they are read anew, by joining. */
static const char *
gather_records(TargetTopic *topic, const List *chunks, Batch *out)
{
	Batch batch;
	ListCell *cell;

	initStringInfo(&batch);
	foreach (cell, chunks)
	{
		const Chunk *chunk = lfirst(cell);
		Mark *end = &topic->ends[chunk->partition];

		if (out->len > WRITE_BYTES || chunk->partition >= topic->topic.partitions ||
			chunk->first_offset != end->next_offset)
			continue;
		resetStringInfo(&batch);
		if (chunk->batch)
			batch_unpack_from(chunk->batch, end->next_offset, &batch);
		serve_check_records(&batch);
		foreach_record (record, &batch)
		{
			const char *refusal;

			record->partition = chunk->partition;
			if ((refusal = add_record(topic, record, out)) != NULL)
				return refusal;
			end->last_offset = record->offset;
			if ((char *) record + record->size == batch.data + batch.len)
				end->last_hash = serve_record_hash(record);
		}
		end->next_offset = chunk->next_offset;
	}
	return NULL;
}

static TargetJob
start_write(KafkaReplicaTarget *target, const Message *request, TargetTopic *topic)
{
	const MessageItem *item = linitial(request->items);
	Message *progress = message_create(VERB_APPEND);
	MessageItem *copy = message_add_item(progress, item->name);
	LogPart *part = palloc(sizeof(LogPart));
	Batch **batch = palloc(sizeof(Batch *));
	const char *refusal = gather_records(topic, item->chunks, *batch = makeStringInfo());

	if (refusal)
	{
		item_fail(linitial(target->reply->items), LOG_REFUSED, refusal);
		return JOB_NONE;
	}
	progress->sender = target->writer_name;
	progress->label = request->label;
	copy->provenance = item->provenance;
	copy->marks = marks_of(topic);
	*part = (LogPart){.topic = &topic->log,
					  .partitions = topic->topic.partitions,
					  .batches = batch,
					  .nbatches = 1,
					  .progress = message_encode(progress)};
	target->writer->methods->write(target->writer, list_make1(part));
	return JOB_WRITE;
}

static void
keep_refusal(TargetTopic *topic)
{
	ListCell *cell;

	foreach (cell, topic->log.schemas)
		if (((TopicSchema *) lfirst(cell))->refusal)
			topic->refusal =
				MemoryContextStrdup(topic->context, ((TopicSchema *) lfirst(cell))->refusal);
}

static TargetJob
go_on_appending(KafkaReplicaTarget *target, const Message *request)
{
	const MessageItem *item = linitial(request->items);
	MessageItem *answer = linitial(target->reply->items);
	TargetTopic *topic = find_topic(target, item);

	if (item->chunks == NIL)
		return JOB_NONE;
	if (target->job == JOB_NONE && item->schemas != NIL)
	{
		keep_schemas(topic, item->schemas);
		target->writer->methods->open(target->writer, list_make1(&topic->log));
		return JOB_PUBLISH;
	}
	if (target->job != JOB_NONE && topic->log.status != LOG_OK)
	{
		item_fail(answer, topic->log.status, topic->log.error);
		return JOB_NONE;
	}
	if (target->job == JOB_PUBLISH)
		keep_refusal(topic);
	if (target->job != JOB_WRITE)
		return start_write(target, request, topic);

	/* Their last records were checked against the source once, which is enough. */
	for (int32 i = 0; i < topic->topic.partitions; i++)
		(void) item_add_mark(answer, i, 0, topic->ends[i].next_offset);
	return JOB_NONE;
}

static LogStatus
target_call(Peer *peer, const Message *request, Waiter *waiter, Message **reply)
{
	KafkaReplicaTarget *target = (KafkaReplicaTarget *) peer;
	ListCell *cell;

	if (target->writer == NULL)
		create_writer(target, request);
	if (target->job == JOB_NONE)
	{
		target->reply = message_create(request->verb);
		foreach (cell, request->items)
			(void) message_add_item(target->reply, ((const MessageItem *) lfirst(cell))->name);
	}

	do
	{
		LogStatus status = target->job == JOB_NONE ?
							   LOG_OK :
							   target->writer->methods->poll(target->writer, waiter);

		if (status != LOG_OK)
			return peer_fail(peer, status, "%s", target->writer->error);
		target->job = request->verb == VERB_JOIN ? go_on_joining(target, request) :
												   go_on_appending(target, request);
	} while (target->job != JOB_NONE);
	*reply = target->reply;
	return LOG_OK;
}

Peer *
kafka_target_create(const Gateway *gateway, const Stream *stream)
{
	KafkaReplicaTarget *target = palloc0(sizeof(KafkaReplicaTarget));

	target->base.call = target_call;
	target->context = CurrentMemoryContext;
	target->gateway = gateway;
	target->settings = stream;
	target->topics = topic_table_create(sizeof(TargetTopic));
	target->cleanup = (MemoryContextCallback){.func = close_writer, .arg = target};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &target->cleanup);
	return &target->base;
}
