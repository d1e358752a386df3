/*
 * reader.c
 *		The log interface for reading from Kafka.
 *
 * The reader's thread asks for extents and makes and destroys the clients: the
 * functions named run_* and what they call. Records need no call that blocks,
 * so they are taken straight from the library's queue of each partition. A
 * stopped partition is merely left alone, and the library stops fetching for it
 * once its queue is full.
 */
#include "postgres.h"

#include <unistd.h>

#include "storage/latch.h"

#include "log/implementations.h"
#include "log/kafka/admin.h"
#include "log/registry.h"

/* Fetched ahead, for all partitions together. A fetch counts compressed bytes. */
#define QUEUED_KB (32 * 1024)
#define FETCH_BYTES (3 * 1024 * 1024)

/* A commit is acknowledged a moment before readers can see it. */
#define COMMIT_LAG_MS 2000

/* A silent fetch cannot tell an idle topic from a dead broker, so we ask this often. */
#define HEALTH_CHECK_MS 5000

typedef struct Partition
{
	rd_kafka_queue_t *queue; /* NULL until it is first read */
	bool is_active;
	bool must_seek;
	int64 offset;
	int64 taken_bytes; /* since the queue was last empty */
} Partition;

typedef struct ReaderState
{
	KafkaSession session;
	KafkaTopic topic;
	rd_kafka_topic_partition_list_t *starts;
	rd_kafka_topic_partition_list_t *ends;
	int64 stuck_at; /* the sum of the ends when waiting last failed to move them */

	/* Set by the first job. From then on, these are the main thread's. */
	rd_kafka_t *fetcher;
	rd_kafka_topic_t *handle;
	int queued_kb; /* for each partition */
	int pipe[2];   /* written when a queue stops being empty */
	Partition *partitions;
	int npartitions;
} ReaderState;

typedef enum Asking
{
	ASKING_NOTHING,
	ASKING_HEALTH,
	ASKING_EXTENTS
} Asking;

typedef struct KafkaReader
{
	LogReader base;
	ReaderState *state;
	Registry *registry;
	Asking asking;
	bool has_answered; /* so the fetcher exists */
	Instant check_at;
	int turn; /* the partition that was read last */
} KafkaReader;

static bool
create_fetcher(ReaderState *state)
{
	int partitions = state->topic.partitions;
	char queued_kb[16];
	char fetch_bytes[16];
	const KafkaSetting settings[] = {
		{"auto.offset.reset", "error"},
		{"isolation.level", "read_committed"},
		{"queued.min.messages", "10000000"},
		{"queued.max.messages.kbytes", queued_kb},
		{"max.partition.fetch.bytes", fetch_bytes},
		{"fetch.max.bytes", "4194304"},
		{NULL, NULL},
	};

	state->queued_kb = Max(QUEUED_KB / partitions, 32);
	snprintf(queued_kb, sizeof(queued_kb), "%d", state->queued_kb);
	snprintf(fetch_bytes, sizeof(fetch_bytes), "%d", Max(FETCH_BYTES / Max(partitions, 3), 4096));
	state->fetcher = kafka_client_create(&state->session, RD_KAFKA_CONSUMER, settings);
	if (state->fetcher)
		state->handle = kafka_topic_handle(&state->session, state->fetcher, state->topic.name);
	return state->handle != NULL;
}

static void
forget_extents(ReaderState *state)
{
	if (state->starts)
	{
		rd_kafka_topic_partition_list_destroy(state->starts);
		rd_kafka_topic_partition_list_destroy(state->ends);
	}
	state->starts = state->ends = NULL;
}

static int64
sum_of_offsets(const rd_kafka_topic_partition_list_t *list)
{
	int64 sum = 0;

	for (int i = 0; i < list->cnt; i++)
		sum += list->elems[i].offset;
	return sum;
}

static bool
any_is_behind(const rd_kafka_topic_partition_list_t *list,
			  const rd_kafka_topic_partition_list_t *goal)
{
	for (int i = 0; i < list->cnt; i++)
	{
		if (list->elems[i].offset < goal->elems[i].offset)
			return true;
	}
	return false;
}

