/*
 * progress.c
 *		Reading the progress topic.
 *
 * A read_committed consumer sees nothing past the start of an open transaction,
 * even one of a stranger who has crashed. So the tail beyond that point is read
 * uncommitted, to learn whether it concerns us at all. The rest is read
 * backwards in growing windows, since active topics are found near the end.
 */
#include "postgres.h"

#include "log/kafka/progress.h"

#define FIRST_WINDOW 4096
#define WINDOW_GROWTH 8

typedef struct Scan
{
	KafkaSession *session;
	const char *name;
	KafkaTopics topics;
	const char *signature; /* if it looks for the progress of others than this writer */
	int64 newest;		   /* the offset of the last record that was found, or -1 */
} Scan;

void
kafka_forget_progress(KafkaTopic *topic)
{
	free(topic->progress);
	topic->progress = NULL;
	topic->progress_follows_records = false;
}

void
kafka_forget_rival(KafkaTopic *topic)
{
	free(topic->rival);
	topic->rival = NULL;
}

static bool
get_offset(Scan *scan, bool committed, int64 which, int64 *offset)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
	bool answered;

	rd_kafka_topic_partition_list_add(list, scan->name, PROGRESS_PARTITION);
	answered = kafka_list_offsets(scan->session, committed, which, list);
	*offset = list->elems[0].offset;
	rd_kafka_topic_partition_list_destroy(list);
	return answered;
}

static bool
find_header(const rd_kafka_message_t *message, const char *name, const void **value, size_t *size)
{
	rd_kafka_headers_t *headers;

	return !rd_kafka_message_headers(message, &headers) &&
		   !rd_kafka_header_get_last(headers, name, value, size);
}

static char *
copy_payload(Scan *scan, const rd_kafka_message_t *message)
{
	char *copy = kafka_alloc(scan->session, message->len, 1);

	return copy ? memcpy(copy, message->payload, message->len) : NULL;
}

static void
note_rival(Scan *scan, const rd_kafka_message_t *message)
{
	KafkaTopic *topic = kafka_topics_find(scan->topics, message->key, message->key_len);
	const void *value;
	size_t size;

	if (topic == NULL || message->payload == NULL || message->offset < topic->rivals_from)
		return;
	if (find_header(message, SIGNATURE_HEADER, &value, &size) && size == strlen(scan->signature) &&
		memcmp(value, scan->signature, size) == 0)
		return;
	kafka_forget_rival(topic);
	topic->rival = copy_payload(scan, message);
	topic->rival_len = (int32) message->len;
}

static void
note_record(Scan *scan, const rd_kafka_message_t *message)
{
	KafkaTopic *topic = kafka_topics_find(scan->topics, message->key, message->key_len);
	const void *value;
	size_t size;

	if (topic == NULL || message->offset < topic->progress_offset)
		return;
	scan->newest = message->offset;
	topic->progress_offset = message->offset;
	kafka_forget_progress(topic);
	if (message->payload == NULL)
		return;

	topic->progress = copy_payload(scan, message);
	topic->progress_len = (int32) message->len;
	topic->progress_follows_records = find_header(message, FOLLOWS_RECORDS_HEADER, &value, &size);
}

/* Returns whether the message ends the window. */
static bool
note_message(Scan *scan, const rd_kafka_message_t *message, int64 end)
{
	switch (message->err)
	{
		case RD_KAFKA_RESP_ERR_NO_ERROR:
			kafka_got_answer(scan->session);
			if (message->offset < end && scan->signature)
				note_rival(scan, message);
			else if (message->offset < end)
				note_record(scan, message);
			return message->offset + 1 >= end;
		case RD_KAFKA_RESP_ERR__PARTITION_EOF:
			return message->offset >= end;
		default:
			kafka_fail(scan->session, LOG_UNAVAILABLE, "Kafka topic \"%s\" cannot be read: %s",
					   scan->name, kafka_read_error(message));
			return true;
	}
}

