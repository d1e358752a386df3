/*
 * admin.c
 *		Asking about Kafka topics and creating them, many to a request.
 */
#include "postgres.h"

#include "log/kafka/admin.h"

/* The controller refuses a request that makes more than 10,000 changes. */
#define TOPICS_PER_REQUEST 500
#define PARTITIONS_PER_REQUEST 4000

#define ADMIN_TIMEOUT_MS 20000
#define PROPAGATION_MS 10000

/* One kind of admin request. */
typedef struct AdminCall
{
	rd_kafka_admin_op_t operation;
	const char *verb;
	bool (*concerns)(const KafkaTopic *topic);
	void (*send)(rd_kafka_t *client, KafkaTopics topics, const rd_kafka_AdminOptions_t *options,
				 rd_kafka_queue_t *queue);
	void (*receive)(rd_kafka_event_t *answer, KafkaTopics topics);
} AdminCall;

static KafkaTopic *
find_by_name(KafkaTopics topics, const char *name)
{
	return kafka_topics_find(topics, name, strlen(name));
}

static bool
is_present(const KafkaTopic *topic)
{
	return topic->status == LOG_OK && topic->partitions > 0;
}

static void
note_topic(KafkaTopic *topic, const rd_kafka_metadata_topic_t *metadata)
{
	topic->partitions = metadata->partition_cnt;
	topic->has_leaders = metadata->partition_cnt > 0;
	for (int i = 0; i < metadata->partition_cnt; i++)
	{
		if (metadata->partitions[i].leader < 0)
			topic->has_leaders = false;
	}
}

void
kafka_note_topics(const rd_kafka_metadata_t *metadata, KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
		topics.items[i]->partitions = 0;
	for (int i = 0; i < metadata->topic_cnt; i++)
	{
		KafkaTopic *topic = find_by_name(topics, metadata->topics[i].topic);

		if (topic)
			note_topic(topic, &metadata->topics[i]);
	}
}

static const rd_kafka_metadata_t *
ask_metadata(KafkaSession *session, const char *topic)
{
	rd_kafka_t *client = kafka_consumer(session, false);

	return client ? kafka_metadata(session, client, topic) : NULL;
}

bool
kafka_find_topics(KafkaSession *session, KafkaTopics topics)
{
	const rd_kafka_metadata_t *metadata = ask_metadata(session, NULL);

	if (metadata == NULL)
		return false;
	kafka_note_topics(metadata, topics);
	rd_kafka_metadata_destroy(metadata);
	return true;
}

bool
kafka_find_topic(KafkaSession *session, KafkaTopic *topic)
{
	const rd_kafka_metadata_t *metadata = ask_metadata(session, topic->name);
	rd_kafka_resp_err_t code;

	if (metadata == NULL)
		return false;
	kafka_note_topics(metadata, kafka_topics_of_one(topic));
	code = metadata->topic_cnt > 0 ? metadata->topics[0].err : RD_KAFKA_RESP_ERR_UNKNOWN;
	rd_kafka_metadata_destroy(metadata);

	if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "is denied: the account lacks the ACL Describe");
	else if (code && code != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "is not available: %s", rd_kafka_err2str(code));
	return true;
}

void
kafka_require_topics(KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
	{
		KafkaTopic *topic = topics.items[i];

		if (topic->partitions == 0)
			kafka_topic_fail(topic, LOG_UNAVAILABLE,
							 "does not exist, or the account lacks the ACL Describe on it");
		else if (!topic->has_leaders)
			kafka_topic_fail(topic, LOG_UNAVAILABLE, "has a partition without a leader");
	}
}

static bool
request(KafkaSession *session, const AdminCall *call, KafkaTopics topics, bool validate_only)
{
	rd_kafka_t *client = session->uncommitted;
	rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
	rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, call->operation);
	rd_kafka_event_t *answer = NULL;
	char ignored[128];

	rd_kafka_AdminOptions_set_request_timeout(options, ADMIN_TIMEOUT_MS, ignored, sizeof(ignored));
	rd_kafka_AdminOptions_set_operation_timeout(options, ADMIN_TIMEOUT_MS, ignored,
												sizeof(ignored));
	rd_kafka_AdminOptions_set_validate_only(options, validate_only, ignored, sizeof(ignored));
	call->send(client, topics, options, queue);
	rd_kafka_AdminOptions_destroy(options);

	while (answer == NULL && kafka_keep_waiting(session, client, 0))
		answer = rd_kafka_queue_poll(queue, KAFKA_SLICE_MS);
	if (answer)
	{
		kafka_got_answer(session);
		if (rd_kafka_event_error(answer))
			kafka_fail(session, LOG_UNAVAILABLE, "could not %s Kafka topics: %s", call->verb,
					   rd_kafka_event_error_string(answer));
		else
			call->receive(answer, topics);
		rd_kafka_event_destroy(answer);
	}
	rd_kafka_queue_destroy(queue);
	return session->status == LOG_OK;
}

