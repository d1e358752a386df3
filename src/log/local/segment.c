/*
 * segment.c
 *		Finding and adding rows in a ring of segments.
 *
 * This is the path of every batch, so it uses the heap and its index directly.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "catalog/sql.h"
#include "ipc/shared.h"
#include "log/local/segment.h"

const RingSpec log_ring = {"log", MAX_SEGMENTS};
const RingSpec bucket_ring = {"bucket", 4};

enum
{
	COLUMN_TOPIC,
	COLUMN_PARTITION,
	COLUMN_KIND,
	COLUMN_RECORDS,
	COLUMN_FIRST_OFFSET,
	COLUMN_NEXT_OFFSET,
	COLUMN_WRITTEN_AT,
	COLUMN_NOTE,
	COLUMN_BATCH,
	COLUMNS
};

struct SeriesScan
{
	Ring *ring;
	ScanDirection direction;
	SysScanDesc scans[MAX_SEGMENTS];
	HeapTuple heads[MAX_SEGMENTS]; /* the next row of each segment, or NULL */
};

static bool changed_in_transaction;

static void
announce_change(XactEvent event, void *arg)
{
	DatabaseState *state;

	if (!changed_in_transaction || event == XACT_EVENT_PRE_COMMIT)
		return;
	changed_in_transaction = false;
	if (event != XACT_EVENT_COMMIT || (state = my_database_state()) == NULL)
		return;

	pg_atomic_fetch_add_u64(&state->storage_writes, 1);
	if (pg_atomic_exchange_u32(&state->storage_changed, 1) == 0)
		worker_request(WORKER_TASK, monotonic_now());
	worker_wake(WORKER_TASK);
}

void
storage_changed_at_commit(void)
{
	static bool registered;

	if (!registered)
		RegisterXactCallback(announce_change, NULL);
	registered = true;
	changed_in_transaction = true;
}

Oid
segment_relation(const RingSpec *spec, int segment)
{
	char name[NAMEDATALEN];
	Oid relation;

	snprintf(name, sizeof(name), "%s_segment_%d", spec->name, segment);
	relation = own_relation(name);
	if (!OidIsValid(relation))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table \"cdc.%s\" does not exist", name));
	return relation;
}

int
ring_active_segment(const RingSpec *spec)
{
	Row *row = sql_row("SELECT active FROM cdc.ring WHERE name = $1", arg_text(spec->name));

	return row ? (int) ((uint32) row_int32(row, "active") % spec->segments) : 0;
}

Ring *
ring_open(const RingSpec *spec)
{
	Ring *ring = palloc0(sizeof(Ring));

	ring->spec = spec;
	for (int i = 0; i < spec->segments; i++)
		ring->tables[i] = table_open(segment_relation(spec, i), AccessShareLock);

	/* Truncation ignores snapshots. One taken under the locks sees where the rows have moved. */
	ring->snapshot = RegisterSnapshot(GetLatestSnapshot());

	for (int i = 0; i < spec->segments; i++)
		if (RelationGetNumberOfBlocks(ring->tables[i]) > 0)
			ring->indexes[i] = index_open(cdc_primary_key_index(ring->tables[i]), AccessShareLock);
	return ring;
}

void
ring_close(Ring *ring)
{
	if (ring->active_indexes)
		CatalogCloseIndexes(ring->active_indexes);
	for (int i = 0; i < ring->spec->segments; i++)
	{
		if (ring->indexes[i])
			index_close(ring->indexes[i], AccessShareLock);
		table_close(ring->tables[i], AccessShareLock);
	}
	UnregisterSnapshot(ring->snapshot);
	if (ring->changed)
	{
		CommandCounterIncrement();
		storage_changed_at_commit();
	}
	pfree(ring);
}

/*
 * The ring has been locked since before this reads which segment is active. So a
 * segment that is not active, and that nobody has locked, gets no further rows.
 */
static void
lock_active_segment(Ring *ring)
{
	ring->active = ring_active_segment(ring->spec);
	LockRelationOid(RelationGetRelid(ring->tables[ring->active]), RowExclusiveLock);
	ring->active_indexes = CatalogOpenIndexes(ring->tables[ring->active]);
}

/* Inserts "tuple", or without one deletes "tid", under the origin that capture skips. */
static void
change_row(Ring *ring, int segment, HeapTuple tuple, ItemPointer tid)
{
	RepOriginId origin = replorigin_session_origin;

	ring->changed = true;
	replorigin_session_origin = DoNotReplicateId;
	PG_TRY();
	{
		if (tuple)
			CatalogTupleInsertWithInfo(ring->tables[segment], tuple, ring->active_indexes);
		else
			simple_heap_delete(ring->tables[segment], tid);
	}
	PG_FINALLY();
	{
		replorigin_session_origin = origin;
	}
	PG_END_TRY();
}

