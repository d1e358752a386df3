/*
 * bulk.c
 *		Keeping bulk writes to uncaptured tables out of the reorder buffer.
 *
 * The server would spill them to disk and read them back at the commit, while all
 * later commits wait. So once a transaction has written many rows, we look the
 * table up as of that place in WAL. If it has no changelog, the transaction's
 * further records for it are skipped.
 *
 * The answer holds until the transaction ends, since whatever gives a table a
 * changelog waits for its writers. Only the transaction itself could do it, so we
 * skip nothing of one that has changed a catalog, which our configuration counts as.
 *
 * A row can take several records: its TOAST chunks, or a speculative insert and its
 * confirmation. The server needs all or none, so skipping starts between rows, and
 * covers the TOAST table too.
 */
#include "postgres.h"

#include "access/heapam_xlog.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "replication/decode.h"
#include "replication/origin.h"
#include "replication/snapbuild.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/class_row.h"
#include "base/compat.h"
#include "catalog/changelog.h"
#include "decode/bulk.h"
#include "decode/capture.h"
#include "definition/partition_tree.h"

/* A lookup costs about as much as ten records. */
#define RECORDS_PER_LOOKUP 500

/* Transactions that share a counter only put off each other's lookup. */
#define COUNTERS 1024

typedef struct Counter
{
	TransactionId xid;
	int records;
} Counter;

typedef struct SkippedKey
{
	TransactionId xid; /* perhaps of a subtransaction */
	RelationFile file;
} SkippedKey;

typedef struct Skipped
{
	SkippedKey key;
	TransactionId top_xid;
} Skipped;

static Counter counters[COUNTERS];
static HTAB *skipped;
static List *top_xids; /* those in "skipped", as integers */

static bool
is_row_change(XLogReaderState *reader)
{
	uint8 op = XLogRecGetInfo(reader) & XLOG_HEAP_OPMASK;

	if (XLogRecGetRmid(reader) == RM_HEAP2_ID)
		return op == XLOG_HEAP2_MULTI_INSERT;
	return XLogRecGetRmid(reader) == RM_HEAP_ID &&
		   (op == XLOG_HEAP_INSERT || op == XLOG_HEAP_UPDATE || op == XLOG_HEAP_HOT_UPDATE ||
			op == XLOG_HEAP_DELETE || op == XLOG_HEAP_CONFIRM);
}

/* Whether no further record belongs to this one's rows. That of a TOAST table may say so too. */
static bool
ends_row(XLogReaderState *reader)
{
	const void *data = XLogRecGetData(reader);

	if (XLogRecGetRmid(reader) == RM_HEAP2_ID)
		return (((const xl_heap_multi_insert *) data)->flags & XLH_INSERT_LAST_IN_MULTI) != 0;
	return (XLogRecGetInfo(reader) & XLOG_HEAP_OPMASK) != XLOG_HEAP_INSERT ||
		   !(((const xl_heap_insert *) data)->flags &
			 (XLH_INSERT_IS_SPECULATIVE | XLH_INSERT_ON_TOAST_RELATION));
}

/*
 * The open transaction that is "xid" or has it as a subtransaction, unless it has changed a
 * catalog. Subtransactions are listed from the oldest, and the one that writes is among the last.
 */
static TransactionId
plain_transaction_of(ReorderBuffer *buffer, TransactionId xid)
{
	dlist_iter top;
	dlist_iter sub;

	dlist_foreach (top, &buffer->toplevel_by_lsn)
	{
		ReorderBufferTXN *txn = dlist_container(ReorderBufferTXN, node, top.cur);

		if (rbtxn_has_catalog_changes(txn))
			continue;
		if (txn->xid == xid)
			return txn->xid;
		dlist_reverse_foreach (sub, &txn->subtxns)
		{
			TransactionId sub_xid = dlist_container(ReorderBufferTXN, node, sub.cur)->xid;

			if (sub_xid == xid)
				return txn->xid;
			if (TransactionIdPrecedes(sub_xid, xid))
				break;
		}
	}
	return InvalidTransactionId;
}

