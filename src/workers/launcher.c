/*
 * launcher.c
 *		Starts the workers of each database when they are due.
 *
 * The launcher cannot see into a database. At its start it sends a publisher to
 * each, which leaves again if there is nothing to do. Later, commits tell it. On a
 * standby none do, so there it sends one now and then.
 *
 * A publisher is of no use without its capture. So publishers start one at a time,
 * each after the last one's capture, and one whose capture finds no slot gives up its own.
 */
#include "postgres.h"

#include <signal.h>

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "catalog/instance.h"
#include "catalog/sql.h"
#include "catalog/standby_mark.h"
#include "ipc/crashes.h"
#include "ipc/directory.h"
#include "workers/worker.h"

#define RETRY_MS 1000
#define PAIR_RETRY_MS 10000
#define STANDBY_VISIT_MS 10000
#define PROMOTION_POLL_MS 200

/* How long a publisher that has not yet asked for its capture keeps others from starting. */
#define PAIRING_MS 2000

typedef struct Database
{
	Oid oid;
	NameData name;
} Database;

/* For each entry of the directory, the workers that we started and have not seen stop. */
static BackgroundWorkerHandle *(*handles)[WORKER_KINDS];

/* For each entry, when to try again after it has found no room for both workers. */
static Instant *pair_retry_at;

/* The databases that no publisher has looked at yet. */
static List *unvisited;

/* The entry whose publisher was started last, until it has its capture or has left. */
static int pairing = -1;
static Instant pairing_until;

/* Templates and closed databases are left alone, unless they have a slot, which would pin WAL. */
static bool
takes_workers(Form_pg_database form)
{
	if (database_is_invalid_form(form))
		return false;
	return (form->datallowconn && !form->datistemplate) || own_slots(form->oid) != NIL;
}

static List *
list_databases(void)
{
	List *databases = NIL;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	transaction_begin();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);
		Database *database;

		if (!takes_workers(form))
			continue;
		database = palloc(sizeof(Database));
		*database = (Database){form->oid, form->datname};
		databases = lappend(databases, database);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	transaction_commit();
	return databases;
}

static const char *
database_name(Oid oid)
{
	ListCell *cell;

	foreach (cell, list_databases())
	{
		Database *database = lfirst(cell);

		if (database->oid == oid)
			return NameStr(database->name);
	}
	return NULL;
}

static void
plan_visits(void)
{
	List *databases = list_databases();
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	ListCell *cell;

	foreach (cell, databases)
		unvisited = list_append_unique_oid(unvisited, ((Database *) lfirst(cell))->oid);
	MemoryContextSwitchTo(caller);
}

/* Leaves half of the directory to the databases that commits ask for. */
static void
request_visits(void)
{
	int taken = 0;

	for (int i = 0; i < directory_size(); i++)
		taken += OidIsValid(directory_entry(i)->database);
	while (unvisited != NIL && taken++ < directory_size() / 2 + 1 &&
		   directory_request(linitial_oid(unvisited)))
		unvisited = list_delete_first(unvisited);
	directory_set_unvisited(list_length(unvisited));
}

static BackgroundWorker
describe_worker(const char *kind)
{
	BackgroundWorker worker = {.bgw_flags =
								   BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
							   .bgw_start_time = BgWorkerStart_ConsistentState,
							   .bgw_restart_time = BGW_NEVER_RESTART,
							   .bgw_library_name = "cdc"};

	snprintf(worker.bgw_function_name, BGW_MAXLEN, "cdc_%s_main", kind);
	snprintf(worker.bgw_type, BGW_MAXLEN, "cdc %s", kind);
	strlcpy(worker.bgw_name, worker.bgw_type, BGW_MAXLEN);
	return worker;
}

static void
cancel_request(DatabaseState *state, WorkerKind kind)
{
	SpinLockAcquire(&state->mutex);
	state->workers[kind].due = 0;
	SpinLockRelease(&state->mutex);
}

/* The request stands until the worker accepts it, so one that never gets to run is retried. */
static void
delay_next_start(DatabaseState *state, WorkerKind kind, Instant until)
{
	SpinLockAcquire(&state->mutex);
	state->workers[kind].not_before = until;
	SpinLockRelease(&state->mutex);
}

