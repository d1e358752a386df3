/*
 * bucket.c
 *		A bucket is one partition in the bucket ring. Its offsets count records of
 *		every kind, and releasing raises its floor, perhaps into the midst of a batch.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/batch.h"
#include "base/compat.h"
#include "log/local/bucket.h"
#include "log/local/segment.h"

#define batches_of(topic_id) series_of(topic_id, 0, SERIES_BATCHES)

/* Kept with each batch. The totals run through it, so two notes give the sum between them. */
typedef struct BucketNote
{
	Position last;
	int64 total_records;
	int64 total_bytes;
} BucketNote;

static BucketNote
note_of(const Entry *entry)
{
	bytea *stored = entry_note(entry);
	BucketNote note;

	if (stored == NULL || VARSIZE(stored) != VARHDRSZ + sizeof(note))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("stored bucket is corrupt"));
	memcpy(&note, VARDATA(stored), sizeof(note));
	pfree(stored);
	return note;
}

static bool
ends_past(const Entry *entry, const void *position)
{
	return position_cmp(note_of(entry).last, *(const Position *) position) > 0;
}

static bool
counts_as_pending(const Record *record)
{
	return record->kind == RECORD_DATA || record->kind == RECORD_GAP;
}

/* The records of an entry that have not been released. */
static Batch *
unpack_from(const Entry *entry, int64 floor)
{
	Batch *batch = makeStringInfo();
	bytea *packed = entry_batch(entry);
	int start = 0;

	batch_unpack(packed, batch);
	pfree(packed);
	for (int64 offset = entry->first_offset; offset < floor && start < batch->len; offset++)
		start += (int) record_at(batch, start)->size;
	batch->len -= start;
	if (start > 0)
		memmove(batch->data, batch->data + start, batch->len);
	return batch;
}

BucketSummary
bucket_summary(int32 topic_id)
{
	Ring *ring = ring_open(&bucket_ring);
	int64 floor = partition_floor(ring, topic_id, 0);
	Entry *first = series_first(ring, batches_of(topic_id), floor);
	BucketSummary summary = {0};

	if (first)
	{
		BucketNote head = note_of(first);
		BucketNote tail = note_of(series_last(ring, batches_of(topic_id)));
		Batch *batch = unpack_from(first, floor);

		summary.records = tail.total_records - head.total_records;
		foreach_record (record, batch)
		{
			summary.records += counts_as_pending(record);
			if (summary.oldest == 0 && record->timestamp != 0)
				summary.oldest = record_time_to_timestamptz(record->timestamp);
		}
		if (summary.oldest == 0)
			summary.oldest = first->written_at;
		summary.bytes = tail.total_bytes - head.total_bytes + entry_size(first);
		summary.first = record_at(batch, 0)->position;
		summary.last = tail.last;
		pfree(batch->data);
	}
	ring_close(ring);
	return summary;
}

int64
bucket_append(int32 topic_id, const Batch *batch)
{
	Ring *ring = ring_open(&bucket_ring);
	Entry *last = series_last(ring, batches_of(topic_id));
	BucketNote note = last ? note_of(last) : (BucketNote){0};
	Entry entry = {.series = batches_of(topic_id),
				   .first_offset = partition_end(ring, topic_id, 0),
				   .note = palloc(VARHDRSZ + sizeof(note)),
				   .batch = batch_pack(batch)};
	int64 bytes;

	foreach_record (record, batch)
	{
		entry.records++;
		note.total_records += counts_as_pending(record);
		note.last = record->position;
	}
	entry.next_offset = entry.first_offset + entry.records;
	SET_VARSIZE(entry.note, VARHDRSZ + sizeof(note));
	bytes = entry_size(&entry);
	note.total_bytes += bytes;
	memcpy(VARDATA(entry.note), &note, sizeof(note));

	ring_insert(ring, &entry);
	ring_close(ring);
	pfree(entry.batch);
	return bytes;
}

bool
bucket_read(int32 topic_id, Position after, bool (*visit)(const Batch *, void *), void *arg)
{
	Ring *ring = ring_open(&bucket_ring);
	int64 floor = partition_floor(ring, topic_id, 0);
	Entry *entry = series_search(ring, batches_of(topic_id), floor, ends_past, &after);
	bool goes_on = true;

	if (entry)
	{
		SeriesScan *scan = series_scan(ring, batches_of(topic_id), entry->next_offset - 1);

		while (goes_on && (entry = series_next(scan)) != NULL)
		{
			Batch *batch = unpack_from(entry, floor);

			CHECK_FOR_INTERRUPTS();
			goes_on = visit(batch, arg);
			pfree(batch->data);
		}
		series_scan_end(scan);
	}
	ring_close(ring);
	return goes_on;
}

void
bucket_release(int32 topic_id, Position through)
{
	Ring *ring = ring_open(&bucket_ring);
	int64 floor = partition_floor(ring, topic_id, 0);
	Entry *kept = series_search(ring, batches_of(topic_id), floor, ends_past, &through);

	if (kept)
	{
		Batch *batch = unpack_from(kept, floor);

		floor = Max(floor, kept->first_offset);
		foreach_record (record, batch)
		{
			if (position_cmp(record->position, through) > 0)
				break;
			floor++;
		}
		pfree(batch->data);
	}
	else
		floor = partition_end(ring, topic_id, 0);
	partition_raise_floor(ring, topic_id, 0, floor);
	ring_close(ring);
}
