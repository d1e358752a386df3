/*
 * rows.c
 *		Reaching rows of the extension's tables without a query.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heaptoast.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/rows.h"

#define MAX_KEYS 2

/*
 * Under a historic snapshot the server finds the present file of a user catalog
 * table, but not those of its indexes. After VACUUM FULL or REINDEX, the file
 * that an index had at the time is gone.
 */
static bool
index_is_readable(Relation index)
{
	Relation classes;
	Snapshot present;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool readable;

	if (!HistoricSnapshotActive())
		return true;
	classes = table_open(RelationRelationId, AccessShareLock);
	present = RegisterSnapshot(GetNonHistoricCatalogSnapshot(RelationRelationId));
	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationGetRelid(index)));
	scan = systable_beginscan(classes, ClassOidIndexId, true, present, 1, &key);
	tuple = systable_getnext(scan);
	readable = HeapTupleIsValid(tuple) &&
			   ((Form_pg_class) GETSTRUCT(tuple))->relfilenode == index->rd_rel->relfilenode;
	systable_endscan(scan);
	UnregisterSnapshot(present);
	table_close(classes, AccessShareLock);
	return readable;
}

static RegProcedure
equality_of(Oid type)
{
	switch (type)
	{
		case INT4OID:
			return F_INT4EQ;
		case OIDOID:
			return F_OIDEQ;
		case TEXTOID:
			return F_TEXTEQ;
		default:
			elog(ERROR, "cannot look up a key of type %u", type);
	}
}

/* With its TOAST values, which could be gone by the time that they are read. */
static Row *
copy_row(Relation table, HeapTuple tuple)
{
	Row *row = palloc(sizeof(Row));

	row->desc = CreateTupleDescCopy(RelationGetDescr(table));
	row->tuple =
		HeapTupleHasExternal(tuple) ? toast_flatten_tuple(tuple, row->desc) : heap_copytuple(tuple);
	row->tuple->t_tableOid = RelationGetRelid(table);
	return row;
}

/* For a table that sends no invalidations the server takes a new one each time. */
Snapshot
rows_snapshot(void)
{
	return RegisterSnapshot(GetCatalogSnapshot(InvalidOid));
}

/* Only a scan under an ordinary MVCC snapshot takes predicate locks, so that is applied here. */
static List *
visible_rows(Relation table, Relation index, Snapshot given, ScanKey keys, int nkeys)
{
	Snapshot snapshot = given ? RegisterSnapshot(given) : rows_snapshot();
	bool is_historic = HistoricSnapshotActive();
	SysScanDesc scan = systable_beginscan(table, RelationGetRelid(index), index_is_readable(index),
										  is_historic ? snapshot : SnapshotAny, nkeys, keys);
	List *rows = NIL;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (is_historic || table_tuple_satisfies_snapshot(table, scan->slot, snapshot))
			rows = lappend(rows, copy_row(table, tuple));
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	return rows;
}

List *
rows_lookup(Snapshot snapshot, const char *table_name, const char *index_name, bool missing_ok,
			const SqlArg *keys, int nkeys)
{
	Relation table = own_table_open(table_name, AccessShareLock, missing_ok);
	ScanKeyData scan_keys[MAX_KEYS];
	bool can_match = true;
	Relation index;
	List *rows;

	Assert(nkeys <= MAX_KEYS);
	if (table == NULL)
		return NIL;

	/* Looked up under the table's lock, which REINDEX CONCURRENTLY waits for. */
	index = index_open(own_relation(index_name), AccessShareLock);
	for (int i = 0; i < nkeys; i++)
	{
		ScanKeyInit(&scan_keys[i], index->rd_index->indkey.values[i], BTEqualStrategyNumber,
					equality_of(keys[i].type), keys[i].value);
		can_match &= !keys[i].isnull;
	}
	rows = can_match ? visible_rows(table, index, snapshot, scan_keys, nkeys) : NIL;
	index_close(index, AccessShareLock);

	/* The lock stays, or VACUUM FULL could move a row before it is written. Not so in decoding. */
	table_close(table, HistoricSnapshotActive() ? AccessShareLock : NoLock);
	return rows;
}

void
rows_free(List *rows)
{
	ListCell *cell;

	foreach (cell, rows)
	{
		Row *row = lfirst(cell);

		heap_freetuple(row->tuple);
		FreeTupleDesc(row->desc);
	}
	list_free_deep(rows);
}

Row *
row_lock(const Row *row, LockWaitPolicy policy)
{
	Relation table = table_open(row->tuple->t_tableOid, RowExclusiveLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	ItemPointerData tid = row->tuple->t_self;
	TM_FailureData failure;
	Row *latest = NULL;

	if (table_tuple_lock(table, &tid, SnapshotAny, slot, GetCurrentCommandId(true),
						 LockTupleNoKeyExclusive, policy, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
						 &failure) == TM_Ok)
		latest = copy_row(table, ExecFetchSlotHeapTuple(slot, false, NULL));
	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
	return latest;
}

Row *
row_begin(const char *table_name)
{
	Relation table = own_table_open(table_name, RowExclusiveLock, false);
	int count = RelationGetNumberOfAttributes(table);
	Row *row = palloc(sizeof(Row));

	row->desc = CreateTupleDescCopy(RelationGetDescr(table));
	row->tuple = heap_form_tuple(row->desc, palloc0(sizeof(Datum) * count),
								 memset(palloc(sizeof(bool) * count), true, sizeof(bool) * count));
	table_close(table, NoLock);
	return row;
}

void
row_set(Row *row, const NamedArg *columns, int count)
{
	int *numbers = palloc(sizeof(int) * count);
	Datum *values = palloc(sizeof(Datum) * count);
	bool *nulls = palloc(sizeof(bool) * count);
	int found = 0;

	for (int i = 0; i < count; i++)
	{
		numbers[found] = SPI_fnumber(row->desc, columns[i].column);
		values[found] = columns[i].arg.value;
		nulls[found] = columns[i].arg.isnull;
		found += numbers[found] > 0;
	}
	row->tuple = heap_modify_tuple_by_cols(row->tuple, row->desc, found, numbers, values, nulls);
}

SqlArg
arg_row(const Row *row)
{
	return (SqlArg){row->desc->tdtypeid, heap_copy_tuple_as_datum(row->tuple, row->desc), false};
}

static void
end_write(Relation table)
{
	table_close(table, NoLock);
	CommandCounterIncrement();
}

void
row_replace(const Row *former, const Row *row)
{
	Relation table = table_open(former->tuple->t_tableOid, RowExclusiveLock);

	CatalogTupleUpdate(table, &former->tuple->t_self, row->tuple);
	end_write(table);
}

void
row_delete(const Row *row)
{
	Relation table = table_open(row->tuple->t_tableOid, RowExclusiveLock);

	CatalogTupleDelete(table, &row->tuple->t_self);
	end_write(table);
}