void
ring_insert(Ring *ring, const Entry *entry)
{
	Datum values[COLUMNS] = {[COLUMN_TOPIC] = Int32GetDatum(entry->series.topic_id),
							 [COLUMN_PARTITION] = Int32GetDatum(entry->series.partition),
							 [COLUMN_KIND] = CharGetDatum((char) entry->series.kind),
							 [COLUMN_RECORDS] = Int32GetDatum(entry->records),
							 [COLUMN_FIRST_OFFSET] = Int64GetDatum(entry->first_offset),
							 [COLUMN_NEXT_OFFSET] = Int64GetDatum(entry->next_offset),
							 [COLUMN_WRITTEN_AT] = TimestampTzGetDatum(
								 entry->written_at ? entry->written_at : GetCurrentTimestamp()),
							 [COLUMN_NOTE] = PointerGetDatum(entry->note),
							 [COLUMN_BATCH] = PointerGetDatum(entry->batch)};
	bool nulls[COLUMNS] = {[COLUMN_NOTE] = !entry->note, [COLUMN_BATCH] = !entry->batch};
	HeapTuple tuple;

	if (ring->active_indexes == NULL)
		lock_active_segment(ring);
	tuple = heap_form_tuple(RelationGetDescr(ring->tables[ring->active]), values, nulls);
	change_row(ring, ring->active, tuple, NULL);
	heap_freetuple(tuple);
}

void
ring_delete(Ring *ring, const Entry *entry)
{
	ItemPointerData tid = entry->tid;

	LockRelationOid(RelationGetRelid(ring->tables[entry->segment]), RowExclusiveLock);
	change_row(ring, entry->segment, NULL, &tid);
}

/* Copies a value out of its page. One that is stored out of line stays a pointer. */
static char *
copy_value(char *space, Datum value, bool isnull, bytea **copy)
{
	Size size = isnull ? 0 : VARSIZE_ANY(DatumGetPointer(value));

	*copy = isnull ? NULL : memcpy(space, DatumGetPointer(value), size);
	return space + MAXALIGN(size);
}

/* The entry is one allocation, so a long walk can free it. */
Entry *
entry_from_tuple(Ring *ring, int segment, HeapTuple tuple)
{
	Entry *entry = palloc(MAXALIGN(sizeof(Entry)) + tuple->t_len + MAXIMUM_ALIGNOF);
	char *space = (char *) entry + MAXALIGN(sizeof(Entry));
	Datum values[COLUMNS];
	bool nulls[COLUMNS];

	if (RelationGetDescr(ring->tables[segment])->natts != COLUMNS)
		elog(ERROR, "table \"%s\" was altered", RelationGetRelationName(ring->tables[segment]));
	heap_deform_tuple(tuple, RelationGetDescr(ring->tables[segment]), values, nulls);
	entry->series.topic_id = DatumGetInt32(values[COLUMN_TOPIC]);
	entry->series.partition = DatumGetInt32(values[COLUMN_PARTITION]);
	entry->series.kind = (SeriesKind) DatumGetChar(values[COLUMN_KIND]);
	entry->records = DatumGetInt32(values[COLUMN_RECORDS]);
	entry->first_offset = DatumGetInt64(values[COLUMN_FIRST_OFFSET]);
	entry->next_offset = DatumGetInt64(values[COLUMN_NEXT_OFFSET]);
	entry->written_at = DatumGetTimestampTz(values[COLUMN_WRITTEN_AT]);
	space = copy_value(space, values[COLUMN_NOTE], nulls[COLUMN_NOTE], &entry->note);
	(void) copy_value(space, values[COLUMN_BATCH], nulls[COLUMN_BATCH], &entry->batch);
	entry->segment = segment;
	entry->tid = tuple->t_self;
	return entry;
}

bytea *
entry_note(const Entry *entry)
{
	return entry->note ? pg_detoast_datum_copy(entry->note) : NULL;
}

bytea *
entry_batch(const Entry *entry)
{
	return entry->batch ? pg_detoast_datum_copy(entry->batch) : NULL;
}

static int64
value_size(const bytea *value)
{
	return value ? (int64) toast_raw_datum_size(PointerGetDatum(value)) : 0;
}

int64
entry_size(const Entry *entry)
{
	return value_size(entry->note) + value_size(entry->batch);
}

