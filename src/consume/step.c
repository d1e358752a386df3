/*
 * step.c
 *		A consumer's share of one transaction of the task worker.
 *
 * Rows and cursors are written together. A backlog's rows are guessed to be new, and inserted
 * in bulk. An error then names no record, so the transaction is first repeated without guessing.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "consume/order.h"
#include "consume/origin.h"
#include "consume/step.h"
#include "ipc/crashes.h"
#include "ipc/shared.h"

#define RECORDS_PER_CLOCK_CHECK 16

/* How long the other jobs may be kept waiting for one lock. */
#define LOCK_TIMEOUT "20ms"

/* How long nothing is guessed after an error, which bounds the work that wrong guesses waste. */
#define CAREFUL_MS 5000

/* How long the rest of a source transaction may take to come through a gateway. */
#define UNFINISHED_MS 5000

/* Holds a usual row without a call of malloc(). */
#define SCRATCH_BYTES (32 * 1024)

#define FIRST_RETRY_MS 50

typedef struct ErrorNote
{
	Step *step;
	const char *text;
	bool is_failure;
	const Record *record; /* at fault or waiting, or NULL */
} ErrorNote;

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

	job->is_local = ref.gateway == NULL;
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
	if (step->changes == 0)
		applier->has_envelopes =
			job->knows_envelopes ? job->has_envelopes : !applier->builder.options->plain;
	applier->may_guess = job->limit == 0 && monotonic_now() >= job->careful_until && !is_last_try;
	origin_begin(consumer);
	row_builder_open(&applier->builder);
	job->is_direct = applier->builder.target->direct;
	step->keeps_whole = job->is_in_stream_job || applier->builder.target->defers;

	/* A deferred trigger would run at the commit, with the worker's own rights. */
	if (!applier->builder.target->direct)
		run_statement("SET CONSTRAINTS ALL IMMEDIATE");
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
	step->consumer = NULL;
	return false;
}

