/*
 * flush.c
 *		Waiting for the workers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/memutils.h"

#include "api/args.h"
#include "api/consumer.h"
#include "api/flush.h"
#include "api/replica_flush.h"
#include "api/report.h"
#include "ipc/shared.h"

/* While one topic is awaited, how often the others are searched for a failure. */
#define SURVEY_MS 1000

/* For a call that has no timeout of its own. */
#define LONGEST_WAIT_MS (10 * 60 * 1000)

typedef struct Flush
{
	Instant deadline;
	XLogRecPtr lsn;	   /* the end of WAL at the request; invalid until it is made */
	uint64 generation; /* of the configuration then */
	bool handled;	   /* all before "lsn" is delivered or bucketed */

	List *topic_ids; /* of those not yet seen to be done */
	Instant next_survey;

	TimestampTz replica_request;
} Flush;

/* Returns what it still waits for, as in "waiting for ...", or NULL. */
typedef const char *(*FlushStage)(Flush *flush);

PG_FUNCTION_INFO_V1(cdc_flush);

/* Returns NULL, or what the stage still waited for at the deadline. */
static const char *
await_stage(Flush *flush, FlushStage stage)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc flush", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	const char *awaited;

	while ((awaited = stage(flush)) != NULL && wait_for_progress(flush->deadline))
		MemoryContextReset(context);
	MemoryContextSwitchTo(caller);
	return awaited;
}

static const char *
workers_stage(Flush *flush)
{
	DatabaseState *shared = my_database_state();
	const Instance *instance;
	const char *obstacle;

	if (shared && XLogRecPtrIsInvalid(flush->lsn) && instance_get()->status == INSTANCE_READY)
	{
		flush->generation = pg_atomic_read_u64(&shared->config_generation);
		flush->lsn = request_flush();
	}
	flush->handled = shared && !XLogRecPtrIsInvalid(flush->lsn) &&
					 pg_atomic_read_u64(&shared->config_applied) >= flush->generation &&
					 pg_atomic_read_u64(&shared->handled_lsn) >= flush->lsn;
	if (flush->handled)
		return NULL;

	/* Without a slot nothing is under way. The topics say whether that is a loss. */
	instance = instance_get();
	if (instance->status != INSTANCE_STARTING && instance->status != INSTANCE_READY)
		return NULL;
	obstacle = obstacle_of(instance);
	return obstacle ? obstacle : "waiting for changes to be decoded and delivered";
}

const char *
await_workers(long timeout_ms)
{
	Flush flush = {.deadline = monotonic_after(timeout_ms)};

	if (server_obstacle() || !cdc_enabled)
		return obstacle_of(instance_get());
	return await_stage(&flush, workers_stage);
}

bool
settle(long timeout_ms)
{
	return !TransactionIdIsValid(GetTopTransactionIdIfAny()) && await_workers(timeout_ms) == NULL;
}

/* Names the topic, and gives the reason, only to one who may see it. */
static const char *
describe_topic(int32 topic_id, const Changelog *changelog, const char *reason)
{
	const Topic *topic = topic_by_id(topic_id);
	const Stream *stream = topic ? stream_by_id(topic->stream_id) : NULL;

	if (stream == NULL ||
		!(changelog ? changelog_is_visible(changelog, stream) : stream_is_visible(stream)))
		return "a topic that you may not see";
	return psprintf("%s \"%s\"%s%s", changelog ? "changelog" : "topic",
					topic_address(stream, topic), reason ? ": " : "", reason ? reason : "");
}

static void
refuse_error_state(int32 topic_id, const Changelog *changelog, ErrorState error_state,
				   const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot flush %s %s", error_state == ERROR_STATE_LOST ? "lost" : "failed",
				   describe_topic(topic_id, changelog, reason)),
			changelog == NULL ? errhint("Fix the cause, or delete the topic.") :
			error_state == ERROR_STATE_LOST ?
								errhint("Run cdc.changelog_resync(), or pause or remove it.") :
								errhint("Fix the cause and run cdc.changelog_resume(), or use "
										"cdc.changelog_skip() or cdc.changelog_resync()."));
}

static bool
bucket_holds_earlier(const Flush *flush, const Changelog *changelog)
{
	BucketSummary bucket = bucket_summary(changelog->topic_id);

	return bucket.bytes > 0 &&
		   position_cmp(bucket.first, (Position){changelog->epoch, flush->lsn, 0}) < 0;
}