static bool
request_in_chunks(KafkaSession *session, const AdminCall *call, KafkaTopics topics,
				  bool validate_only)
{
	KafkaTopic *items[TOPICS_PER_REQUEST];
	int next = 0;

	while (next < topics.count)
	{
		KafkaTopics chunk = {items, 0};
		int partitions = 0;

		for (; next < topics.count && chunk.count < TOPICS_PER_REQUEST &&
			   partitions < PARTITIONS_PER_REQUEST;
			 next++)
		{
			if (!call->concerns(topics.items[next]))
				continue;
			items[chunk.count++] = topics.items[next];
			partitions += topics.items[next]->wanted_partitions;
		}
		if (chunk.count > 0 && !request(session, call, chunk, validate_only))
			return false;
	}
	return true;
}

static LogStatus
status_of_refusal(const KafkaTopic *topic, rd_kafka_resp_err_t code)
{
	switch (code)
	{
		case RD_KAFKA_RESP_ERR_INVALID_CONFIG:
		case RD_KAFKA_RESP_ERR_INVALID_PARTITIONS:
		case RD_KAFKA_RESP_ERR_INVALID_REQUEST:
		case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
		case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
			return LOG_REFUSED;
		case RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR:
			/* The cluster's own default is too high only while brokers are away. */
			return topic->replication_factor > 0 ? LOG_REFUSED : LOG_UNAVAILABLE;
		default:
			return LOG_UNAVAILABLE;
	}
}

static void
note_changes(const rd_kafka_topic_result_t **results, size_t count, KafkaTopics topics)
{
	for (size_t i = 0; i < count; i++)
	{
		KafkaTopic *topic = find_by_name(topics, rd_kafka_topic_result_name(results[i]));
		rd_kafka_resp_err_t code = rd_kafka_topic_result_error(results[i]);
		const char *reason = rd_kafka_topic_result_error_string(results[i]);
		bool growing = topic && topic->partitions > 0;

		if (topic == NULL || !code || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS)
			continue;
		if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
			kafka_topic_fail(topic, LOG_UNAVAILABLE, "%s on it",
							 growing ? "cannot grow: the account lacks the ACL Alter" :
									   "was not found, and the account lacks the ACL Create");
		else
			kafka_topic_fail(topic, status_of_refusal(topic, code), "could not be %s: %s",
							 growing ? "given more partitions" : "created",
							 reason ? reason : rd_kafka_err2str(code));
	}
}

static bool
needs_creating(const KafkaTopic *topic)
{
	return topic->status == LOG_OK && topic->partitions == 0 && topic->may_create;
}

static void
send_creation(rd_kafka_t *client, KafkaTopics topics, const rd_kafka_AdminOptions_t *options,
			  rd_kafka_queue_t *queue)
{
	rd_kafka_NewTopic_t *requests[TOPICS_PER_REQUEST];
	size_t count = 0;

	for (int i = 0; i < topics.count; i++)
	{
		KafkaTopic *topic = topics.items[i];
		char reason[128];
		ListCell *cell;

		requests[count] = rd_kafka_NewTopic_new(topic->name, topic->wanted_partitions,
												topic->replication_factor, reason, sizeof(reason));
		if (requests[count] == NULL)
		{
			kafka_topic_fail(topic, LOG_REFUSED, "could not be created: %s", reason);
			continue;
		}
		foreach (cell, topic->config)
		{
			const KafkaSetting *setting = lfirst(cell);

			rd_kafka_NewTopic_set_config(requests[count], setting->name, setting->value);
		}
		count++;
	}
	rd_kafka_CreateTopics(client, requests, count, options, queue);
	rd_kafka_NewTopic_destroy_array(requests, count);
}

static void
receive_creation(rd_kafka_event_t *answer, KafkaTopics topics)
{
	size_t count;
	const rd_kafka_topic_result_t **results = rd_kafka_CreateTopics_result_topics(answer, &count);

	note_changes(results, count, topics);
}

static bool
needs_growing(const KafkaTopic *topic)
{
	return is_present(topic) && topic->may_grow && topic->partitions < topic->wanted_partitions;
}

static void
send_growth(rd_kafka_t *client, KafkaTopics topics, const rd_kafka_AdminOptions_t *options,
			rd_kafka_queue_t *queue)
{
	rd_kafka_NewPartitions_t *requests[TOPICS_PER_REQUEST];

	for (int i = 0; i < topics.count; i++)
		requests[i] = rd_kafka_NewPartitions_new(topics.items[i]->name,
												 topics.items[i]->wanted_partitions, NULL, 0);
	rd_kafka_CreatePartitions(client, requests, topics.count, options, queue);
	rd_kafka_NewPartitions_destroy_array(requests, topics.count);
}

