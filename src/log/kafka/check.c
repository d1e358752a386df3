/*
 * check.c
 *		Trying out a Kafka gateway.
 *
 * Each part is a job of its own, so that one failure does not hide the next.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "log/gateway_options.h"
#include "log/implementations.h"
#include "log/kafka/admin.h"
#include "log/kafka/job.h"
#include "log/kafka/metadata.h"
#include "log/kafka/producer.h"
#include "log/kafka/topic.h"
#include "log/registry.h"

#define CHECK_TIMEOUT_MS 10000

typedef struct Check
{
	KafkaProducer producer;
	const Gateway *gateway;
	List *topics;
	MemoryContext result_context;
	List *findings;
} Check;

#define run_steps(check, topics, ...) \
	run_job(check, topics, (const KafkaStep *const[]){__VA_ARGS__, NULL})

#define job_error(check) ((check)->producer.job.error)

static bool
run_job(Check *check, const List *topics, const KafkaStep *const *steps)
{
	KafkaJob *job = &check->producer.job;
	Waiter waiter = {0};
	LogStatus status;

	job->topics = kafka_topics_from_list(topics);
	kafka_job_start(job, steps);
	while ((status = kafka_job_poll(job, &waiter)) == LOG_PENDING)
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	return status == LOG_OK;
}

static void
report(Check *check, const char *item, bool ok, const char *detail)
{
	MemoryContext caller = MemoryContextSwitchTo(check->result_context);
	GatewayFinding *finding = palloc(sizeof(GatewayFinding));

	*finding = (GatewayFinding){pstrdup(item), ok, pstrdup(detail)};
	check->findings = lappend(check->findings, finding);
	MemoryContextSwitchTo(caller);
}

static void
check_registry(Check *check)
{
	Registry *registry = registry_create(check->gateway);
	Waiter waiter = {0};
	LogStatus status;

	while ((status = registry_check(registry, &waiter)) == LOG_PENDING)
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	report(check, "schema registry", status == LOG_OK,
		   status == LOG_OK ? "reachable" : registry_error(registry));
}

static bool
check_connection(Check *check)
{
	List *all = lappend(list_copy(check->topics), &check->producer.progress);
	bool connected = run_steps(check, all, &kafka_metadata_step);

	if (!connected && !check->producer.job.was_denied)
	{
		report(check, "brokers", false, job_error(check));
		return false;
	}
	report(check, "brokers", true,
		   connected ? psprintf("%d in the cluster", check->producer.job.cluster->brokers) :
					   "no fault was found");
	report(check, "authentication", connected,
		   connected ? psprintf("security.protocol is %s",
								kafka_option(check->gateway, "security.protocol")) :
					   job_error(check));
	return connected;
}

static void
require_right(KafkaTopic *topic, int operation, const char *name)
{
	if (topic->denied_operations & operation)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "is denied: the account lacks the ACL %s", name);
}

/* Every write needs the progress topic, so it decides how many brokers may be away. */
static void
compare_replicas(const Check *check, KafkaTopic *progress)
{
	ListCell *cell;

	foreach (cell, check->topics)
	{
		const KafkaTopic *topic = lfirst(cell);
		int32 replicas = topic->partitions > 0 ? topic->replicas : topic->replication_factor;

		if (progress->replicas < replicas)
			kafka_topic_fail(progress, LOG_REFUSED,
							 "has %d of the %d replicas that \"%s\" has, so one broker's restart "
							 "stalls the gateway; give it more with kafka-reassign-partitions.sh",
							 progress->replicas, replicas, topic->name);
	}
}

static void
check_progress(Check *check)
{
	KafkaTopic *topic = &check->producer.progress;
	bool answered =
		run_steps(check, list_make1(topic), &kafka_validate_progress_step, &kafka_configs_step);

	require_right(topic, MAY_WRITE, "Write");
	require_right(topic, MAY_READ, "Read");
	if (topic->expires)
		kafka_topic_fail(topic, LOG_REFUSED,
						 "lets records expire: set its cleanup.policy to compact");
	if (topic->partitions > 0)
		compare_replicas(check, topic);

	if (topic->status != LOG_OK || !answered)
		report(check, "progress topic", false,
			   topic->status != LOG_OK ? topic->error : job_error(check));
	else
		report(
			check, "progress topic", true,
			psprintf(topic->partitions > 0 ?
						 "\"%s\" can be read and written" :
						 "\"%s\" can be created; until then the ACLs Read and Write go unchecked",
					 topic->name));
}

static void
check_transactions(Check *check)
{
	if (!check->gateway->exactly_once)
		report(check, "transactions", true, "not needed for at_least_once");
	else if (run_steps(check, NIL, &kafka_init_step))
		report(check, "transactions", true,
			   psprintf("ids start with \"%s\"",
						kafka_option(check->gateway, "transactional.id.prefix")));
	else
		report(check, "transactions", false, job_error(check));
}

static void
send_validation(KafkaJob *job)
{
	foreach_topic (topic, job->topics)
	{
		if (topic->partitions > 0 || !topic->may_create)
			kafka_topic_require(topic);
		require_right(topic, MAY_WRITE, "Write");
	}
	kafka_ask_changes(job, job->topics, true);
}

static void
check_topics(Check *check)
{
	static const KafkaStep validation = {send_validation, kafka_read_changes, false};
	int usable = 0;
	int undescribed = 0;

	if (!run_steps(check, check->topics, &validation, &kafka_configs_step))
	{
		report(check, "topics", false, job_error(check));
		return;
	}
	foreach_topic (topic, check->producer.job.topics)
	{
		if (topic->status != LOG_OK)
			report(check, psprintf("topic %s", topic->name), false, topic->error);
		else
			usable++;
		undescribed += topic->partitions > 0 && topic->max_bytes == 0;
	}
	report(check, "topics", usable == list_length(check->topics),
		   psprintf("%d of %d can be used%s", usable, list_length(check->topics),
					undescribed ? "; without the ACL DescribeConfigs, the size limit is assumed" :
								  ""));
}

static List *
define_topics(const List *streams)
{
	List *topics = NIL;
	ListCell *stream_cell;
	ListCell *cell;

	foreach (stream_cell, streams)
	{
		const Stream *stream = lfirst(stream_cell);

		foreach (cell, topics_of_stream(stream->id))
		{
			KafkaTopic *topic = palloc0(sizeof(KafkaTopic));

			kafka_topic_define(topic, stream, lfirst(cell));
			topics = lappend(topics, topic);
		}
	}
	return topics;
}

List *
kafka_check(const Gateway *gateway, const List *streams)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc gateway check", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Check *check = palloc0(sizeof(Check));
	List *findings;

	check->gateway = gateway;
	check->result_context = caller;
	check->topics = define_topics(streams);
	kafka_producer_init(&check->producer, gateway, "check");
	check->producer.progress.status = LOG_OK;
	check->producer.job.patience_ms = CHECK_TIMEOUT_MS;
	check->producer.job.asks_rights = true;
	if (check_connection(check))
	{
		check_progress(check);
		check_transactions(check);
		check_topics(check);
	}
	if (gateway->schema_registry)
		check_registry(check);

	findings = check->findings;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return findings;
}