/* So that whoever has seen a commit succeed finds its records. */
static bool
find_committed_ends(ReaderState *state)
{
	KafkaSession *session = &state->session;
	rd_kafka_topic_partition_list_t *written = state->starts; /* not needed yet */
	int64 until = kafka_clock() + COMMIT_LAG_MS;

	if (!kafka_list_offsets(session, false, RD_KAFKA_OFFSET_END, written))
		return false;
	for (int pause_ms = 1; kafka_list_offsets(session, true, RD_KAFKA_OFFSET_END, state->ends);
		 pause_ms = Min(pause_ms * 2, KAFKA_SLICE_MS))
	{
		if (!any_is_behind(state->ends, written) || sum_of_offsets(state->ends) == state->stuck_at)
			return true;
		if (kafka_clock() > until)
			state->stuck_at = sum_of_offsets(state->ends);
		else if (!kafka_keep_waiting(session, session->committed, pause_ms))
			return false;
	}
	return false;
}

static bool
find_topic(ReaderState *state)
{
	KafkaTopic *topic = &state->topic;

	if (!kafka_find_topic(&state->session, topic))
		return false;
	kafka_require_topics(kafka_topics_of_one(topic));
	if (topic->status != LOG_OK)
		return kafka_fail(&state->session, topic->status, "%s", topic->error);
	if (state->fetcher == NULL)
		return create_fetcher(state);
	return kafka_keep_waiting(&state->session, state->fetcher, 0);
}

static void
run_health_check(void *arg)
{
	find_topic(arg);
}

static void
run_describe(void *arg)
{
	ReaderState *state = arg;

	if (!find_topic(state))
		return;
	forget_extents(state);
	state->starts = rd_kafka_topic_partition_list_new(state->topic.partitions);
	rd_kafka_topic_partition_list_add_range(state->starts, state->topic.name, 0,
											state->topic.partitions - 1);
	rd_kafka_topic_partition_list_sort(state->starts, NULL, NULL);
	state->ends = rd_kafka_topic_partition_list_copy(state->starts);
	if (find_committed_ends(state))
		kafka_list_offsets(&state->session, false, RD_KAFKA_OFFSET_BEGINNING, state->starts);
}

static void
run_cleanup(void *arg)
{
	ReaderState *state = arg;

	for (int i = 0; i < state->npartitions; i++)
	{
		if (state->partitions[i].queue == NULL)
			continue;
		rd_kafka_queue_io_event_enable(state->partitions[i].queue, -1, NULL, 0);
		rd_kafka_consume_stop(state->handle, i);
		rd_kafka_queue_destroy(state->partitions[i].queue);
	}
	if (state->handle)
		rd_kafka_topic_destroy(state->handle);
	forget_extents(state);
	kafka_client_destroy(&state->fetcher);
	kafka_close_consumers(&state->session);
	if (state->pipe[0] >= 0)
	{
		close(state->pipe[0]);
		close(state->pipe[1]);
	}
}

static void
ask(KafkaReader *reader, Asking what)
{
	kafka_session_submit(&reader->state->session,
						 what == ASKING_EXTENTS ? run_describe : run_health_check);
	reader->asking = what;
}

static LogStatus
poll_answer(KafkaReader *reader, Waiter *waiter)
{
	LogStatus status = kafka_session_poll(&reader->state->session, waiter, reader->base.error,
										  sizeof(reader->base.error));

	if (status == LOG_OK)
	{
		reader->asking = ASKING_NOTHING;
		reader->has_answered = true;
		reader->check_at = monotonic_after(HEALTH_CHECK_MS);
	}
	return status;
}