/* Returns whether that is news. */
static bool
set_last_error(DatabaseState *state, WorkerKind kind, const char *text)
{
	WorkerState *worker = &state->workers[kind];
	bool is_new;

	SpinLockAcquire(&state->mutex);
	is_new = strcmp(worker->last_error, text) != 0;
	strlcpy(worker->last_error, text, sizeof(worker->last_error));
	SpinLockRelease(&state->mutex);
	return is_new;
}

static void
report_no_slot(DatabaseState *state, WorkerKind kind, const char *database)
{
	if (set_last_error(state, kind, NO_SLOT_ERROR))
		ereport(LOG, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("cdc %s for database \"%s\" waits for a background worker slot",
					   worker_kind_names[kind], database),
				errhint("If this lasts, raise max_worker_processes: a database needs up to 3."));
}

static void
stop_worker(int index, WorkerKind kind)
{
	pid_t pid = worker_state(directory_entry(index), kind).pid;

	if (handles[index][kind])
		TerminateBackgroundWorker(handles[index][kind]);
	else if (pid != 0)
		(void) kill(pid, SIGTERM);
}

/* Its task would take the room that the next pair needs. */
static void
give_up_pair(int index)
{
	stop_worker(index, WORKER_PUBLISHER);
	cancel_request(directory_entry(index), WORKER_CAPTURE);
	cancel_request(directory_entry(index), WORKER_TASK);
	pair_retry_at[index] = monotonic_after(PAIR_RETRY_MS);
}

static void
start_worker(int index, WorkerKind kind, Waiter *waiter)
{
	DatabaseState *state = directory_entry(index);
	const char *database = database_name(state->database);
	BackgroundWorker worker = describe_worker(worker_kind_names[kind]);
	MemoryContext caller;

	if (database == NULL)
	{
		cancel_request(state, kind);
		return;
	}
	snprintf(worker.bgw_name, BGW_MAXLEN, "cdc %s for %s", worker_kind_names[kind], database);
	worker.bgw_main_arg = ObjectIdGetDatum(state->database);
	worker.bgw_notify_pid = MyProcPid;

	delay_next_start(state, kind, monotonic_after(RETRY_MS));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	if (!RegisterDynamicBackgroundWorker(&worker, &handles[index][kind]))
	{
		handles[index][kind] = NULL;
		delay_next_start(state, kind, 0);
		report_no_slot(state, kind, database);
		waiter_wake_in(waiter, RETRY_MS);
		if (kind == WORKER_CAPTURE)
			give_up_pair(index);
	}
	else if (kind == WORKER_PUBLISHER)
	{
		pairing = index;
		pairing_until = monotonic_after(PAIRING_MS);
	}
	MemoryContextSwitchTo(caller);
}

/* A worker of an earlier launcher has a pid and no handle; one that is starting, the reverse. */
static bool
is_running(int index, WorkerKind kind)
{
	BackgroundWorkerHandle **handle = &handles[index][kind];
	pid_t pid;

	if (*handle && GetBackgroundWorkerPid(*handle, &pid) == BGWH_STOPPED)
	{
		pfree(*handle);
		*handle = NULL;
	}
	return *handle != NULL || worker_state(directory_entry(index), kind).pid != 0;
}

static void
start_if_due(int index, WorkerKind kind, Waiter *waiter)
{
	WorkerState worker = worker_state(directory_entry(index), kind);
	Instant start_at = Max(worker.due, worker.not_before);

	if (worker.due == 0)
		return;
	if (kind == WORKER_PUBLISHER)
		start_at = Max(start_at, pair_retry_at[index]);
	if (kind != WORKER_CAPTURE && pairing >= 0 && (kind == WORKER_PUBLISHER || pairing != index))
		start_at = Max(start_at, pairing_until);
	if (start_at > monotonic_now())
		waiter_wake_at(waiter, start_at);
	else
		start_worker(index, kind, waiter);
}

static void
report_halt(DatabaseState *state, WorkerKind kind)
{
	const char *database;

	if (!set_last_error(state, kind, HALTED_ERROR) || !(database = database_name(state->database)))
		return;
	ereport(
		WARNING,
		errmsg("cdc %s for database \"%s\" crashed again and again, and is no longer started",
			   worker_kind_names[kind], database),
		kind != WORKER_TASK ? errdetail("The database's replication slot holds WAL meanwhile.") : 0,
		errhint("Fix the cause, and call pg_reload_conf() to try again."));
}

