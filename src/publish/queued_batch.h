/*
 * queued_batch.h
 *		A batch of one topic's records in the publisher's memory.
 */
#ifndef CDC_PUBLISH_QUEUED_BATCH_H
#define CDC_PUBLISH_QUEUED_BATCH_H

#include "nodes/pg_list.h"

#include "base/record.h"

typedef struct QueuedBatch
{
	Batch batch;
	Position first;
	Position last;
	int64 timestamp; /* of the first record */
	bool in_bucket;
	bool reusable; /* it began full-sized; keeping those that grew would add a spare each write */
} QueuedBatch;

/* Appends the record to the last of a list of batches, or a new one. Returns the bytes it took. */
extern int64 queued_batches_append(List **batches, const Record *record);

/* Appends a copy of a batch that is in the bucket, as a batch of its own. */
extern QueuedBatch *queued_batches_append_stored(List **batches, const Batch *batch);

extern void queued_batch_free(QueuedBatch *queued);

/* Frees the spare batches that are kept while records flow. */
extern void queued_batches_trim(void);

/* Lists of batches must be allocated here. */
extern MemoryContext queued_batch_context(void);

#endif
