/*
 * writer.c
 *		The log interface for writing to Kafka.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "catalog/names.h"
#include "log/implementations.h"
#include "log/kafka/admin.h"
#include "log/kafka/job.h"
#include "log/kafka/metadata.h"
#include "log/kafka/produce.h"
#include "log/kafka/producer.h"
#include "log/kafka/progress.h"
#include "log/kafka/topic.h"
#include "log/registry.h"

/* One broker's word that a topic is missing may be stale. This long it is not believed. */
#define ABSENCE_MS 3000

/* Opening reads the progress topic back to the oldest record that it needs. */
#define FRESH_PROGRESS_OFFSETS 100000

typedef enum JobKind
{
	JOB_PEEK,
	JOB_OPEN,
	JOB_WRITE
} JobKind;

typedef struct KafkaWriter
{
	LogWriter base;
	KafkaProducer producer;
	HTAB *topics; /* of KafkaTopic */
	Registry *registry;
	List *fenced_writers;

	JobKind job;
	List *job_topics; /* of LogTopic */
} KafkaWriter;

static bool
take_found(KafkaJob *job)
{
	KafkaTopic *progress = &producer_of(job)->progress;

	foreach_topic (topic, job->topics)
	{
		if (topic->partitions > 0 ?
				!topic->has_leaders :
				topic != progress &&
					(!topic->may_create || (topic->is_hidden && topic->expects_progress)))
			kafka_topic_require(topic);

		/* Better to find out now than by failing a write that other topics share. */
		if (topic->was_denied && (topic->denied_operations & MAY_WRITE))
			kafka_topic_fail(topic, LOG_UNAVAILABLE, "is denied: the account lacks the ACL Write");
	}
	if (progress->is_hidden)
		kafka_topic_require(progress);
	return progress->status == LOG_OK ||
		   kafka_job_fail(job, LOG_UNAVAILABLE, "%s", progress->error);
}

static void
send_create(KafkaJob *job)
{
	KafkaTopic *progress = &producer_of(job)->progress;
	bool may_create = progress->may_create;

	progress->may_create = false; /* a step of its own has seen to it */
	kafka_ask_changes(job, job->topics, false);
	progress->may_create = may_create;
}

static bool
take_extents(KafkaJob *job)
{
	const KafkaTopic *progress = &producer_of(job)->progress;

	return kafka_read_extents(job) && (progress->status == LOG_OK ||
									   kafka_job_fail(job, LOG_UNAVAILABLE, "%s", progress->error));
}

static bool
is_briefly_missing(const KafkaTopic *topic)
{
	return topic->partitions == 0 &&
		   monotonic_now() < TimestampTzPlusMilliseconds(topic->missing_since, ABSENCE_MS);
}

/* If the topic was deleted since, its progress has gone with the records. */
static void
judge_progress(const KafkaProducer *producer, KafkaTopic *topic)
{
	bool is_void =
		topic->progress && topic->progress_follows_records &&
		(!topic->was_written || topic->was_replaced || topic->progress_is_of_other_topic);

	if (topic->is_hidden && is_void)
		kafka_topic_require(topic);
	else if (is_void && is_briefly_missing(topic))
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "does not exist any more");
	else if (topic->expects_progress && is_briefly_missing(&producer->progress))
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "has its progress in \"%s\", which is missing",
						 producer->progress.name);
	else if (is_void)
	{
		pfree(topic->progress);
		topic->progress = NULL;
	}
}

static bool
take_judged(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);

	foreach_topic (topic, job->topics)
	{
		if (topic != &producer->progress && topic->status == LOG_OK)
			judge_progress(producer, topic);

		/* What peeking has found is judged in place of any earlier rival. */
		if (!producer->scan.must_settle)
		{
			topic->rival = NULL;
			topic->rivals_from = topic->progress_offset + 1;
		}
		else if (topic->status == LOG_OK)
			topic->was_replaced = false;
	}
	if (producer->scan.must_settle && producer->watched_to < 0)
		producer->watched_to = producer->progress.partition->end_offset;
	return true;
}

static const KafkaStep found_step = {NULL, take_found, false};
static const KafkaStep create_step = {send_create, kafka_read_changes, false};
static const KafkaStep extents_step = {kafka_ask_extents, take_extents, false};
static const KafkaStep judged_step = {NULL, take_judged, false};

static const KafkaStep *const peek_steps[] = {&kafka_metadata_step, &found_step,  &extents_step,
											  &kafka_progress_step, &judged_step, NULL};

static const KafkaStep *const open_steps[] = {&kafka_metadata_step,
											  &found_step,
											  &kafka_create_progress_step,
											  &create_step,
											  &kafka_await_topics_step,
											  &kafka_configs_step,
											  &kafka_init_step,
											  &extents_step,
											  &kafka_progress_step,
											  &judged_step,
											  NULL};

static KafkaTopic *
find_topic(KafkaWriter *writer, const LogTopic *wanted)
{
	const char *name = wanted->topic->external_name;
	bool found;
	KafkaTopic *topic = hash_search(writer->topics, name, HASH_ENTER, &found);

	if (!found)
	{
		*topic = (KafkaTopic){.progress_offset = -1};
		strlcpy(topic->name, name, sizeof(topic->name));
	}
	return topic;
}

/* Leaves the job's memory context current, and returns the caller's. */
static MemoryContext
prepare_job(KafkaWriter *writer, JobKind job)
{
	writer->job = job;
	writer->job_topics = NIL;
	writer->producer.rivals = NIL;
	writer->producer.progress.status = LOG_OK;
	writer->producer.job.asks_rights = false;
	return kafka_job_prepare(&writer->producer.job);
}

