/*
 * consume.c
 *		Running the consumers, in the task worker.
 *
 * Each turn gives a consumer one transaction, which writes rows and cursors
 * together. After an error, the records before the guilty one are applied again
 * without it, so a consumer stops exactly there.
 *
 * A backlog's rows are guessed to be new, and inserted in bulk. An error then
 * names no record, so the transaction is first repeated without guessing.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "consume/applier.h"
#include "consume/consume.h"
#include "consume/merge.h"
#include "ipc/crashes.h"

#define TRANSACTION_MS 200
#define RECORDS_PER_CLOCK_CHECK 16

/* How long the other jobs may be kept waiting for one lock. */
#define LOCK_TIMEOUT "20ms"

/* How long nothing is guessed after an error, which bounds the work that wrong guesses waste. */
#define CAREFUL_MS 5000

/* Holds a usual row without a call of malloc(). */
#define SCRATCH_BYTES (32 * 1024)

#define FIRST_RETRY_MS 50
#define LAST_RETRY_MS 2000

typedef struct ConsumerJob
{
	MemoryContext context;
	int32 id;
	int32 revision;
	int32 gateway_revision;
	bool stopped;
	bool must_check; /* the rights, even with nothing to read */

	MemoryContext merge_context;
	Merge *merge; /* NULL until it is needed, and after it has failed */
	SourceCache source;
	bool has_envelopes;
	bool knows_envelopes;

	int64 limit; /* of changes in the next transaction, or 0 */
	Instant careful_until;
	bool has_reread_source; /* for the record that is next */
	Instant retry_at;
	long retry_ms;
	uint64 crash_record; /* the one that keeps crashing the worker, or NO_RECORD */
} ConsumerJob;

/* One transaction of a job. */
typedef struct Step
{
	ConsumerJob *job;
	Waiter *waiter;
	Consumer *consumer;
	Applier applier;
	MergeStatus status;
	int64 changes; /* applied in full */
	bool is_busy;  /* a user has the consumer */
	bool opening;  /* the table, so an error is no record's fault */
	bool committing;

	char *error_state; /* to be noted */
	bool is_failure;
	bool is_for_half; /* of a key change, which waits for the other */
} Step;

static List *jobs;

static void
drop_merge(ConsumerJob *job)
{
	MemoryContextReset(job->merge_context);
	job->merge = NULL;
}

static void
start_merge(ConsumerJob *job)
{
	MemoryContext caller = MemoryContextSwitchTo(job->merge_context);
	Consumer *consumer = consumer_by_id(job->id);
	TopicRef ref = consumer_topic_ref(consumer);

	job->merge = merge_create(consumer, &ref, consume_options(consumer, topic_ref_changelog(&ref)));
	MemoryContextSwitchTo(caller);
}

/* The creator's rights are the consumer's, and a new owner is not made to run its expression. */
static void
check_rights(const Consumer *consumer, const TopicRef *ref)
{
	if (!consumer_creator_owns_target(consumer))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the role that created the consumer no longer owns its table"),
				errhint("The present owner takes it over with cdc.consumer_resume()."));
	topic_ref_check_right(ref, consumer->creator);
}

static void
begin_applying(Step *step)
{
	Consumer *consumer = step->consumer;
	TopicRef ref = consumer_topic_ref(consumer);
	const Changelog *changelog = topic_ref_changelog(&ref);
	Applier *applier = &step->applier;
	ConsumerJob *job = step->job;

	if (!ConditionalLockRelationOid(consumer->target, RowExclusiveLock))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the table is locked"));
	if (get_rel_name(consumer->target) == NULL)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the table was dropped"));
	if (get_rel_persistence(consumer->target) != RELPERSISTENCE_PERMANENT)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("the table is unlogged, so a crash would lose its rows"),
				errhint("Run ALTER TABLE ... SET LOGGED, then cdc.consumer_resume()."));
	check_rights(consumer, &ref);

	job->source.topic_id = changelog ? changelog->topic_id : 0;
	applier->builder = (RowBuilder){.consumer = consumer,
									.options = consume_options(consumer, changelog),
									.source = &job->source};
	applier->has_envelopes =
		job->knows_envelopes ? job->has_envelopes : !applier->builder.options->plain;
	applier->may_guess = job->limit == 0 && monotonic_now() >= job->careful_until && !is_last_try;
	row_builder_open(&applier->builder);

	/* A deferred trigger would run at the commit, with the worker's own rights. */
	if (!applier->builder.target->direct)
		run_statement("SET CONSTRAINTS ALL IMMEDIATE");
}

