/*
 * crashes.c
 *		Counting a worker's crashes, so that it cannot restart the server for ever.
 *
 * A running worker has a small file, which says so until it exits or is told to
 * quit. A file that still says so after a restart is that of a crashed worker.
 * The files are in pg_stat_tmp, which outlasts a restart and is left out of base
 * backups. They need not outlast the machine, so they are never synced.
 *
 * The launcher reads them before it starts the database's first worker. From
 * then on only the worker writes its file. The database's mutex guards CrashState.
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"

#include "base/settings.h"
#include "ipc/crashes.h"

/* Fewer could be chance: the kernel may kill a worker for memory that others took. */
#define MAX_TRIES 4

typedef struct CrashFile
{
	bool is_running;
	bool is_halted;
	int32 crashes;
	WorkItem in_hand; /* kept up only during the last try */
} CrashFile;

bool is_last_try;
WorkItem work_in_hand;

/* In a worker. */
static DatabaseState *my_state;
static CrashFile my_file;
static int my_descriptor = -1;

static void
file_path(char *path, const DatabaseState *state, WorkerKind kind)
{
	snprintf(path, MAXPGPATH, PG_STAT_TMP_DIR "/cdc_%u_%s", state->database,
			 worker_kind_names[kind]);
}

/* Safe in a signal handler. */
static bool
write_file(int descriptor, const CrashFile *file)
{
	return pwrite(descriptor, file, sizeof(CrashFile), 0) == sizeof(CrashFile);
}

/* Delivery matters more than the count, so a full disk stops nothing. */
static void
report_write_failure(const char *path)
{
	ereport(LOG, errcode_for_file_access(), errmsg("could not write file \"%s\": %m", path));
}

/*
 * A fault that hits every item alike would stop them all, one by one. So after
 * as many crashes again, it is the worker that is halted.
 */
static CrashState
read_crash_file(const char *path)
{
	int descriptor = OpenTransientFile(path, O_RDWR | PG_BINARY);
	CrashState loaded = {.window_start = monotonic_now()};
	CrashFile file;

	if (descriptor < 0)
		return loaded;
	if (read(descriptor, &file, sizeof(file)) != sizeof(file))
		file = (CrashFile){0};
	if (file.is_running)
	{
		file.is_running = false;
		file.crashes++;
		if (file.crashes >= MAX_TRIES && file.crashes < 2 * MAX_TRIES && file.in_hand.id != 0)
			loaded.cause = file.in_hand;
		else
			file.is_halted = file.crashes >= MAX_TRIES;
		if (!write_file(descriptor, &file))
			report_write_failure(path);
	}
	CloseTransientFile(descriptor);

	loaded.crashes = file.crashes;
	loaded.is_halted = file.is_halted;
	return loaded;
}

void
crashes_load(DatabaseState *state)
{
	if (state->crashes_are_loaded)
		return;
	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		char path[MAXPGPATH];
		CrashState loaded;

		file_path(path, state, kind);
		loaded = read_crash_file(path);
		SpinLockAcquire(&state->mutex);
		state->crashes[kind] = loaded;
		SpinLockRelease(&state->mutex);
	}
	state->crashes_are_loaded = true;
}

static CrashState
crash_state(DatabaseState *state, WorkerKind kind)
{
	CrashState copy;

	SpinLockAcquire(&state->mutex);
	copy = state->crashes[kind];
	SpinLockRelease(&state->mutex);
	return copy;
}

bool
worker_is_halted(DatabaseState *state, WorkerKind kind)
{
	return state && crash_state(state, kind).is_halted;
}

/* The count stays, so one more crash halts it again. */
void
crashes_allow_retry(DatabaseState *state)
{
	Instant now = monotonic_now();

	SpinLockAcquire(&state->mutex);
	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		if (!state->crashes[kind].is_halted)
			continue;
		state->crashes[kind].is_halted = false;
		state->crashes[kind].window_start = now;
		state->workers[kind].last_error[0] = '\0';
		state->workers[kind].due = now;
	}
	SpinLockRelease(&state->mutex);
}

/* SIGQUIT means that another process has crashed, or that the server is stopped at once. */
static void
handle_quit(SIGNAL_ARGS)
{
	my_file.is_running = false;
	(void) write_file(my_descriptor, &my_file);
	SignalHandlerForCrashExit(postgres_signal_arg);
}

void
crash_watch_begin(DatabaseState *state)
{
	char path[MAXPGPATH];

	my_state = state;
	my_file.crashes = crash_state(state, my_worker_kind).crashes;
	my_file.is_running = true;
	is_last_try = my_file.crashes >= MAX_TRIES - 1;

	file_path(path, state, my_worker_kind);
	ReserveExternalFD();
	my_descriptor = BasicOpenFile(path, O_WRONLY | O_CREAT | PG_BINARY);
	pqsignal(SIGQUIT, handle_quit);
	if (my_descriptor < 0 || !write_file(my_descriptor, &my_file))
		report_write_failure(path);
}

void
crash_watch_end(void)
{
	char path[MAXPGPATH];

	my_file.is_running = false;
	file_path(path, my_state, my_worker_kind);
	if (my_file.crashes == 0)
		(void) unlink(path);
	else
		(void) write_file(my_descriptor, &my_file);
}

void
crashes_forget_if_past(void)
{
	if (likely(my_file.crashes == 0) ||
		!TimestampDifferenceExceeds(crash_state(my_state, my_worker_kind).window_start,
									monotonic_now(), cdc_crash_window))
		return;

	SpinLockAcquire(&my_state->mutex);
	my_state->crashes[my_worker_kind].crashes = 0;
	SpinLockRelease(&my_state->mutex);
	my_file = (CrashFile){.is_running = true};
	is_last_try = false;
	(void) write_file(my_descriptor, &my_file);
}

void
crash_window_restart(void)
{
	Instant now = monotonic_now();

	SpinLockAcquire(&my_state->mutex);
	my_state->crashes[my_worker_kind].window_start = now;
	SpinLockRelease(&my_state->mutex);
}

/* An error is cheap to repeat and may pass, so only errors at the same record add up. */
void
crashes_count_error(void)
{
	CrashState *mine = &my_state->crashes[my_worker_kind];

	if (work_in_hand.id == 0)
		return;
	SpinLockAcquire(&my_state->mutex);
	if (mine->error_item.id != work_in_hand.id || mine->error_item.record != work_in_hand.record)
		mine->errors = 0;
	mine->error_item = work_in_hand;
	if (++mine->errors >= MAX_TRIES)
		mine->cause = work_in_hand;
	SpinLockRelease(&my_state->mutex);
}

void
work_write_note(void)
{
	WorkItem item = work_in_hand;

	if (item.id == my_file.in_hand.id && item.record == my_file.in_hand.record)
		return;
	my_file.in_hand = item;
	(void) write_file(my_descriptor, &my_file);
}

bool
is_crash_cause(WorkerKind kind, int32 id, uint64 *record)
{
	WorkItem cause = crash_state(my_state, kind).cause;

	if (record)
		*record = cause.record;
	return cause.id == id;
}

void
crash_cause_forget(WorkerKind kind, int32 id)
{
	SpinLockAcquire(&my_state->mutex);
	if (my_state->crashes[kind].cause.id == id)
		my_state->crashes[kind].cause.id = 0;
	SpinLockRelease(&my_state->mutex);
}
