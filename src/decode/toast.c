/*
 * toast.c
 *		Reading the TOAST values that an update has left unchanged, which WAL lacks.
 *
 * A value never changes under its id, so whoever finds all its chunks has it
 * exactly, whatever their visibility. But nothing holds vacuum back for us, so
 * chunks may be missing, and the server's own reader would raise an error.
 *
 * The historic snapshot shows the files that the table had at the change. Those
 * are read only under a lock, and after the present catalog has confirmed them.
 * Otherwise the table has been rewritten, and we leave the historic snapshot.
 *
 * Locks are held for one value, and never queued for: the application's DDL must
 * not wait behind capture, which may itself be waiting for a destination.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/nbtree.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "base/settings.h"
#include "decode/toast.h"
#include "encode/row.h"
#include "ipc/shared.h"

#define LOCK_POLL_MS 10

/* The columns of a TOAST relation. */
enum
{
	CHUNK_ID = 1,
	CHUNK_SEQ,
	CHUNK_DATA
};

typedef struct ToastRead
{
	struct varatt_external pointer;
	List *locks; /* OIDs */
	bool is_locked_out;
	Datum value; /* 0 until it is found */
} ToastRead;

/* Relations whose lock was waited for in vain. They are not waited for again until it is free. */
static List *given_up;

static bool
await_lock(Oid relation)
{
	Instant deadline = monotonic_after(cdc_outage_timeout);
	bool is_locked = false;

	if (list_member_oid(given_up, relation))
		return false;
	worker_report_wait("a lock on relation %u, to read a large value", relation);
	while (!is_locked && monotonic_now() < deadline)
	{
		(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, LOCK_POLL_MS, PG_WAIT_EXTENSION);
		CHECK_FOR_INTERRUPTS();
		is_locked = ConditionalLockRelationOid(relation, AccessShareLock);
	}
	worker_report_wait("%s", "");

	if (!is_locked)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		given_up = lappend_oid(given_up, relation);
		MemoryContextSwitchTo(caller);
	}
	return is_locked;
}

static bool
lock_relation(ToastRead *read, Oid relation)
{
	if (!ConditionalLockRelationOid(relation, AccessShareLock) && !await_lock(relation))
	{
		read->is_locked_out = true;
		return false;
	}
	given_up = list_delete_oid(given_up, relation);
	read->locks = lappend_oid(read->locks, relation);
	return true;
}

/* The relation's row of pg_class as it is now, or NULL. The caller has locked the relation. */
static Form_pg_class
present_class_row(Oid relation)
{
	Relation pg_class = table_open(RelationRelationId, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetNonHistoricCatalogSnapshot(RelationRelationId));
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relation));
	scan = systable_beginscan(pg_class, ClassOidIndexId, true, snapshot, 1, &key);
	row = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(pg_class, AccessShareLock);
	return row ? (Form_pg_class) GETSTRUCT(row) : NULL;
}

/* Locks and opens a relation. NULL if it is locked, gone, or no longer in the file that we know. */
static Relation
open_if_in_place(ToastRead *read, Oid oid)
{
	Form_pg_class present = lock_relation(read, oid) ? present_class_row(oid) : NULL;
	Relation relation = present ? RelationIdGetRelation(oid) : NULL;

	if (relation && (relation->rd_rel->relfilenode != present->relfilenode ||
					 relation->rd_rel->reltablespace != present->reltablespace))
	{
		RelationClose(relation);
		return NULL;
	}
	return relation;
}