static bool
has_done_enough(const Step *step, Instant deadline)
{
	const ConsumerJob *job = step->job;

	if (step->changes == 0 || merge_is_amid_key_change(job->merge))
		return false;
	return step->changes == job->limit || merge_is_full(job->merge) ||
		   ((step->changes % RECORDS_PER_CLOCK_CHECK == 0 ||
			 !step->applier.builder.target->direct) &&
			monotonic_now() >= deadline);
}

static void
refuse_crash(const char *activity)
{
	ereport(
		ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
		errmsg("the task worker died again and again while %s; see the server's log", activity));
}

/*
 * Where a consumer keeps crashing the worker, these two raise an error instead.
 * The consumer then fails as for any other error, with all before it applied.
 */
static void
begin_work(ConsumerJob *job)
{
	if (!is_crash_cause(WORKER_TASK, job->id, &job->crash_record))
		job->crash_record = NO_RECORD;
	else if (job->crash_record == NO_RECORD)
		refuse_crash("running this consumer");
	work_begin(job->id, NO_RECORD);
}

static void
begin_record(const ConsumerJob *job, const Record *record)
{
	uint64 number = ((uint64) record->partition << 48) ^ (uint64) record->offset;

	if (unlikely(number == job->crash_record))
		refuse_crash("applying this record");
	work_begin(job->id, number);
}

static void
apply_events(Step *step)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "cdc record", SCRATCH_BYTES,
												  SCRATCH_BYTES, ALLOCSET_DEFAULT_MAXSIZE);
	Instant deadline = monotonic_after(TRANSACTION_MS);
	Merge *merge = step->job->merge;
	const Event *event;
	RecordOrder order;

	while (!has_done_enough(step, deadline) &&
		   (step->status = merge_peek(merge, &step->consumer->truncated, step->waiter, &event,
									  &order)) == MERGE_EVENT)
	{
		MemoryContext caller;

		step->opening = step->applier.builder.target == NULL;
		if (step->opening)
			begin_applying(step);
		step->opening = false;
		step->applier.partitions = merge_partitions(merge);
		caller = MemoryContextSwitchTo(scratch);
		begin_record(step->job, merge_current(merge));
		if (event)
			apply_event(&step->applier, event, order);
		work_begin(step->job->id, NO_RECORD);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		merge_advance(merge);
		if (merge_is_amid_key_change(merge))
			continue;
		applier_end_change(&step->applier);
		step->changes++;
	}
}

/* Takes the consumer, unless a user has it or has changed it. */
static bool
take_consumer(Step *step)
{
	step->is_busy = !consumer_lock(step->job->id, false);
	step->consumer = step->is_busy ? NULL : consumer_by_id(step->job->id);
	if (step->consumer && step->consumer->revision == step->job->revision)
		return true;
	step->job->stopped = !step->is_busy;
	if (!step->is_busy && step->consumer == NULL)
		consumers_sweep();
	return false;
}

