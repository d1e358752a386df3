/*
 * crashes.h
 *		Counting a worker's crashes, so that it cannot restart the server for ever.
 *
 * Before its last try a worker notes what it has in hand. If it crashes again,
 * that changelog, consumer or replica is stopped. With nothing in hand, the
 * worker itself is halted.
 */
#ifndef CDC_CRASHES_H
#define CDC_CRASHES_H

#include "ipc/shared.h"

/* The last_error of a worker that is halted. */
#define HALTED_ERROR \
	"it crashed again and again, and is no longer started; see the server's log, fix the cause " \
	"and call pg_reload_conf()"

/* For the launcher: counts the crashes that the database's files show. Only the first call does. */
extern void crashes_load(DatabaseState *state);

/* Whether the worker is no longer to be started. False if "state" is NULL. */
extern bool worker_is_halted(DatabaseState *state, WorkerKind kind);

/* Gives each halted worker one more try. The launcher must be woken. */
extern void crashes_allow_retry(DatabaseState *state);

/* For a worker: from the first call to the second, its death counts as a crash. */
extern void crash_watch_begin(DatabaseState *state);
extern void crash_watch_end(void);

/* For a worker that has nothing to do: forgets its crashes once cdc.crash_window has passed. */
extern void crashes_forget_if_past(void);

/* Starts that window again, for work that begins anew after each crash. */
extern void crash_window_restart(void);

/* For a worker that an error ends: counts that against the item in hand, if there is one. */
extern void crashes_count_error(void);

/* Whether this is the worker's last try. It should then work on one item at a time. */
extern bool is_last_try;

/* The rest has no effect outside a worker. */
extern WorkItem work_in_hand;
extern void work_write_note(void);

/* Notes the topic, consumer or replica that is worked on, until work_end(). */
static inline void
work_begin(int32 id, uint64 record)
{
	work_in_hand = (WorkItem){id, record};
	if (unlikely(is_last_try))
		work_write_note();
}

static inline void
work_end(void)
{
	work_begin(0, NO_RECORD);
}

/* Whether this has crashed the current database's worker, and is to be stopped. */
extern bool is_crash_cause(WorkerKind kind, int32 id, uint64 *record);

/* Call it once the stop has committed. */
extern void crash_cause_forget(WorkerKind kind, int32 id);

#endif
