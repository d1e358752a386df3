/*
 * consume.c
 *		Running the consumers, in the task worker.
 *
 * Each turn gives a consumer one transaction. After an error, the records before the guilty
 * one are applied again without it, so a consumer stops exactly there; or, if its table has
 * deferrable constraints, before that transaction of the source.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/consumer.h"
#include "catalog/sql.h"
#include "catalog/topic_ref.h"
#include "consume/consume.h"
#include "consume/origin.h"
#include "consume/step.h"
#include "consume/stream_job.h"
#include "consume/stream_tables.h"

/* All that runs, as of one reading of the configuration. */
typedef struct Jobs
{
	List *consumers; /* of ConsumerJob */
	List *streams;	 /* of StreamJob, whose members are among those */
} Jobs;

static Jobs jobs;
static MemoryContext jobs_context;

static void
run_transaction(void *arg)
{
	Step *step = arg;

	steps_begin();
	if (!step_prepare(step))
		return;
	step_apply(step, monotonic_after(TRANSACTION_MS));
	step_store(step);
}

static void
after_error(Step *step, const ErrorData *error)
{
	int64 innocent = step->keeps_whole ? step->whole_changes : step->changes;

	/* An error at the commit names no record, so the transaction is halved. */
	if (step->committing)
		innocent /= 2;
	if (innocent > 0 && !step->applier.has_guessed)
		step->job->limit = innocent;
	else if (!step_take_precaution(step))
		step_report_error(step, error);
	if (innocent > 0)
		waiter_wake_in(step->waiter, 0);
	step_rewind(step);
}

static void
run_job(ConsumerJob *job, Waiter *waiter)
{
	Step step = {.job = job, .waiter = waiter};

	if (job->retry_at <= monotonic_now())
	{
		ErrorData *error = transaction_try(run_transaction, &step);

		origin_end();
		job->retry_at = 0;
		if (error)
			after_error(&step, error);
		else if (step.is_busy)
			job_retry_later(job);
		else if (!job->stopped)
		{
			job->limit = 0;
			step_committed(&step);
			if (step.status == MERGE_EVENT)
				waiter_wake_in(waiter, 0);
		}
	}
	job_end_turn(job, waiter);
}

/* The consumer's job from the former list, if that is still good, or else a new one. */
static ConsumerJob *
job_for(const Consumer *consumer, bool is_in_stream_job)
{
	TopicRef ref = consumer_topic_ref(consumer);
	int32 gateway_revision = ref.gateway ? ref.gateway->revision : 0;
	MemoryContext context;
	ListCell *cell;
	ConsumerJob *job;

	foreach (cell, jobs.consumers)
	{
		job = lfirst(cell);
		if (job->id == consumer->id && job->revision == consumer->revision &&
			job->gateway_revision == gateway_revision)
			return job;
	}

	/* Until the whole list is made, it goes with the turn. */
	context = AllocSetContextCreate(CurrentMemoryContext, "cdc consumer", ALLOCSET_SMALL_SIZES);
	job = MemoryContextAlloc(context, sizeof(ConsumerJob));
	*job = (ConsumerJob){
		.context = context,
		.id = consumer->id,
		.revision = consumer->revision,
		.gateway_revision = gateway_revision,
		.is_in_stream_job = is_in_stream_job,
		.merge_context = AllocSetContextCreate(context, "cdc merge", ALLOCSET_DEFAULT_SIZES),
		.source.context = AllocSetContextCreate(context, "cdc source table", ALLOCSET_SMALL_SIZES)};
	return job;
}

static void
read_jobs(void *arg)
{
	Jobs *wanted = arg;
	ListCell *cell;

	consumers_sweep();
	foreach (cell, consumers_all())
	{
		const Consumer *consumer = lfirst(cell);
		StreamJob *stream = stream_job_for(&wanted->streams, consumer);
		ConsumerJob *job =
			consumer->paused || consumer->failed ? NULL : job_for(consumer, stream != NULL);

		if (job)
			wanted->consumers = lappend(wanted->consumers, job);
		if (stream)
			stream_job_add(stream, consumer, job);
	}
}

static bool
reload_jobs(void)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc consumers", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Jobs wanted = {0};
	ErrorData *error = transaction_try(read_jobs, &wanted);
	ListCell *cell;

	MemoryContextSwitchTo(caller);
	if (error)
	{
		ereport(LOG, errmsg("cdc could not read its consumers: %s", error->message));
		return false;
	}
	foreach (cell, wanted.consumers)
	{
		ConsumerJob *job = lfirst(cell);

		MemoryContextSetParent(job->context, context);
		job->must_check = true;
		job->source.asked_version = 0;
	}
	if (jobs_context)
		MemoryContextDelete(jobs_context);
	MemoryContextSetParent(context, TopMemoryContext);
	jobs_context = context;
	jobs = wanted;
	if (jobs.consumers != NIL)
		origin_acquire();
	return true;
}

void
consume_turn(Turn *turn)
{
	static bool must_reload;
	ListCell *cell;

	if (turn->config_changed || must_reload)
	{
		must_reload = !stream_tables_follow_topics();
		must_reload |= !reload_jobs();
	}
	if (must_reload)
		waiter_wake_in(&turn->waiter, LAST_RETRY_MS);

	foreach (cell, jobs.streams)
		stream_job_turn(lfirst(cell), &turn->waiter);
	foreach (cell, jobs.consumers)
	{
		ConsumerJob *job = lfirst(cell);

		if (!job->stopped && !job->is_in_stream_job)
			run_job(job, &turn->waiter);
		turn->has_jobs |= !job->stopped;
	}
}