static SeriesScan *
begin_scan(Ring *ring, Series series, int64 after, ScanDirection direction)
{
	SeriesScan *scan = palloc0(sizeof(SeriesScan));

	scan->ring = ring;
	scan->direction = direction;
	for (int i = 0; i < ring->spec->segments; i++)
	{
		ScanKeyData keys[4];

		if (ring->indexes[i] == NULL)
			continue;
		ScanKeyInit(&keys[0], COLUMN_TOPIC + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(series.topic_id));
		ScanKeyInit(&keys[1], COLUMN_PARTITION + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(series.partition));
		ScanKeyInit(&keys[2], COLUMN_KIND + 1, BTEqualStrategyNumber, F_CHAREQ,
					CharGetDatum((char) series.kind));
		ScanKeyInit(&keys[3], COLUMN_NEXT_OFFSET + 1, BTGreaterStrategyNumber, F_INT8GT,
					Int64GetDatum(after));
		scan->scans[i] = systable_beginscan_ordered(ring->tables[i], ring->indexes[i],
													ring->snapshot, lengthof(keys), keys);
		scan->heads[i] = systable_getnext_ordered(scan->scans[i], direction);
	}
	return scan;
}

SeriesScan *
series_scan(Ring *ring, Series series, int64 after)
{
	return begin_scan(ring, series, after, ForwardScanDirection);
}

/* The segment whose head comes next, or -1. */
static int
next_segment(const SeriesScan *scan)
{
	int best = -1;
	int64 best_offset = 0;

	for (int i = 0; i < scan->ring->spec->segments; i++)
	{
		bool isnull;
		int64 offset;

		if (scan->heads[i] == NULL)
			continue;
		offset = DatumGetInt64(heap_getattr(scan->heads[i], COLUMN_NEXT_OFFSET + 1,
											RelationGetDescr(scan->ring->tables[i]), &isnull));
		if (best < 0 || (offset < best_offset) == ScanDirectionIsForward(scan->direction))
		{
			best = i;
			best_offset = offset;
		}
	}
	return best;
}

static Entry *
peek_entry(const SeriesScan *scan)
{
	int segment = next_segment(scan);

	CHECK_FOR_INTERRUPTS();
	return segment < 0 ? NULL : entry_from_tuple(scan->ring, segment, scan->heads[segment]);
}

Entry *
series_next(SeriesScan *scan)
{
	Entry *entry = peek_entry(scan);

	if (entry)
		scan->heads[entry->segment] =
			systable_getnext_ordered(scan->scans[entry->segment], scan->direction);
	return entry;
}

void
series_scan_end(SeriesScan *scan)
{
	for (int i = 0; i < scan->ring->spec->segments; i++)
		if (scan->scans[i])
			systable_endscan_ordered(scan->scans[i]);
	pfree(scan);
}

static Entry *
only_entry(SeriesScan *scan)
{
	Entry *entry = peek_entry(scan);

	series_scan_end(scan);
	return entry;
}

Entry *
series_first(Ring *ring, Series series, int64 after)
{
	return only_entry(series_scan(ring, series, after));
}

Entry *
series_last(Ring *ring, Series series)
{
	return only_entry(begin_scan(ring, series, -1, BackwardScanDirection));
}

Entry *
series_search(Ring *ring, Series series, int64 after, EntryTest test, const void *arg)
{
	Entry *found = series_first(ring, series, after);
	int64 high;

	if (found == NULL || test(found, arg))
		return found;

	/* Entries up to "after" fail. The best so far is the first one past "high". */
	after = found->next_offset;
	high = series_end(ring, series);
	found = NULL;
	while (after < high)
	{
		int64 middle = after + (high - after) / 2;
		Entry *entry = series_first(ring, series, middle);

		if (test(entry, arg))
		{
			found = entry;
			high = middle;
		}
		else
			after = entry->next_offset;
	}
	return found;
}

int64
series_end(Ring *ring, Series series)
{
	Entry *last = series_last(ring, series);
	int64 end = last ? last->next_offset : 0;

	if (last)
		pfree(last);
	return end;
}

int64
partition_floor(Ring *ring, int32 topic_id, int32 partition)
{
	return series_end(ring, series_of(topic_id, partition, SERIES_FLOOR));
}

int64
partition_end(Ring *ring, int32 topic_id, int32 partition)
{
	int64 end = series_end(ring, series_of(topic_id, partition, SERIES_BATCHES));
	int64 floor = partition_floor(ring, topic_id, partition);

	return Max(end, floor);
}

void
partition_raise_floor(Ring *ring, int32 topic_id, int32 partition, int64 floor)
{
	if (floor > partition_floor(ring, topic_id, partition))
		ring_insert(ring,
					&(Entry){.series = {topic_id, partition, SERIES_FLOOR}, .next_offset = floor});
}
