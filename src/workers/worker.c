/*
 * worker.c
 *		The life that the workers of a database have in common.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/allocator.h"
#include "base/compat.h"
#include "catalog/sql.h"
#include "encode/encoder.h"
#include "ipc/crashes.h"
#include "ipc/directory.h"
#include "log/token.h"
#include "workers/worker.h"

#define FIRST_BACKOFF_MS 50
#define MAX_BACKOFF_DOUBLINGS 7
#define LONGEST_SLEEP_MS 1000

/* A worker that lived this long was not failing at its start. */
#define HEALTHY_LIFE_MS 10000

static DatabaseState *state;
static WorkerState *self;
static Instant started_at;
static bool finished;
static uint32 wait_event;

static void
leave_state(int code, Datum arg)
{
	Instant now = monotonic_now();
	bool lived_long = TimestampDifferenceExceeds(started_at, now, HEALTHY_LIFE_MS);

	/* A negative code means that a library has called exit(), which the postmaster takes for a
	 * crash. */
	if (code >= 0)
		crash_watch_end();
	SpinLockAcquire(&state->mutex);
	self->pid = 0;
	self->latch = NULL;
	self->queue = DSM_HANDLE_INVALID;
	self->waiting_on[0] = '\0';
	self->failures = finished || lived_long ? 0 : Min(self->failures + 1, MAX_BACKOFF_DOUBLINGS);
	self->not_before = 0;
	if (!finished)
	{
		self->due = now;
		self->not_before = TimestampTzPlusMilliseconds(now, FIRST_BACKOFF_MS << self->failures);
	}
	SpinLockRelease(&state->mutex);
	launcher_wake();
}

/* Checks for a hold under the mutex, so that whoever takes one later sees our pid. */
static bool
join_state(WorkerKind kind, Oid database)
{
	bool joined = false;

	for (int i = 0; i < directory_size() && !joined; i++)
	{
		state = directory_entry(i);
		self = &state->workers[kind];
		SpinLockAcquire(&state->mutex);
		joined = state->database == database && state->holds == 0 && self->pid == 0;
		if (joined)
		{
			self->pid = MyProcPid;
			self->latch = MyLatch;
			if (strcmp(self->last_error, NO_SLOT_ERROR) == 0)
				self->last_error[0] = '\0';
		}
		SpinLockRelease(&state->mutex);
	}
	my_worker_kind = kind;
	if (joined)
		on_shmem_exit(leave_state, 0);
	return joined;
}

/* What users set for their own sessions, in the file or for the database, must not reach us. */
static void
pin_settings(void)
{
	static const char *const settings[][2] = {
		{"search_path", "pg_catalog, pg_temp"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"role", "none"},
		{"exit_on_error", "off"},
		{"lock_timeout", "0"},
		{"transaction_timeout", "0"},
		{"jit", "off"},
		{"max_parallel_workers_per_gather", "0"},
		/* Capture waits for the standbys in our stead, before it confirms the slot. */
		{"synchronous_commit", "local"},
	};

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (GetConfigOption(settings[i][0], true, false))
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	}
	StartTransactionCommand();
	(void) encoder_pin_settings(true);
	CommitTransactionCommand();
}

/* Returns whether it is news. */
static bool
keep_error(const char *message)
{
	char text[sizeof(self->last_error)] = {0};
	bool is_new;

	memcpy(text, message, pg_mbcliplen(message, (int) strlen(message), sizeof(text) - 1));
	SpinLockAcquire(&state->mutex);
	is_new = strcmp(text, self->last_error) != 0;
	memcpy(self->last_error, text, sizeof(text));
	SpinLockRelease(&state->mutex);
	return is_new;
}

void
worker_set_error(const char *message)
{
	if (keep_error(message))
		ereport(WARNING, errmsg("%s: %s", MyBgworkerEntry->bgw_name, message));
}

/* Keeps the error for cdc.status, and logs it unless it is the same as the last time. */
static void
report_death(void)
{
	ErrorData *error;

	MemoryContextSwitchTo(TopMemoryContext);
	error = CopyErrorData();

	/* An error that ends another worker is the server's, such as a full disk, and no row's. */
	if (my_worker_kind == WORKER_CAPTURE && error->sqlerrcode != ERRCODE_QUERY_CANCELED)
		crashes_count_error();

	if (keep_error(error->message))
		EmitErrorReport();
}

/*
 * Workers know only this release's tables, so they leave an outdated extension
 * alone, and its slot holds the WAL. The update's commit asks for them again.
 */
static bool
waits_for_update(void)
{
	bool outdated;

	/* The request is taken up first, or one that the update makes meanwhile would be lost. */
	worker_accept_request();
	transaction_begin();
	outdated = extension_is_outdated();
	transaction_commit();
	if (outdated)
		ereport(LOG, errmsg("%s waits for %s", MyBgworkerEntry->bgw_name, UPDATE_STATEMENT));
	return outdated;
}

void
worker_handle_signals(void)
{
	/* The default handler raises FATAL on the spot, perhaps under a library's lock. */
	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();

	/* A new background worker ignores SIGHUP at first, which discards a reload since the fork. */
	ConfigReloadPending = true;
}

void
worker_run(WorkerKind kind, Oid database, void (*body)(void))
{
	static const char *const wait_events[WORKER_KINDS] pg_attribute_unused() = {
		"CdcPublisherMain", "CdcCaptureMain", "CdcTaskMain"};

	started_at = monotonic_now();
	worker_handle_signals();
	if (!join_state(kind, database))
		proc_exit(0);
	crash_watch_begin(state);
	malloc_keep_freed_blocks();

	PG_TRY();
	{
		BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
		pgstat_report_appname(MyBgworkerEntry->bgw_type);
		wait_event = cdc_wait_event_new(wait_events[kind]);
		worker_reload_settings();
		pin_settings();
		MemoryContextSwitchTo(TopMemoryContext);
		if (!waits_for_update())
			body();
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		report_death();
		proc_exit(1);
	}
	PG_END_TRY();

	worker_finish();
}

void
worker_finish(void)
{
	worker_runs_well();
	finished = true;
	proc_exit(0);
}

void
worker_accept_request(void)
{
	Instant now = monotonic_now();

	SpinLockAcquire(&state->mutex);
	if (self->due <= now)
		self->due = 0;
	SpinLockRelease(&state->mutex);
}

void
worker_runs_well(void)
{
	crashes_forget_if_past();
	if (self->last_error[0] == '\0' && self->failures == 0)
		return;
	SpinLockAcquire(&state->mutex);
	self->last_error[0] = '\0';
	self->failures = 0;
	SpinLockRelease(&state->mutex);
}

void
worker_sleep(Waiter *waiter)
{
	/* Capture's caches describe the past, and must not be refreshed from the present. */
	if (my_worker_kind != WORKER_CAPTURE)
	{
		MemoryContext caller = CurrentMemoryContext;
		long retry_ms;

		if (catchupInterruptPending)
			ProcessCatchupInterrupt();
		MemoryContextSwitchTo(caller);

		token_renew_all(waiter);

		/* Autovacuum of our tables depends on these counts. */
		retry_ms = pgstat_report_stat(false);
		if (retry_ms > 0)
			waiter_wake_in(waiter, retry_ms);
	}

	/* A wait for a lock or for I/O resets the latch, and may have swallowed a wake-up. */
	waiter_wake_in(waiter, LONGEST_SLEEP_MS);
	waiter_sleep(waiter, wait_event);
	worker_reload_settings();
}

bool
worker_reload_settings(void)
{
	if (!ConfigReloadPending)
		return false;
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	return true;
}
