/*
 * job.c
 *		A series of exchanges with a cluster, run without waiting.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/printable.h"
#include "log/gateway_options.h"
#include "log/kafka/job.h"
#include "log/kafka/metadata.h"

/* Less than a transaction's timeout, so that we give up before the broker does. */
#define TIMEOUT_MS 25000

/* For a broker that cannot be reached: time for another to take over from one that was stopped. */
#define DOWN_TIMEOUT_MS 2000

#define LONGEST_PAUSE_MS 500

void
kafka_job_init(KafkaJob *job, KafkaCluster *cluster)
{
	*job = (KafkaJob){.cluster = cluster,
					  .context = CurrentMemoryContext,
					  .arguments = AllocSetContextCreate(CurrentMemoryContext, "cdc Kafka job",
														 ALLOCSET_DEFAULT_SIZES),
					  .round = AllocSetContextCreate(CurrentMemoryContext, "cdc Kafka round",
													 ALLOCSET_DEFAULT_SIZES),
					  .patience_ms = TIMEOUT_MS,
					  .status = LOG_OK};
}

static void
end_round(KafkaJob *job)
{
	MemoryContextReset(job->round);
	job->calls = NIL;
	job->has_sent = false;
}

MemoryContext
kafka_job_prepare(KafkaJob *job)
{
	end_round(job);
	MemoryContextReset(job->arguments);
	job->steps = NULL;
	return MemoryContextSwitchTo(job->arguments);
}

bool
kafka_job_go_on(KafkaJob *job)
{
	job->got_on_at = monotonic_now();
	job->down_since = 0;
	job->failures = job->pause_ms = 0;
	if (job->status == LOG_PENDING)
		job->error[0] = '\0';
	return false;
}

static void
begin_step(KafkaJob *job, const KafkaStep *const *steps)
{
	(void) kafka_job_go_on(job);
	job->steps = steps;
	job->rounds = 0;
	job->step_began = job->got_on_at;
}

void
kafka_job_start(KafkaJob *job, const KafkaStep *const *steps)
{
	end_round(job);
	job->status = LOG_PENDING;
	job->was_denied = job->needs_metadata = false;
	job->resume_at = 0;
	begin_step(job, steps);
}

KafkaCall *
kafka_job_call(KafkaJob *job, int32 broker, KafkaApi api, CallEncoder encode, void *argument)
{
	KafkaCall *call =
		connection_call(cluster_connection(job->cluster, broker, false), api, encode, argument);

	job->calls = lappend(job->calls, call);
	return call;
}

bool
kafka_job_fail(KafkaJob *job, LogStatus status, const char *format, ...)
{
	char text[KAFKA_ERROR_SIZE];
	va_list arguments;

	if (job->status != LOG_PENDING)
		return false;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	copy_printable(job->error, text, sizeof(job->error));
	job->status = status;
	return false;
}

bool
kafka_job_retry(KafkaJob *job, const char *cause)
{
	int least_ms = cause ? kafka_option_int(job->cluster->client.gateway, "retry.backoff.ms") : 1;

	if (job->status != LOG_PENDING || job->resume_at != 0)
		return false;
	if (cause)
		copy_printable(job->error, cause, sizeof(job->error));
	if (monotonic_now() >= TimestampTzPlusMilliseconds(job->got_on_at, job->patience_ms))
		return kafka_job_fail(job, LOG_UNAVAILABLE, "%s",
							  job->error[0] ? job->error : "Kafka does not get ready");
	job->needs_metadata |= cause != NULL;
	job->pause_ms = Max(Min(job->pause_ms + job->pause_ms / 2 + 1, LONGEST_PAUSE_MS), least_ms);
	job->resume_at = monotonic_after(job->pause_ms);
	return false;
}

static bool
is_for_transactions(KafkaApi api)
{
	return api == API_FIND_COORDINATOR || api == API_ADD_PARTITIONS_TO_TXN || api == API_END_TXN;
}

/* Every address gets a try before the cluster counts as down. */
static void
take_failure(KafkaJob *job, const KafkaStep *step, const KafkaCall *call)
{
	const char *cause = psprintf("cannot reach Kafka: %s", call->error);

	if (job->down_since == 0)
		job->down_since = monotonic_now();
	job->was_denied = call->state == CALL_DENIED;
	if (job->was_denied)
		kafka_job_fail(job, LOG_UNAVAILABLE, "Kafka authentication failed: %s", call->error);
	else if (call->state == CALL_UNSUPPORTED)
		kafka_job_fail(job, LOG_UNAVAILABLE, "%s%s", call->error,
					   is_for_transactions(call->api) ?
						   "; a cluster without transactions needs delivery => 'at_least_once'" :
						   "");
	else if (step->is_write ||
			 (++job->failures >= list_length(job->cluster->endpoints) &&
			  monotonic_now() >= TimestampTzPlusMilliseconds(job->down_since, DOWN_TIMEOUT_MS)))
		kafka_job_fail(job, LOG_UNAVAILABLE, "%s", cause);
	else
		kafka_job_retry(job, cause);
}

/* The first call that is pending, or else the first that has failed. */
static const KafkaCall *
find_call(const KafkaJob *job, bool pending)
{
	ListCell *cell;

	foreach (cell, job->calls)
	{
		const KafkaCall *call = lfirst(cell);

		if (pending ? call->state == CALL_PENDING :
					  call->state > CALL_ANSWERED &&
						  !(call->state == CALL_UNSUPPORTED && call->is_optional))
			return call;
	}
	return NULL;
}

static void
take_round(KafkaJob *job, const KafkaStep *step)
{
	bool was_refreshing = job->needs_metadata;
	bool is_done;
	ListCell *cell;

	job->needs_metadata = false;
	is_done = step->take(job);
	foreach (cell, job->calls)
	{
		const KafkaCall *call = lfirst(cell);

		if (!call->answer.is_malformed)
			continue;
		job->status = LOG_PENDING;
		kafka_job_fail(job, LOG_UNAVAILABLE, "a broker's answer to %s is malformed",
					   kafka_apis[call->api].name);
	}
	if (was_refreshing)
		return;
	job->rounds++;
	if (is_done)
		begin_step(job, job->steps + 1);
}

/* Returns false if it has to wait. */
static bool
run_round(KafkaJob *job, Waiter *waiter)
{
	const KafkaStep *step = job->needs_metadata ? &kafka_metadata_step : job->steps[0];
	MemoryContext caller = MemoryContextSwitchTo(job->round);
	const KafkaCall *failed;

	if (!job->has_sent && step->send)
		step->send(job);
	job->has_sent = true;
	MemoryContextSwitchTo(caller);
	if (job->calls != NIL && job->status == LOG_PENDING)
		cluster_poll(job->cluster, waiter);
	failed = find_call(job, false);
	if (job->status == LOG_PENDING && failed == NULL && find_call(job, true))
		return false;

	MemoryContextSwitchTo(job->round);
	if (failed)
		take_failure(job, step, failed);
	else if (job->status == LOG_PENDING)
		take_round(job, step);
	MemoryContextSwitchTo(caller);
	end_round(job);
	return true;
}

LogStatus
kafka_job_poll(KafkaJob *job, Waiter *waiter)
{
	while (job->status == LOG_PENDING)
	{
		CHECK_FOR_INTERRUPTS();
		if (job->resume_at != 0 && monotonic_now() < job->resume_at)
		{
			waiter_wake_at(waiter, job->resume_at);
			break;
		}
		job->resume_at = 0;
		if (job->steps[0] == NULL)
			job->status = LOG_OK;
		else if (!run_round(job, waiter))
			break;
	}
	return job->status;
}
