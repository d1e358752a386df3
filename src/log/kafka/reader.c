/*
 * reader.c
 *		The log interface for reading from Kafka.
 *
 * A stopped partition keeps what has been fetched for it, since its reader mostly
 * goes on from where it stopped.
 */
#include "postgres.h"

#include "log/gateway_options.h"
#include "log/implementations.h"
#include "log/kafka/fetcher.h"
#include "log/kafka/job.h"
#include "log/kafka/metadata.h"
#include "log/kafka/protocol/record_batch.h"
#include "log/kafka/topic.h"
#include "log/registry.h"

/* A commit is acknowledged a moment before readers can see it. */
#define COMMIT_LAG_MS 2000

/* How long fetches may fail, though the cluster answers other requests. */
#define FETCH_TIMEOUT_MS 15000
#define FETCH_RETRY_MS 100

typedef enum Asking
{
	ASKING_NOTHING,
	ASKING_LEADERS,
	ASKING_EXTENTS
} Asking;

typedef struct Describer
{
	KafkaJob job;
	KafkaTopic topic;
	int64 *written; /* each partition's end when the job began */
	int32 nwritten;
	int64 stuck_at; /* the sum of the stable offsets when waiting last failed to move them */
} Describer;

typedef struct KafkaReader
{
	LogReader base;
	Describer describer;
	Asking asking;
	bool has_leaders; /* as far as we know */
	Instant ask_at;
	Instant failing_since;
	Instant failed_at;

	Fetcher *fetcher;
	List *cursors; /* of FetchCursor or NULL, by partition */
	int turn;	   /* the one that was read last */
	BatchReader batch;
	Registry *registry;
} KafkaReader;

static bool
take_found(KafkaJob *job)
{
	KafkaTopic *topic = &((Describer *) job)->topic;

	if (topic->partitions > 0 && !topic->has_leaders && job->rounds < 10)
		return kafka_job_retry(job, "a partition lacks a leader");
	kafka_topic_require(topic);
	return topic->status == LOG_OK || kafka_job_fail(job, topic->status, "%s", topic->error);
}

/* Waits so that whoever has seen a commit succeed finds its records. */
static bool
take_extents(KafkaJob *job)
{
	Describer *describer = (Describer *) job;
	KafkaTopic *topic = &describer->topic;
	bool is_behind = false;
	uint64 sum = 0;

	if (!kafka_read_extents(job))
		return false;
	kafka_topic_require(topic);
	if (topic->status != LOG_OK)
		return kafka_job_fail(job, topic->status, "%s", topic->error);
	if (describer->written == NULL)
	{
		describer->nwritten = topic->partitions;
		describer->written = MemoryContextAlloc(job->arguments, topic->partitions * sizeof(int64));
		for (int i = 0; i < topic->partitions; i++)
			describer->written[i] = topic->partition[i].end_offset;
	}
	for (int i = 0; i < Min(describer->nwritten, topic->partitions); i++)
	{
		is_behind |= topic->partition[i].stable_offset < describer->written[i];
		sum += topic->partition[i].stable_offset;
	}
	if (monotonic_now() > TimestampTzPlusMilliseconds(job->step_began, COMMIT_LAG_MS))
		describer->stuck_at = (int64) sum;
	return !is_behind || (int64) sum == describer->stuck_at || kafka_job_retry(job, NULL);
}

static void
ask(KafkaReader *reader, Asking what)
{
	static const KafkaStep found = {NULL, take_found, false};
	static const KafkaStep extents = {kafka_ask_extents, take_extents, false};
	static const KafkaStep *const leader_steps[] = {&kafka_metadata_step, &found, NULL};
	static const KafkaStep *const extent_steps[] = {&kafka_metadata_step, &found, &extents, NULL};
	KafkaJob *job = &reader->describer.job;

	MemoryContextSwitchTo(kafka_job_prepare(job));
	reader->describer.written = NULL;
	reader->asking = what;
	kafka_job_start(job, what == ASKING_EXTENTS ? extent_steps : leader_steps);
}

static LogStatus
poll_answer(KafkaReader *reader, Waiter *waiter)
{
	LogStatus status = kafka_job_poll(&reader->describer.job, waiter);

	strlcpy(reader->base.error, reader->describer.job.error, sizeof(reader->base.error));
	return status;
}

