/*
 * writer.c
 *		The log writer for local topics. A job is one transaction, run by the first poll.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/sql.h"
#include "log/implementations.h"
#include "log/local/local.h"

typedef struct LocalWriter
{
	LogWriter base;
	void (*step)(Ring *ring, void *item); /* the job: this, for each of the items */
	List *items;
} LocalWriter;

static void
peek_topic(Ring *ring, void *item)
{
	LogTopic *topic = item;

	topic->status = LOG_OK;
	topic->error = NULL;
	topic->progress = local_progress(ring, topic->topic->id);
}

static void
open_topic(Ring *ring, void *item)
{
	LogTopic *topic = item;
	ListCell *cell;

	peek_topic(ring, topic);
	topic->partitions = topic->topic->partitions;
	topic->max_record_size = RECORD_MAX_BYTES;
	topic->has_records = local_has_records(ring, topic->topic);
	foreach (cell, topic->schemas)
	{
		TopicSchema *schema = lfirst(cell);

		schema->published_id = schema->id;
	}
}

static void
write_part(Ring *ring, void *item)
{
	LogPart *part = item;

	local_append(ring, part);
	part->topic->status = LOG_OK;
	part->topic->error = NULL;
}

static void
start_job(LogWriter *writer, void (*step)(Ring *, void *), List *items)
{
	LocalWriter *local = (LocalWriter *) writer;

	list_free(local->items);
	local->step = step;
	local->items = NIL;
	if (items != NIL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(writer));

		local->items = list_copy(items);
		MemoryContextSwitchTo(caller);
	}
}

static void
local_peek(LogWriter *writer, List *topics)
{
	start_job(writer, peek_topic, topics);
}

static void
local_open(LogWriter *writer, List *topics)
{
	start_job(writer, open_topic, topics);
}

static void
local_write(LogWriter *writer, List *parts)
{
	start_job(writer, write_part, parts);
}

static void
run_job(void *arg)
{
	LocalWriter *local = arg;
	ListCell *cell;

	/* A view for each, so that a second part for a topic sees the first. */
	foreach (cell, local->items)
	{
		Ring *ring = ring_open(&log_ring);

		local->step(ring, lfirst(cell));
		ring_close(ring);
	}
}

static LogStatus
local_poll(LogWriter *writer, Waiter *waiter)
{
	ErrorData *error = transaction_try(run_job, writer);

	start_job(writer, NULL, NIL);
	if (error == NULL)
		return LOG_OK;
	strlcpy(writer->error, error->message, sizeof(writer->error));
	return LOG_UNAVAILABLE;
}

static void
local_close(LogWriter *writer)
{
	MemoryContextDelete(GetMemoryChunkContext(writer));
}

LogWriter *
local_writer_create(const Gateway *gateway, const char *name)
{
	static const LogWriterMethods methods = {local_peek, local_open, local_write, local_poll,
											 local_close};
	LocalWriter *local = palloc0(sizeof(LocalWriter));

	local->base.methods = &methods;
	local->base.min_interval_ms = LOCAL_WRITE_INTERVAL_MS;
	return &local->base;
}
