/*
 * rollback.c
 *		Making the server forget the catalog rows of a rolled-back savepoint.
 *
 * Decoding lists which command of a transaction wrote each catalog row, by the
 * row's place. Older minor releases, 18.6 among them, keep the entries of a
 * savepoint that was rolled back. If pruning frees such a place and later DDL of the
 * transaction takes it, that DDL shows too early: rows are decoded with the wrong
 * columns, or decoding fails for good. Newer ones, such as 15.20, do this
 * themselves, and then find nothing left to do.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/compat.h"
#include "decode/rollback.h"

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
	while (!dlist_is_empty(&txn->tuplecids))
	{
		ReorderBufferChange *entry = dlist_tail_element(ReorderBufferChange, node, &txn->tuplecids);

		if (entry->lsn < lsn)
			return;
		dlist_delete(&entry->node);
		txn->ntuplecids--;
		cdc_free_change(buffer, entry);
	}
}

/* The record does not name the transaction that the savepoint was in. */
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

void
rollback_note_record(LogicalDecodingContext *decoding)
{
	XLogReaderState *reader = decoding->reader;

	if (XLogRecGetRmid(reader) == RM_XACT_ID &&
		(XLogRecGetInfo(reader) & XLOG_XACT_OPMASK) == XLOG_XACT_ABORT)
		take_abort(decoding->reorder, reader);
}
