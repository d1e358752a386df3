/*
 * fetcher.c
 *		Fetching records for all of a process's readers of one gateway.
 *
 * Each broker has up to two requests under way. One is for partitions that have been
 * read to their end, and waits there for news. The other is answered at once, so that
 * a backlog does not wait behind idle topics.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "log/gateway_options.h"
#include "log/kafka/fetcher.h"
#include "log/kafka/protocol/errors.h"

/* What is fetched ahead, for all partitions together. It counts compressed bytes. */
#define FETCH_AHEAD_BYTES (32 * 1024 * 1024)
#define MIN_PARTITION_BYTES (16 * 1024)
#define MAX_PARTITION_BYTES (1024 * 1024)
#define MAX_CHUNKS 2

/* A connection that is silent for much longer counts as dead. */
#define MAX_WAIT_MS 10000

typedef struct BrokerFetch
{
	MemoryContext context;
	int32 broker;
	bool waits;
	FetchRequest request;
	HTAB *asked;	 /* of AskedPartition */
	KafkaCall *call; /* NULL while it is being made up */
} BrokerFetch;

typedef struct AskedPartition
{
	char name[KAFKA_NAME_SIZE + 16]; /* the topic's, a slash and the number */
	FetchPartition partition;
} AskedPartition;

struct Fetcher
{
	MemoryContext context;
	KafkaCluster *cluster;
	int users;
	dlist_head cursors; /* those that were served last come last */
	int ncursors;
	List *fetches;
	bool may_have_work;
};

static List *fetchers;

static void
release_fetcher(void *arg)
{
	Fetcher *fetcher = arg;

	Assert(fetcher->users > 0);
	if (--fetcher->users > 0)
		return;
	fetchers = list_delete_ptr(fetchers, fetcher);
	MemoryContextDelete(fetcher->context);
}

