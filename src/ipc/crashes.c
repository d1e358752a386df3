/*
 * crashes.c
 *		Counting a worker's crashes, so that it cannot restart the server for ever.
 *
 * Anyone may kill a worker at any time, so a kill adds to a run of crashes only
 * if the worker was at work and had got no further. A fault is no accident, and
 * also does if it comes soon after the last: what causes it may have no fixed
 * place, as a copied row has none among the changes.
 *
 * The postmaster takes no lock, since it works on memory that a crash has left
 * behind. Everyone else holds the database's mutex.
 */
#include "postgres.h"

#include "storage/shmem.h"
#include "utils/wait_event.h"

#include "ipc/crashes.h"

/* Care splits transactions, which one kill does not justify. */
#define CRASHES_BEFORE_CARE 2

/* Fewer could be chance: the kernel may kill a worker for memory that others took. */
#define DEATHS_BEFORE_PARKING 3

/* A write takes far longer than a row, so chance hits the same one more easily. */
#define PUBLISHER_KILLS_BEFORE_PARKING 5

/* Leaves the time to find a culprit first. */
#define CRASHES_BEFORE_HALT 8

/* A worker that has run for this long since its last crash has got over it. */
#define RECENT_MS (10 * 60 * 1000)

#define WAIT_CLASS_MASK 0xFF000000U

static bool
is_recent(const CrashRecord *record, TimestampTz now)
{
	return now < TimestampTzPlusMilliseconds(record->restarted_at, RECENT_MS);
}

static Killer *
find_killer(CrashRecord *record, int32 id)
{
	for (int i = 0; i < MAX_KILLERS; i++)
	{
		if (record->killers[i].suspect.id == id)
			return &record->killers[i];
	}
	return NULL;
}

static Killer *
least_suspected(CrashRecord *record)
{
	Killer *least = &record->killers[0];

	for (int i = 1; i < MAX_KILLERS; i++)
	{
		if (record->killers[i].deaths < least->deaths)
			least = &record->killers[i];
	}
	return least;
}

/* Returns whether this death makes it a culprit. */
static bool
blame(CrashRecord *record, Suspect suspect, bool at_any_place, int enough)
{
	Killer *killer;
	int deaths = 1;

	if (suspect.id == 0)
		return false;
	killer = find_killer(record, suspect.id);
	if (killer == NULL)
		killer = least_suspected(record);
	else if (at_any_place || suspect.place == killer->suspect.place)
		deaths += killer->deaths;
	*killer = (Killer){.suspect = suspect, .deaths = deaths, .is_culprit = deaths >= enough};
	return deaths == enough;
}

/* Capture's places are LSNs. It may run out of memory at another row of a transaction each time. */
static bool
got_no_further(const CrashRecord *record, WorkerKind kind, uint64 place)
{
	if (record->crashes == 0 || place == PLACE_NOWHERE || record->place == PLACE_NOWHERE)
		return false;
	if (kind == WORKER_CAPTURE && record->place != PLACE_START)
		return place <= record->place;
	return place == record->place;
}

/* A culprit stays one until it is parked. */
static void
end_run(CrashRecord *record)
{
	record->crashes = 0;
	for (int i = 0; i < MAX_KILLERS; i++)
	{
		if (!record->killers[i].is_culprit)
			record->killers[i] = (Killer){0};
	}
}

/* Waiting for a lock is no work. The crash may have spoilt the pointer. */
static Suspect
scene_of_death(const Trail *trail)
{
	if (trail->faulted)
		return trail->at_fault;
	if (ShmemAddrIsValid(trail->wait_event) &&
		(*trail->wait_event & WAIT_CLASS_MASK) == PG_WAIT_LOCK)
		return NO_SUSPECT;
	return trail->at.place == PLACE_NOWHERE ? trail->meanwhile : trail->at;
}

void
crashes_count(DatabaseState *state, WorkerKind kind)
{
	const Trail *trail = &state->trails[kind];
	CrashRecord *record = &state->crashes[kind];
	Suspect at = scene_of_death(trail);
	bool faults_again = trail->faulted && is_recent(record, GetCurrentTimestamp());
	int enough = kind == WORKER_PUBLISHER && !trail->faulted ? PUBLISHER_KILLS_BEFORE_PARKING :
															   DEATHS_BEFORE_PARKING;

	if (!trail->is_active)
		return;
	if (!got_no_further(record, kind, at.place))
	{
		if (!faults_again)
			end_run(record);
		record->place = at.place;
	}
	record->restarted_at = 0;
	if (!trail->faulted && at.place == PLACE_NOWHERE)
		return;

	record->crashes++;
	record->needs_care |= record->crashes >= CRASHES_BEFORE_CARE;

	/* A culprit's deaths count as one, so a fault that hits all alike parks only a few. */
	if (blame(record, at, faults_again, enough))
		record->crashes = Max(record->crashes - (enough - 1), 1);
	record->is_halted = record->crashes >= CRASHES_BEFORE_HALT;
}