static LogStatus
kafka_describe(LogReader *base, Waiter *waiter, LogExtent **extents, int *partitions)
{
	KafkaReader *reader = (KafkaReader *) base;
	ReaderState *state = reader->state;
	LogStatus status = reader->asking == ASKING_HEALTH ? poll_answer(reader, waiter) : LOG_OK;

	if (status != LOG_OK)
		return status;
	if (reader->asking == ASKING_NOTHING)
		ask(reader, ASKING_EXTENTS);
	status = poll_answer(reader, waiter);
	if (status != LOG_OK)
		return status;

	*partitions = state->ends->cnt;
	*extents = palloc(*partitions * sizeof(LogExtent));
	for (int i = 0; i < *partitions; i++)
	{
		(*extents)[i].first_offset = state->starts->elems[i].offset;
		(*extents)[i].next_offset = Max(state->ends->elems[i].offset, (*extents)[i].first_offset);
	}
	return LOG_OK;
}

static void
kafka_seek(LogReader *base, int32 number, int64 offset)
{
	ReaderState *state = ((KafkaReader *) base)->state;
	Partition *partition;

	if (number >= state->npartitions)
	{
		int count = Max(number + 1, 2 * state->npartitions);
		Partition *grown = MemoryContextAllocZero(io_thread_context(state->session.thread),
												  count * sizeof(Partition));

		for (int i = 0; i < state->npartitions; i++)
			grown[i] = state->partitions[i];
		state->partitions = grown;
		state->npartitions = count;
	}

	partition = &state->partitions[number];
	partition->is_active = offset >= 0;
	if (partition->is_active && offset != partition->offset)
	{
		partition->offset = offset;
		partition->must_seek = true;
	}
}

static void
start_fetching(ReaderState *state, int32 number)
{
	Partition *partition = &state->partitions[number];

	if (state->pipe[0] < 0)
		wake_pipe_open(state->pipe);
	if (partition->queue == NULL)
	{
		partition->queue = rd_kafka_queue_new(state->fetcher);
		rd_kafka_queue_io_event_enable(partition->queue, state->pipe[1], "", 1);
		rd_kafka_consume_start_queue(state->handle, number, partition->offset, partition->queue);
	}
	else
		rd_kafka_seek(state->handle, number, partition->offset, 0);
	partition->must_seek = false;
	partition->taken_bytes = 0;
}

static void
append_record(Batch *out, const rd_kafka_message_t *message)
{
	int start = record_begin(out);
	rd_kafka_headers_t *headers;
	const char *name;
	const void *value;
	size_t size;
	Record *record;

	if (message->key)
	{
		appendBinaryStringInfo(out, message->key, (int) message->key_len);
		record_end_key(out, start);
	}
	if (message->payload)
	{
		appendBinaryStringInfo(out, message->payload, (int) message->len);
		record_end_value(out, start);
	}
	if (!rd_kafka_message_headers(message, &headers))
	{
		for (size_t i = 0; !rd_kafka_header_get_all(headers, i, &name, &value, &size); i++)
			record_add_header(out, start, name, (int) strlen(name), value, (int) size);
	}
	record = record_end(out, start);
	record->partition = message->partition;
	record->offset = message->offset;
	record->timestamp = Max(rd_kafka_message_timestamp(message, NULL), 0);
}

static LogStatus
note_read_error(KafkaReader *reader, const rd_kafka_message_t *message)
{
	const char *name = reader->state->topic.name;
	bool expired = message->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
				   message->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE;
	char text[KAFKA_ERROR_SIZE];

	if (expired)
		snprintf(text, sizeof(text),
				 "records of Kafka topic \"%s\" in partition %d have expired unread", name,
				 message->partition);
	else
		snprintf(text, sizeof(text), "Kafka topic \"%s\" cannot be read: %s", name,
				 kafka_read_error(message));
	copy_printable(reader->base.error, text, sizeof(reader->base.error));
	return expired ? LOG_REFUSED : LOG_UNAVAILABLE;
}

