/*
 * stream_job.c
 *		Applying the topics of a stream together, so that source transactions stay whole.
 *
 * A source transaction reaches all of its topics in one write, and after all earlier ones. So
 * all topics are read twice: what has committed up to the last transaction that the first look
 * saw is complete after the second. One transaction of ours then applies it, or a part that
 * ends where one of the source does.
 *
 * Nobody sees the order within that, unless triggers run. So without them the tables are
 * taken one after the other, which keeps each one's bulk inserts.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "consume/origin.h"
#include "consume/stream_job.h"
#include "consume/stream_tables.h"
#include "definition/partition_tree.h"
#include "ipc/crashes.h"
#include "ipc/shared.h"
#include "log/kind.h"

/* How long a stream behind a gateway is left alone when it has nothing new. */
#define POLL_INTERVAL_MS 100

/* How much of the source's WAL is applied before the first look at whether to commit. */
#define FIRST_SLICE_BYTES (UINT64CONST(256) * 1024)

struct StreamJob
{
	int32 id;
	List *members;		  /* of ConsumerJob */
	const char *obstacle; /* why all wait, or NULL */
	int64 buffered;

	int looks;		  /* that have begun since the last transaction */
	int next_look;	  /* the member whose turn it is */
	XLogRecPtr seen;  /* the last source transaction at the first look */
	XLogRecPtr limit; /* the next transaction stops before this, after an error in it */
	Instant look_at;
};

/* One transaction of a stream job. */
typedef struct StreamStep
{
	StreamJob *stream;
	Step *steps; /* one for each member */
	Step *current;
	XLogRecPtr first; /* the first source transaction that it applies, or NO_LSN */
	bool is_waiting;  /* for a topic or a consumer, before it has applied anything */
} StreamStep;

#define foreach_step(step, run) \
	for (Step *step = (run)->steps; step < (run)->steps + list_length((run)->stream->members); \
		 step++)

StreamJob *
stream_job_for(List **streams, const Consumer *consumer)
{
	TopicRef ref = consumer_topic_ref(consumer);
	StreamJob *stream;
	ListCell *cell;

	if (consumer->stream_consumer_id == 0 || log_kind(ref.gateway)->has_partition_lag)
		return NULL;
	foreach (cell, *streams)
		if (((StreamJob *) lfirst(cell))->id == consumer->stream_consumer_id)
			return lfirst(cell);
	stream = palloc(sizeof(StreamJob));
	*stream = (StreamJob){.id = consumer->stream_consumer_id, .limit = NO_LSN};
	*streams = lappend(*streams, stream);
	return stream;
}

void
stream_job_add(StreamJob *stream, const Consumer *consumer, ConsumerJob *job)
{
	if (job)
		stream->members = lappend(stream->members, job);
	else
		stream->obstacle = psprintf("waiting for the consumer of table %s, which %s",
									qualified_relation_name(consumer->target),
									consumer->paused ? "is paused" : "has failed");
}

static MergeReach
reach_of_all(const StreamStep *run)
{
	MergeReach all = {NO_LSN, 0, NO_LSN};

	foreach_step (step, run)
	{
		MergeReach reach = merge_reach(step->job->merge);

		all = (MergeReach){Min(all.first, reach.first), Max(all.last, reach.last),
						   Min(all.cut_short, reach.cut_short)};
	}
	return all;
}

static bool
prepare_members(StreamStep *run)
{
	StreamJob *stream = run->stream;

	stream->buffered = 0;
	foreach_step (step, run)
	{
		ConsumerJob *job = step->job;

		run->current = step;
		if (job->merge == NULL)
			stream->looks = 0;
		if ((job->merge == NULL || job->must_check || job->has_error) && !step_prepare(step))
			return false;
		merge_join(job->merge, list_length(stream->members), &stream->buffered);
		stream->buffered += merge_buffered_bytes(job->merge);
	}
	return true;
}

/* Goes on with look number "number". Returns whether that is complete. */
static bool
look(StreamStep *run, int number)
{
	StreamJob *stream = run->stream;

	if (stream->looks < number)
	{
		foreach_step (step, run)
			merge_begin_look(step->job->merge);
		stream->looks = number;
		stream->next_look = 0;
	}
	for (; stream->next_look < list_length(stream->members); stream->next_look++)
	{
		Step *step = run->current = &run->steps[stream->next_look];

		work_begin(step->job->id, NO_RECORD);
		if ((step->status = merge_look(step->job->merge, step->waiter)) != MERGE_IDLE)
			return false;
	}
	return true;
}

/* Returns the last source transaction that may be applied, or sets "is_waiting". */
static XLogRecPtr
find_horizon(StreamStep *run)
{
	StreamJob *stream = run->stream;
	MergeReach reach;

	run->is_waiting = !prepare_members(run) || (stream->looks < 2 && !look(run, 1));
	if (run->is_waiting)
		return 0;
	reach = reach_of_all(run);
	if (reach.first == NO_LSN)
		return 0;
	if (stream->looks < 2)
		stream->seen = reach.last;
	run->is_waiting = !look(run, 2);
	if (run->is_waiting)
		return 0;

	reach = reach_of_all(run);
	run->first = reach.first;
	return Max(reach.first, Min(stream->seen, Max(Min(reach.cut_short, stream->limit), 1) - 1));
}

