/*
 * shared.c
 *		Signals between the workers of one database and its backends.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "miscadmin.h"
#include "pgstat.h"

#include "ipc/directory.h"

/* How soon a waiter looks again at what nobody announces, such as a worker's death. */
#define PROGRESS_POLL_MS 100

const char *const worker_kind_names[WORKER_KINDS] = {"publisher", "capture", "task"};

WorkerKind my_worker_kind;

WorkerState
worker_state(DatabaseState *state, WorkerKind kind)
{
	WorkerState copy = {0};

	if (state)
	{
		SpinLockAcquire(&state->mutex);
		copy = state->workers[kind];
		SpinLockRelease(&state->mutex);
	}
	return copy;
}

void
worker_wake(WorkerKind kind)
{
	DatabaseState *state = my_database_state();
	Latch *latch;

	if (state == NULL)
		return;
	SpinLockAcquire(&state->mutex);
	latch = state->workers[kind].latch;
	SpinLockRelease(&state->mutex);
	if (latch)
		SetLatch(latch);
}

void
worker_request(WorkerKind kind, Instant due)
{
	DatabaseState *state = my_database_state();
	WorkerState *worker;
	bool sooner;

	if (state == NULL)
		return;
	worker = &state->workers[kind];
	SpinLockAcquire(&state->mutex);
	sooner = worker->due == 0 || due < worker->due;
	if (sooner)
		worker->due = due;
	SpinLockRelease(&state->mutex);

	if (sooner)
	{
		worker_wake(kind);
		launcher_wake();
	}
}

void
worker_report_wait(const char *format, ...)
{
	DatabaseState *state = my_database_state();
	WorkerState *worker = &state->workers[my_worker_kind];
	char text[sizeof(worker->waiting_on)];
	TimestampTz now;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	/* Only this process writes it. */
	if (strcmp(text, worker->waiting_on) == 0)
		return;
	now = GetCurrentTimestamp();
	SpinLockAcquire(&state->mutex);
	strlcpy(worker->waiting_on, text, sizeof(text));
	worker->waiting_since = now;
	SpinLockRelease(&state->mutex);
}

bool
config_has_changed(uint64 *seen)
{
	uint64 generation = pg_atomic_read_u64(&my_database_state()->config_generation);
	bool changed = generation != *seen;

	*seen = generation;
	return changed;
}

void
config_changed_now(void)
{
	pg_atomic_fetch_add_u64(&my_database_state()->config_generation, 1);
	worker_wake(WORKER_PUBLISHER);
	worker_wake(WORKER_TASK);
}

bool
advance_lsn(pg_atomic_uint64 *lsn, XLogRecPtr to)
{
	uint64 current = pg_atomic_read_u64(lsn);

	while (current < to)
	{
		if (pg_atomic_compare_exchange_u64(lsn, &current, to))
			return true;
	}
	return false;
}

void
announce_progress(void)
{
	ConditionVariableBroadcast(&my_database_state()->progress);
}

/*
 * We stay on the wait list between calls, so an announcement made while the
 * caller checks its condition is not missed. The transaction's end takes us off.
 */
bool
wait_for_progress(Instant deadline)
{
	DatabaseState *state = my_database_state();
	long left = TimestampDifferenceMilliseconds(monotonic_now(), deadline);

	CHECK_FOR_INTERRUPTS();
	if (left <= 0)
		return false;
	left = Min(left, PROGRESS_POLL_MS);
	if (state)
		(void) ConditionVariableTimedSleep(&state->progress, left, PG_WAIT_EXTENSION);
	else
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
	return true;
}

/*
 * Gives the end of a whole record, which the insert position may not be. A logical message
 * would do too, but other readers of WAL pass those on: Debezium sends them to a topic.
 */
static XLogRecPtr
log_noop(void)
{
	char nothing = 0;

	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	XLogSetRecordFlags(XLOG_MARK_UNIMPORTANT);
	return XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

XLogRecPtr
request_flush(void)
{
	DatabaseState *state = my_database_state();
	XLogRecPtr lsn = log_noop();

	XLogFlush(lsn);
	if (state)
		(void) advance_lsn(&state->flush_lsn, lsn);
	worker_wake(WORKER_CAPTURE);
	worker_wake(WORKER_PUBLISHER);
	return lsn;
}