static LogStatus
take_message(KafkaReader *reader, Partition *partition, rd_kafka_message_t *message, Batch *out)
{
	volatile LogStatus status = LOG_OK;

	/* A message that is never destroyed would keep its client from ending. */
	PG_TRY();
	{
		if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
		{
			partition->offset = Max(partition->offset, message->offset);
			partition->taken_bytes = 0;
		}
		else if (message->err)
			status = note_read_error(reader, message);
		else if (message->offset >= partition->offset)
		{
			append_record(out, message);
			partition->offset = message->offset + 1;
			partition->taken_bytes += (int64) (message->key_len + message->len);
		}
	}
	PG_CATCH();
	{
		rd_kafka_message_destroy(message);
		PG_RE_THROW();
	}
	PG_END_TRY();
	rd_kafka_message_destroy(message);
	return status;
}

static LogStatus
read_partition(KafkaReader *reader, int32 number, Batch *out)
{
	ReaderState *state = reader->state;
	Partition *partition = &state->partitions[number];
	int64 offset = partition->offset;
	int full = out->len + BATCH_BYTES;
	LogStatus status = LOG_OK;

	while (status == LOG_OK && out->len < full)
	{
		rd_kafka_message_t *message = rd_kafka_consume_queue(partition->queue, 0);

		if (message == NULL)
		{
			/* After finding a queue full, librdkafka 2.0 rests for a second unless roused. */
			if (partition->taken_bytes >= state->queued_kb * INT64CONST(1024))
				start_fetching(state, number);
			partition->taken_bytes = 0;
			break;
		}
		status = take_message(reader, partition, message, out);
	}
	return status == LOG_OK && partition->offset == offset ? LOG_PENDING : status;
}

static LogStatus
read_any_partition(KafkaReader *reader, Batch *out, int32 *number, int64 *next_offset)
{
	ReaderState *state = reader->state;
	LogStatus status = LOG_PENDING;

	for (int i = 0; i < state->npartitions; i++)
	{
		const Partition *partition = &state->partitions[i];

		if (partition->is_active && (partition->queue == NULL || partition->must_seek))
			start_fetching(state, i);
	}
	if (state->pipe[0] >= 0)
		wake_pipe_drain(state->pipe[0]);

	for (int i = 0; i < state->npartitions && status == LOG_PENDING; i++)
	{
		*number = reader->turn = (reader->turn + 1) % state->npartitions;
		if (state->partitions[*number].is_active)
			status = read_partition(reader, *number, out);
		*next_offset = state->partitions[*number].offset;
	}
	return status;
}

static LogStatus
kafka_read(LogReader *base, Waiter *waiter, Batch *out, int32 *partition, int64 *next_offset)
{
	KafkaReader *reader = (KafkaReader *) base;
	LogStatus status = LOG_PENDING;

	if (reader->asking == ASKING_NOTHING && monotonic_now() >= reader->check_at)
		ask(reader, ASKING_HEALTH);

	/* An answer that describe() waits for is left to it, unless we cannot go on without. */
	if (reader->asking == ASKING_HEALTH || !reader->has_answered)
		status = poll_answer(reader, waiter);
	if (status == LOG_OK)
		waiter_wake_in(waiter, 0); /* describe() may be waiting its turn */
	if (status != LOG_OK && (status != LOG_PENDING || !reader->has_answered))
		return status;

	status = read_any_partition(reader, out, partition, next_offset);
	if (status == LOG_PENDING && reader->state->pipe[0] >= 0)
		waiter_add_socket(waiter, reader->state->pipe[0], WL_SOCKET_READABLE);
	if (status == LOG_PENDING && reader->asking == ASKING_NOTHING)
		waiter_wake_at(waiter, reader->check_at);
	return status;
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
		.subject = kafka_subject,
	};
	KafkaReader *reader = palloc0(sizeof(KafkaReader));
	IoThread *thread = io_thread_create(sizeof(ReaderState), NULL, run_cleanup);
	ReaderState *state = io_thread_state(thread);

	kafka_session_init(&state->session, thread, gateway);
	strlcpy(state->topic.name, topic->external_name, sizeof(state->topic.name));
	state->topic.status = LOG_OK;
	state->stuck_at = -1;
	state->pipe[0] = -1;

	reader->base.methods = &methods;
	reader->state = state;
	reader->registry = registry_create(gateway);
	return &reader->base;
}