static bool
may_run_triggers(const StreamStep *run, XLogRecPtr horizon)
{
	foreach_step (step, run)
		if (!step->job->is_direct && merge_reach(step->job->merge).first <= horizon)
			return true;
	return false;
}

/* Returns whether all has been applied up to there. */
static bool
apply_through(StreamStep *run, XLogRecPtr through)
{
	bool is_complete = true;

	foreach_step (step, run)
	{
		if (merge_reach(step->job->merge).first > through)
			continue;
		run->current = step;
		merge_set_horizon(step->job->merge, through);
		step_apply(step, 0);
		is_complete &= step->status == MERGE_IDLE;
	}
	return is_complete;
}

static bool
has_busy_rows(const StreamStep *run)
{
	foreach_step (step, run)
		if (step->rewrites >= TRANSACTION_REWRITES)
			return true;
	return false;
}

static void
run_transaction(void *arg)
{
	StreamStep *run = arg;
	Instant deadline = monotonic_after(TRANSACTION_MS);
	XLogRecPtr horizon;
	XLogRecPtr next;
	uint64 slice = FIRST_SLICE_BYTES;

	steps_begin();
	horizon = find_horizon(run);

	/* A topic that is new may hold a part of what was seen. Its consumer is about to be added. */
	run->is_waiting |= run->first != NO_LSN && stream_tables_are_behind(run->stream->id);
	foreach_step (step, run)
		if (!run->is_waiting && run->first != NO_LSN &&
			merge_reach(step->job->merge).first <= horizon)
			run->is_waiting = !step_prepare(run->current = step);
	if (run->is_waiting)
		return;

	while ((next = reach_of_all(run).first) <= horizon &&
		   apply_through(run, may_run_triggers(run, horizon) ? next : Min(horizon, next + slice)) &&
		   !has_busy_rows(run) && monotonic_now() < deadline)
	{
		slice = Min(2 * slice, horizon);
		CHECK_FOR_INTERRUPTS();
	}
	foreach_step (step, run)
		if (step->consumer)
			step_store(run->current = step);
}

static void
after_error(StreamStep *run, const ErrorData *error)
{
	Step *culprit = run->current;
	const Record *record =
		culprit->job->merge && !culprit->checking ? merge_current(culprit->job->merge) : NULL;
	XLogRecPtr lsn = record ? record_position(record).lsn : culprit->lsn;

	if (!culprit->applier.has_guessed && run->first != NO_LSN && lsn > run->first &&
		lsn < run->stream->limit)
	{
		run->stream->limit = lsn;
		waiter_wake_in(culprit->waiter, 0);
	}
	else if (!step_take_precaution(culprit))
		step_report_error(culprit, error);
	foreach_step (step, run)
	{
		if (step == culprit)
			step_rewind(step);
		else if (step->job->merge)
			merge_rewind(step->job->merge);
	}
	run->stream->looks = 0;
}

static void
after_commit(StreamStep *run, Waiter *waiter)
{
	StreamJob *stream = run->stream;
	int64 changes = 0;

	if (run->is_waiting)
	{
		if (run->current->is_busy)
			job_retry_later(run->current->job);
		else if (run->current->status >= MERGE_UNAVAILABLE)
			step_committed(run->current);
		return;
	}
	foreach_step (step, run)
	{
		changes += step->changes;
		step_committed(step);
	}
	stream->looks = 0;
	stream->limit = NO_LSN;
	if (changes > 0)
		waiter_wake_in(waiter, 0);
	else if (!run->steps[0].job->is_local)
		stream->look_at = monotonic_after(POLL_INTERVAL_MS);
}

/* Has each of the others say what it waits for, once. */
static void
report_obstacle(StreamStep *run)
{
	foreach_step (step, run)
	{
		if (!step->job->must_check || step->job->stopped)
			continue;
		step_report_wait(step, run->stream->obstacle);
		step->job->must_check = false;
	}
}

void
stream_job_turn(StreamJob *stream, Waiter *waiter)
{
	StreamStep run = {.stream = stream,
					  .steps = palloc0(list_length(stream->members) * sizeof(Step)),
					  .first = NO_LSN};
	Instant due = stream->look_at;
	ErrorData *error;

	foreach_step (step, &run)
	{
		step->job = list_nth(stream->members, (int) (step - run.steps));
		step->waiter = waiter;
		step->status = MERGE_IDLE;
		due = Max(due, step->job->retry_at);
		if (step->job->stopped && stream->obstacle == NULL)
		{
			/* The next reading of the configuration tells why. */
			config_changed_now();
			return;
		}
	}
	if (stream->obstacle)
	{
		report_obstacle(&run);
		return;
	}
	if (due > monotonic_now())
	{
		waiter_wake_at(waiter, due);
		return;
	}

	foreach_step (step, &run)
		step->job->retry_at = 0;
	run.current = run.steps;
	error = transaction_try(run_transaction, &run);
	origin_end();
	if (error)
		after_error(&run, error);
	else
		after_commit(&run, waiter);
	foreach_step (step, &run)
		job_end_turn(step->job, waiter);
	if (run.current->job->stopped)
		waiter_wake_in(waiter, 0);
	else if (stream->look_at > due)
		waiter_wake_at(waiter, stream->look_at);
}
