/*
 * parcel.c
 *		A batch of one topic's records in the publisher's memory.
 *
 * A topic's first parcel starts small, since a thousand topics may have one
 * each. Full-sized ones are reused: fresh memory would cost a page fault for
 * every few records.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "publish/parcel.h"

static List *spares;

MemoryContext
parcel_context(void)
{
	static MemoryContext context;

	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "cdc parcels", ALLOCSET_DEFAULT_SIZES);
	return context;
}

static Parcel *
add_parcel(List **parcels, const Record *first, int capacity)
{
	MemoryContext caller = MemoryContextSwitchTo(parcel_context());
	Parcel *parcel;

	if (capacity == BATCH_BYTES && spares != NIL)
	{
		parcel = llast(spares);
		spares = list_delete_last(spares);
	}
	else
	{
		parcel = palloc(sizeof(Parcel));
		parcel->batch = (Batch){.data = palloc(capacity), .maxlen = capacity};
	}
	parcel->batch.len = 0;
	parcel->first = first->position;
	parcel->timestamp = first->timestamp;
	parcel->in_bucket = false;
	parcel->reusable = capacity == BATCH_BYTES;
	*parcels = lappend(*parcels, parcel);
	MemoryContextSwitchTo(caller);
	return parcel;
}

int64
parcels_append(List **parcels, const Record *record)
{
	Parcel *parcel = *parcels != NIL ? llast(*parcels) : NULL;
	int size = (int) record->size;
	int64 before = 0;

	/* A batch keeps room for a terminator. Doubling from 1 kB ends at the full size. */
	if (parcel && parcel->batch.len + size < BATCH_BYTES)
		before = parcel->batch.maxlen;
	else if (size >= BATCH_BYTES)
		parcel = add_parcel(parcels, record, size + 1);
	else
		parcel = add_parcel(parcels, record, parcel ? BATCH_BYTES : 1024);

	(void) record_copy(&parcel->batch, record);
	parcel->last = record->position;
	return parcel->batch.maxlen - before;
}

Parcel *
parcels_append_stored(List **parcels, const Batch *batch)
{
	bool nearly_full = batch->len >= BATCH_BYTES / 2 && batch->len < BATCH_BYTES;
	Parcel *parcel =
		add_parcel(parcels, record_at(batch, 0), nearly_full ? BATCH_BYTES : batch->len + 1);

	appendBinaryStringInfoNT(&parcel->batch, batch->data, batch->len);
	foreach_record (record, batch)
		parcel->last = record->position;
	parcel->in_bucket = true;
	return parcel;
}

static void
release(Parcel *parcel)
{
	pfree(parcel->batch.data);
	pfree(parcel);
}

void
parcel_free(Parcel *parcel)
{
	MemoryContext caller;

	if (!parcel->reusable)
	{
		release(parcel);
		return;
	}
	caller = MemoryContextSwitchTo(parcel_context());
	spares = lappend(spares, parcel);
	MemoryContextSwitchTo(caller);
}

void
parcels_trim(void)
{
	ListCell *cell;

	foreach (cell, spares)
		release(lfirst(cell));
	list_free(spares);
	spares = NIL;
}
