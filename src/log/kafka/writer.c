/*
 * writer.c
 *		The log interface for writing to Kafka.
 *
 * The methods copy a job's arguments for the writer's thread and hand its
 * results back. The functions named run_* and what they call are on the thread.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "log/implementations.h"
#include "log/kafka/admin.h"
#include "log/kafka/producer.h"
#include "log/kafka/progress.h"
#include "log/kafka/watch.h"
#include "log/registry.h"

/* What Kafka counts against a limit besides the bytes of a record. */
#define FRAMING_BYTES 256

/* What the thread works on. */
typedef struct WriterState
{
	KafkaSession session;
	KafkaProducer producer;
	HTAB *targets;
	KafkaTopics all_topics; /* of those, as of the last opening */
	int32 client_max_bytes; /* 0 unless the gateway sets it */

	/* The arguments of the job. */
	KafkaTopics topics;
	List *foreign_writers;
	KafkaWrite write;
} WriterState;

typedef enum JobKind
{
	JOB_PEEK,
	JOB_OPEN,
	JOB_WRITE
} JobKind;

typedef struct KafkaWriter
{
	LogWriter base;
	WriterState *state;
	Registry *registry;
	List *fenced_writers;

	JobKind job;
	List *topics; /* the job's, as LogTopic */
} KafkaWriter;

static int32
batch_limit(const WriterState *state, const KafkaTopic *topic)
{
	int32 limit = topic->max_bytes;

	if (state->client_max_bytes > 0 && (limit == 0 || limit > state->client_max_bytes))
		limit = state->client_max_bytes;
	if (limit == 0)
		limit = KAFKA_DEFAULT_MAX_BYTES;

	/* Compressing what does not compress makes it a little longer. */
	return Max(limit - FRAMING_BYTES - limit / 4096, 1);
}

/* If the topic was deleted since, its progress has gone with the records. */
static bool
read_progress(WriterState *state, bool settled)
{
	int64 end;

	if (!kafka_read_extents(&state->session, state->topics) ||
		!kafka_read_progress(&state->session, state->producer.progress.topic.name, state->topics,
							 settled, &end))
		return false;
	if (settled)
		kafka_watch_begin(&state->producer, end);
	else
		kafka_watch_anew(state->topics);

	for (int i = 0; i < state->topics.count; i++)
	{
		KafkaTopic *topic = state->topics.items[i];

		if (!topic->progress_follows_records || topic->was_written)
			continue;
		kafka_forget_progress(topic);

		/* Unless it is only hidden from us, or has just appeared. */
		if (topic->status == LOG_OK && topic->partitions == 0)
		{
			if (!kafka_find_topic(&state->session, topic))
				return false;
			if (topic->partitions > 0)
				kafka_topic_fail(topic, LOG_UNAVAILABLE, "is not known to every broker yet");
		}
	}
	return true;
}

static bool
find_topics(WriterState *state)
{
	KafkaSession *session = &state->session;
	KafkaTopic *progress = &state->producer.progress.topic;

	if (!kafka_producer_settle(&state->producer) || !kafka_find_topics(session, state->topics) ||
		!kafka_find_topic(session, progress))
		return false;

	for (int i = 0; i < state->topics.count; i++)
	{
		KafkaTopic *topic = state->topics.items[i];

		if (topic->partitions > 0 ? !topic->has_leaders : !topic->may_create)
			kafka_require_topics(kafka_topics_of_one(topic));
	}
	return progress->status == LOG_OK ||
		   kafka_fail(session, LOG_UNAVAILABLE, "%s", progress->error);
}

static void
run_peek(void *arg)
{
	WriterState *state = arg;

	if (find_topics(state) && state->producer.progress.topic.partitions > 0)
		read_progress(state, false);
}

static bool
create_topics(WriterState *state)
{
	KafkaSession *session = &state->session;
	KafkaTopic *progress = &state->producer.progress.topic;

	if (!kafka_create_topics(session, kafka_topics_of_one(progress), false))
		return false;
	kafka_require_topics(kafka_topics_of_one(progress));
	if (progress->status != LOG_OK)
		return kafka_fail(session, LOG_UNAVAILABLE, "%s", progress->error);

	if (!kafka_create_topics(session, state->topics, false))
		return false;
	kafka_require_topics(state->topics);
	return true;
}

static bool
any_was_unavailable(KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
	{
		if (topics.items[i]->status == LOG_OK && kafka_target_of(topics.items[i])->was_unavailable)
			return true;
	}
	return false;
}

/*
 * The library remembers a topic's past faults, and it has one batch size for
 * all topics and never splits a batch. Either may call for new clients.
 */
