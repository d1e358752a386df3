/*
 * serve_write.c
 *		Answers the log writer of another database.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/batch.h"
#include "catalog/changelog.h"
#include "log/local/serve.h"

static void
read_progress(const Topic *topic, MessageItem *answer)
{
	Ring *ring = ring_open(&log_ring);

	answer->progress = local_progress(ring, topic->id);
	answer->has_records = local_has_records(ring, topic);
	ring_close(ring);
}

void
serve_peek(const Task *task)
{
	Stream *stream = stream_by_name(task->item->stream.name);
	Topic *topic = NULL;

	if (stream)
		topic = topic_by_name(serve_find_stream(stream->name, RIGHT_PRODUCE)->id, task->item->name);
	if (topic)
		read_progress(topic, task->answer);
}

/* The first to write a topic has it. Only one who has read its progress may succeed it. */
static void
check_may_take(const Task *task, const Stream *stream, const Topic *topic)
{
	TopicWriter *writer = topic_writer_lock(topic->id);
	Provenance *copy = topic_copy_of(topic->id, false);
	const char *rival = NULL;

	/* Under the lock, which a write in doubt holds until it has ended. */
	read_progress(topic, task->answer);
	if (copy)
		rival = psprintf("replication from %s", copy->origin_label);
	else if (changelog_by_topic(topic->id))
		rival = database_label();
	else if (writer && task->answer->progress && strcmp(writer->name, task->request->sender) != 0 &&
			 strcmp(writer->name, task->item->foreign_writer) != 0)
		rival = writer->label;
	if (rival)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("topic \"%s\" is written by %s", topic_address(stream, topic), rival),
				errhint("A topic has one writer. Use another topic."));
}

void
serve_open(const Task *task)
{
	const Message *request = task->request;
	const MessageItem *item = task->item;
	Stream *stream = serve_ensure_stream(&item->stream);
	Topic *topic = serve_ensure_topic(stream, item);

	if (stream->is_changelog != item->stream.is_changelog)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("stream \"%s\" is a changelog stream on only one of the servers", stream->name),
			errhint("Create it with the same is_changelog on both."));
	check_may_take(task, stream, topic);
	topic_writer_store(topic->id, &(TopicWriter){request->sender, request->label, request->token});
	if (!stream->is_changelog && item->partitions > topic->partitions)
	{
		topic->partitions = item->partitions;
		topic_set_partitions(topic->id, topic->partitions);
	}
	serve_store_schemas(topic, item->schemas);
	task->answer->partitions = topic->partitions;
}

static Topic *
topic_to_write(const MessageItem *item)
{
	return serve_find_topic(serve_find_stream(item->stream.name, RIGHT_PRODUCE), item->name);
}

void
serve_check_writer(const Task *task)
{
	TopicWriter *writer = topic_writer_lock(topic_to_write(task->item)->id);

	if (writer == NULL || strcmp(writer->name, task->request->sender) != 0)
		item_fail(task->answer, LOG_UNAVAILABLE, "the topic is no longer open for this writer");
	else if (writer->token != task->request->token)
		item_fail(task->answer, LOG_FENCED,
				  psprintf("%s has opened the topic under our name", writer->label));
}

void
serve_write(const Task *task)
{
	Topic *topic = topic_to_write(task->item);
	Batch *batch = makeStringInfo();
	LogPart part = {.topic = &(LogTopic){.topic = topic},
					.partitions = topic->partitions,
					.batches = &batch,
					.nbatches = 1};
	int chunks = list_length(task->item->chunks);
	int next = 0;

	/* Unpacks enough at a time to fill a batch for each partition, but never all at once. */
	do
	{
		int64 enough = (int64) BATCH_BYTES * Min(16 * topic->partitions, 256);
		Ring *ring;

		resetStringInfo(batch);
		for (; next < chunks && batch->len < enough; next++)
		{
			const Chunk *chunk = list_nth(task->item->chunks, next);

			CHECK_FOR_INTERRUPTS();
			if (chunk->batch)
				batch_unpack(chunk->batch, batch);
		}
		serve_check_records(batch);
		part.progress = next == chunks ? task->item->progress : NULL;
		ring = ring_open(&log_ring);
		local_append(ring, &part);
		ring_close(ring);
	} while (next < chunks);
}
