/*
 * admin.c
 *		Creating Kafka topics and reading their settings, many to a request.
 */
#include "postgres.h"

#include "log/gateway_options.h"
#include "log/kafka/admin.h"
#include "log/kafka/metadata.h"

/* The controller refuses a request that makes more than 10,000 changes. */
#define TOPICS_PER_REQUEST 500
#define PARTITIONS_PER_REQUEST 4000

#define ADMIN_TIMEOUT_MS 20000
#define PROPAGATION_MS 10000

#define RESOURCE_TOPIC 2

typedef struct AdminRequest
{
	List *topics;
	bool validate_only;
} AdminRequest;

static void
ask_in_chunks(KafkaJob *job, KafkaTopics topics, bool (*concerns)(const KafkaTopic *), KafkaApi api,
			  CallEncoder encode, bool validate_only)
{
	bool is_change = api != API_DESCRIBE_CONFIGS;
	int32 controller = job->cluster->controller;
	AdminRequest *request = NULL;
	int partitions = 0;

	if (!is_change || cluster_connection(job->cluster, controller, false) == NULL)
		controller = ANY_BROKER;
	foreach_topic (topic, topics)
	{
		if (!concerns(topic))
			continue;
		if (request == NULL || list_length(request->topics) == TOPICS_PER_REQUEST ||
			partitions >= PARTITIONS_PER_REQUEST)
		{
			request = palloc0(sizeof(AdminRequest));
			request->validate_only = validate_only;
			partitions = 0;
			kafka_job_call(job, controller, api, encode, request)->is_optional = !is_change;
		}
		request->topics = lappend(request->topics, topic);
		partitions += topic->wanted_partitions;
	}
}

static bool
needs_creating(const KafkaTopic *topic)
{
	return topic->status == LOG_OK && topic->partitions == 0 && topic->may_create;
}

static bool
needs_growing(const KafkaTopic *topic)
{
	return kafka_topic_is_present(topic) && topic->may_grow &&
		   topic->partitions < topic->wanted_partitions;
}

static void
encode_creation(WireOut *out, void *argument)
{
	const AdminRequest *request = argument;
	ListCell *cell;
	ListCell *setting;

	wire_put_count(out, list_length(request->topics));
	foreach (cell, request->topics)
	{
		const KafkaTopic *topic = lfirst(cell);

		wire_put_string(out, topic->name);
		wire_put_int32(out, topic->wanted_partitions);
		wire_put_int16(out, (int16) topic->replication_factor);
		wire_put_count(out, 0); /* the cluster assigns the replicas */
		wire_put_count(out, list_length(topic->config));
		foreach (setting, topic->config)
		{
			wire_put_string(out, ((KafkaSetting *) lfirst(setting))->name);
			wire_put_string(out, ((KafkaSetting *) lfirst(setting))->value);
		}
	}
	wire_put_int32(out, ADMIN_TIMEOUT_MS);
	wire_put_int8(out, (int8) request->validate_only);
}

static void
encode_growth(WireOut *out, void *argument)
{
	const AdminRequest *request = argument;
	ListCell *cell;

	wire_put_count(out, list_length(request->topics));
	foreach (cell, request->topics)
	{
		const KafkaTopic *topic = lfirst(cell);

		wire_put_string(out, topic->name);
		wire_put_int32(out, topic->wanted_partitions);
		wire_put_count(out, -1); /* the cluster assigns the replicas */
	}
	wire_put_int32(out, ADMIN_TIMEOUT_MS);
	wire_put_int8(out, (int8) request->validate_only);
}

void
kafka_ask_changes(KafkaJob *job, KafkaTopics topics, bool validate_only)
{
	ask_in_chunks(job, topics, needs_creating, API_CREATE_TOPICS, encode_creation, validate_only);
	ask_in_chunks(job, topics, needs_growing, API_CREATE_PARTITIONS, encode_growth, validate_only);
}

static LogStatus
status_of_refusal(const KafkaTopic *topic, int code)
{
	switch (code)
	{
		case KAFKA_INVALID_CONFIG:
		case KAFKA_INVALID_PARTITIONS:
		case KAFKA_INVALID_REQUEST:
		case KAFKA_POLICY_VIOLATION:
		case KAFKA_INVALID_TOPIC_EXCEPTION:
			return LOG_REFUSED;
		case KAFKA_INVALID_REPLICATION_FACTOR:
			/* The cluster's own default is too high only while brokers are away. */
			return topic->replication_factor > 0 ? LOG_REFUSED : LOG_UNAVAILABLE;
		default:
			return LOG_UNAVAILABLE;
	}
}

