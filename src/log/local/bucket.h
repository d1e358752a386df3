/*
 * bucket.h
 *		Where a changelog's records wait while they cannot be delivered.
 *
 * Only the publisher writes, and always in order of position. All calls are
 * made in a transaction, and see what has committed by then. None waits for a
 * user's transaction.
 */
#ifndef CDC_BUCKET_H
#define CDC_BUCKET_H

#include "nodes/pg_list.h"

#include "base/record.h"

typedef struct BucketSummary
{
	int64 records;		/* data records and gaps */
	int64 bytes;		/* as stored; 0 if and only if it is empty */
	TimestampTz oldest; /* the time of the first record */
	Position first;
	Position last;
} BucketSummary;

/* Cheap however much the bucket holds. */
extern BucketSummary bucket_summary(int32 topic_id);

/* Appends a batch that is not empty. Returns the bytes stored. */
extern int64 bucket_append(int32 topic_id, const Batch *batch);

/*
 * Shows "visit" each batch, from the first that holds a record past "after",
 * for as long as it returns true. A batch is gone after its visit. Returns
 * false if "visit" did.
 */
extern bool bucket_read(int32 topic_id, Position after, bool (*visit)(const Batch *, void *),
						void *arg);

/* Drops the records up to and including "through". Space comes back with storage_turn(). */
extern void bucket_release(int32 topic_id, Position through);

#endif
