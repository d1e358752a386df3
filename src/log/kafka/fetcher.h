/*
 * fetcher.h
 *		Fetching records for all of a process's readers of one gateway.
 *
 * They share its connections, so a reader costs neither a descriptor nor a thread.
 */
#ifndef CDC_LOG_KAFKA_FETCHER_H
#define CDC_LOG_KAFKA_FETCHER_H

#include "lib/ilist.h"

#include "log/kafka/protocol/cluster.h"
#include "log/kafka/protocol/fetch.h"
#include "log/kafka/topic.h"

typedef struct Fetcher Fetcher;

/* One reader's place in one partition. */
typedef struct FetchCursor
{
	const KafkaTopic *topic;
	int32 partition;
	bool is_active;
	int64 offset; /* the next to read */
	List *chunks; /* of FetchedRecords, each in one piece with its bytes */

	/* Nothing more is fetched until the reader has cleared both. */
	int16 error;
	char *failure; /* of the connection */

	/* The fetcher's. */
	dlist_node node;
	MemoryContext context;
	int64 fetch_offset;
	bool is_at_end;
	int32 replica; /* that the leader has told us to read from, or -1 */
	int32 min_bytes;
	struct BrokerFetch *fetch; /* or NULL */
	FetchPartition *asked;
} FetchCursor;

/* It may be used, with its cluster, for as long as the current memory context lasts. */
extern Fetcher *fetcher_for(const Gateway *gateway);
extern KafkaCluster *fetcher_cluster(const Fetcher *fetcher);

/* The cursor and its chunks are in the current memory context. Close it before that goes. */
extern FetchCursor *fetcher_open(Fetcher *fetcher, const KafkaTopic *topic, int32 partition);
extern void fetcher_close(Fetcher *fetcher, FetchCursor *cursor);

/* Drops what has been fetched, and goes on from "offset". */
extern void fetcher_seek(Fetcher *fetcher, FetchCursor *cursor, int64 offset);

/* Frees the cursor's first chunk. */
extern void fetcher_release_chunk(Fetcher *fetcher, FetchCursor *cursor);

/* Call it after making a cursor active, or clearing its error. */
extern void fetcher_resume(Fetcher *fetcher);

/* Takes in answers and sends requests, for all readers. */
extern void fetcher_poll(Fetcher *fetcher, Waiter *waiter);

#endif
