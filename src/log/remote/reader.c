/*
 * reader.c
 *		The log reader for topics on another PostgreSQL server.
 *
 * A caller may turn from a pending call to another, or seek meanwhile. So a reply
 * is kept for whoever asks next, and a chunk counts only if it still fits. The readers of
 * a gateway share one connection, and take turns with it in the same way.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/batch.h"
#include "base/compat.h"
#include "log/implementations.h"
#include "log/peer.h"

/* A fetch that finds nothing is repeated after a pause, which grows between these. */
#define MIN_PAUSE_MS 10
#define MAX_PAUSE_MS 500

typedef enum Question
{
	ASK_EXTENTS,
	ASK_CHUNKS,
	ASK_SCHEMAS,
	QUESTIONS
} Question;

typedef struct SharedPeer
{
	MemoryContext context;
	int32 gateway_id;
	int32 revision;
	int readers;
	Peer *peer;
	bool has_failed;

	MemoryContext request_context;
	Message *request; /* under way, or NULL */
	Question question;
	struct RemoteReader *asker; /* NULL once that is closed */
} SharedPeer;

static List *shared_peers;

typedef struct RemoteReader
{
	LogReader base;
	SharedPeer *shared;
	char *stream;
	char *topic;
	int64 offsets[MAX_PARTITIONS];
	int32 turn; /* the partition to ask for first */

	bytea *unclaimed[QUESTIONS]; /* encoded replies that came during another call */

	MemoryContext chunk_context;
	List *chunks;
	int pause_ms;
	Instant next_fetch;
} RemoteReader;

static void
prepare_request(RemoteReader *remote, Question question)
{
	SharedPeer *shared = remote->shared;
	MemoryContext caller = MemoryContextSwitchTo(shared->request_context);
	MessageItem *item;

	shared->asker = remote;
	shared->question = question;
	shared->request = message_create(question == ASK_EXTENTS ? VERB_LIST : VERB_FETCH);
	shared->request->stream.name = pstrdup(remote->stream);
	item = message_add_item(shared->request, pstrdup(remote->topic));
	item->known_schemas = question == ASK_SCHEMAS ? 0 : PG_INT32_MAX;
	for (int32 i = 0; question == ASK_CHUNKS && i < MAX_PARTITIONS; i++)
	{
		int32 partition = (remote->turn + i) % MAX_PARTITIONS;

		if (remote->offsets[partition] >= 0)
			(void) item_add_mark(item, partition, 0, remote->offsets[partition]);
	}
	MemoryContextSwitchTo(caller);
}

static void
keep_chunks(RemoteReader *remote, const List *chunks)
{
	MemoryContext caller = MemoryContextSwitchTo(remote->chunk_context);
	MessageItem kept = {0};
	ListCell *cell;

	MemoryContextReset(remote->chunk_context);
	foreach (cell, chunks)
	{
		const Chunk *chunk = lfirst(cell);

		(void) item_add_chunk(&kept, chunk->partition, chunk->first_offset, chunk->next_offset,
							  chunk->batch ? pg_detoast_datum_copy(chunk->batch) : NULL);
		remote->turn = chunk->partition + 1;
	}
	remote->chunks = kept.chunks;
	remote->pause_ms =
		chunks != NIL ? 0 : Min(Max(remote->pause_ms * 2, MIN_PAUSE_MS), MAX_PAUSE_MS);
	remote->next_fetch = monotonic_after(remote->pause_ms);
	MemoryContextSwitchTo(caller);
}

static void
keep_reply(RemoteReader *remote, const Message *reply)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(remote));

	remote->unclaimed[remote->shared->question] = message_encode(reply);
	MemoryContextSwitchTo(caller);
}

/* Sees the request that is under way to its end, and leaves the reply with whoever asked. */
static LogStatus
finish_request(SharedPeer *shared, Waiter *waiter)
{
	Message *reply;
	LogStatus status = shared->has_failed ?
						   LOG_UNAVAILABLE :
						   shared->peer->call(shared->peer, shared->request, waiter, &reply);
	const MessageItem *answer;

	if (status != LOG_OK)
	{
		shared->has_failed = status != LOG_PENDING;
		return shared->has_failed ? LOG_UNAVAILABLE : LOG_PENDING;
	}
	answer = linitial(reply->items);
	if (shared->asker && shared->question == ASK_CHUNKS && answer->status == LOG_OK)
		keep_chunks(shared->asker, answer->chunks);
	else if (shared->asker)
		keep_reply(shared->asker, reply);
	shared->request = NULL;
	MemoryContextReset(shared->request_context);
	return LOG_OK;
}

static LogStatus
take_reply(RemoteReader *remote, Question question, MessageItem **answer)
{
	bytea *kept = remote->unclaimed[question];
	const char *error;

	*answer =
		linitial(message_decode(VARDATA(kept), (int) (VARSIZE(kept) - VARHDRSZ), &error)->items);
	remote->unclaimed[question] = NULL;
	pfree(kept);
	if ((*answer)->status == LOG_OK)
		return LOG_OK;
	strlcpy(remote->base.error, (*answer)->error, sizeof(remote->base.error));
	return LOG_UNAVAILABLE;
}