/* Forgets the transactions that have ended, or changed a catalog. */
static void
forget_stale(ReorderBuffer *buffer)
{
	ListCell *cell;

	foreach (cell, top_xids)
	{
		TransactionId top_xid = (TransactionId) lfirst_int(cell);
		HASH_SEQ_STATUS scan;
		const Skipped *entry;

		if (plain_transaction_of(buffer, top_xid) == top_xid)
			continue;
		hash_seq_init(&scan, skipped);
		while ((entry = hash_seq_search(&scan)) != NULL)
			if (entry->top_xid == top_xid)
				(void) hash_search(skipped, &entry->key, HASH_REMOVE, NULL);
		top_xids = foreach_delete_current(top_xids, cell);
	}
}

static void
skip_from_now(SkippedKey key, TransactionId top_xid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	HASHCTL control = {.keysize = sizeof(SkippedKey), .entrysize = sizeof(Skipped)};

	Assert(TransactionIdFollowsOrEquals(key.xid, top_xid));
	if (skipped == NULL)
		skipped = hash_create("cdc skipped files", 16, &control, HASH_ELEM | HASH_BLOBS);
	((Skipped *) hash_search(skipped, &key, HASH_ENTER, NULL))->top_xid = top_xid;
	top_xids = list_append_unique_int(top_xids, (int) top_xid);
	MemoryContextSwitchTo(caller);
}

static bool
is_captured(Oid table)
{
	ListCell *cell;

	foreach (cell, table_and_ancestors(table))
		if (changelogs_of_table(lfirst_oid(cell)) != NIL)
			return true;
	return false;
}

/* Returns false for a TOAST table, which is decided with its owner. */
static bool
skip_if_uncaptured(SkippedKey key, TransactionId top_xid)
{
	FormData_pg_class table = class_of(cdc_relation_of_file(key.file));

	if (table.relkind == RELKIND_RELATION && table.relnamespace != capture_own_schema() &&
		!is_captured(table.oid))
	{
		skip_from_now(key, top_xid);
		key.file.number = class_of(table.reltoastrelid).relfilenode;
		skip_from_now(key, top_xid);
	}
	return table.relkind != RELKIND_TOASTVALUE;
}

/* Reads the catalogs as the server would for this record. An error ends the worker. */
static bool
look_up(LogicalDecodingContext *decoding, SkippedKey key)
{
	TransactionId top_xid = plain_transaction_of(decoding->reorder, key.xid);
	MemoryContext caller = CurrentMemoryContext;
	bool is_decided;

	if (!TransactionIdIsValid(top_xid) ||
		SnapBuildCurrentState(decoding->snapshot_builder) != SNAPBUILD_CONSISTENT)
		return true;
	SetupHistoricSnapshot(cdc_builder_snapshot(decoding->snapshot_builder, key.xid), NULL);
	StartTransactionCommand();
	is_decided = skip_if_uncaptured(key, top_xid);
	TeardownHistoricSnapshot(false);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);
	return is_decided;
}

void
bulk_decode_or_skip(LogicalDecodingContext *decoding)
{
	XLogReaderState *reader = decoding->reader;
	SkippedKey key = {.xid = XLogRecGetXid(reader)};
	Counter *counter = &counters[key.xid % COUNTERS];

	if (!is_row_change(reader))
	{
		LogicalDecodingProcessRecord(decoding, reader);
		if (XLogRecGetRmid(reader) == RM_XACT_ID || XLogRecGetRmid(reader) == RM_HEAP2_ID)
			forget_stale(decoding->reorder);
		return;
	}

	key.file = cdc_block_file(XLogRecGetBlock(reader, 0));
	if (top_xids != NIL && hash_search(skipped, &key, HASH_FIND, NULL))
		return;
	LogicalDecodingProcessRecord(decoding, reader);

	if (counter->xid != key.xid)
		*counter = (Counter){.xid = key.xid};
	counter->records = Min(counter->records + 1, RECORDS_PER_LOOKUP);
	if (counter->records == RECORDS_PER_LOOKUP && key.file.database == MyDatabaseId &&
		XLogRecGetOrigin(reader) != DoNotReplicateId && ends_row(reader) && look_up(decoding, key))
		counter->records = 0;
}