static bool
read_window(Scan *scan, bool committed, int64 start, int64 end)
{
	rd_kafka_t *client = kafka_consumer(scan->session, committed);
	rd_kafka_topic_t *handle;
	bool done = false;

	/* Even an empty window is fetched, so that a missing ACL shows from the start. */
	if (start > end)
		return true;
	handle = kafka_topic_handle(scan->session, client, scan->name);
	if (handle == NULL)
		return false;

	rd_kafka_consume_start(handle, PROGRESS_PARTITION, start);
	while (!done && kafka_keep_waiting(scan->session, client, 0))
	{
		rd_kafka_message_t *message = rd_kafka_consume(handle, PROGRESS_PARTITION, KAFKA_SLICE_MS);

		if (message == NULL)
			continue;
		done = note_message(scan, message, end);
		rd_kafka_message_destroy(message);
	}
	rd_kafka_consume_stop(handle, PROGRESS_PARTITION);
	rd_kafka_topic_destroy(handle);
	return scan->session->status == LOG_OK;
}

static bool
all_are_found(KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
	{
		if (topics.items[i]->status == LOG_OK && topics.items[i]->progress_offset < 0)
			return false;
	}
	return true;
}

static bool
read_backwards(Scan *scan, int64 first, int64 end)
{
	for (int64 window = FIRST_WINDOW; end > first && !all_are_found(scan->topics);
		 window *= WINDOW_GROWTH)
	{
		int64 start = Max(first, end - window);

		if (!read_window(scan, true, start, end))
			return false;
		end = start;
	}
	return true;
}

/* Moves "stable" past the last of our records in the tail. */
static bool
await_stable(Scan *scan, int64 *stable)
{
	KafkaSession *session = scan->session;
	int64 since = kafka_clock();

	for (int pause_ms = 1; *stable <= scan->newest; pause_ms = Min(pause_ms * 2, KAFKA_SLICE_MS))
	{
		if (pause_ms == KAFKA_SLICE_MS)
			io_thread_set_cause(session->thread,
								"waiting for an open transaction in the progress topic to end");
		session->answered_at = since;
		if (!kafka_keep_waiting(session, session->committed, pause_ms) ||
			!get_offset(scan, true, RD_KAFKA_OFFSET_END, stable))
			return false;
	}
	return true;
}

bool
kafka_read_progress(KafkaSession *session, const char *progress_topic, KafkaTopics topics,
					bool settled, int64 *end)
{
	Scan scan = {session, progress_topic, topics, NULL, -1};
	int64 first;
	int64 stable;

	for (int i = 0; i < topics.count; i++)
		topics.items[i]->progress_offset = -1;

	if (!get_offset(&scan, false, RD_KAFKA_OFFSET_BEGINNING, &first) ||
		!get_offset(&scan, true, RD_KAFKA_OFFSET_END, &stable) ||
		!get_offset(&scan, false, RD_KAFKA_OFFSET_END, end) ||
		!read_window(&scan, false, stable, *end) || (settled && !await_stable(&scan, &stable)))
		return false;

	/*
	 * What the tail has shown may be aborted, so read it again. One who does not
	 * wait keeps it: an older record would look like progress that has gone back.
	 */
	for (int i = 0; settled && i < topics.count; i++)
	{
		topics.items[i]->progress_offset = -1;
		kafka_forget_progress(topics.items[i]);
	}
	return read_backwards(&scan, first, stable);
}

bool
kafka_read_rivals(KafkaSession *session, const char *progress_topic, KafkaTopics topics,
				  const char *signature, int64 *offset)
{
	Scan scan = {session, progress_topic, topics, signature, -1};
	int64 end;

	if (!get_offset(&scan, false, RD_KAFKA_OFFSET_END, &end))
		return false;

	/* The progress topic has been made anew. */
	if (end < *offset)
	{
		for (int i = 0; i < topics.count; i++)
			topics.items[i]->rivals_from = 0;
		*offset = 0;
	}
	if (*offset < end && !read_window(&scan, false, *offset, end))
		return false;
	*offset = end;
	return true;
}
