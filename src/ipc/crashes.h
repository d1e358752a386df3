/*
 * crashes.h
 *		Counting a worker's crashes, so that it cannot restart the server for ever.
 */
#ifndef CDC_CRASHES_H
#define CDC_CRASHES_H

#include "ipc/shared.h"

/* The last_error of a worker that is halted. */
#define HALTED_ERROR \
	"it crashed again and again, and is no longer started; see the server's log, mend the cause " \
	"and call pg_reload_conf()"

/* For the postmaster, after a crash: counts it if the worker's trail shows that it was its own. */
extern void crashes_count(DatabaseState *state, WorkerKind kind);

/* Whether the crash has overwritten the record, which was "carried" over the one before. */
extern bool crashes_are_spoilt(const CrashRecord *record, const CrashRecord *carried);

/* Whether the record has anything to carry over a crash. */
extern bool crashes_are_on_record(const CrashRecord *record);

/* For a worker that starts. */
extern void crashes_note_start(DatabaseState *state, WorkerKind kind);

/* For one whose work begins anew after each crash, so that its time shows no recovery. */
extern void crashes_note_repeating(void);

/* For a worker that has caught up, or finished a round. */
extern void crashes_note_running_well(void);

/* For a worker that an error ends: counts that against its suspect, though not as a crash. */
extern void crashes_blame_error(void);

/* Whether the worker is no longer to be started. False if "state" is NULL. */
extern bool worker_is_halted(DatabaseState *state, WorkerKind kind);

/* Gives each halted worker one more try. The launcher must be woken. */
extern void crashes_allow_retry(DatabaseState *state);

/* The rest is about the current database. */

/* Whether the worker has crashed of late while it worked on this. */
extern bool is_under_suspicion(WorkerKind kind, int32 id);

/* Whether this has killed the worker often enough to be parked. "found" may be NULL. */
extern bool is_culprit(WorkerKind kind, int32 id, Killer *found);

/* Records that its parking has been logged. */
extern void culprit_was_announced(WorkerKind kind, int32 id);

/* Forgets its deaths, once its parking has committed. */
extern void culprit_forget(WorkerKind kind, int32 id);

/* Whether the publisher has crashed repeatedly, and has not got past that since. */
extern bool publisher_needs_care(void);
extern void publisher_is_past_crashes(void);

#endif
