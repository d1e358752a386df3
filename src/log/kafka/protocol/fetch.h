/*
 * fetch.h
 *		The request Fetch.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_FETCH_H
#define CDC_LOG_KAFKA_PROTOCOL_FETCH_H

#include "nodes/pg_list.h"

#include "log/kafka/protocol/record_batch.h"

typedef struct FetchPartition
{
	const char *topic;
	int32 partition;
	int64 offset;
	int32 max_bytes; /* the first batch of an answer comes whole, whatever its size */

	/* From the answer. A broker that is throttling leaves partitions out. */
	bool is_answered;
	int16 error;
	int64 first_offset;
	int64 stable_offset;
	int64 end_offset;
	int32 preferred_replica; /* or -1 */
	FetchedRecords records;	 /* they point into the answer */
} FetchPartition;

typedef struct FetchRequest
{
	List *partitions; /* of FetchPartition, each at most once */
	bool is_committed;
	int wait_ms;
	const char *rack; /* or NULL */
} FetchRequest;

/* A CallEncoder for a FetchRequest. */
extern void fetch_encode(WireOut *out, void *argument);
extern void fetch_read_answer(WireIn *in, const FetchRequest *request);

#endif
