/*
 * reader.c
 *		The log reader for local topics. It holds only offsets between calls.
 */
#include "postgres.h"

#include "base/batch.h"
#include "log/implementations.h"
#include "log/local/local.h"

/* The task worker is woken by each write. Anyone else who waits for records looks this often. */
#define POLL_INTERVAL_MS 1000

typedef struct LocalReader
{
	LogReader base;
	int32 topic_id;
	int32 partitions; /* one more than the highest that was sought */
	int32 turn;		  /* the partition to try first */
	int64 offsets[MAX_PARTITIONS];
} LocalReader;

static LogStatus
local_describe(LogReader *reader, Waiter *waiter, LogExtent **extents, int *partitions)
{
	Topic *topic = topic_by_id(((LocalReader *) reader)->topic_id);
	Ring *ring;

	if (topic == NULL)
	{
		strlcpy(reader->error, "the topic was deleted", sizeof(reader->error));
		return LOG_UNAVAILABLE;
	}
	*partitions = topic->partitions;
	*extents = palloc(sizeof(LogExtent) * topic->partitions);
	ring = ring_open(&log_ring);
	for (int32 i = 0; i < topic->partitions; i++)
		(*extents)[i] = local_extent(ring, topic->id, i);
	ring_close(ring);
	return LOG_OK;
}

static void
local_seek(LogReader *reader, int32 partition, int64 offset)
{
	LocalReader *local = (LocalReader *) reader;

	if (partition < 0 || partition >= MAX_PARTITIONS)
		elog(ERROR, "partition %d is out of range", partition);
	while (local->partitions <= partition)
		local->offsets[local->partitions++] = -1;
	local->offsets[partition] = offset;
}

static LogStatus
read_partition(LocalReader *local, Ring *ring, int32 partition, Batch *out)
{
	int64 *offset = &local->offsets[partition];
	int64 floor = partition_floor(ring, local->topic_id, partition);
	int start = out->len;
	LogStatus status = LOG_PENDING;
	SeriesScan *scan;
	Entry *entry;

	if (*offset < floor)
	{
		describe_expired(local->base.error, sizeof(local->base.error), partition, *offset, floor);
		return LOG_REFUSED;
	}

	scan = series_scan(ring, series_of(local->topic_id, partition, SERIES_BATCHES), *offset);
	while (out->len - start < BATCH_BYTES && (entry = series_next(scan)) != NULL)
	{
		bytea *packed = entry_batch(entry);

		batch_unpack_from(packed, *offset, out);
		*offset = entry->next_offset;
		status = LOG_OK;
		pfree(packed);
		pfree(entry);
	}
	series_scan_end(scan);
	return status;
}

static LogStatus
local_read(LogReader *reader, Waiter *waiter, Batch *out, int32 *partition, int64 *next_offset)
{
	LocalReader *local = (LocalReader *) reader;
	Ring *ring = ring_open(&log_ring);
	LogStatus status = LOG_PENDING;

	for (int32 i = 0; i < local->partitions && status == LOG_PENDING; i++)
	{
		int32 next = local->turn % local->partitions;

		local->turn = next + 1;
		if (local->offsets[next] < 0)
			continue;
		status = read_partition(local, ring, next, out);
		*partition = next;
		*next_offset = local->offsets[next];
	}
	ring_close(ring);
	if (status == LOG_PENDING)
		waiter_wake_in(waiter, POLL_INTERVAL_MS);
	return status;
}

static LogStatus
local_schema(LogReader *reader, Waiter *waiter, int32 id, char **text)
{
	return log_reader_find_schema(reader, topic_schemas(((LocalReader *) reader)->topic_id), id,
								  text);
}

LogReader *
local_reader_create(const Gateway *gateway, const Stream *stream, const Topic *topic)
{
	static const LogReaderMethods methods = {
		.describe = local_describe, .seek = local_seek, .read = local_read, .schema = local_schema};
	LocalReader *local = palloc0(sizeof(LocalReader));

	local->base.methods = &methods;
	local->topic_id = topic->id;
	return &local->base;
}
