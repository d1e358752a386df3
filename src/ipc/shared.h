/*
 * shared.h
 *		What the workers of one database and its backends know of each other.
 */
#ifndef CDC_SHARED_H
#define CDC_SHARED_H

#include "access/xlogdefs.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/dsm.h"
#include "storage/latch.h"
#include "storage/spin.h"

#include "base/clock.h"

typedef enum WorkerKind
{
	WORKER_PUBLISHER,
	WORKER_CAPTURE,
	WORKER_TASK
} WorkerKind;

#define WORKER_KINDS (WORKER_TASK + 1)

extern const char *const worker_kind_names[WORKER_KINDS];

typedef struct WorkerState
{
	pid_t pid; /* 0 while it is not running */
	Latch *latch;
	Instant due;		/* when the launcher is to start it; 0 for never */
	Instant not_before; /* the back-off after a failure */
	int failures;
	dsm_handle queue;	  /* a queue that it has made, until the other end takes it */
	char waiting_on[160]; /* "idle" when it has nothing to do, "" while it works */
	TimestampTz waiting_since;
	char last_error[256]; /* why it last died or could not start; cleared once it runs well */
} WorkerState;

/* What a worker has in hand. */
typedef struct WorkItem
{
	int32 id;	   /* of a topic, consumer or replica; 0 for none */
	uint64 record; /* tells one of its records or rows from the others */
} WorkItem;

#define NO_RECORD PG_UINT64_MAX

/* A worker's recent crashes; see crashes.c. */
typedef struct CrashState
{
	int crashes;
	Instant window_start; /* of cdc.crash_window */
	bool is_halted;
	WorkItem cause; /* what is yet to be stopped */

	/* Errors in a row that ended the worker at one item. */
	WorkItem error_item;
	int errors;
} CrashState;

typedef struct DatabaseState
{
	Oid database; /* InvalidOid in a free entry */

	slock_t mutex; /* guards the fields down to the atomics */
	WorkerState workers[WORKER_KINDS];
	int holds;				  /* commands that need the workers to stay away */
	XLogRecPtr confirm_lsn;	  /* capture may confirm the slot up to here ... */
	XLogRecPtr confirm_after; /* ... once WAL up to here is on the required standbys */
	CrashState crashes[WORKER_KINDS];
	bool crashes_are_loaded;

	pg_atomic_uint64 config_generation; /* raised by each commit that changes configuration */
	pg_atomic_uint64 config_applied;	/* the generation that the publisher acts on */
	pg_atomic_uint64 commit_lsn;		/* end of the latest commit that is not our own */
	pg_atomic_uint64 decoded_lsn;		/* captured commits before it are queued and visible */
	pg_atomic_uint64 oldest_undecoded;	/* while that is behind: no later commit is older */
	pg_atomic_uint64 handled_lsn;		/* captured commits before it are delivered or bucketed */
	pg_atomic_uint64 oldest_unhandled;	/* commit time of the oldest that is not, or 0 */
	pg_atomic_uint64 flush_lsn;			/* a backend waits for handled_lsn to pass it */
	pg_atomic_uint32 capture_sleeps;	/* whether a commit must wake capture */
	pg_atomic_uint32 storage_changed;	/* since storage_turn() last looked */
	pg_atomic_uint64 storage_writes;	/* counts those changes, for replicas */
	pg_atomic_uint64 replica_flush;		/* when a backend last asked the replicas to catch up */

	ConditionVariable progress; /* broadcast when a worker has got further */
} DatabaseState;

/* Whether the library was preloaded. Without that, no database has a state. */
extern bool shared_is_loaded(void);

/* The state of the current database, or NULL if the launcher does not look after it. */
extern DatabaseState *my_database_state(void);

/* A consistent copy of a worker's state. Zeroed if "state" is NULL. */
extern WorkerState worker_state(DatabaseState *state, WorkerKind kind);

/* Sets the latch of the current database's worker, if it runs. */
extern void worker_wake(WorkerKind kind);

/* Has the launcher start the current database's worker by then, if it does not run. */
extern void worker_request(WorkerKind kind, Instant due);

/* For a worker: which one it is. */
extern WorkerKind my_worker_kind;

/* For a worker: says what it waits on, in cdc.status. */
extern void worker_report_wait(const char *format, ...) pg_attribute_printf(1, 2);

/* For a worker: whether the configuration has changed since "seen", which it updates. */
extern bool config_has_changed(uint64 *seen);

/* For a worker: has all of them read the configuration again. */
extern void config_changed_now(void);

/* Raises one of the LSNs or times above, which never go back. Returns whether it moved. */
extern bool advance_lsn(pg_atomic_uint64 *lsn, XLogRecPtr to);

/* For a worker: wakes the backends in wait_for_progress(). */
extern void announce_progress(void);

/*
 * Sleeps until a worker of this database gets further, or briefly. Returns
 * false once the deadline has passed. Recheck the condition after each call.
 */
extern bool wait_for_progress(Instant deadline);

/*
 * Makes the workers read the configuration again, and starts them if need be,
 * when the current transaction commits. Triggers on the configuration tables
 * call this, so a restore is noticed too.
 */
extern void config_changed_at_commit(void);

/*
 * Marks the present end of WAL and hurries the workers there. Everything that
 * has committed is delivered or bucketed once handled_lsn reaches the result.
 */
extern XLogRecPtr request_flush(void);

#endif