/* Returns false if the step must be repeated. */
static bool
read_change(KafkaJob *job, WireIn *in, bool is_growth)
{
	KafkaTopic *topic = kafka_topics_find(job->topics, wire_string(in));
	int16 code = wire_int16(in);
	const char *reason = wire_text(in);

	if (topic == NULL || code == 0 || code == KAFKA_TOPIC_ALREADY_EXISTS)
		return true;
	if (code == KAFKA_NOT_CONTROLLER || code == KAFKA_THROTTLING_QUOTA_EXCEEDED)
		return kafka_job_retry(
			job, psprintf("could not create Kafka topics: %s", kafka_error_name(code)));
	if (code == KAFKA_TOPIC_AUTHORIZATION_FAILED)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "%s on it",
						 is_growth ? "cannot grow: the account lacks the ACL Alter" :
									 "was not found, and the account lacks the ACL Create");
	else
		kafka_topic_fail(topic, status_of_refusal(topic, code), "could not be %s: %s",
						 is_growth ? "given more partitions" : "created",
						 reason ? reason : kafka_error_name(code));
	return true;
}

bool
kafka_read_changes(KafkaJob *job)
{
	bool is_complete = true;
	ListCell *cell;

	foreach (cell, job->calls)
	{
		KafkaCall *call = lfirst(cell);

		(void) wire_int32(&call->answer); /* throttle time */
		for (int count = wire_count(&call->answer); count > 0; count--)
			is_complete &= read_change(job, &call->answer, call->api == API_CREATE_PARTITIONS);
	}
	return is_complete;
}

static bool
any_is_awaited(KafkaTopics topics)
{
	foreach_topic (topic, topics)
		if (needs_creating(topic) || needs_growing(topic))
			return true;
	return false;
}

static void
send_await(KafkaJob *job)
{
	if (any_is_awaited(job->topics))
		(void) kafka_ask_metadata(job, job->topics);
}

static bool
take_await(KafkaJob *job)
{
	if (job->calls != NIL)
		kafka_read_metadata(job, linitial(job->calls));
	foreach_topic (topic, job->topics)
		if (topic->is_hidden)
			kafka_topic_require(topic);
	if (any_is_awaited(job->topics) &&
		monotonic_now() < TimestampTzPlusMilliseconds(job->step_began, PROPAGATION_MS))
		return kafka_job_retry(job, NULL);
	foreach_topic (topic, job->topics)
		kafka_topic_require(topic);
	return true;
}

const KafkaStep kafka_await_topics_step = {send_await, take_await, false};

static bool
is_present(const KafkaTopic *topic)
{
	return kafka_topic_is_present(topic);
}

static void
encode_describe(WireOut *out, void *argument)
{
	const AdminRequest *request = argument;
	ListCell *cell;

	wire_put_count(out, list_length(request->topics));
	foreach (cell, request->topics)
	{
		wire_put_int8(out, RESOURCE_TOPIC);
		wire_put_string(out, ((KafkaTopic *) lfirst(cell))->name);
		wire_put_count(out, 2);
		wire_put_string(out, "max.message.bytes");
		wire_put_string(out, "cleanup.policy");
	}
	wire_put_int8(out, false); /* synonyms */
}

static void
send_describe(KafkaJob *job)
{
	ask_in_chunks(job, job->topics, is_present, API_DESCRIBE_CONFIGS, encode_describe, false);
}

/* Returns false if the broker does not know the topic yet. */
static bool
read_config(KafkaJob *job, WireIn *in)
{
	int16 code = wire_int16(in);
	KafkaTopic *topic;

	(void) wire_string(in); /* the error's text */
	(void) wire_int8(in);
	topic = kafka_topics_find(job->topics, wire_string(in));
	if (topic)
		topic->max_bytes = 0;
	for (int count = wire_count(in); count > 0; count--)
	{
		Span name = wire_string(in);
		const char *value = wire_text(in);

		(void) wire_take(in, 3); /* whether it is read-only, its source, whether it is secret */
		for (int synonyms = wire_count(in); synonyms > 0; synonyms--)
		{
			(void) wire_string(in);
			(void) wire_string(in);
			(void) wire_int8(in);
		}
		if (topic && value && span_equals(name, SPAN("max.message.bytes")))
			topic->max_bytes = (int32) Max(Min(strtoi64(value, NULL, 10), PG_INT32_MAX), 0);
		else if (topic && value && span_equals(name, SPAN("cleanup.policy")))
			topic->expires = strstr(value, "delete") != NULL;
	}
	return code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
}

static bool
take_describe(KafkaJob *job)
{
	bool is_complete = true;
	ListCell *cell;

	foreach (cell, job->calls)
	{
		KafkaCall *call = lfirst(cell);

		if (call->state != CALL_ANSWERED)
			continue;
		(void) wire_int32(&call->answer); /* throttle time */
		for (int count = wire_count(&call->answer); count > 0; count--)
			is_complete &= read_config(job, &call->answer);
	}
	return is_complete || kafka_job_retry(job, "a topic is not known to every broker yet");
}

const KafkaStep kafka_configs_step = {send_describe, take_describe, false};
