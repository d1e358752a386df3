/*
 * rollback.c
 *		Fixing what a rolled-back savepoint does to decoding's view of the catalogs.
 *
 * Decoding lists which command of a transaction wrote and deleted each catalog row,
 * by the row's place. A rollback can make that list wrong in two ways, and changes
 * are then decoded with the wrong columns, or with no changelog, or not at all.
 */
#include "postgres.h"

#include "access/heapam_xlog.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "decode/rollback.h"

static ReorderBufferChange *
last_entry(ReorderBufferTXN *txn)
{
	return txn->ntuplecids ? dlist_tail_element(ReorderBufferChange, node, &txn->tuplecids) : NULL;
}

static bool
is_aborted(TransactionId xid, TransactionId savepoint, const xl_xact_parsed_abort *abort)
{
	for (int i = 0; i < abort->nsubxacts; i++)
		if (abort->subxacts[i] == xid)
			return true;
	return xid == savepoint;
}

/* The savepoint and those within it are the transaction's newest, and have its highest ids. */
static XLogRecPtr
first_lsn_of(TransactionId savepoint, ReorderBufferTXN *txn)
{
	XLogRecPtr first = InvalidXLogRecPtr;
	dlist_iter iter;

	dlist_reverse_foreach (iter, &txn->subtxns)
	{
		const ReorderBufferTXN *sub = dlist_container(ReorderBufferTXN, node, iter.cur);

		if (TransactionIdPrecedes(sub->xid, savepoint))
			break;
		first = sub->first_lsn;
	}
	return first;
}

static void
forget_from(XLogRecPtr lsn, ReorderBuffer *buffer, ReorderBufferTXN *txn)
{
	ReorderBufferChange *entry;

	while ((entry = last_entry(txn)) != NULL && entry->lsn >= lsn)
	{
		dlist_delete(&entry->node);
		txn->ntuplecids--;
		cdc_free_change(buffer, entry);
	}
}

/* The running release counts, which may be older than the one that we were built for. */
static bool
server_keeps_aborted_entries(void)
{
	int32 version = pg_strtoint32(GetConfigOption("server_version_num", false, false));

	return version < 150020 || version >= 160000;
}

/*
 * Some releases, 18.6 among them, keep the savepoint's entries. If pruning frees such a place
 * and later DDL takes it, that DDL shows too early. The record does not name the transaction.
 */
static void
take_abort(ReorderBuffer *buffer, XLogReaderState *reader)
{
	TransactionId savepoint = XLogRecGetXid(reader);
	xl_xact_parsed_abort abort;
	dlist_iter iter;

	ParseAbortRecord(XLogRecGetInfo(reader), (xl_xact_abort *) XLogRecGetData(reader), &abort);
	dlist_foreach (iter, &buffer->toplevel_by_lsn)
	{
		ReorderBufferTXN *txn = dlist_container(ReorderBufferTXN, node, iter.cur);

		if (txn->ntuplecids > 0 && !dlist_is_empty(&txn->subtxns) &&
			is_aborted(dlist_tail_element(ReorderBufferTXN, node, &txn->subtxns)->xid, savepoint,
					   &abort))
			forget_from(first_lsn_of(savepoint, txn), buffer, txn);
	}
}

/*
 * A new row inherits the locks on the old one, and with them an update that was
 * rolled back. The server then logs the command that wrote it as the one that
 * deleted it. That record comes just before the update's own.
 */
static void
take_update(ReorderBuffer *buffer, XLogReaderState *reader)
{
	const xl_heap_update *update = (xl_heap_update *) XLogRecGetData(reader);
	const DecodedBkpBlock *block = XLogRecGetBlock(reader, 0);
	ItemPointerData place;
	dlist_iter iter;

	if (!TransactionIdIsValid(update->new_xmax))
		return;
	ItemPointerSet(&place, block->blkno, update->new_offnum);
	dlist_foreach (iter, &buffer->toplevel_by_lsn)
	{
		ReorderBufferChange *entry = last_entry(dlist_container(ReorderBufferTXN, node, iter.cur));

		if (entry && entry->data.tuplecid.cmin == InvalidCommandId &&
			cdc_tuplecid_is_in_file_of(entry, block) &&
			ItemPointerEquals(&entry->data.tuplecid.tid, &place))
		{
			entry->data.tuplecid.cmin = entry->data.tuplecid.cmax;
			entry->data.tuplecid.cmax = InvalidCommandId;
		}
	}
}

void
rollback_note_record(LogicalDecodingContext *decoding)
{
	XLogReaderState *reader = decoding->reader;
	uint8 info = XLogRecGetInfo(reader);

	if (XLogRecGetRmid(reader) == RM_XACT_ID && (info & XLOG_XACT_OPMASK) == XLOG_XACT_ABORT &&
		server_keeps_aborted_entries())
		take_abort(decoding->reorder, reader);
	else if (XLogRecGetRmid(reader) == RM_HEAP_ID &&
			 ((info & XLOG_HEAP_OPMASK) == XLOG_HEAP_UPDATE ||
			  (info & XLOG_HEAP_OPMASK) == XLOG_HEAP_HOT_UPDATE))
		take_update(decoding->reorder, reader);
}
