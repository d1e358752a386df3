/*
 * queued_batch.c
 *		A batch of one topic's records in the publisher's memory.
 *
 * A topic's first batch starts small, since a thousand topics may have one
 * each. Full-sized ones are reused: fresh memory would cost a page fault for
 * every few records.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "publish/queued_batch.h"

static List *spares;

MemoryContext
queued_batch_context(void)
{
	static MemoryContext context;

	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "cdc parcels", ALLOCSET_DEFAULT_SIZES);
	return context;
}

static QueuedBatch *
add_batch(List **batches, const Record *first, int capacity)
{
	MemoryContext caller = MemoryContextSwitchTo(queued_batch_context());
	QueuedBatch *queued;

	if (capacity == BATCH_BYTES && spares != NIL)
	{
		queued = llast(spares);
		spares = list_delete_last(spares);
	}
	else
	{
		queued = palloc(sizeof(QueuedBatch));
		queued->batch = (Batch){.data = palloc(capacity), .maxlen = capacity};
	}
	queued->batch.len = 0;
	queued->first = first->position;
	queued->timestamp = first->timestamp;
	queued->in_bucket = false;
	queued->reusable = capacity == BATCH_BYTES;
	*batches = lappend(*batches, queued);
	MemoryContextSwitchTo(caller);
	return queued;
}

int64
queued_batches_append(List **batches, const Record *record)
{
	QueuedBatch *queued = *batches != NIL ? llast(*batches) : NULL;
	int size = (int) record->size;
	int64 before = 0;

	/* A batch keeps room for a terminator. Doubling from 1 kB ends at the full size. */
	if (queued && queued->batch.len + size < BATCH_BYTES)
		before = queued->batch.maxlen;
	else if (size >= BATCH_BYTES)
		queued = add_batch(batches, record, size + 1);
	else
		queued = add_batch(batches, record, queued ? BATCH_BYTES : 1024);

	(void) record_copy(&queued->batch, record);
	queued->last = record->position;
	return queued->batch.maxlen - before;
}

QueuedBatch *
queued_batches_append_stored(List **batches, const Batch *batch)
{
	bool nearly_full = batch->len >= BATCH_BYTES / 2 && batch->len < BATCH_BYTES;
	QueuedBatch *queued =
		add_batch(batches, record_at(batch, 0), nearly_full ? BATCH_BYTES : batch->len + 1);

	appendBinaryStringInfoNT(&queued->batch, batch->data, batch->len);
	foreach_record (record, batch)
		queued->last = record->position;
	queued->in_bucket = true;
	return queued;
}

static void
release(QueuedBatch *queued)
{
	pfree(queued->batch.data);
	pfree(queued);
}

void
queued_batch_free(QueuedBatch *queued)
{
	MemoryContext caller;

	if (!queued->reusable)
	{
		release(queued);
		return;
	}
	caller = MemoryContextSwitchTo(queued_batch_context());
	spares = lappend(spares, queued);
	MemoryContextSwitchTo(caller);
}

void
queued_batches_trim(void)
{
	ListCell *cell;

	foreach (cell, spares)
		release(lfirst(cell));
	list_free(spares);
	spares = NIL;
}