static void
receive_growth(rd_kafka_event_t *answer, KafkaTopics topics)
{
	size_t count;
	const rd_kafka_topic_result_t **results =
		rd_kafka_CreatePartitions_result_topics(answer, &count);

	note_changes(results, count, topics);
}

static bool
any_change_is_due(KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
	{
		if (needs_creating(topics.items[i]) || needs_growing(topics.items[i]))
			return true;
	}
	return false;
}

bool
kafka_create_topics(KafkaSession *session, KafkaTopics topics, bool validate_only)
{
	static const AdminCall creation = {RD_KAFKA_ADMIN_OP_CREATETOPICS, "create", needs_creating,
									   send_creation, receive_creation};
	static const AdminCall growth = {RD_KAFKA_ADMIN_OP_CREATEPARTITIONS, "grow", needs_growing,
									 send_growth, receive_growth};
	int64 until;
	int pause_ms = 0;

	if (!request_in_chunks(session, &creation, topics, validate_only) ||
		!request_in_chunks(session, &growth, topics, validate_only))
		return false;

	/* The controller has answered, but the brokers learn of it a little later. */
	until = kafka_clock() + PROPAGATION_MS;
	while (!validate_only && any_change_is_due(topics) && kafka_clock() < until)
	{
		if (!kafka_keep_waiting(session, session->uncommitted, pause_ms) ||
			!kafka_find_topics(session, topics))
			return false;
		pause_ms += 5;
	}
	return true;
}

static void
send_describe(rd_kafka_t *client, KafkaTopics topics, const rd_kafka_AdminOptions_t *options,
			  rd_kafka_queue_t *queue)
{
	rd_kafka_ConfigResource_t *requests[TOPICS_PER_REQUEST];

	for (int i = 0; i < topics.count; i++)
		requests[i] = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topics.items[i]->name);
	rd_kafka_DescribeConfigs(client, requests, topics.count, options, queue);
	rd_kafka_ConfigResource_destroy_array(requests, topics.count);
}

static void
note_config(KafkaTopic *topic, const rd_kafka_ConfigResource_t *resource)
{
	size_t count;
	const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);

	topic->max_bytes = 0;
	for (size_t i = 0; i < count; i++)
	{
		const char *name = rd_kafka_ConfigEntry_name(entries[i]);
		const char *value = rd_kafka_ConfigEntry_value(entries[i]);

		if (value && strcmp(name, "max.message.bytes") == 0)
			topic->max_bytes = (int32) strtol(value, NULL, 10);
		else if (value && strcmp(name, "cleanup.policy") == 0)
			topic->expires = strstr(value, "delete") != NULL;
	}
}

static void
receive_describe(rd_kafka_event_t *answer, KafkaTopics topics)
{
	size_t count;
	const rd_kafka_ConfigResource_t **resources =
		rd_kafka_DescribeConfigs_result_resources(answer, &count);

	for (size_t i = 0; i < count; i++)
	{
		KafkaTopic *topic = find_by_name(topics, rd_kafka_ConfigResource_name(resources[i]));

		if (topic)
			note_config(topic, resources[i]);
	}
}

bool
kafka_read_configs(KafkaSession *session, KafkaTopics topics)
{
	static const AdminCall describe = {RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, "describe", is_present,
									   send_describe, receive_describe};

	return request_in_chunks(session, &describe, topics, false);
}

bool
kafka_read_extents(KafkaSession *session, KafkaTopics topics)
{
	rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(topics.count);
	rd_kafka_topic_partition_list_t *starts;
	bool answered;

	for (int i = 0; i < topics.count; i++)
	{
		KafkaTopic *topic = topics.items[i];

		topic->has_records = topic->was_written = false;
		if (is_present(topic))
			rd_kafka_topic_partition_list_add_range(ends, topic->name, 0, topic->partitions - 1);
	}
	rd_kafka_topic_partition_list_sort(ends, NULL, NULL);
	starts = rd_kafka_topic_partition_list_copy(ends);

	answered = kafka_list_offsets(session, false, RD_KAFKA_OFFSET_BEGINNING, starts) &&
			   kafka_list_offsets(session, false, RD_KAFKA_OFFSET_END, ends);
	for (int i = 0; answered && i < ends->cnt; i++)
	{
		KafkaTopic *topic = find_by_name(topics, ends->elems[i].topic);

		topic->was_written |= ends->elems[i].offset > 0;
		topic->has_records |= ends->elems[i].offset > starts->elems[i].offset;
	}
	rd_kafka_topic_partition_list_destroy(starts);
	rd_kafka_topic_partition_list_destroy(ends);
	return answered;
}