static Fetcher *
create_fetcher(const Gateway *gateway)
{
	/* Ours is a child of the caller's context until nothing more can fail. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc Kafka fetcher", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Fetcher *fetcher = palloc0(sizeof(Fetcher));

	fetcher->context = context;
	fetcher->cluster = cluster_create(gateway);
	dlist_init(&fetcher->cursors);
	MemoryContextSwitchTo(TopMemoryContext);
	fetchers = lappend(fetchers, fetcher);
	MemoryContextSetParent(context, TopMemoryContext);
	MemoryContextSwitchTo(caller);
	return fetcher;
}

Fetcher *
fetcher_for(const Gateway *gateway)
{
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	Fetcher *fetcher = NULL;
	ListCell *cell;

	foreach (cell, fetchers)
	{
		const Gateway *other = ((Fetcher *) lfirst(cell))->cluster->client.gateway;

		if (other->id == gateway->id && other->revision == gateway->revision)
			fetcher = lfirst(cell);
	}
	if (fetcher == NULL)
		fetcher = create_fetcher(gateway);
	fetcher->users++;
	*callback = (MemoryContextCallback){.func = release_fetcher, .arg = fetcher};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	return fetcher;
}

KafkaCluster *
fetcher_cluster(const Fetcher *fetcher)
{
	return fetcher->cluster;
}

FetchCursor *
fetcher_open(Fetcher *fetcher, const KafkaTopic *topic, int32 partition)
{
	FetchCursor *cursor = palloc(sizeof(FetchCursor));

	*cursor = (FetchCursor){.topic = topic,
							.partition = partition,
							.offset = -1,
							.context = CurrentMemoryContext,
							.replica = -1};
	dlist_push_head(&fetcher->cursors, &cursor->node);
	fetcher->ncursors++;
	return cursor;
}

void
fetcher_close(Fetcher *fetcher, FetchCursor *cursor)
{
	dlist_delete(&cursor->node);
	fetcher->ncursors--;
}

void
fetcher_resume(Fetcher *fetcher)
{
	fetcher->may_have_work = true;
}

void
fetcher_seek(Fetcher *fetcher, FetchCursor *cursor, int64 offset)
{
	list_free_deep(cursor->chunks);
	cursor->chunks = NIL;
	cursor->offset = cursor->fetch_offset = offset;
	cursor->is_at_end = false;
	cursor->error = 0;
	cursor->fetch = NULL;
	fetcher_resume(fetcher);
}

void
fetcher_release_chunk(Fetcher *fetcher, FetchCursor *cursor)
{
	pfree(linitial(cursor->chunks));
	cursor->chunks = list_delete_first(cursor->chunks);
	fetcher_resume(fetcher);
}

static void
add_chunk(FetchCursor *cursor, const FetchedRecords *records)
{
	MemoryContext caller = MemoryContextSwitchTo(cursor->context);
	Size aborted_size = records->naborted * sizeof(AbortedTransaction);
	FetchedRecords *chunk = palloc(sizeof(FetchedRecords) + aborted_size + records->bytes.len);

	*chunk = *records;
	chunk->aborted = memcpy(chunk + 1, records->aborted, aborted_size);
	chunk->bytes.data =
		memcpy(chunk->aborted + chunk->naborted, records->bytes.data, records->bytes.len);
	cursor->chunks = lappend(cursor->chunks, chunk);
	MemoryContextSwitchTo(caller);
}

/* "any_data" says whether the answer has records of any partition. Returns whether of this. */
static bool
take_partition(FetchCursor *cursor, bool any_data)
{
	const FetchPartition *answer = cursor->asked;
	int64 end = answer->is_answered ? fetched_end_offset(&answer->records) : -1;

	/* A follower may lag, so only the leader's errors count. */
	if (answer->error != 0 && cursor->replica >= 0)
		cursor->replica = -1;
	else if (answer->error != 0)
		cursor->error = answer->error;
	else if (answer->is_answered && answer->preferred_replica >= 0 && cursor->replica < 0)
		cursor->replica = answer->preferred_replica;
	else if (end > cursor->fetch_offset)
	{
		add_chunk(cursor, &answer->records);
		cursor->fetch_offset = end;
		cursor->is_at_end = end >= answer->stable_offset;
		return true;
	}
	else
	{
		/* If it has more, its next batch is larger than was asked for. */
		cursor->is_at_end = !any_data || cursor->fetch_offset >= answer->stable_offset;
		if (!cursor->is_at_end)
			cursor->min_bytes = Min(4 * answer->max_bytes, MAX_PARTITION_BYTES);
	}
	return false;
}

static void
take_fetch(Fetcher *fetcher, BrokerFetch *fetch)
{
	KafkaCall *call = fetch->call;
	const char *failure = call->error;
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);
	List *served = NIL;
	bool any_data = false;
	dlist_iter iter;
	ListCell *cell;

	if (failure == NULL)
		fetch_read_answer(&call->answer, &fetch->request);
	if (call->answer.is_malformed)
		failure = "a broker's answer to Fetch is malformed";
	foreach (cell, fetch->request.partitions)
		any_data |= ((FetchPartition *) lfirst(cell))->records.bytes.len > 0;
	dlist_foreach (iter, &fetcher->cursors)
	{
		FetchCursor *cursor = dlist_container(FetchCursor, node, iter.cur);

		if (cursor->fetch != fetch)
			continue;
		cursor->fetch = NULL;
		if (failure)
		{
			cursor->failure = MemoryContextStrdup(cursor->context, failure);
			cursor->replica = -1;
		}
		else if (take_partition(cursor, any_data))
			served = lappend(served, cursor);
	}
	foreach (cell, served)
		dlist_move_tail(&fetcher->cursors, &((FetchCursor *) lfirst(cell))->node);
	MemoryContextSwitchTo(caller);
}