static LogStatus
kafka_describe(LogReader *base, Waiter *waiter, LogExtent **extents, int *partitions)
{
	KafkaReader *reader = (KafkaReader *) base;
	const KafkaTopic *topic = &reader->describer.topic;
	LogStatus status;

	if (reader->asking != ASKING_EXTENTS)
		ask(reader, ASKING_EXTENTS);
	if ((status = poll_answer(reader, waiter)) != LOG_OK)
		return status;
	reader->asking = ASKING_NOTHING;
	reader->has_leaders = true;

	*partitions = topic->partitions;
	*extents = palloc(*partitions * sizeof(LogExtent));
	for (int i = 0; i < *partitions; i++)
	{
		(*extents)[i].first_offset = topic->partition[i].first_offset;
		(*extents)[i].next_offset =
			Max(topic->partition[i].stable_offset, (*extents)[i].first_offset);
	}
	return LOG_OK;
}

static void
kafka_seek(LogReader *base, int32 partition, int64 offset)
{
	KafkaReader *reader = (KafkaReader *) base;
	MemoryContext caller = MemoryContextSwitchTo(reader->describer.job.context);
	FetchCursor *cursor;
	ListCell *cell;

	while (list_length(reader->cursors) <= partition)
		reader->cursors = lappend(reader->cursors, NULL);
	cell = list_nth_cell(reader->cursors, partition);
	if (lfirst(cell) == NULL)
		lfirst(cell) = fetcher_open(reader->fetcher, &reader->describer.topic, partition);
	MemoryContextSwitchTo(caller);

	cursor = lfirst(cell);
	cursor->is_active = offset >= 0;
	if (cursor->is_active && offset != cursor->offset)
	{
		batch_reader_reset(&reader->batch);
		fetcher_seek(reader->fetcher, cursor, offset);
	}
	fetcher_resume(reader->fetcher);
}

/* Returns LOG_PENDING if new leaders may help, and then clears the cursor's error. */
static LogStatus
take_fault(KafkaReader *reader, FetchCursor *cursor)
{
	const char *name = reader->describer.topic.name;
	Instant now = monotonic_now();
	int code = cursor->error;

	if (code == KAFKA_OFFSET_OUT_OF_RANGE)
	{
		snprintf(reader->base.error, sizeof(reader->base.error),
				 "records of Kafka topic \"%s\" in partition %d have expired unread", name,
				 cursor->partition);
		return LOG_REFUSED;
	}
	snprintf(reader->base.error, sizeof(reader->base.error),
			 "Kafka topic \"%s\" cannot be read: %s", name,
			 cursor->failure						  ? cursor->failure :
			 code == KAFKA_TOPIC_AUTHORIZATION_FAILED ? "the account lacks the ACL Read" :
														kafka_error_name(code));
	if (now > TimestampTzPlusMilliseconds(reader->failed_at, 2 * FETCH_TIMEOUT_MS))
		reader->failing_since = now;
	reader->failed_at = now;
	if ((cursor->failure == NULL && !kafka_error_is_retriable(code)) ||
		now > TimestampTzPlusMilliseconds(reader->failing_since, FETCH_TIMEOUT_MS))
		return LOG_UNAVAILABLE;

	if (cursor->failure)
		pfree(cursor->failure);
	cursor->failure = NULL;
	cursor->error = 0;
	reader->has_leaders = false;
	reader->ask_at = TimestampTzPlusMilliseconds(now, FETCH_RETRY_MS);
	return LOG_PENDING;
}

static LogStatus
read_cursor(KafkaReader *reader, FetchCursor *cursor, Batch *out)
{
	int64 offset = cursor->offset;

	while (cursor->chunks != NIL && cursor->offset == offset)
	{
		if (batch_read(&reader->batch, linitial(cursor->chunks), cursor->partition, &cursor->offset,
					   out))
			break;
		batch_reader_reset(&reader->batch);
		fetcher_release_chunk(reader->fetcher, cursor);
	}
	if (cursor->offset != offset)
		return LOG_OK;
	return cursor->error || cursor->failure ? take_fault(reader, cursor) : LOG_PENDING;
}