void
steps_begin(void)
{
	(void) set_config_option("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}

bool
step_prepare(Step *step)
{
	ConsumerJob *job = step->job;

	if (step->consumer)
		return true;
	if (!take_consumer(step))
		return false;
	begin_work(job);
	if (job->must_check)
	{
		TopicRef ref = consumer_topic_ref(step->consumer);

		check_rights(step->consumer, &ref);
		job->must_check = false;
	}
	if (job->merge == NULL)
		start_merge(job);
	return true;
}

static bool
has_done_enough(const Step *step, Instant deadline, bool at_boundary)
{
	const ConsumerJob *job = step->job;
	bool must_go_on = step->keeps_whole && !at_boundary;

	if (step->changes == 0 || merge_is_amid_key_change(job->merge))
		return false;
	if (step->changes == job->limit || merge_is_full(job->merge, must_go_on || deadline == 0))
		return true;
	if (!must_go_on && deadline != 0 && step->applier.builder.target &&
		step->applier.builder.target->rewrites >= TRANSACTION_REWRITES)
		return true;
	return !must_go_on && deadline != 0 &&
		   (step->changes % RECORDS_PER_CLOCK_CHECK == 0 || !job->is_direct) &&
		   monotonic_now() >= deadline;
}

static void
end_source_transaction(Step *step)
{
	step->checking = true;
	if (step->applier.builder.target)
		target_check_deferred(step->applier.builder.target);
	step->checking = false;
	step->whole_changes = step->changes;
}

/* A record that does not say which transaction it is of stands for one. */
static bool
begins_source_transaction(const Step *step, const Event *event, RecordOrder order)
{
	return event && !event->is_blank && !merge_is_amid_key_change(step->job->merge) &&
		   (order.position.lsn != step->lsn || order.position.lsn == 0) &&
		   (order_is_known(order) || event->value.value);
}

static void
apply_one(Step *step, const Event *event, RecordOrder order, MemoryContext scratch)
{
	Merge *merge = step->job->merge;
	MemoryContext caller;

	step->opening = step->applier.builder.target == NULL;
	caller = MemoryContextSwitchTo(MemoryContextGetParent(scratch));
	if (step->opening)
		begin_applying(step);
	step->opening = false;
	step->applier.partitions = merge_partitions(merge);
	MemoryContextSwitchTo(scratch);
	begin_record(step->job, merge_current(merge));
	if (event && !event->is_blank)
	{
		step->latest.partition = event->record->partition;
		step->latest.offset = event->record->offset;
		apply_event(&step->applier, event, order);
	}
	work_begin(step->job->id, NO_RECORD);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	merge_advance(merge);
	if (merge_is_amid_key_change(merge))
		return;
	applier_end_change(&step->applier);
	step->changes++;
}

void
step_apply(Step *step, Instant deadline)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc step", ALLOCSET_DEFAULT_SIZES);
	MemoryContext scratch = AllocSetContextCreate(context, "cdc record", SCRATCH_BYTES,
												  SCRATCH_BYTES, ALLOCSET_DEFAULT_MAXSIZE);
	const Event *event;
	RecordOrder order;

	while (!has_done_enough(step, deadline, false) &&
		   (step->status = merge_peek(step->job->merge, &step->consumer->truncated, step->waiter,
									  &event, &order)) == MERGE_EVENT)
	{
		if (begins_source_transaction(step, event, order))
		{
			end_source_transaction(step);
			if (step->keeps_whole && has_done_enough(step, deadline, true))
				break;
			step->lsn = order.position.lsn;
		}
		apply_one(step, event, order, scratch);
	}

	end_source_transaction(step);
	step->committing = true;
	if (step->applier.builder.target)
	{
		step->rewrites += step->applier.builder.target->rewrites;
		row_builder_close(&step->applier.builder);
	}
	step->committing = false;

	/* The notes may be in that memory, so they are stored before it goes. */
	if (step->applier.notes_changed)
	{
		consumer_store_notes(step->consumer);
		step->consumer = consumer_by_id(step->job->id);
	}
	step->applier.notes_changed = false;
	step->applier.moving_context = NULL;
	MemoryContextDelete(context);
}

void
step_store(Step *step)
{
	step->committing = true;
	merge_store(step->job->merge);
	if (step->consumer->last_error && (step->changes > 0 || step->status == MERGE_IDLE))
	{
		step->consumer->last_error = NULL;
		consumer_store_notes(step->consumer);
	}
	step->job->has_error = step->consumer->last_error != NULL;
	origin_before_commit();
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

static void
note_error_state(void *arg)
{
	const ErrorNote *note = arg;
	const Record *record = note->record;
	Consumer *consumer;
	TopicRef ref;
	char *text;

	if (!take_consumer(note->step))
		return;
	consumer = note->step->consumer;
	ref = consumer_topic_ref(consumer);
	text = psprintf("topic \"%s\"%s: %s", topic_ref_name(&ref),
					record ? psprintf(", partition %d, offset %lld", record->partition,
									  (long long) record->offset) :
							 "",
					note->text);
	if (!note->is_failure && consumer->last_error && strcmp(consumer->last_error, text) == 0)
		return;

	consumer->last_error = text;
	consumer->failed = note->is_failure;
	consumer->failed_partition = record ? record->partition : -1;
	consumer->failed_offset = record ? record->offset : 0;
	consumer_store_notes(consumer);
	if (note->is_failure)
		ereport(LOG,
				errmsg("cdc consumer of table \"%s\" has stopped", get_rel_name(consumer->target)),
				errhint("See cdc.consumer_list()."));
}

void
job_retry_later(ConsumerJob *job)
{
	job->retry_ms = Min(Max(2 * job->retry_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
	job->retry_at = monotonic_after(job->retry_ms);
}

static void
report(Step *step, const char *text, bool is_failure, const Record *record)
{
	ErrorData *error =
		transaction_try(note_error_state, &(ErrorNote){step, text, is_failure, record});

	step->job->stopped |= is_failure && error == NULL && !step->is_busy;
	step->job->has_error = true;
	job_retry_later(step->job);
}

void
step_report_wait(Step *step, const char *reason)
{
	report(step, reason, false, NULL);
}

void
step_report_error(Step *step, const ErrorData *error)
{
	const Merge *merge = step->job->merge;
	bool is_failure = !passes_by_itself(error);
	const Record *record = merge && !step->opening ? merge_current(merge) : NULL;

	report(step, describe_error(error, step->applier.builder.reading), is_failure,
		   !is_failure	  ? NULL :
		   step->checking ? &step->latest :
							record);
}

bool
step_take_precaution(Step *step)
{
	ConsumerJob *job = step->job;

	if (step->applier.has_guessed)
		job->careful_until = monotonic_after(CAREFUL_MS);

	/* A value may have been refused because its type was altered a moment ago. */
	else if (step->applier.builder.reading && job->source.table && !job->has_reread_source)
	{
		job->source.asked_version = 0;
		job->has_reread_source = true;
	}
	else if (step->checking && step->whole_changes == 0 && step->status != MERGE_EVENT &&
			 !job->is_local && !job->is_in_stream_job &&
			 (job->unfinished_until == 0 || monotonic_now() < job->unfinished_until))
	{
		if (job->unfinished_until == 0)
			job->unfinished_until = monotonic_after(UNFINISHED_MS);
		job_retry_later(job);
		return true;
	}
	else
		return false;
	waiter_wake_in(step->waiter, 0);
	return true;
}

/* An error from within the reader may have left it past records that were not kept. */
void
step_rewind(Step *step)
{
	Merge *merge = step->job->merge;

	if (merge && (step->committing || step->checking || merge_current(merge)) &&
		step->status < MERGE_UNAVAILABLE)
		merge_rewind(merge);
	else
		drop_merge(step->job);
}

void
step_committed(Step *step)
{
	ConsumerJob *job = step->job;

	if (step->changes > 0)
	{
		job->has_envelopes = step->applier.has_envelopes;
		job->knows_envelopes = true;
		job->has_reread_source = false;
		job->unfinished_until = 0;
	}
	merge_commit(job->merge);
	if (step->status >= MERGE_UNAVAILABLE)
	{
		report(step, pstrdup(merge_error(job->merge)), step->status == MERGE_REFUSED, NULL);
		drop_merge(job);
	}
	else if (step->status == MERGE_HALF)
		report(
			step,
			"waiting for the other half of this key change; if that will not come, call cdc.consumer_skip()",
			false, merge_lone_half(job->merge));
	else if (step->status != MERGE_PENDING)
		job->retry_ms = 0;
}

void
job_end_turn(ConsumerJob *job, Waiter *waiter)
{
	work_end();
	if (job->stopped)
	{
		crash_cause_forget(WORKER_TASK, job->id);
		drop_merge(job);
	}
	else if (job->retry_at != 0)
		waiter_wake_at(waiter, job->retry_at);
}