static bool
fit_producer_to_topics(WriterState *state)
{
	KafkaProducer *producer = &state->producer;

	/* Better to find out now than by failing a write that other topics share. */
	if (any_was_unavailable(state->topics) &&
		!kafka_probe_writing(&state->session, &producer->progress.topic, state->topics))
		return false;

	for (int i = 0; i < state->topics.count; i++)
	{
		KafkaTarget *target = kafka_target_of(state->topics.items[i]);
		int32 limit = batch_limit(state, &target->topic);

		if (target->topic.status != LOG_OK)
			continue;
		if (target->was_unavailable || limit < producer->batch_bytes)
			kafka_producer_stop(producer);
		producer->batch_bytes = Min(producer->batch_bytes, limit);
		target->was_unavailable = false;
		target->progress_is_due = true;
	}
	return true;
}

static void
run_open(void *arg)
{
	WriterState *state = arg;
	ListCell *cell;

	if (!find_topics(state) || !create_topics(state) ||
		!kafka_read_configs(&state->session, state->topics) || !fit_producer_to_topics(state))
		return;
	foreach (cell, state->foreign_writers)
	{
		if (!kafka_producer_fence(&state->producer, lfirst(cell)))
			return;
	}
	if (kafka_producer_start(&state->producer))
		read_progress(state, true);
}

static void
run_write(void *arg)
{
	WriterState *state = arg;

	if (kafka_watch(&state->producer, state->all_topics, &state->write))
		kafka_producer_write(&state->producer, &state->write);
}

static void
run_idle(void *arg)
{
	WriterState *state = arg;

	kafka_close_consumers(&state->session);
	for (int lane = 0; lane < KAFKA_LANES; lane++)
	{
		if (state->producer.clients[lane])
			kafka_poll_idle(&state->session, state->producer.clients[lane]);
	}
}

static void
run_cleanup(void *arg)
{
	WriterState *state = arg;

	for (int i = 0; i < state->topics.count; i++)
		kafka_forget_progress(state->topics.items[i]);
	for (int i = 0; i < state->all_topics.count; i++)
		kafka_forget_rival(state->all_topics.items[i]);
	kafka_producer_stop(&state->producer);
	kafka_close_consumers(&state->session);
}

static KafkaTarget *
find_target(WriterState *state, const LogTopic *topic)
{
	const char *name = topic->topic->external_name;
	bool found;
	KafkaTarget *target = hash_search(state->targets, name, HASH_ENTER, &found);

	if (!found)
	{
		memset(target, 0, sizeof(KafkaTarget));
		strlcpy(target->topic.name, name, sizeof(target->topic.name));
		target->producer = &state->producer;
	}
	return target;
}

/* Leaves the job's memory context current, and returns the caller's. */
static MemoryContext
prepare_job(KafkaWriter *writer, JobKind job)
{
	WriterState *state = writer->state;

	for (int i = 0; i < state->topics.count; i++)
		kafka_forget_progress(state->topics.items[i]);
	state->topics.count = 0;
	state->foreign_writers = NIL;
	writer->job = job;
	writer->topics = NIL;
	return io_thread_prepare(state->session.thread);
}

/* Notes a writer to fence, unless that was done. */
static void
add_foreign_writer(KafkaWriter *writer, const char *name)
{
	WriterState *state = writer->state;
	MemoryContext caller;
	ListCell *cell;

	if (name == NULL || strcmp(name, state->producer.name) == 0)
		return;
	foreach (cell, writer->fenced_writers)
	{
		if (strcmp(lfirst(cell), name) == 0)
			return;
	}
	state->foreign_writers = lappend(state->foreign_writers, pstrdup(name));

	caller = MemoryContextSwitchTo(GetMemoryChunkContext(writer));
	writer->fenced_writers = lappend(writer->fenced_writers, pstrdup(name));
	MemoryContextSwitchTo(caller);
}

/* Targets are never removed, so an unchanged count means that none was added. */
static void
list_all_topics(WriterState *state)
{
	List *topics = NIL;
	HASH_SEQ_STATUS scan;
	KafkaTarget *target;
	KafkaTopics former = state->all_topics;
	MemoryContext caller;

	if (hash_get_num_entries(state->targets) == former.count)
		return;
	hash_seq_init(&scan, state->targets);
	while ((target = hash_seq_search(&scan)) != NULL)
		topics = lappend(topics, &target->topic);

	caller = MemoryContextSwitchTo(io_thread_context(state->session.thread));
	state->all_topics = kafka_topics_from_list(topics);
	MemoryContextSwitchTo(caller);
	if (former.items)
		pfree(former.items);
}

static void
start_inspection(KafkaWriter *writer, JobKind job, List *topics)
{
	WriterState *state = writer->state;
	MemoryContext caller = prepare_job(writer, job);
	List *found = NIL;
	ListCell *cell;

	writer->topics = list_copy(topics);
	foreach (cell, topics)
	{
		const LogTopic *topic = lfirst(cell);
		KafkaTarget *target = find_target(state, topic);

		kafka_topic_define(&target->topic, topic->stream, topic->topic);
		found = lappend(found, &target->topic);
		if (job == JOB_OPEN)
			add_foreign_writer(writer, topic->foreign_writer);
	}
	state->topics = kafka_topics_from_list(found);
	list_all_topics(state);
	MemoryContextSwitchTo(caller);
	kafka_session_submit(&state->session, job == JOB_OPEN ? run_open : run_peek);
}

