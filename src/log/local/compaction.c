/*
 * compaction.c
 *		Keeps the latest record of each key in the topics of compacted streams.
 *
 * A partition is clean up to some offset. A round notes the latest offset of each
 * key past it, for as many keys as fit in memory, and then rewrites the batches up
 * to there without what is superseded. Records keep their offsets. Old records go
 * before the tombstones that cover them, so a round may stop after any step.
 *
 * Each round adds a SERIES_COMPACTED entry: first_offset is how far the partition
 * is clean, "records" how many that part holds, and written_at when the oldest
 * tombstone in it was written.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/batch.h"
#include "base/settings.h"
#include "log/local/upkeep.h"

#define KEY_MEMORY ((Size) 32 * 1024 * 1024)
#define STEP_BYTES ((int64) 8 * 1024 * 1024)
#define STEP_BATCHES 2000

/* A larger clean part is read again only for half as many new records, or after a while. */
#define FEW_RECORDS 10000
#define MAX_DIRTY_MS (60 * 60 * 1000)

/* A merged batch has the age of its youngest part, so that may differ by a share of its life. */
#define MERGE_WINDOW_SHARE 16

typedef struct Key
{
	const char *bytes;
	int len;
} Key;

typedef struct LatestOffset
{
	Key key;
	int64 offset;
} LatestOffset;

typedef struct Round
{
	HTAB *latest;
	int64 truncate_offset; /* of the latest truncate record, which supersedes all before it */
	bool rewriting;
	int64 cursor;
	int64 end;
	Entry result;
} Round;

struct Compaction
{
	int32 partitions;
	Series batches; /* of the partition at hand */
	int64 merge_window_us;
	MemoryContext round_context;
	Round *round;
};

/* Neighbouring batches that become one. */
typedef struct CompactionPass
{
	List *entries;
	Batch records;
	int32 count;
	bool dropped_any;
} CompactionPass;

static uint32
hash_key(const void *key, Size size)
{
	return hash_bytes((const unsigned char *) ((const Key *) key)->bytes, ((const Key *) key)->len);
}

static int
compare_keys(const void *left, const void *right, Size size)
{
	const Key *a = left;
	const Key *b = right;

	return a->len != b->len || memcmp(a->bytes, b->bytes, a->len) != 0;
}

static TimestampTz
tombstone_expiry(TimestampTz written_at)
{
	if (TIMESTAMP_NOT_FINITE(written_at))
		return written_at;
	return written_at + cdc_tombstone_retention * USECS_PER_SEC;
}

Compaction *
compaction_begin(const Stream *stream, const Topic *topic)
{
	Compaction *compaction = palloc0(sizeof(Compaction));
	int64 life_us = cdc_tombstone_retention * USECS_PER_SEC;

	if (stream->ttl_ms > 0)
		life_us = Min(life_us, stream->ttl_ms * 1000);
	compaction->partitions = topic->partitions;
	compaction->batches = series_of(topic->id, 0, SERIES_BATCHES);
	compaction->merge_window_us = Max(life_us / MERGE_WINDOW_SHARE, 1);
	compaction->round_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc compaction", ALLOCSET_DEFAULT_SIZES);
	return compaction;
}

/* When the partition next needs a round, or DT_NOEND. */
static TimestampTz
round_due(Ring *ring, Series batches, const Entry *last_round)
{
	int64 clean = last_round->first_offset;
	Entry *dirty = series_first(ring, batches, clean);
	TimestampTz due = tombstone_expiry(last_round->written_at);

	if (dirty)
	{
		/* Longer than the lag, so that a steady flow does not start a round in every pass. */
		int64 delay_ms = (int64) cdc_compaction_lag * 3 / 2;

		if (last_round->records > FEW_RECORDS &&
			series_end(ring, batches) - clean < last_round->records / 2)
			delay_ms = Max(delay_ms, MAX_DIRTY_MS);
		due = Min(due, TimestampTzPlusMilliseconds(dirty->written_at, delay_ms));
	}
	return due;
}