/* Sets the value if its chunks are all there, in order, and add up to its size. */
static void
read_chunks(ToastRead *read, Relation toast, Relation index)
{
	const struct varatt_external *pointer = &read->pointer;
	int32 size = (int32) VARATT_EXTERNAL_GET_EXTSIZE(*pointer);
	struct varlena *value = palloc(size + VARHDRSZ);
	TupleTableSlot *slot = table_slot_create(toast, NULL);
	IndexScanDesc scan = cdc_index_beginscan(toast, index, SnapshotAny, 1);
	ScanKeyData key;
	int32 filled = 0;

	ScanKeyInit(&key, CHUNK_ID, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(pointer->va_valueid));
	index_rescan(scan, &key, 1, NULL, 0);
	for (int32 next = 0; filled <= size && index_getnext_slot(scan, ForwardScanDirection, slot);
		 next++)
	{
		const struct varlena *chunk;

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		if (DatumGetObjectId(slot->tts_values[CHUNK_ID - 1]) != pointer->va_valueid ||
			DatumGetInt32(slot->tts_values[CHUNK_SEQ - 1]) != next)
			break;
		chunk = (struct varlena *) DatumGetPointer(slot->tts_values[CHUNK_DATA - 1]);
		if ((int32) VARSIZE_ANY_EXHDR(chunk) <= size - filled)
			memcpy(VARDATA(value) + filled, VARDATA_ANY(chunk), VARSIZE_ANY_EXHDR(chunk));
		filled += (int32) VARSIZE_ANY_EXHDR(chunk);
	}
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);

	if (filled != size)
		return;
	if (VARATT_EXTERNAL_IS_COMPRESSED(*pointer))
		SET_VARSIZE_COMPRESSED(value, size + VARHDRSZ);
	else
		SET_VARSIZE(value, size + VARHDRSZ);
	read->value = PointerGetDatum(value);
}

/* Returns false if the TOAST relation or its index could not be opened. */
static bool
read_by_id(ToastRead *read)
{
	Relation toast = open_if_in_place(read, read->pointer.va_toastrelid);
	Oid index_id = toast ? cdc_primary_key_index(toast) : InvalidOid;
	Relation index = OidIsValid(index_id) ? open_if_in_place(read, index_id) : NULL;

	if (index)
	{
		read_chunks(read, toast, index);
		RelationClose(index);
	}
	if (toast)
		RelationClose(toast);
	return index != NULL;
}

/* Whether values of a type that may have been dropped since are also values of another. */
static bool
is_stored_as(Oid former, Oid present)
{
	return OidIsValid(present) && SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(former)) &&
		   IsBinaryCoercible(former, getBaseType(present));
}

/* A scan key for each column of the index. False if the row, of type "desc", cannot give one. */
static bool
make_scan_keys(ScanKey keys, Relation index, TupleDesc desc, const RowImage *row)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		AttrNumber column = index->rd_index->indkey.values[i];
		Oid indexed = index->rd_opcintype[i];
		Oid type;
		Oid equality;

		if (column > desc->natts || row->nulls[column - 1] ||
			(TupleDescAttr(desc, column - 1)->attlen == -1 && is_unchanged_toast(row, column)))
			return false;

		/* The rewrite may have widened the key, as from integer to bigint. */
		type = TupleDescAttr(desc, column - 1)->atttypid;
		if (is_stored_as(type, indexed))
			type = indexed;
		equality = get_opfamily_member(index->rd_opfamily[i], indexed, type, BTEqualStrategyNumber);
		if (!OidIsValid(equality))
			return false;
		ScanKeyEntryInitialize(&keys[i], 0, (AttrNumber) (i + 1), BTEqualStrategyNumber, type,
							   index->rd_indcollation[i], get_opcode(equality),
							   row->values[column - 1]);
	}
	return true;
}

/* Takes the value of the present row, unless that is seen to be another. */
static void
take_present_value(ToastRead *read, Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	struct varatt_external present;

	if (toast_raw_datum_size(value) != (Size) read->pointer.va_rawsize)
		return;
	if (!VARATT_IS_EXTERNAL_ONDISK(stored))
	{
		read->value = datumCopy(value, false, -1);
		return;
	}

	/* Within one TOAST relation a value keeps its id. */
	VARATT_EXTERNAL_GET_POINTER(present, stored);
	if (present.va_toastrelid == read->pointer.va_toastrelid &&
		present.va_valueid != read->pointer.va_valueid)
		return;
	read->pointer = present;
	(void) read_by_id(read);
}

