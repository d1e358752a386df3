/*
 * commit.c
 *		What a backend tells the workers when its transaction ends.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "replication/origin.h"
#include "utils/memutils.h"

#include "ipc/commit.h"
#include "ipc/crashes.h"
#include "ipc/directory.h"

/* Both are in TopTransactionContext. A rolled-back savepoint only leaves a needless entry. */
static List *changed_databases;
static List *held_states;

void
look_at_database_at_commit(Oid database)
{
	MemoryContext caller;

	if (!shared_is_loaded())
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	changed_databases = list_append_unique_oid(changed_databases, database);
	MemoryContextSwitchTo(caller);
}

void
config_changed_at_commit(void)
{
	look_at_database_at_commit(MyDatabaseId);
}

/* Returns whether there was any. */
static bool
terminate_workers(DatabaseState *state)
{
	bool found = false;

	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		pid_t pid = worker_state(state, kind).pid;

		if (pid != 0 && pid != MyProcPid)
		{
			(void) kill(pid, SIGTERM);
			found = true;
		}
	}
	return found;
}

void
stop_workers_for_transaction(Oid database)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	DatabaseState *state;

	/* The cell comes first, so that no error can leave a hold unrecorded. */
	held_states = lappend(held_states, NULL);
	MemoryContextSwitchTo(caller);
	llast(held_states) = state = directory_hold(database);

	while (terminate_workers(state))
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 10,
						 WAIT_EVENT_BGWORKER_SHUTDOWN);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

void
stop_workers_for_drop(Oid database)
{
	stop_workers_for_transaction(database);
	if (llast(held_states))
		crashes_allow_retry(llast(held_states));
}

/* Flushing WAL sets no latch, so this is what wakes capture. Every commit pays for it. */
static void
announce_commit(void)
{
	static XLogRecPtr announced;
	DatabaseState *state;

	if (XactLastCommitEnd == announced || replorigin_session_origin == DoNotReplicateId)
		return;
	announced = XactLastCommitEnd;
	state = my_database_state();
	if (state == NULL)
		return;

	if (pg_atomic_read_u64(&state->decoded_lsn) >= pg_atomic_read_u64(&state->commit_lsn))
		(void) advance_lsn(&state->oldest_undecoded, GetCurrentTransactionStopTimestamp());
	(void) advance_lsn(&state->commit_lsn, announced);
	pg_memory_barrier();
	if (pg_atomic_read_u32(&state->capture_sleeps) &&
		pg_atomic_exchange_u32(&state->capture_sleeps, 0))
		worker_wake(WORKER_CAPTURE);
}

static void
forget_transaction(void)
{
	ListCell *cell;

	foreach (cell, held_states)
	{
		if (lfirst(cell))
			directory_unhold(lfirst(cell));
	}
	held_states = NIL;
	changed_databases = NIL;
	ConditionVariableCancelSleep();
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	ListCell *cell;

	switch (event)
	{
		case XACT_EVENT_COMMIT:
			foreach (cell, changed_databases)
				(void) directory_request(lfirst_oid(cell));
			announce_commit();
			forget_transaction();
			break;
		case XACT_EVENT_ABORT:
		case XACT_EVENT_PREPARE: /* the hook on COMMIT PREPARED takes it from here */
			forget_transaction();
			break;
		default:
			break;
	}
}

void
commit_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
}
