/*
 * other_slots.c
 *		Keeping the extension's drop from stopping other logical replication slots.
 *
 * To decode a write to a user catalog table, the server looks up the table's present
 * file. Once the table is dropped that fails, and the slot never gets past the write.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/sdir.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "access/xlog.h"
#include "access/xlogdefs.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/waiter.h"
#include "catalog/instance.h"
#include "ddl/other_slots.h"

/* Enough for a running subscriber to confirm what it has. */
#define TIMEOUT_MS 3000
#define POLL_MS 50

/* The last transaction that wrote to the table. Vacuum keeps the rows that a slot has yet to pass.
 */
static TransactionId
last_writer(Oid oid)
{
	Relation table = table_open(oid, NoLock);
	TableScanDesc scan = table_beginscan(table, SnapshotAny, 0, NULL);
	TransactionId last = InvalidTransactionId;
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		HeapTupleHeader header = tuple->t_data;
		TransactionId writers[] = {HeapTupleHeaderGetXmin(header), InvalidTransactionId};

		CHECK_FOR_INTERRUPTS();
		if (!(header->t_infomask & HEAP_XMAX_INVALID) &&
			!HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask))
			writers[1] = HeapTupleHeaderGetUpdateXid(header);
		for (size_t i = 0; i < lengthof(writers); i++)
			if (TransactionIdIsNormal(writers[i]) && TransactionIdFollows(writers[i], last))
				last = writers[i];
	}
	table_endscan(scan);
	table_close(table, NoLock);
	return last;
}

/* Whether that transaction, or an older one, commits in the WAL from "start" on. */
static bool
commits_after(XLogRecPtr start, TransactionId writer)
{
	XLogReaderState *reader = XLogReaderAllocate(
		wal_segment_size, NULL,
		XL_ROUTINE(.page_read = read_local_xlog_page_no_wait, .segment_open = wal_segment_open,
				   .segment_close = wal_segment_close),
		palloc0(sizeof(ReadLocalXLogPageNoWaitPrivate)));
	bool found = false;
	char *error;

	if (reader == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	if (!XLogRecPtrIsInvalid(XLogFindNextRecord(reader, start)))
	{
		while (!found && XLogReadRecord(reader, &error))
		{
			uint8 kind = XLogRecGetInfo(reader) & XLOG_XACT_OPMASK;

			CHECK_FOR_INTERRUPTS();
			if (XLogRecGetRmid(reader) == RM_XACT_ID)
				found = kind == XLOG_XACT_COMMIT_PREPARED ||
						(kind == XLOG_XACT_COMMIT &&
						 TransactionIdPrecedesOrEquals(XLogRecGetXid(reader), writer));
		}
	}
	XLogReaderFree(reader);
	return found;
}

/* The name of a slot that has yet to decode that transaction, or NULL. */
static const char *
slot_behind(TransactionId writer)
{
	ListCell *cell;

	foreach (cell, foreign_slots(MyDatabaseId))
	{
		const ReplicationSlot *slot = lfirst(cell);

		if (cdc_slot_is_invalidated(slot) || XLogRecPtrIsInvalid(slot->data.confirmed_flush) ||
			TransactionIdFollows(slot->data.catalog_xmin, writer))
			continue;
		if (TransactionIdIsCurrentTransactionId(writer) ||
			commits_after(slot->data.confirmed_flush, writer))
			return NameStr(slot->data.name);
	}
	return NULL;
}

void
other_slots_check_drop(Oid table)
{
	Instant deadline = monotonic_after(TIMEOUT_MS);
	TransactionId writer = last_writer(table);
	const char *slot;

	/* The last writer may have committed asynchronously. */
	XLogFlush(XactLastRecEnd);
	while (TransactionIdIsValid(writer) && (slot = slot_behind(writer)) != NULL)
	{
		Waiter waiter = {0};

		if (monotonic_now() >= deadline)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("cannot drop extension \"cdc\" while replication slot \"%s\" is behind",
						   slot),
					errdetail("The slot could never decode past the extension's last writes."),
					errhint("Let its reader catch up, or drop the slot, and try again."));
		waiter_wake_in(&waiter, POLL_MS);
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	}
}