static void
kafka_peek(LogWriter *writer, List *topics)
{
	start_inspection((KafkaWriter *) writer, JOB_PEEK, topics);
}

static void
kafka_open(LogWriter *writer, List *topics)
{
	start_inspection((KafkaWriter *) writer, JOB_OPEN, topics);
	registry_publish(((KafkaWriter *) writer)->registry, topics);
}

static void *
copy_bytes(const void *bytes, Size size)
{
	return size > 0 ? memcpy(palloc(size), bytes, size) : NULL;
}

static void
kafka_write(LogWriter *base, List *parts)
{
	KafkaWriter *writer = (KafkaWriter *) base;
	WriterState *state = writer->state;
	KafkaWrite *write = &state->write;
	MemoryContext caller = prepare_job(writer, JOB_WRITE);
	List *found = NIL;

	write->nparts = list_length(parts);
	write->parts = palloc(write->nparts * sizeof(LogPart));
	write->targets = palloc(write->nparts * sizeof(KafkaTarget *));
	write->has_records = palloc(write->nparts * sizeof(bool));
	for (int i = 0; i < write->nparts; i++)
	{
		const LogPart *part = list_nth(parts, i);
		LogPartCursor cursor = {0};

		write->parts[i] = *part;
		write->parts[i].topic = NULL;
		write->parts[i].batches = copy_bytes(part->batches, part->nbatches * sizeof(Batch *));
		if (part->progress)
			write->parts[i].progress = copy_bytes(part->progress, VARSIZE_ANY(part->progress));
		write->has_records[i] = log_part_next(part, &cursor);
		write->targets[i] = find_target(state, part->topic);
		write->targets[i]->topic.status = LOG_OK;
		found = lappend(found, &write->targets[i]->topic);
		writer->topics = lappend(writer->topics, part->topic);
	}
	state->topics = write->topics = kafka_topics_from_list(found);
	MemoryContextSwitchTo(caller);
	kafka_session_submit(&state->session, run_write);
}

static void
set_results(KafkaWriter *writer, LogTopic *topic)
{
	const KafkaTopic *found = &find_target(writer->state, topic)->topic;

	topic->status = found->status;
	topic->error = found->status == LOG_OK ? NULL : pstrdup(found->error);
	if (writer->job == JOB_WRITE && found->status != LOG_FENCED)
		return;

	topic->progress = NULL;
	if (found->progress)
	{
		topic->progress = palloc(VARHDRSZ + found->progress_len);
		SET_VARSIZE(topic->progress, VARHDRSZ + found->progress_len);
		memcpy(VARDATA(topic->progress), found->progress, found->progress_len);
	}
	if (writer->job == JOB_OPEN)
	{
		topic->partitions = found->partitions;
		topic->max_record_size = Min(batch_limit(writer->state, found), RECORD_MAX_BYTES);
		topic->has_records = found->has_records;
		registry_set_results(writer->registry, topic);
	}
}

static LogStatus
kafka_poll(LogWriter *base, Waiter *waiter)
{
	KafkaWriter *writer = (KafkaWriter *) base;
	LogStatus status =
		kafka_session_poll(&writer->state->session, waiter, base->error, sizeof(base->error));
	ListCell *cell;

	if (status != LOG_OK && status != LOG_PENDING)
		return status;
	if (writer->job == JOB_OPEN &&
		!registry_poll_published(writer->registry, writer->topics, waiter))
		return LOG_PENDING;

	if (status == LOG_OK)
	{
		foreach (cell, writer->topics)
			set_results(writer, lfirst(cell));
	}
	return status;
}

/* This abandons the threads too. */
static void
kafka_close(LogWriter *writer)
{
	MemoryContextDelete(GetMemoryChunkContext(writer));
}

LogWriter *
kafka_writer_create(const Gateway *gateway, const char *name)
{
	static const LogWriterMethods methods = {
		.peek = kafka_peek,
		.open = kafka_open,
		.write = kafka_write,
		.poll = kafka_poll,
		.close = kafka_close,
	};
	KafkaWriter *writer = palloc0(sizeof(KafkaWriter));
	IoThread *thread = io_thread_create(sizeof(WriterState), run_idle, run_cleanup);
	WriterState *state = io_thread_state(thread);
	const char *max_bytes = kafka_option(gateway, "message.max.bytes");
	HASHCTL targets = {
		.keysize = KAFKA_NAME_SIZE,
		.entrysize = sizeof(KafkaTarget),
		.hcxt = io_thread_context(thread),
	};

	kafka_session_init(&state->session, thread, gateway);
	kafka_producer_init(&state->producer, &state->session, gateway, name);
	state->targets =
		hash_create("cdc Kafka topics", 16, &targets, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	state->client_max_bytes = max_bytes ? (int32) strtol(max_bytes, NULL, 0) : 0;

	writer->base.methods = &methods;
	writer->state = state;
	writer->registry = registry_create(gateway);
	return &writer->base;
}