/* What a topic has yet to do, or NULL. Raises an error if it never will. */
static const char *
topic_arrears(const Flush *flush, int32 topic_id, const Instance *instance)
{
	const Changelog *changelog = changelog_by_topic(topic_id);
	const TopicState *found;
	const char *reason = NULL;
	ErrorState error_state;

	if (changelog ? changelog->paused || !changelog_is_alive(changelog) :
					!flush->handled || topic_by_id(topic_id) == NULL)
		return NULL;
	found = topic_state_get(topic_id);
	error_state = error_state_of(changelog, found, instance, &reason);
	if (error_state == ERROR_STATE_FAILED || error_state == ERROR_STATE_LOST)
		refuse_error_state(topic_id, changelog, error_state, reason);

	if (!found->opened || (changelog && found->epoch != changelog->epoch))
		reason = reason ? reason : "the topic is not open yet";
	else if (changelog && bucket_holds_earlier(flush, changelog))
		reason = reason ? reason : "its bucket is not delivered yet";
	else if (changelog && copy_is_due(changelog, found))
		reason = reason ? reason : "its copy is not finished";
	else
		return NULL;
	return psprintf("waiting for %s", describe_topic(topic_id, changelog, reason));
}

/* Between surveys it stops at the first topic in arrears, or thousands would cost their square. */
static const char *
topics_stage(Flush *flush)
{
	const Instance *instance = instance_get();
	bool survey = monotonic_now() >= flush->next_survey;
	const char *first = NULL;
	ListCell *cell;

	foreach (cell, flush->topic_ids)
	{
		const char *arrears = topic_arrears(flush, lfirst_int(cell), instance);

		if (arrears == NULL)
			flush->topic_ids = foreach_delete_current(flush->topic_ids, cell);
		else if (first == NULL)
			first = arrears;
		if (first && !survey)
			break;
	}
	if (survey)
		flush->next_survey = monotonic_after(SURVEY_MS);
	return first;
}

static void
finish_stage(Flush *flush, FlushStage stage)
{
	const char *awaited = await_stage(flush, stage);

	if (awaited)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flush timed out %s", awaited),
				errhint("See cdc.changelog_list() and cdc.status, or give a longer timeout."));
}

static void
flush_changelogs(Instant deadline)
{
	Flush flush = {.deadline = deadline};
	ListCell *cell;

	foreach (cell, topics_of_stream(0))
		flush.topic_ids = lappend_int(flush.topic_ids, ((Topic *) lfirst(cell))->id);
	finish_stage(&flush, workers_stage);
	finish_stage(&flush, topics_stage);
}

static const char *
replicas_stage(Flush *flush)
{
	return replica_arrears(flush->replica_request);
}

static void
flush_replicas(Instant deadline)
{
	for (int hops = replica_hops(); hops > 0; hops--)
		finish_stage(&(Flush){.deadline = deadline, .replica_request = request_replica_flush()},
					 replicas_stage);
}

static void
check_can_flush(void)
{
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot execute cdc.flush() on a standby"),
				errhint("Run it on the primary."));
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot flush in a transaction that has written"),
				errdetail("Its changes are not captured until it commits."),
				errhint("Commit first."));
	if (server_obstacle() && instance_get()->status != INSTANCE_NONE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot flush: %s", server_obstacle()),
				errhint("SELECT * FROM cdc.doctor() shows what to change."));
	if (instance_get()->status == INSTANCE_DETACHED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot flush while the database is detached"),
				errhint("Run cdc.attach() first."));
}

static const char *
one_topic_stage(Flush *flush)
{
	int32 topic_id = linitial_int(flush->topic_ids);
	const Changelog *changelog = changelog_by_topic(topic_id);

	if (changelog && changelog->paused &&
		(bucket_holds_earlier(flush, changelog) ||
		 copy_is_due(changelog, topic_state_get(topic_id))))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot wait for paused %s", describe_topic(topic_id, changelog, NULL)),
				errhint("Call cdc.changelog_resume() first."));
	return topic_arrears(flush, topic_id, instance_get());
}

XLogRecPtr
flush_changelog(int32 topic_id)
{
	Flush flush = {.deadline = monotonic_after(LONGEST_WAIT_MS),
				   .topic_ids = list_make1_int(topic_id)};

	check_can_flush();
	if (!cdc_enabled)
		flush.deadline = monotonic_now();
	finish_stage(&flush, workers_stage);
	finish_stage(&flush, one_topic_stage);
	return flush.lsn;
}

void
flush_everything(int64 timeout_ms)
{
	Instant deadline = monotonic_after(timeout_ms);

	check_can_flush();

	/* What a consumer writes may be captured, and consumed in its turn. */
	for (int rounds = 1 + captured_consumer_count(); rounds > 0; rounds--)
	{
		flush_changelogs(deadline);
		flush_replicas(deadline);
		flush_consumers(deadline);
	}
}

Datum
cdc_flush(PG_FUNCTION_ARGS)
{
	flush_everything(milliseconds_arg(fcinfo, 0));
	PG_RETURN_VOID();
}
