/*
 * copy.c
 *		The task worker's copies: which there are, and whose turn it is.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "catalog/sql.h"
#include "copy/chunk.h"
#include "copy/copy.h"
#include "copy/repair.h"
#include "copy/rows.h"

#define TURN_MS 20

/* Changes that have overtaken one chunk are likely to overtake the next few. */
#define CHUNKS_LOCKED_AFTER_CONTENTION 8

static CopyLink *publisher;
static List *jobs; /* the one that has waited longest comes first */
static bool sweep_is_due;

static void
add_job(const CopyNotice *offer)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	CopyJob *job = palloc(sizeof(CopyJob));

	*job = (CopyJob){
		.topic_id = offer->topic_id,
		.session = offer->session,
		.source = offer->source,
		.state = offer->state,
		.chunks_to_lock = offer->contended ? CHUNKS_LOCKED_AFTER_CONTENTION : 0,
		.started_at = monotonic_now(),

	};
	jobs = lappend(jobs, job);
	MemoryContextSwitchTo(caller);
}

static void
remove_job(CopyJob *job)
{
	copy_release_snapshot(job);
	repair_forget(job);
	cursor_assign(&job->cursor, &(CopyCursor){0}, TopMemoryContext);
	jobs = list_delete_ptr(jobs, job);
	pfree(job);
	sweep_is_due = true;
}

static void
note_delivery(CopyJob *job, const CopyState *state)
{
	job->chunks_in_flight--;
	memmove(job->in_flight, job->in_flight + 1, sizeof(Size) * job->chunks_in_flight);
	if (state->complete)
		job->phase = PHASE_OVER;
}

static void
take_notice(const CopyNotice *notice)
{
	ListCell *cell;

	if (notice->kind == COPY_OFFERED)
	{
		add_job(notice);
		return;
	}
	foreach (cell, jobs)
	{
		CopyJob *job = lfirst(cell);

		if (job->session != notice->session)
			continue;
		if (notice->kind == COPY_DELIVERED)
			note_delivery(job, &notice->state);
		else
			remove_job(job);
		return;
	}
}

static void
hang_up(void)
{
	while (jobs != NIL)
		remove_job(llast(jobs));
	copy_link_close(publisher);
	publisher = NULL;
}

static void
read_notices(void)
{
	CopyNotice notice;

	while (publisher || (publisher = copy_link_attach()))
	{
		shm_mq_result result = copy_link_receive(publisher, &notice, sizeof(notice), NULL);

		if (result == SHM_MQ_WOULD_BLOCK)
			return;
		if (result == SHM_MQ_SUCCESS)
			take_notice(&notice);
		else
			hang_up();
	}
}

/* All copies together take at most half of the publisher's memory. */
static bool
publisher_has_room(void)
{
	Size bytes = 0;
	ListCell *cell;

	foreach (cell, jobs)
	{
		const CopyJob *job = lfirst(cell);

		for (int i = 0; i < job->chunks_in_flight; i++)
			bytes += job->in_flight[i];
	}
	return bytes < 8 * chunk_max_bytes();
}

/* Moves the first job that can send a chunk to the back of the line, and returns it. */
static CopyJob *
pick_job(Waiter *waiter, Instant now)
{
	ListCell *cell;

	if (!publisher_has_room())
		return NULL;
	foreach (cell, jobs)
	{
		CopyJob *job = lfirst(cell);
		int most = job->awaits_delivery ? 1 : MAX_CHUNKS_IN_FLIGHT;

		if (job->phase == PHASE_OVER || job->chunks_in_flight >= most)
			continue;
		if (job->not_before > now)
		{
			waiter_wake_at(waiter, job->not_before);
			continue;
		}
		memmove(cell, cell + 1,
				sizeof(ListCell) * (list_length(jobs) - foreach_current_index(cell) - 1));
		llast(jobs) = job;
		return job;
	}
	return NULL;
}

static void
report_obstacle(Turn *turn)
{
	ListCell *cell;

	foreach (cell, jobs)
	{
		const CopyJob *job = lfirst(cell);

		if (job->failures > 0)
		{
			turn->obstacle = psprintf("a copy: %s", job->obstacle);
			return;
		}
	}
}

static void
sweep(void *arg)
{
	cursors_sweep();
}

void
copy_turn(Turn *turn)
{
	Instant now = monotonic_now();
	Instant end = TimestampTzPlusMilliseconds(now, TURN_MS);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "cdc chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	CopyJob *job;

	read_notices();
	while (now < end && (job = pick_job(&turn->waiter, now)))
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(scratch);
		if (!copy_next_chunk(job, publisher))
			hang_up();
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);

		/* Another turn follows, which also makes up for a wake-up that a wait has used up. */
		waiter_wake_in(&turn->waiter, 0);
		read_notices();
		now = monotonic_now();
	}

	sweep_is_due |= turn->config_changed;
	if (jobs == NIL && sweep_is_due)
		sweep_is_due = transaction_try(sweep, NULL) != NULL;
	report_obstacle(turn);
	turn->has_jobs |= publisher != NULL;
}
