/*
 * await_records.c
 *		Waiting, within a statement, for a topic to get records.
 */
#include "postgres.h"

#include "access/xact.h"
#include "tcop/pquery.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "api/await_records.h"
#include "ipc/shared.h"

void
await_records_prepare(void)
{
	if (my_database_state())
		ConditionVariablePrepareToSleep(&my_database_state()->progress);
}

/*
 * The query that has called us, if it has no use for its snapshot: it is the client's own, it
 * reads and writes no table, and the transaction takes a snapshot for each statement.
 */
static QueryDesc *
query_that_reads_nothing(FunctionCallInfo fcinfo)
{
	const EState *estate = ((ReturnSetInfo *) fcinfo->resultinfo)->econtext->ecxt_estate;
	QueryDesc *query = ActivePortal ? ActivePortal->queryDesc : NULL;

	if (query == NULL || query->estate != estate || query->operation != CMD_SELECT ||
		IsolationUsesXactSnapshot() || query->plannedstmt->relationOids != NIL ||
		query->snapshot != GetActiveSnapshot() || CurrentResourceOwner != ActivePortal->resowner)
		return NULL;
	return query;
}

static void
sleep_without_snapshot(QueryDesc *query, Waiter *waiter)
{
	if (query)
	{
		PopActiveSnapshot();
		UnregisterSnapshot(query->estate->es_snapshot);
		UnregisterSnapshot(query->snapshot);
		query->snapshot = query->estate->es_snapshot = InvalidSnapshot;
	}
	InvalidateCatalogSnapshot();
	waiter_sleep(waiter, PG_WAIT_EXTENSION);
	if (query)
	{
		query->snapshot = RegisterSnapshot(GetTransactionSnapshot());
		query->estate->es_snapshot = RegisterSnapshot(query->snapshot);
		PushActiveSnapshot(query->snapshot);
	}
}

/* A worker announces each write to a local topic. A gateway's reader knows what to wait for. */
void
await_records(FunctionCallInfo fcinfo, const TopicRef *ref, TopicScan *scan, const List *partitions,
			  Instant deadline)
{
	QueryDesc *query = query_that_reads_nothing(fcinfo);
	LogReader *reader = scan->reader;
	Waiter waiter = {0};
	const ListCell *cell;
	int32 partition;
	int64 offset;

	foreach (cell, ref->gateway ? partitions : NIL)
		reader->methods->seek(reader, lfirst_int(cell),
							  scan->extents[lfirst_int(cell)].next_offset);
	do
	{
		if (ref->gateway && reader->methods->read(reader, &waiter, &scan->batch, &partition,
												  &offset) != LOG_PENDING)
			return;
		waiter_wake_at(&waiter, deadline);
		sleep_without_snapshot(query, &waiter);
	} while (ref->gateway && monotonic_now() < deadline);
}
