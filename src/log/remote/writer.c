/*
 * writer.c
 *		The log writer for topics on another PostgreSQL server.
 *
 * A job is one request, and so one transaction there. Each writer has a random
 * token, which opening stores with the topic and writing must match.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/batch.h"
#include "catalog/sql.h"
#include "log/implementations.h"
#include "log/peer.h"

typedef struct RemoteWriter
{
	LogWriter base;
	Peer *peer;
	char *name;
	int64 token;

	MemoryContext job_context;
	Message *request;
	List *topics; /* the LogTopic of each of its items */
} RemoteWriter;

/* The request is sent once there is a connection. By then the configuration may be reloaded. */
static MessageItem *
add_topic(RemoteWriter *remote, LogTopic *topic)
{
	MessageItem *item = message_add_item(remote->request, topic->topic->name);

	item->stream = (Stream){.name = pstrdup(topic->stream->name),
							.is_changelog = topic->stream->is_changelog,
							.default_partitions = topic->stream->default_partitions,
							.ttl_ms = topic->stream->ttl_ms,
							.compact = topic->stream->compact};
	item->partitions = topic->topic->partitions;
	remote->topics = lappend(remote->topics, topic);
	return item;
}

static void
add_peek(RemoteWriter *remote, void *element)
{
	(void) add_topic(remote, element);
}

static void
add_open(RemoteWriter *remote, void *element)
{
	LogTopic *topic = element;
	MessageItem *item = add_topic(remote, topic);

	item->schemas = list_copy(topic->schemas);
	item->foreign_writer = unconstify(char *, topic->foreign_writer);
}

static void
add_part(RemoteWriter *remote, void *element)
{
	LogPart *part = element;
	MessageItem *item = add_topic(remote, part->topic);
	LogPartCursor cursor = {0};
	Batch batch;

	item->progress = part->progress;
	initStringInfo(&batch);
	while (log_part_next(part, &cursor))
	{
		/* The other side gives a truncate to each partition itself. */
		if ((cursor.record->flags & RECORD_ALL_PARTITIONS) && cursor.partition > 0)
			continue;
		if (batch.len >= BATCH_BYTES)
		{
			(void) item_add_chunk(item, 0, 0, 0, batch_pack(&batch));
			resetStringInfo(&batch);
		}
		(void) record_copy(&batch, cursor.record);
	}
	if (batch.len > 0)
		(void) item_add_chunk(item, 0, 0, 0, batch_pack(&batch));
	pfree(batch.data);
}

static void
start_job(LogWriter *writer, Verb verb, List *elements, void (*add)(RemoteWriter *, void *))
{
	RemoteWriter *remote = (RemoteWriter *) writer;
	MemoryContext caller = MemoryContextSwitchTo(remote->job_context);
	ListCell *cell;

	remote->request = message_create(verb);
	remote->request->sender = remote->name;
	remote->request->token = remote->token;
	remote->topics = NIL;
	if (verb == VERB_OPEN)
	{
		transaction_begin();
		remote->request->label = database_label();
		transaction_commit();
	}
	foreach (cell, elements)
		add(remote, lfirst(cell));
	MemoryContextSwitchTo(caller);
}

static void
remote_peek(LogWriter *writer, List *topics)
{
	start_job(writer, VERB_PEEK, topics, add_peek);
}

static void
remote_open(LogWriter *writer, List *topics)
{
	start_job(writer, VERB_OPEN, topics, add_open);
}

static void
remote_write(LogWriter *writer, List *parts)
{
	start_job(writer, VERB_WRITE, parts, add_part);
}

static void
take_answer(LogTopic *topic, Verb verb, const MessageItem *sent, const MessageItem *answer)
{
	ListCell *cell;

	topic->status = answer->status;
	topic->error = answer->status == LOG_OK ? NULL : answer->error;
	if (answer->status != LOG_OK || verb == VERB_WRITE)
		return;
	topic->progress = answer->progress;
	if (verb == VERB_PEEK)
		return;
	topic->partitions = Max(answer->partitions, 1);
	topic->max_record_size = RECORD_MAX_BYTES;
	topic->has_records = answer->has_records;

	/* The topic may have got more since. */
	foreach (cell, sent->schemas)
		((TopicSchema *) lfirst(cell))->published_id = ((TopicSchema *) lfirst(cell))->id;
}

static LogStatus
remote_poll(LogWriter *writer, Waiter *waiter)
{
	RemoteWriter *remote = (RemoteWriter *) writer;
	Message *reply;
	LogStatus status = remote->peer->call(remote->peer, remote->request, waiter, &reply);
	ListCell *cell;

	if (status != LOG_OK)
	{
		strlcpy(writer->error, remote->peer->error, sizeof(writer->error));
		return status;
	}
	foreach (cell, remote->topics)
	{
		const MessageItem *sent = list_nth(remote->request->items, foreach_current_index(cell));
		const MessageItem *answer = list_nth(reply->items, foreach_current_index(cell));

		if (answer->status == LOG_FENCED)
		{
			strlcpy(writer->error, answer->error, sizeof(writer->error));
			return LOG_FENCED;
		}
		take_answer(lfirst(cell), reply->verb, sent, answer);
	}
	MemoryContextReset(remote->job_context);
	return LOG_OK;
}

static void
remote_close(LogWriter *writer)
{
	MemoryContextDelete(GetMemoryChunkContext(writer));
}

LogWriter *
remote_writer_create(const Gateway *gateway, const char *name)
{
	static const LogWriterMethods methods = {remote_peek, remote_open, remote_write, remote_poll,
											 remote_close};
	RemoteWriter *remote = palloc0(sizeof(RemoteWriter));

	remote->base.methods = &methods;
	remote->base.min_interval_ms = LOCAL_WRITE_INTERVAL_MS;
	remote->peer = remote_peer_create(gateway);
	remote->name = pstrdup(name);
	if (!pg_strong_random(&remote->token, sizeof(remote->token)))
		elog(ERROR, "could not generate a random token");
	remote->job_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc remote job", ALLOCSET_DEFAULT_SIZES);
	return &remote->base;
}