static void
run_transaction(void *arg)
{
	Step *step = arg;
	ConsumerJob *job = step->job;

	(void) set_config_option("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
	if (!take_consumer(step))
		return;
	begin_work(job);
	if (job->must_check)
	{
		TopicRef ref = consumer_topic_ref(step->consumer);

		check_rights(step->consumer, &ref);
		job->must_check = false;
	}
	if (job->merge == NULL)
		start_merge(job);

	apply_events(step);

	step->committing = true;
	if (step->applier.builder.target)
		row_builder_close(&step->applier.builder);
	merge_store(job->merge);
	if (step->consumer->last_error && (step->changes > 0 || step->status == MERGE_IDLE))
	{
		step->consumer->last_error = NULL;
		step->applier.notes_changed = true;
	}
	if (step->applier.notes_changed)
		consumer_store_notes(step->consumer);
}

static bool
passes_by_itself(const ErrorData *error)
{
	int class = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return class == ERRCODE_TRANSACTION_ROLLBACK || class == ERRCODE_INSUFFICIENT_RESOURCES ||
		   class == ERRCODE_OPERATOR_INTERVENTION ||
		   error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}

/* A type that refuses a value quotes it, and the details of most errors hold a row. */
static char *
describe_error(const ErrorData *error, const char *column)
{
	int class = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	bool is_ours = error->sqlerrcode == ERRCODE_CDC_BAD_RECORD;
	const char *open = strchr(error->message, '"');
	StringInfoData text;

	initStringInfo(&text);
	if (column)
		appendStringInfo(&text, "field \"%s\": ", column);
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		appendStringInfoString(&text, "waiting for a lock on the table or one of its rows");
	else if (open && !is_ours && class != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
			 (column || class == ERRCODE_DATA_EXCEPTION))
		appendStringInfo(&text, "%.*s\"...%s", (int) (open - error->message), error->message,
						 strrchr(open, '"'));
	else
		appendStringInfoString(&text, error->message);
	if (error->hint && (is_ours || class != ERRCODE_DATA_EXCEPTION))
		appendStringInfo(&text, ". %s", error->hint);
	return text.data;
}

static const Record *
failing_record(const Step *step)
{
	const Merge *merge = step->job->merge;

	if (step->is_for_half)
		return merge_lone_half(merge);
	return step->is_failure && !step->opening && merge ? merge_current(merge) : NULL;
}

static void
note_error_state(void *arg)
{
	Step *step = arg;
	const Record *record = failing_record(step);
	Consumer *consumer;
	TopicRef ref;
	char *text;

	if (!take_consumer(step))
		return;
	consumer = step->consumer;
	ref = consumer_topic_ref(consumer);
	text = psprintf("topic \"%s\"%s: %s", topic_ref_name(&ref),
					record ? psprintf(", partition %d, offset %lld", record->partition,
									  (long long) record->offset) :
							 "",
					step->error_state);
	if (!step->is_failure && consumer->last_error && strcmp(consumer->last_error, text) == 0)
		return;

	consumer->last_error = text;
	consumer->failed = step->is_failure;
	consumer->failed_partition = record ? record->partition : -1;
	consumer->failed_offset = record ? record->offset : 0;
	consumer_store_notes(consumer);
	if (step->is_failure)
		ereport(LOG,
				errmsg("cdc consumer of table \"%s\" has stopped", get_rel_name(consumer->target)),
				errhint("See cdc.consumer_list()."));
}

static void
retry_later(ConsumerJob *job)
{
	job->retry_ms = Min(Max(2 * job->retry_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
	job->retry_at = monotonic_after(job->retry_ms);
}

static void
report_error_state(Step *step, char *error_state, bool is_failure)
{
	ErrorData *error;

	step->error_state = error_state;
	step->is_failure = is_failure;
	error = transaction_try(note_error_state, step);
	step->job->stopped |= is_failure && error == NULL && !step->is_busy;
	retry_later(step->job);
}

/* A value may have been refused because its type was altered a moment ago. */
static void
reread_source(Step *step)
{
	step->job->source.asked_version = 0;
	step->job->has_reread_source = true;
	waiter_wake_in(step->waiter, 0);
}

static void
after_error(Step *step, const ErrorData *error)
{
	ConsumerJob *job = step->job;

	/* An error at the commit names no record, so the transaction is halved. */
	int64 innocent = step->committing ? step->changes / 2 : step->changes;

	if (step->applier.has_guessed)
		job->careful_until = monotonic_after(CAREFUL_MS);
	else if (innocent > 0)
		job->limit = innocent;
	else if (step->applier.builder.reading && job->source.table && !job->has_reread_source)
		reread_source(step);
	else
		report_error_state(step, describe_error(error, step->applier.builder.reading),
						   !passes_by_itself(error));
	if (step->changes > 0)
		waiter_wake_in(step->waiter, 0);

	/* An error from within the reader may have left it past records that were not kept. */
	if (job->merge && (step->committing || merge_current(job->merge)) &&
		step->status < MERGE_UNAVAILABLE)
		merge_rewind(job->merge);
	else
		drop_merge(job);
}

static void
after_commit(Step *step)
{
	ConsumerJob *job = step->job;

	if (step->changes > 0)
	{
		job->has_envelopes = step->applier.has_envelopes;
		job->knows_envelopes = true;
		job->has_reread_source = false;
	}
	job->limit = 0;
	merge_commit(job->merge);
	if (step->status >= MERGE_UNAVAILABLE)
	{
		report_error_state(step, pstrdup(merge_error(job->merge)), step->status == MERGE_REFUSED);
		drop_merge(job);
	}
	else if (step->status == MERGE_HALF)
	{
		step->is_for_half = true;
		report_error_state(step,
						   "waiting for the other half of this key change; if that will not come, "
						   "call cdc.consumer_skip()",
						   false);
	}
	else if (step->status != MERGE_PENDING)
		job->retry_ms = 0;
	if (step->status == MERGE_EVENT)
		waiter_wake_in(step->waiter, 0);
}

static void
run_job(ConsumerJob *job, Waiter *waiter)
{
	Step step = {.job = job, .waiter = waiter};

	if (job->retry_at <= monotonic_now())
	{
		ErrorData *error = transaction_try(run_transaction, &step);

		job->retry_at = 0;
		if (error)
			after_error(&step, error);
		else if (step.is_busy)
			retry_later(job);
		else if (!job->stopped)
			after_commit(&step);
	}
	work_end();
	if (job->stopped)
	{
		crash_cause_forget(WORKER_TASK, job->id);
		drop_merge(job);
	}
	else if (job->retry_at != 0)
		waiter_wake_at(waiter, job->retry_at);
}

/* The consumer's job from the former list, if that is still good, or else a new one. */
static ConsumerJob *
job_for(const Consumer *consumer)
{
	TopicRef ref = consumer_topic_ref(consumer);
	int32 gateway_revision = ref.gateway ? ref.gateway->revision : 0;
	MemoryContext context;
	ListCell *cell;
	ConsumerJob *job;

	foreach (cell, jobs)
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
		.merge_context = AllocSetContextCreate(context, "cdc merge", ALLOCSET_DEFAULT_SIZES),
		.source.context = AllocSetContextCreate(context, "cdc source table", ALLOCSET_SMALL_SIZES)};
	return job;
}

static void
read_jobs(void *arg)
{
	List **wanted = arg;
	ListCell *cell;

	consumers_sweep();
	foreach (cell, consumers_all())
	{
		const Consumer *consumer = lfirst(cell);

		if (!consumer->paused && !consumer->failed)
			*wanted = lappend(*wanted, job_for(consumer));
	}
}

static bool
reload_jobs(void)
{
	List *wanted = NIL;
	ErrorData *error = transaction_try(read_jobs, &wanted);
	MemoryContext caller;
	ListCell *cell;

	if (error)
	{
		ereport(LOG, errmsg("cdc could not read its consumers: %s", error->message));
		return false;
	}
	foreach (cell, jobs)
	{
		if (!list_member_ptr(wanted, lfirst(cell)))
			MemoryContextDelete(((ConsumerJob *) lfirst(cell))->context);
	}
	list_free(jobs);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	jobs = list_copy(wanted);
	MemoryContextSwitchTo(caller);

	foreach (cell, jobs)
	{
		ConsumerJob *job = lfirst(cell);

		MemoryContextSetParent(job->context, TopMemoryContext);
		job->must_check = true;
		job->source.asked_version = 0;
	}
	return true;
}

void
consume_turn(Turn *turn)
{
	static bool must_reload;
	ListCell *cell;

	if (turn->config_changed || must_reload)
		must_reload = !reload_jobs();
	if (must_reload)
		waiter_wake_in(&turn->waiter, LAST_RETRY_MS);

	foreach (cell, jobs)
	{
		ConsumerJob *job = lfirst(cell);

		if (!job->stopped)
			run_job(job, &turn->waiter);
		turn->has_jobs |= !job->stopped;
	}
}