/*
 * Finds the row by its key. Vacuum ignores the snapshots of a process that
 * decodes, so this takes the newest committed version, which needs none.
 */
static void
read_by_key(ToastRead *read, Relation table, TupleDesc desc, const RowImage *row, AttrNumber column)
{
	Oid index_id = RelationGetReplicaIndex(table);
	ScanKeyData keys[INDEX_MAX_KEYS];
	Relation index;

	if (!OidIsValid(index_id))
		index_id = cdc_primary_key_index(table);
	if (!OidIsValid(index_id) || (index = open_if_in_place(read, index_id)) == NULL)
		return;
	if (index->rd_rel->relam == BTREE_AM_OID && make_scan_keys(keys, index, desc, row))
	{
		int nkeys = IndexRelationGetNumberOfKeyAttributes(index);
		TupleTableSlot *slot = table_slot_create(table, NULL);
		IndexScanDesc scan = cdc_index_beginscan(table, index, SnapshotSelf, nkeys);

		index_rescan(scan, keys, nkeys, NULL, 0);
		if (index_getnext_slot(scan, ForwardScanDirection, slot) && !slot_attisnull(slot, column))
			take_present_value(read, slot->tts_values[column - 1]);
		index_endscan(scan);
		ExecDropSingleTupleTableSlot(slot);
	}
	RelationClose(index);
}

/* Runs under the present catalog. "desc" describes the row. */
static void
read_from_present_table(ToastRead *read, Oid oid, TupleDesc desc, const RowImage *row,
						AttrNumber column)
{
	Relation table = table_open(oid, NoLock);
	Oid type = TupleDescAttr(RelationGetDescr(table), column - 1)->atttypid;
	Oid former_type = TupleDescAttr(desc, column - 1)->atttypid;

	/* VACUUM FULL and CLUSTER keep the TOAST relation and the ids. Other rewrites do not. */
	if (table->rd_rel->reltoastrelid == read->pointer.va_toastrelid)
		(void) read_by_id(read);

	/* If the column was dropped or converted, whatever did so has its own consequences. */
	if (read->value == 0 && !read->is_locked_out && is_stored_as(former_type, type))
		read_by_key(read, table, desc, row, column);
	table_close(table, NoLock);
}

/* The caches must never mix the two catalogs, so they are emptied on the way out and back. */
static void
read_after_rewrite(ToastRead *read, Relation table, const RowImage *row, AttrNumber column)
{
	Oid oid = RelationGetRelid(table);
	Snapshot historic;
	HTAB *tuple_cids;
	TupleDesc desc;

	if (!lock_relation(read, oid) || present_class_row(oid) == NULL)
		return;

	/* The types of the row may have been dropped since, so domains are resolved now. */
	desc = CreateTupleDescCopy(RelationGetDescr(table));
	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped)
			TupleDescAttr(desc, i)->atttypid = getBaseType(TupleDescAttr(desc, i)->atttypid);

	historic = GetCatalogSnapshot(RelationRelationId);
	tuple_cids = HistoricSnapshotGetTupleCids();
	TeardownHistoricSnapshot(false);
	InvalidateSystemCaches();
	read_from_present_table(read, oid, desc, row, column);
	SetupHistoricSnapshot(historic, tuple_cids);
	InvalidateSystemCaches();
}

ToastResult
toast_read_unchanged(Relation table, const RowImage *row, AttrNumber column, Datum *value)
{
	ToastRead read = {0};
	ListCell *cell;

	Assert(HistoricSnapshotActive() && is_unchanged_toast(row, column));
	VARATT_EXTERNAL_GET_POINTER(read.pointer, DatumGetPointer(row->values[column - 1]));
	if (!read_by_id(&read) && !read.is_locked_out)
		read_after_rewrite(&read, table, row, column);
	foreach (cell, read.locks)
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);

	if (read.value == 0)
		return read.is_locked_out ? TOAST_LOCKED : TOAST_GONE;
	*value = read.value;
	return TOAST_FOUND;
}