static void
begin_round_if_due(Compaction *compaction, Ring *ring, Upkeep *upkeep)
{
	Series batches = compaction->batches;
	Series rounds = series_of(batches.topic_id, batches.partition, SERIES_COMPACTED);
	Entry *last = series_last(ring, rounds);
	Entry first = {.written_at = DT_NOEND};
	int64 floor = partition_floor(ring, batches.topic_id, batches.partition);
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz due;
	HASHCTL control = {.keysize = sizeof(Key),
					   .entrysize = sizeof(LatestOffset),
					   .hash = hash_key,
					   .match = compare_keys,
					   .hcxt = compaction->round_context};
	Round *round;

	last = last ? last : &first;
	last->first_offset = Max(last->first_offset, floor);
	due = round_due(ring, batches, last);
	if (due > now)
	{
		if (due != DT_NOEND)
			waiter_wake_at(&upkeep->next_pass, monotonic_at(due));
		return;
	}

	round = MemoryContextAllocZero(compaction->round_context, sizeof(Round));
	round->latest = hash_create("cdc latest offsets", 1024, &control,
								HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	round->cursor = last->first_offset;
	round->end = offset_written_by(ring, batches, round->cursor,
								   TimestampTzPlusMilliseconds(now, -(int64) cdc_compaction_lag));
	round->result =
		(Entry){.series = rounds, .next_offset = last->next_offset + 1, .written_at = DT_NOEND};
	compaction->round = round;
}

static void
note_keys(Compaction *compaction, const Batch *batch)
{
	Round *round = compaction->round;

	foreach_record (record, batch)
	{
		Key key = {record_key(record), record->key_len};
		LatestOffset *latest;
		bool found;

		if (record->flags & RECORD_ALL_PARTITIONS)
			round->truncate_offset = record->offset;

		/* One that lacks a value needs the earlier record that has it. */
		if (key.len < 0 || (record->flags & RECORD_INCOMPLETE))
			continue;
		latest = hash_search(round->latest, &key, HASH_ENTER, &found);
		if (!found)
			latest->key.bytes =
				memcpy(MemoryContextAlloc(compaction->round_context, key.len), key.bytes, key.len);
		latest->offset = record->offset;
	}
}

static bool
survives(Round *round, const Record *record, TimestampTz written_at)
{
	Key key = {record_key(record), record->key_len};
	LatestOffset *latest;

	if (record->offset < round->truncate_offset)
		return false;
	if (key.len < 0)
		return true;
	latest = hash_search(round->latest, &key, HASH_FIND, NULL);
	if (latest && latest->offset > record->offset)
		return false;
	if (record->value_len >= 0 || (record->flags & RECORD_ALL_PARTITIONS))
		return true;
	if (tombstone_expiry(written_at) <= GetCurrentTimestamp())
		return false;
	round->result.written_at = Min(round->result.written_at, written_at);
	return true;
}

/* An empty result is kept only if asked, since it may be what tells the partition's end. */
static void
finish_merge(Ring *ring, CompactionPass *merge, bool keep_empty)
{
	if (merge->dropped_any || list_length(merge->entries) > 1)
	{
		Entry merged = *(Entry *) llast(merge->entries);
		ListCell *cell;

		foreach (cell, merge->entries)
			ring_delete(ring, lfirst(cell));
		merged.first_offset = ((Entry *) linitial(merge->entries))->first_offset;
		merged.records = merge->count;
		merged.batch = batch_pack(&merge->records);
		if (merge->count > 0 || keep_empty)
			ring_insert(ring, &merged);
	}
	resetStringInfo(&merge->records);
	*merge = (CompactionPass){.records = merge->records};
}

static void
sift_batch(Compaction *compaction, Ring *ring, CompactionPass *merge, Entry *entry,
		   const Batch *batch)
{
	Round *round = compaction->round;
	int64 window = compaction->merge_window_us;
	Batch kept;
	int32 count = 0;

	initStringInfo(&kept);
	foreach_record (record, batch)
	{
		if (!survives(round, record, entry->written_at))
			continue;
		record_copy(&kept, record);
		count++;
	}

	if (merge->entries != NIL &&
		(merge->records.len + kept.len > BATCH_BYTES ||
		 ((Entry *) llast(merge->entries))->written_at / window != entry->written_at / window))
		finish_merge(ring, merge, false);
	merge->entries = lappend(merge->entries, entry);
	merge->count += count;
	merge->dropped_any |= count < entry->records || count == 0;
	appendBinaryStringInfo(&merge->records, kept.data, kept.len);
	round->result.records = (int32) Min((int64) round->result.records + count, PG_INT32_MAX);
	pfree(kept.data);
}

/* Takes either phase of the round some batches further. Returns whether that phase has ended. */
static bool
advance_round(Compaction *compaction, Ring *ring)
{
	Round *round = compaction->round;
	Series batches = compaction->batches;
	int64 floor = partition_floor(ring, batches.topic_id, batches.partition);
	SeriesScan *scan = series_scan(ring, batches, Max(round->cursor, floor));
	CompactionPass merge = {0};
	Batch batch;
	int64 bytes = 0;

	initStringInfo(&batch);
	initStringInfo(&merge.records);
	for (int i = 0; i < STEP_BATCHES && bytes < STEP_BYTES && round->cursor < round->end; i++)
	{
		Entry *entry = series_next(scan);

		if (entry == NULL || entry->next_offset > round->end)
		{
			round->cursor = round->end;
			break;
		}
		resetStringInfo(&batch);
		batch_unpack(entry_batch(entry), &batch);
		bytes += batch.len;
		round->cursor = entry->next_offset;
		if (round->rewriting)
			sift_batch(compaction, ring, &merge, entry, &batch);
		else
		{
			note_keys(compaction, &batch);
			if (MemoryContextMemAllocated(compaction->round_context, true) > KEY_MEMORY)
				round->end = round->cursor;
		}
	}
	series_scan_end(scan);
	finish_merge(ring, &merge, true);
	return round->cursor >= round->end;
}

bool
compaction_step(Compaction *compaction, Upkeep *upkeep)
{
	Ring *ring = ring_open(&log_ring);
	Round *round = compaction->round;

	if (round == NULL)
	{
		upkeep->only_looked = true;
		begin_round_if_due(compaction, ring, upkeep);
	}
	else if (advance_round(compaction, ring))
	{
		if (round->rewriting)
		{
			round->result.first_offset = round->end;
			ring_insert(ring, &round->result);
			compaction->round = NULL;
			MemoryContextReset(compaction->round_context);
		}
		else
		{
			round->rewriting = true;
			round->cursor = 0;
		}
	}
	ring_close(ring);
	return compaction->round != NULL || ++compaction->batches.partition < compaction->partitions;
}
