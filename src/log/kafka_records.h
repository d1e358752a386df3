/*
 * kafka_records.h
 *		Getting records into the shape that librdkafka sends fastest.
 *
 * All of it runs on a session's thread.
 */
#ifndef CDC_KAFKA_RECORDS_H
#define CDC_KAFKA_RECORDS_H

#include "log/kafka_session.h"

typedef struct PartitionQueue
{
	int next; /* an index into the entries, or -1 */
	int unacknowledged;
} PartitionQueue;

/* A part's records, in a queue for each partition. Start from a zeroed one. */
typedef struct SortedPart
{
	struct SortedEntry *entries;
	int count;
	int capacity;
	PartitionQueue *queues;
	int32 partitions;
} SortedPart;

/* Returns false if out of memory. */
extern bool sorted_part_fill(SortedPart *sorted, const LogPart *part);
extern void sorted_part_free(SortedPart *sorted);

/* The first record in a partition's queue, or NULL; and removing it. */
extern const Record *sorted_part_peek(const SortedPart *sorted, int32 partition);
extern void sorted_part_pop(SortedPart *sorted, int32 partition);

#define HEADER_POOL_SIZE 8192

/*
 * Headers take four of the five allocations that the library makes for a
 * record, so those of delivered records are kept and filled in again.
 */
typedef struct HeaderPool
{
	int count;
	rd_kafka_headers_t *items[HEADER_POOL_SIZE];
} HeaderPool;

extern rd_kafka_headers_t *header_pool_take(HeaderPool *pool, const Record *record);
extern void header_pool_recover(HeaderPool *pool, const rd_kafka_message_t *delivered);
extern void header_pool_empty(HeaderPool *pool);

#endif