/* NULL if the broker has such a request under way. */
static BrokerFetch *
fetch_for(Fetcher *fetcher, int32 broker, bool waits)
{
	const Gateway *gateway = fetcher->cluster->client.gateway;
	HASHCTL control = {.keysize = sizeof(((AskedPartition *) NULL)->name),
					   .entrysize = sizeof(AskedPartition)};
	MemoryContext caller;
	BrokerFetch *fetch;
	ListCell *cell;

	foreach (cell, fetcher->fetches)
	{
		fetch = lfirst(cell);
		if (fetch->broker == broker && fetch->waits == waits)
			return fetch->call ? NULL : fetch;
	}
	control.hcxt =
		AllocSetContextCreate(fetcher->context, "cdc Kafka fetch", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(control.hcxt);
	fetch = palloc(sizeof(BrokerFetch));
	*fetch = (BrokerFetch){
		.context = control.hcxt,
		.broker = broker,
		.waits = waits,
		.request = {.is_committed = true,
					.wait_ms = waits ? Max(Min(kafka_option_int(gateway, "fetch.wait.max.ms"),
											   MAX_WAIT_MS),
										   1) :
									   0,
					.rack = kafka_option(gateway, "client.rack")},
		.asked = hash_create("cdc Kafka partitions", 16, &control,
							 HASH_ELEM | HASH_STRINGS | HASH_CONTEXT)};
	MemoryContextSwitchTo(fetcher->context);
	fetcher->fetches = lappend(fetcher->fetches, fetch);
	MemoryContextSwitchTo(caller);
	return fetch;
}

/* A request names a partition once. Readers at one offset share it, and others take turns. */
static void
ask_for(Fetcher *fetcher, FetchCursor *cursor, BrokerFetch *fetch)
{
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);
	int32 share = FETCH_AHEAD_BYTES / MAX_CHUNKS / fetcher->ncursors;
	bool found;
	AskedPartition *asked =
		hash_search(fetch->asked, psprintf("%s/%d", cursor->topic->name, cursor->partition),
					HASH_ENTER, &found);

	share = Min(Max(share, MIN_PARTITION_BYTES), MAX_PARTITION_BYTES);
	if (!found)
	{
		asked->partition = (FetchPartition){.topic = pstrdup(cursor->topic->name),
											.partition = cursor->partition,
											.offset = cursor->fetch_offset,
											.max_bytes = Max(share, cursor->min_bytes)};
		fetch->request.partitions = lappend(fetch->request.partitions, &asked->partition);
	}
	if (asked->partition.offset == cursor->fetch_offset)
	{
		cursor->fetch = fetch;
		cursor->asked = &asked->partition;
	}
	MemoryContextSwitchTo(caller);
}

static bool
wants_records(const FetchCursor *cursor)
{
	const FetchedRecords *first = cursor->chunks ? linitial(cursor->chunks) : NULL;

	return cursor->is_active && cursor->fetch == NULL && cursor->error == 0 &&
		   cursor->failure == NULL && list_length(cursor->chunks) < MAX_CHUNKS &&
		   (first == NULL || first->bytes.len <= MAX_PARTITION_BYTES);
}

static void
send_fetches(Fetcher *fetcher)
{
	dlist_iter iter;
	ListCell *cell;

	dlist_foreach (iter, &fetcher->cursors)
	{
		FetchCursor *cursor = dlist_container(FetchCursor, node, iter.cur);
		int32 broker = cursor->replica;
		BrokerFetch *fetch;

		if (!wants_records(cursor))
			continue;
		if (broker < 0 && cursor->partition < cursor->topic->partitions)
			broker = cursor->topic->partition[cursor->partition].leader;
		if (broker < 0)
		{
			cursor->error = KAFKA_LEADER_NOT_AVAILABLE;
			waiter_skip_sleep();
		}
		else if ((fetch = fetch_for(fetcher, broker, cursor->is_at_end)) != NULL)
			ask_for(fetcher, cursor, fetch);
	}
	foreach (cell, fetcher->fetches)
	{
		BrokerFetch *fetch = lfirst(cell);
		MemoryContext caller = MemoryContextSwitchTo(fetch->context);

		if (fetch->call == NULL)
			fetch->call =
				connection_call(cluster_connection(fetcher->cluster, fetch->broker, fetch->waits),
								API_FETCH, fetch_encode, &fetch->request);
		MemoryContextSwitchTo(caller);
	}
	fetcher->may_have_work = false;
}

void
fetcher_poll(Fetcher *fetcher, Waiter *waiter)
{
	ListCell *cell;

	cluster_poll(fetcher->cluster, waiter);
	foreach (cell, fetcher->fetches)
	{
		BrokerFetch *fetch = lfirst(cell);

		if (fetch->call == NULL || fetch->call->state == CALL_PENDING)
			continue;
		take_fetch(fetcher, fetch);
		fetcher->fetches = foreach_delete_current(fetcher->fetches, cell);
		MemoryContextDelete(fetch->context);
		fetcher->may_have_work = true;
	}
	if (fetcher->may_have_work)
	{
		send_fetches(fetcher);
		cluster_poll(fetcher->cluster, waiter);
	}
}