/* Only the postmaster raises the count, or halts. */
bool
crashes_are_spoilt(const CrashRecord *record, const CrashRecord *carried)
{
	return record->crashes < 0 || record->crashes > carried->crashes ||
		   (record->is_halted && !carried->is_halted);
}

bool
crashes_are_on_record(const CrashRecord *record)
{
	bool any = record->crashes > 0;

	for (int i = 0; i < MAX_KILLERS; i++)
		any |= record->killers[i].deaths > 0;
	return any;
}

/* Timed from here and not from the crash, since recovery may take long. */
void
crashes_note_start(DatabaseState *state, WorkerKind kind)
{
	CrashRecord *record = &state->crashes[kind];
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&state->mutex);
	if (record->crashes > 0 && record->restarted_at == 0)
		record->restarted_at = now;
	SpinLockRelease(&state->mutex);
}

void
crashes_note_repeating(void)
{
	DatabaseState *state = my_database_state();
	CrashRecord *record = &state->crashes[my_worker_kind];
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&state->mutex);
	if (is_recent(record, now))
		record->restarted_at = now;
	SpinLockRelease(&state->mutex);
}

bool
worker_is_halted(DatabaseState *state, WorkerKind kind)
{
	bool is_halted;

	if (state == NULL)
		return false;
	SpinLockAcquire(&state->mutex);
	is_halted = state->crashes[kind].is_halted;
	SpinLockRelease(&state->mutex);
	return is_halted;
}

/* The count stays, so one more crash of the same run halts it again. */
void
crashes_allow_retry(DatabaseState *state)
{
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&state->mutex);
	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		if (!state->crashes[kind].is_halted)
			continue;
		state->crashes[kind].is_halted = false;
		state->workers[kind].last_error[0] = '\0';
		state->workers[kind].due = now;
	}
	SpinLockRelease(&state->mutex);
}

static CrashRecord *
lock_record(WorkerKind kind)
{
	DatabaseState *state = my_database_state();

	SpinLockAcquire(&state->mutex);
	return &state->crashes[kind];
}

static void
unlock_record(void)
{
	SpinLockRelease(&my_database_state()->mutex);
}

/* Only its start and capture's LSNs can come again, with a later start, once they are passed. */
void
crashes_note_running_well(void)
{
	CrashRecord *record = &my_database_state()->crashes[my_worker_kind];
	uint64 place = my_trail->at.place;

	/* While we live, nobody else writes or reads this field. */
	if (record->place == PLACE_START ||
		(my_worker_kind == WORKER_CAPTURE && place != PLACE_NOWHERE && place > record->place))
		record->place = PLACE_NOWHERE;
}

void
crashes_blame_error(void)
{
	(void) blame(lock_record(my_worker_kind), my_trail->at, false, DEATHS_BEFORE_PARKING);
	unlock_record();
}

bool
is_under_suspicion(WorkerKind kind, int32 id)
{
	TimestampTz now = GetCurrentTimestamp();
	CrashRecord *record = lock_record(kind);
	bool suspected = find_killer(record, id) != NULL && is_recent(record, now);

	unlock_record();
	return suspected;
}

bool
is_culprit(WorkerKind kind, int32 id, Killer *found)
{
	const Killer *killer = find_killer(lock_record(kind), id);
	bool guilty = killer && killer->is_culprit;

	if (guilty && found)
		*found = *killer;
	unlock_record();
	return guilty;
}

void
culprit_was_announced(WorkerKind kind, int32 id)
{
	Killer *killer = find_killer(lock_record(kind), id);

	if (killer)
		killer->was_announced = true;
	unlock_record();
}

void
culprit_forget(WorkerKind kind, int32 id)
{
	Killer *killer = find_killer(lock_record(kind), id);

	if (killer)
		*killer = (Killer){0};
	unlock_record();
}

bool
publisher_needs_care(void)
{
	bool needs_care = lock_record(WORKER_PUBLISHER)->needs_care;

	unlock_record();
	return needs_care;
}

void
publisher_is_past_crashes(void)
{
	lock_record(WORKER_PUBLISHER)->needs_care = false;
	unlock_record();
}