static void
add_rival(KafkaWriter *writer, const char *name)
{
	MemoryContext caller;

	if (name == NULL || strcmp(name, writer->producer.name) == 0 ||
		has_name(writer->fenced_writers, name))
		return;
	kafka_producer_add_rival(&writer->producer, name);
	caller = MemoryContextSwitchTo(writer->producer.job.context);
	writer->fenced_writers = lappend(writer->fenced_writers, pstrdup(name));
	MemoryContextSwitchTo(caller);
}

/* Topics are never removed, so an unchanged count means that none was added. */
static void
list_opened_topics(KafkaWriter *writer)
{
	KafkaProducer *producer = &writer->producer;
	List *topics = list_make1(&producer->progress);
	HASH_SEQ_STATUS scan;
	MemoryContext caller;
	KafkaTopic *topic;

	if (hash_get_num_entries(writer->topics) + 1 == producer->opened.count)
		return;
	hash_seq_init(&scan, writer->topics);
	while ((topic = hash_seq_search(&scan)) != NULL)
		topics = lappend(topics, topic);
	if (producer->opened.items)
		pfree(producer->opened.items);
	caller = MemoryContextSwitchTo(producer->job.context);
	producer->opened = kafka_topics_from_list(topics);
	MemoryContextSwitchTo(caller);
}

static void
start_inspection(KafkaWriter *writer, JobKind job, List *topics)
{
	KafkaProducer *producer = &writer->producer;
	MemoryContext caller = prepare_job(writer, job);
	List *found = list_make1(&producer->progress);
	ListCell *cell;

	writer->job_topics = list_copy(topics);
	foreach (cell, topics)
	{
		const LogTopic *wanted = lfirst(cell);
		KafkaTopic *topic = find_topic(writer, wanted);

		kafka_topic_define(topic, wanted->stream, wanted->topic);
		topic->expects_progress = wanted->expects_progress;
		topic->is_progress_only = wanted->is_progress_only;
		topic->may_create &= !wanted->is_progress_only;
		producer->job.asks_rights |= topic->was_denied;
		found = lappend(found, topic);
		if (job == JOB_OPEN)
			add_rival(writer, wanted->foreign_writer);
	}
	producer->job.topics = kafka_topics_from_list(found);
	producer->scan.must_settle = job == JOB_OPEN;
	list_opened_topics(writer);
	MemoryContextSwitchTo(caller);
	kafka_job_start(&producer->job, job == JOB_OPEN ? open_steps : peek_steps);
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

static void
kafka_write(LogWriter *base, List *parts)
{
	KafkaWriter *writer = (KafkaWriter *) base;
	KafkaProducer *producer = &writer->producer;
	MemoryContext caller = prepare_job(writer, JOB_WRITE);
	ListCell *cell;

	producer->parts = list_copy(parts);
	producer->part_topics = NIL;
	foreach (cell, parts)
	{
		LogTopic *wanted = ((LogPart *) lfirst(cell))->topic;
		KafkaTopic *topic = find_topic(writer, wanted);

		topic->status = LOG_OK;
		producer->part_topics = lappend(producer->part_topics, topic);
		writer->job_topics = lappend(writer->job_topics, wanted);
	}
	producer->job.topics =
		kafka_topics_from_list(lappend(list_copy(producer->part_topics), &producer->progress));
	MemoryContextSwitchTo(caller);
	kafka_start_write(producer);
}

static void
set_results(KafkaWriter *writer, LogTopic *topic)
{
	const KafkaTopic *found = find_topic(writer, topic);

	topic->status = found->status;
	topic->error = found->status == LOG_OK ? NULL : pstrdup(found->error);
	topic->progress_offset = found->progress_offset;
	topic->present_partitions = found->partitions;
	if (writer->job == JOB_WRITE && found->status != LOG_FENCED)
		return;

	topic->progress = found->progress ? DatumGetByteaPCopy(PointerGetDatum(found->progress)) : NULL;
	if (writer->job == JOB_OPEN)
	{
		topic->partitions = found->partitions;
		topic->max_record_size = Min(kafka_batch_limit(&writer->producer, found), RECORD_MAX_BYTES);
		topic->has_records = found->has_records;
		registry_set_results(writer->registry, topic);
	}
}

static LogStatus
kafka_poll(LogWriter *base, Waiter *waiter)
{
	KafkaWriter *writer = (KafkaWriter *) base;
	KafkaProducer *producer = &writer->producer;
	LogStatus status = kafka_job_poll(&producer->job, waiter);
	ListCell *cell;

	strlcpy(base->error, producer->job.error, sizeof(base->error));
	if (status != LOG_OK && status != LOG_PENDING)
		return status;
	if (writer->job == JOB_OPEN &&
		!registry_poll_published(writer->registry, writer->job_topics, waiter))
		return LOG_PENDING;
	if (status == LOG_PENDING)
		return status;

	foreach (cell, writer->job_topics)
		set_results(writer, lfirst(cell));
	if (producer->progress.partitions > 0)
		base->stale_before = producer->progress.partition->end_offset - FRESH_PROGRESS_OFFSETS -
							 INT64CONST(10) * producer->opened.count;
	MemoryContextSwitchTo(prepare_job(writer, writer->job));
	return status;
}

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
	HASHCTL topics = {
		.keysize = KAFKA_NAME_SIZE, .entrysize = sizeof(KafkaTopic), .hcxt = CurrentMemoryContext};

	kafka_producer_init(&writer->producer, gateway, name);
	writer->producer.verified_at = monotonic_now();
	writer->topics =
		hash_create("cdc Kafka topics", 16, &topics, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	writer->base.methods = &methods;
	writer->base.max_write_ms = writer->producer.lane->timeout_ms;
	writer->registry = registry_create(gateway);
	return &writer->base;
}