/* It is the publisher that asks for the task worker, but consumers and replicas can do without. */
static void
pass_request_to_task(DatabaseState *state)
{
	Instant due;
	Latch *task;

	SpinLockAcquire(&state->mutex);
	due = state->crashes[WORKER_PUBLISHER].is_halted ? state->workers[WORKER_PUBLISHER].due : 0;
	if (due != 0)
	{
		state->workers[WORKER_PUBLISHER].due = 0;
		state->workers[WORKER_TASK].due = due;
	}
	task = state->workers[WORKER_TASK].latch;
	SpinLockRelease(&state->mutex);
	if (due != 0 && task)
		SetLatch(task);
}

static void
retry_halted_workers(void)
{
	for (int i = 0; i < directory_size(); i++)
		crashes_allow_retry(directory_entry(i));
}

static void
supervise(int index, Waiter *waiter)
{
	DatabaseState *state = directory_entry(index);
	bool running[WORKER_KINDS];
	bool any_running = false;

	crashes_load(state);
	for (int kind = 0; kind < WORKER_KINDS; kind++)
		running[kind] = is_running(index, kind);

	/* Capture runs only under the publisher that checked the slot and asked for it. */
	if (!running[WORKER_PUBLISHER])
	{
		cancel_request(state, WORKER_CAPTURE);
		stop_worker(index, WORKER_CAPTURE);
		pass_request_to_task(state);
	}

	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		bool blocked = state->holds > 0 || (kind == WORKER_PUBLISHER && running[WORKER_CAPTURE]);

		if (!cdc_enabled)
			stop_worker(index, kind);
		else if (worker_is_halted(state, kind))
			report_halt(state, kind);
		else if (!running[kind] && !blocked)
			start_if_due(index, kind, waiter);
		any_running |= is_running(index, kind);
	}
	if (!any_running)
		directory_leave(state);
	if (!OidIsValid(state->database))
		pair_retry_at[index] = 0;
}

/* Visits all databases now and then during recovery, and once after it. */
static void
follow_recovery(Waiter *waiter)
{
	static bool must_visit = true;
	static Instant next_visit;
	static XLogRecPtr visited_at;

	if (!RecoveryInProgress())
	{
		if (must_visit)
			plan_visits();
		must_visit = false;
		return;
	}
	waiter_wake_in(waiter, PROMOTION_POLL_MS);
	if (monotonic_now() < next_visit)
		return;
	next_visit = monotonic_after(STANDBY_VISIT_MS);
	standby_mark_renew();
	if (GetXLogReplayRecPtr(NULL) != visited_at)
		plan_visits();
	visited_at = GetXLogReplayRecPtr(NULL);
}

static void
supervise_all(Waiter *waiter)
{
	if (pairing >= 0 && (!is_running(pairing, WORKER_PUBLISHER) ||
						 is_running(pairing, WORKER_CAPTURE) || RecoveryInProgress()))
		pairing = -1;
	for (int i = 0; i < directory_size(); i++)
	{
		if (OidIsValid(directory_entry(i)->database))
			supervise(i, waiter);
	}
}

static void
forget_launcher(int code, Datum arg)
{
	launcher_announce(NULL);
}

void
cdc_launcher_main(Datum arg)
{
	MemoryContext round =
		AllocSetContextCreate(TopMemoryContext, "cdc round", ALLOCSET_SMALL_SIZES);
	uint32 wait_event;

	worker_handle_signals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	worker_reload_settings();
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	wait_event = cdc_wait_event_new("CdcLauncherMain");
	handles = MemoryContextAllocZero(TopMemoryContext, directory_size() * sizeof(*handles));
	pair_retry_at = MemoryContextAllocZero(TopMemoryContext, directory_size() * sizeof(Instant));
	on_shmem_exit(forget_launcher, 0);
	launcher_announce(MyLatch);

	MemoryContextSwitchTo(round);
	for (;;)
	{
		Waiter waiter = {0};

		if (directory_overflowed())
			plan_visits();
		follow_recovery(&waiter);
		supervise_all(&waiter);
		request_visits();

		waiter_sleep(&waiter, wait_event);
		if (worker_reload_settings())
			retry_halted_workers();
		MemoryContextReset(round);
	}
}

void
launcher_init(void)
{
	BackgroundWorker launcher = describe_worker("launcher");

	launcher.bgw_restart_time = 1;
	if (!IsBinaryUpgrade)
		RegisterBackgroundWorker(&launcher);
}