/* Chunks are left in the reader, and "answer" is for the other questions. */
static LogStatus
ask(RemoteReader *remote, Question question, Waiter *waiter, MessageItem **answer)
{
	SharedPeer *shared = remote->shared;

	while (remote->unclaimed[question] == NULL)
	{
		LogStatus status;

		if (shared->request == NULL)
			prepare_request(remote, question);
		if ((status = finish_request(shared, waiter)) != LOG_OK)
		{
			strlcpy(remote->base.error, shared->peer->error, sizeof(remote->base.error));
			return status;
		}
		if (shared->asker != remote)
			waiter_skip_sleep();
		else if (question == ASK_CHUNKS && shared->question == ASK_CHUNKS &&
				 remote->unclaimed[question] == NULL)
			return LOG_OK;
	}
	return take_reply(remote, question, answer);
}

static LogStatus
remote_describe(LogReader *reader, Waiter *waiter, LogExtent **extents, int *partitions)
{
	MessageItem *answer;
	LogStatus status = ask((RemoteReader *) reader, ASK_EXTENTS, waiter, &answer);

	if (status != LOG_OK)
		return status;
	*partitions = Min(list_length(answer->marks), MAX_PARTITIONS);
	*extents = palloc(sizeof(LogExtent) * *partitions);
	for (int i = 0; i < *partitions; i++)
	{
		const Mark *mark = list_nth(answer->marks, i);

		(*extents)[i] = (LogExtent){mark->first_offset, mark->next_offset};
	}
	return LOG_OK;
}

static void
remote_seek(LogReader *reader, int32 partition, int64 offset)
{
	RemoteReader *remote = (RemoteReader *) reader;

	if (partition < 0 || partition >= MAX_PARTITIONS)
		elog(ERROR, "partition %d is out of range", partition);
	remote->offsets[partition] = offset;
	remote->next_fetch = 0;
}

static const Chunk *
next_fitting_chunk(RemoteReader *remote)
{
	while (remote->chunks != NIL)
	{
		const Chunk *chunk = linitial(remote->chunks);
		int64 offset = remote->offsets[chunk->partition];

		remote->chunks = list_delete_first(remote->chunks);
		if (chunk->first_offset <= offset && offset < chunk->next_offset)
			return chunk;
	}
	return NULL;
}

static LogStatus
remote_read(LogReader *reader, Waiter *waiter, Batch *out, int32 *partition, int64 *next_offset)
{
	RemoteReader *remote = (RemoteReader *) reader;
	const Chunk *chunk;

	while ((chunk = next_fitting_chunk(remote)) == NULL)
	{
		MessageItem *answer;
		LogStatus status;

		if (monotonic_now() < remote->next_fetch)
		{
			waiter_wake_at(waiter, remote->next_fetch);
			return LOG_PENDING;
		}
		status = ask(remote, ASK_CHUNKS, waiter, &answer);
		if (status != LOG_OK)
			return status;
	}

	*partition = chunk->partition;
	if (chunk->batch == NULL)
	{
		describe_expired(reader->error, sizeof(reader->error), chunk->partition,
						 remote->offsets[chunk->partition], chunk->next_offset);
		return LOG_REFUSED;
	}
	batch_unpack_from(chunk->batch, remote->offsets[chunk->partition], out);
	*next_offset = remote->offsets[chunk->partition] = chunk->next_offset;
	return LOG_OK;
}

static LogStatus
remote_schema(LogReader *reader, Waiter *waiter, int32 id, char **text)
{
	MessageItem *answer;
	LogStatus status = ask((RemoteReader *) reader, ASK_SCHEMAS, waiter, &answer);

	return status == LOG_OK ? log_reader_find_schema(reader, answer->schemas, id, text) : status;
}

static void
remote_release(LogReader *reader)
{
	SharedPeer *shared = ((RemoteReader *) reader)->shared;

	if (shared->asker == (RemoteReader *) reader)
		shared->asker = NULL;
	if (--shared->readers > 0)
		return;
	shared_peers = list_delete_ptr(shared_peers, shared);
	MemoryContextDelete(shared->context);
}

static SharedPeer *
shared_peer_for(const Gateway *gateway)
{
	MemoryContext context;
	MemoryContext caller;
	SharedPeer *shared;
	ListCell *cell;

	foreach (cell, shared_peers)
	{
		shared = lfirst(cell);
		if (shared->gateway_id == gateway->id && shared->revision == gateway->revision &&
			!shared->has_failed)
			return shared;
	}
	context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc remote readers", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	shared = palloc(sizeof(SharedPeer));
	*shared = (SharedPeer){.context = context,
						   .gateway_id = gateway->id,
						   .revision = gateway->revision,
						   .peer = remote_peer_create(gateway),
						   .request_context = AllocSetContextCreate(context, "cdc remote request",
																	ALLOCSET_SMALL_SIZES)};
	MemoryContextSwitchTo(TopMemoryContext);
	shared_peers = lappend(shared_peers, shared);
	MemoryContextSetParent(context, TopMemoryContext);
	MemoryContextSwitchTo(caller);
	return shared;
}

LogReader *
remote_reader_create(const Gateway *gateway, const Stream *stream, const Topic *topic)
{
	static const LogReaderMethods methods = {.describe = remote_describe,
											 .seek = remote_seek,
											 .read = remote_read,
											 .schema = remote_schema,
											 .release = remote_release};
	RemoteReader *remote = palloc0(sizeof(RemoteReader));

	remote->base.methods = &methods;
	remote->stream = pstrdup(stream->name);
	remote->topic = pstrdup(topic->name);
	for (int i = 0; i < MAX_PARTITIONS; i++)
		remote->offsets[i] = -1;
	remote->chunk_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc remote chunks", ALLOCSET_DEFAULT_SIZES);
	remote->shared = shared_peer_for(gateway);
	remote->shared->readers++;
	return &remote->base;
}
