/*
 * cursor.c
 *		How far a reader has got in each partition of a topic.
 *
 * The index is used directly: the planner would scan so small a table, dead
 * rows and all.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/cursor.h"
#include "catalog/sql.h"

/* The columns of cdc.cursor, from 0. */
enum
{
	COLUMN_OWNER,
	COLUMN_TOPIC,
	COLUMN_GROUP,
	COLUMN_PARTITION,
	COLUMN_MOVED_AT,
	COLUMN_NEXT_OFFSET,
	COLUMN_POSITION,
	COLUMN_SOURCE_TIME,
	COLUMN_SOURCE_HASH,
	COLUMN_UNBROKEN_FROM,
	COLUMN_REPEATING,
	COLUMNS
};

/*
 * A scan under the snapshot itself would take predicate locks, and serializable
 * callers would then fail over each other's cursors.
 */
static HeapTuple
last_visible(SysScanDesc scan, Snapshot snapshot)
{
	HeapTuple tuple;

	while ((tuple = systable_getnext_ordered(scan, BackwardScanDirection)) &&
		   !table_tuple_satisfies_snapshot(scan->heap_rel, scan->slot, snapshot))
		CHECK_FOR_INTERRUPTS();
	return tuple;
}

static Cursor
find_cursor(Relation table, const CursorName *name, int32 partition, ItemPointer tid)
{
	Relation index = index_open(own_relation("cursor_pkey"), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Cursor cursor = {.next_offset = -1};
	ScanKeyData keys[COLUMN_MOVED_AT];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[COLUMN_OWNER], COLUMN_OWNER + 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(name->owner_id));
	ScanKeyInit(&keys[COLUMN_TOPIC], COLUMN_TOPIC + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name->topic));
	ScanKeyInit(&keys[COLUMN_GROUP], COLUMN_GROUP + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name->group));
	ScanKeyInit(&keys[COLUMN_PARTITION], COLUMN_PARTITION + 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(partition));

	scan = systable_beginscan_ordered(table, index, SnapshotAny, lengthof(keys), keys);
	tuple = last_visible(scan, snapshot);
	if (tuple)
	{
		Row row = {tuple, RelationGetDescr(table)};

		cursor.next_offset = row_int64(&row, "next_offset");
		cursor.position = position_from_text(row_text(&row, "position"));
		cursor.moved_at = row_int64(&row, "moved_at");
		cursor.source_time = row_int64(&row, "source_time");
		cursor.source_hash = row_int32(&row, "source_hash");
		cursor.unbroken_from = position_from_text(row_text(&row, "unbroken_from"));
		cursor.repeating = row_bool(&row, "repeating");
		*tid = tuple->t_self;
	}
	systable_endscan_ordered(scan);
	UnregisterSnapshot(snapshot);
	index_close(index, NoLock);
	return cursor;
}

Cursor
cursor_get(const CursorName *name, int32 partition)
{
	Relation table = table_open(own_relation("cursor"), AccessShareLock);
	ItemPointerData tid;
	Cursor cursor = find_cursor(table, name, partition, &tid);

	table_close(table, NoLock);
	return cursor;
}

void
cursor_adopt(const CursorName *name, int32 partition, Cursor cursor)
{
	Relation table = table_open(own_relation("cursor"), RowExclusiveLock);
	ItemPointerData tid;
	Cursor previous = find_cursor(table, name, partition, &tid);
	Datum values[COLUMNS] = {
		[COLUMN_OWNER] = Int32GetDatum(name->owner_id),
		[COLUMN_TOPIC] = CStringGetTextDatum(name->topic),
		[COLUMN_GROUP] = CStringGetTextDatum(name->group),
		[COLUMN_PARTITION] = Int32GetDatum(partition),
		[COLUMN_MOVED_AT] = TimestampTzGetDatum(Max(cursor.moved_at, previous.moved_at + 1)),
		[COLUMN_NEXT_OFFSET] = Int64GetDatum(cursor.next_offset),
		[COLUMN_POSITION] = CStringGetTextDatum(position_to_text(cursor.position)),
		[COLUMN_SOURCE_TIME] = Int64GetDatum(cursor.source_time),
		[COLUMN_SOURCE_HASH] = Int32GetDatum(cursor.source_hash),
		[COLUMN_UNBROKEN_FROM] = CStringGetTextDatum(position_to_text(cursor.unbroken_from)),
		[COLUMN_REPEATING] = BoolGetDatum(cursor.repeating),
	};
	bool nulls[COLUMNS] = {
		[COLUMN_POSITION] = position_is_zero(cursor.position),
		[COLUMN_UNBROKEN_FROM] = position_is_zero(cursor.unbroken_from),
	};

	if (previous.next_offset >= 0)
		CatalogTupleDelete(table, &tid);
	CatalogTupleInsert(table, heap_form_tuple(RelationGetDescr(table), values, nulls));
	table_close(table, NoLock);
	CommandCounterIncrement();
}

void
cursor_set(const CursorName *name, int32 partition, int64 next_offset, Position position)
{
	cursor_adopt(name, partition,
				 (Cursor){.next_offset = next_offset,
						  .position = position,
						  .moved_at = GetCurrentTimestamp()});
}

/* Two names with the same hash only take turns where they need not. */
bool
cursor_lock(const CursorName *name, int32 partition, bool wait)
{
	char *text = psprintf("%d/%s/%s", name->owner_id, name->topic, name->group);
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, own_relation("cursor"),
					   hash_bytes((unsigned char *) text, (int) strlen(text)), partition);
	return LockAcquire(&tag, ExclusiveLock, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

uint64
cursors_delete(const CursorName *name)
{
	return sql_execute("DELETE FROM cdc.cursor WHERE owner_id = $1"
					   " AND ($2 IS NULL OR topic = $2) AND ($3 IS NULL OR consumer_group = $3)",
					   arg_int32(name->owner_id), arg_text(name->topic), arg_text(name->group));
}
