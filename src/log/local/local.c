/*
 * local.c
 *		Topics that are kept in this database.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"

#include "base/batch.h"
#include "catalog/sql.h"
#include "log/local/local.h"

/* SQL's advisory locks have 1 or 2 in this field of the tag. */
#define FLOOR_LOCK_CLASS 0xCDC

#define progress_of(topic_id) series_of(topic_id, 0, SERIES_PROGRESS)

/* The batch that a write is filling for one partition. */
typedef struct OpenBatch
{
	Entry entry;
	Batch records;
} OpenBatch;

LogExtent
local_extent(Ring *ring, int32 topic_id, int32 partition)
{
	int64 floor = partition_floor(ring, topic_id, partition);
	int64 end = series_end(ring, series_of(topic_id, partition, SERIES_BATCHES));

	return (LogExtent){floor, Max(floor, end)};
}

bytea *
local_progress(Ring *ring, int32 topic_id)
{
	Entry *last = series_last(ring, progress_of(topic_id));

	return last ? entry_note(last) : NULL;
}

bool
local_has_records(Ring *ring, const Topic *topic)
{
	for (int32 partition = 0; partition < topic->partitions; partition++)
	{
		LogExtent extent = local_extent(ring, topic->id, partition);

		if (extent.first_offset < extent.next_offset)
			return true;
	}
	return false;
}

static void
store_batch(Ring *ring, OpenBatch *open)
{
	open->entry.batch = batch_pack(&open->records);
	ring_insert(ring, &open->entry);
	pfree(open->entry.batch);
	open->entry.first_offset = open->entry.next_offset;
	open->entry.records = 0;
	resetStringInfo(&open->records);
	CHECK_FOR_INTERRUPTS();
}

static void
add_record(Ring *ring, OpenBatch *open, int32 topic_id, const LogPartCursor *cursor)
{
	Record *record;

	if (open->records.data == NULL)
	{
		initStringInfo(&open->records);
		open->entry.series = series_of(topic_id, cursor->partition, SERIES_BATCHES);
		open->entry.first_offset = partition_end(ring, topic_id, cursor->partition);
		open->entry.next_offset = open->entry.first_offset;
	}
	record = record_copy(&open->records, cursor->record);
	record->partition = cursor->partition;
	record->offset = open->entry.next_offset++;
	open->entry.records++;
	if (open->records.len >= BATCH_BYTES)
		store_batch(ring, open);
}

void
local_append(Ring *ring, const LogPart *part)
{
	int32 topic_id = part->topic->topic->id;
	OpenBatch *open = palloc0(sizeof(OpenBatch) * part->partitions);
	LogPartCursor cursor = {0};

	while (log_part_next(part, &cursor))
	{
		if (cursor.partition < 0 || cursor.partition >= part->partitions)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("topic \"%s\" has no partition %d", part->topic->topic->name,
						   cursor.partition));
		add_record(ring, &open[cursor.partition], topic_id, &cursor);
	}
	for (int32 i = 0; i < part->partitions; i++)
	{
		if (open[i].entry.records > 0)
			store_batch(ring, &open[i]);
		if (open[i].records.data)
			pfree(open[i].records.data);
	}
	pfree(open);

	if (part->progress)
		ring_insert(ring, &(Entry){.series = progress_of(topic_id),
								   .next_offset = series_end(ring, progress_of(topic_id)) + 1,
								   .note = part->progress});
}

bool
local_lock_floors(int32 stream_id, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, stream_id, 0, FLOOR_LOCK_CLASS);
	return LockAcquire(&tag, ExclusiveLock, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

void
local_topic_purge(const Topic *topic)
{
	Ring *ring;

	(void) local_lock_floors(topic->stream_id, true);
	ring = ring_open(&log_ring);
	for (int32 partition = 0; partition < topic->partitions; partition++)
		partition_raise_floor(ring, topic->id, partition,
							  partition_end(ring, topic->id, partition));
	ring_close(ring);
}

void
local_topic_delete(int32 topic_id)
{
	sql_execute("INSERT INTO cdc.deleted_topic VALUES ($1) ON CONFLICT DO NOTHING",
				arg_int32(topic_id));
	storage_changed_at_commit();
}