/* Stays with a partition in the middle of a batch, or that would be decompressed again. */
static LogStatus
read_any_partition(KafkaReader *reader, Batch *out, int32 *partition, int64 *next_offset)
{
	int count = list_length(reader->cursors);
	LogStatus status = LOG_PENDING;

	for (int i = 0; i < count && status == LOG_PENDING; i++)
	{
		FetchCursor *cursor;

		if (i > 0 || reader->batch.batch == NULL)
			reader->turn = (reader->turn + 1) % count;
		cursor = list_nth(reader->cursors, reader->turn);
		if (cursor == NULL || !cursor->is_active)
			continue;
		status = read_cursor(reader, cursor, out);
		*partition = cursor->partition;
		*next_offset = cursor->offset;
	}
	return status;
}

/* An answer that describe() waits for is left to it. */
static LogStatus
find_leaders(KafkaReader *reader, Waiter *waiter)
{
	LogStatus status;

	if (monotonic_now() < reader->ask_at)
	{
		waiter_wake_at(waiter, reader->ask_at);
		return LOG_PENDING;
	}
	if (reader->asking == ASKING_NOTHING)
		ask(reader, ASKING_LEADERS);
	status = poll_answer(reader, waiter);
	reader->has_leaders = status == LOG_OK;
	if (status == LOG_OK && reader->asking == ASKING_LEADERS)
		reader->asking = ASKING_NOTHING;
	fetcher_resume(reader->fetcher);
	return status;
}

static LogStatus
kafka_read(LogReader *base, Waiter *waiter, Batch *out, int32 *partition, int64 *next_offset)
{
	KafkaReader *reader = (KafkaReader *) base;
	LogStatus status = reader->has_leaders ? LOG_OK : find_leaders(reader, waiter);

	if (status != LOG_OK)
		return status;
	fetcher_poll(reader->fetcher, waiter);
	status = read_any_partition(reader, out, partition, next_offset);
	if (status == LOG_PENDING && !reader->has_leaders)
		waiter_wake_at(waiter, reader->ask_at);
	else if (status == LOG_OK || status == LOG_PENDING)
		fetcher_poll(reader->fetcher, waiter);
	return status;
}

static void
kafka_release(LogReader *base)
{
	KafkaReader *reader = (KafkaReader *) base;
	ListCell *cell;

	foreach (cell, reader->cursors)
		if (lfirst(cell))
			fetcher_close(reader->fetcher, lfirst(cell));
}

static LogStatus
registry_status(KafkaReader *reader, LogStatus status)
{
	if (status != LOG_OK && status != LOG_PENDING)
		strlcpy(reader->base.error, registry_error(reader->registry), sizeof(reader->base.error));
	return status;
}

static LogStatus
kafka_schema(LogReader *base, Waiter *waiter, int32 id, char **text)
{
	KafkaReader *reader = (KafkaReader *) base;

	return registry_status(reader, registry_schema_by_id(reader->registry, waiter, id, text));
}

static LogStatus
kafka_subject(LogReader *base, Waiter *waiter, const char *name, int32 version, char **text)
{
	KafkaReader *reader = (KafkaReader *) base;

	return registry_status(
		reader, registry_schema_by_subject(reader->registry, waiter, name, version, text));
}

LogReader *
kafka_reader_create(const Gateway *gateway, const Stream *stream, const Topic *topic)
{
	static const LogReaderMethods methods = {
		.describe = kafka_describe,
		.seek = kafka_seek,
		.read = kafka_read,
		.schema = kafka_schema,
		.release = kafka_release,
		.subject = kafka_subject,
	};
	KafkaReader *reader = palloc0(sizeof(KafkaReader));
	Describer *describer = &reader->describer;

	reader->base.methods = &methods;
	reader->fetcher = fetcher_for(gateway);
	reader->batch.checks_crc = kafka_option_bool(gateway, "check.crcs");
	initStringInfo(&reader->batch.plain);
	reader->registry = registry_create(gateway);

	kafka_job_init(&describer->job, fetcher_cluster(reader->fetcher));
	strlcpy(describer->topic.name, topic->external_name, sizeof(describer->topic.name));
	describer->topic.status = LOG_OK;
	describer->stuck_at = -1;
	describer->job.topics = kafka_topics_from_list(list_make1(&describer->topic));
	return &reader->base;
}
