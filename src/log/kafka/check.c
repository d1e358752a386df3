/*
 * check.c
 *		Trying out a Kafka gateway.
 *
 * Each step is a job of its own, so that one failure does not hide the next.
 * The functions named run_* are on the thread.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "log/implementations.h"
#include "log/kafka/admin.h"
#include "log/kafka/producer.h"
#include "log/kafka/progress.h"
#include "log/registry.h"

#define CHECK_PATIENCE_MS 10000

typedef struct CheckState
{
	KafkaSession session;
	KafkaProducer producer;
	KafkaTopics topics;
	int brokers;
} CheckState;

typedef struct Check
{
	const Gateway *gateway;
	CheckState *state;
	char error[KAFKA_ERROR_SIZE];
	MemoryContext result_context;
	List *findings;
} Check;

static void
run_connection(void *arg)
{
	CheckState *state = arg;
	rd_kafka_t *client = kafka_consumer(&state->session, false);
	const rd_kafka_metadata_t *metadata =
		client ? kafka_metadata(&state->session, client, NULL) : NULL;

	if (metadata == NULL)
		return;
	state->brokers = metadata->broker_cnt;
	kafka_note_topics(metadata, state->topics);
	rd_kafka_metadata_destroy(metadata);
}

static void
run_progress(void *arg)
{
	CheckState *state = arg;
	KafkaSession *session = &state->session;
	KafkaTopic *progress = &state->producer.progress.topic;
	KafkaTopics none = {NULL, 0};
	int64 end;

	if (!kafka_find_topic(session, progress) || progress->status != LOG_OK)
		return;
	if (progress->partitions == 0)
		kafka_create_topics(session, kafka_topics_of_one(progress), true);
	else if (kafka_read_configs(session, kafka_topics_of_one(progress)) &&
			 kafka_probe_writing(session, progress, state->topics))
		kafka_read_progress(session, progress->name, none, false, &end);

	if (progress->expires)
		kafka_topic_fail(progress, LOG_REFUSED,
						 "lets records expire: set its cleanup.policy to compact");
}

static void
run_transactions(void *arg)
{
	KafkaProducer *producer = &((CheckState *) arg)->producer;

	kafka_producer_fence(producer, producer->name);
}

static void
run_topics(void *arg)
{
	CheckState *state = arg;

	for (int i = 0; i < state->topics.count; i++)
	{
		KafkaTopic *topic = state->topics.items[i];

		if (topic->partitions > 0 || !topic->may_create)
			kafka_require_topics(kafka_topics_of_one(topic));
	}
	if (kafka_create_topics(&state->session, state->topics, true))
		kafka_read_configs(&state->session, state->topics);
}

static void
run_cleanup(void *arg)
{
	kafka_close_consumers(&((CheckState *) arg)->session);
}

static bool
run_step(Check *check, IoJob job)
{
	KafkaSession *session = &check->state->session;
	Waiter waiter = {0};
	LogStatus status;

	kafka_session_submit(session, job);
	while ((status = kafka_session_poll(session, &waiter, check->error, sizeof(check->error))) ==
		   LOG_PENDING)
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

static bool
check_connection(Check *check)
{
	const char *protocol = kafka_option(check->gateway, "security.protocol");
	bool connected = run_step(check, run_connection);

	if (!connected && !check->state->session.was_refused)
	{
		report(check, "brokers", false, check->error);
		return false;
	}
	report(check, "brokers", true,
		   connected ? psprintf("%d in the cluster", check->state->brokers) : "reachable");
	report(check, "authentication", connected,
		   connected ? psprintf("security.protocol is %s", protocol ? protocol : "plaintext") :
					   check->error);
	return connected;
}

static void
check_progress(Check *check)
{
	const KafkaTopic *topic = &check->state->producer.progress.topic;
	bool answered = run_step(check, run_progress);

	if (topic->status != LOG_OK)
		report(check, "progress topic", false,
			   answered ? topic->error : psprintf("%s; %s", topic->error, check->error));
	else if (!answered)
		report(check, "progress topic", false, check->error);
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
	else if (run_step(check, run_transactions))
		report(check, "transactions", true,
			   psprintf("ids start with \"%s\"", check->state->producer.id_prefix));
	else
		report(check, "transactions", false, check->error);
}

static void
check_topics(Check *check)
{
	KafkaTopics topics = check->state->topics;
	int usable = 0;
	int undescribed = 0;

	if (!run_step(check, run_topics))
	{
		report(check, "topics", false, check->error);
		return;
	}
	for (int i = 0; i < topics.count; i++)
	{
		const KafkaTopic *topic = topics.items[i];

		if (topic->status != LOG_OK)
			report(check, psprintf("topic %s", topic->name), false, topic->error);
		else
			usable++;
		undescribed += topic->partitions > 0 && topic->max_bytes == 0;
	}
	report(check, "topics", usable == topics.count,
		   psprintf("%d of %d can be used%s", usable, topics.count,
					undescribed ? "; without the ACL DescribeConfigs, the size limit is assumed" :
								  ""));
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

static KafkaTopics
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
	return kafka_topics_from_list(topics);
}

static CheckState *
create_state(const Gateway *gateway, const List *streams)
{
	IoThread *thread = io_thread_create(sizeof(CheckState), NULL, run_cleanup);
	CheckState *state = io_thread_state(thread);
	MemoryContext caller = MemoryContextSwitchTo(io_thread_context(thread));

	kafka_session_init(&state->session, thread, gateway);
	state->session.patience_ms = CHECK_PATIENCE_MS;
	kafka_producer_init(&state->producer, &state->session, gateway, "check");
	state->topics = define_topics(streams);
	MemoryContextSwitchTo(caller);
	return state;
}

List *
kafka_check(const Gateway *gateway, const List *streams)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc gateway check", ALLOCSET_DEFAULT_SIZES);
	Check check = {.gateway = gateway, .result_context = MemoryContextSwitchTo(context)};

	check.state = create_state(gateway, streams);
	if (check_connection(&check))
	{
		check_progress(&check);
		check_transactions(&check);
		check_topics(&check);
	}
	if (gateway->schema_registry)
		check_registry(&check);

	MemoryContextSwitchTo(check.result_context);
	MemoryContextDelete(context);
	return check.findings;
}
