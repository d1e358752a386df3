/*
 * topic.c
 *		A Kafka topic: what is wanted of it, and what the brokers have said.
 */
#include "postgres.h"

#include "base/printable.h"
#include "log/gateway_options.h"
#include "log/kafka/topic.h"

#define PROGRESS_REPLICAS 3

/*
 * Every commit leaves a record and a marker. So segments roll and are compacted
 * early, and markers go after ten minutes instead of a day. The second row is what
 * Confluent Cloud allows, and the third what MSK Serverless does.
 */
static const KafkaSetting progress_configs[][4] = {
	{{"cleanup.policy", "compact"},
	 {"segment.bytes", "4194304"},
	 {"delete.retention.ms", "600000"},
	 {"min.cleanable.dirty.ratio", "0.1"}},
	{{"cleanup.policy", "compact"},
	 {"segment.bytes", "52428800"},
	 {"delete.retention.ms", "600000"}},
	{{"cleanup.policy", "compact"}},
};

static List *
with_default(List *config, const char *name, const char *value)
{
	ListCell *cell;

	foreach (cell, config)
	{
		if (strcmp(((KafkaSetting *) lfirst(cell))->name, name) == 0)
			return config;
	}
	return kafka_settings_add(config, name, value);
}

void
kafka_topic_define(KafkaTopic *topic, const Stream *stream, const Topic *definition)
{
	const char *policy = "delete";
	List *config = kafka_settings_from_jsonb(stream->topic_config);

	if (stream->compact)
		policy = stream->ttl_ms ? "compact,delete" : "compact";
	config = with_default(config, "cleanup.policy", policy);
	config = with_default(config, "retention.ms",
						  stream->ttl_ms ? psprintf(INT64_FORMAT, stream->ttl_ms) : "-1");

	strlcpy(topic->name, definition->external_name, sizeof(topic->name));
	topic->may_create = stream->create_topics;
	topic->may_grow = stream->create_topics && !stream->is_changelog;
	topic->wanted_partitions = definition->partitions;
	topic->replication_factor = stream->replication_factor ? stream->replication_factor : -1;
	topic->config = config;
	topic->status = LOG_OK;
}

/* The last try leaves the replicas to the cluster too. */
bool
kafka_topic_define_progress(KafkaTopic *topic, int brokers, int try)
{
	int last = lengthof(progress_configs);
	const KafkaSetting *config = progress_configs[Min(try, last - 1)];

	if (try > last)
		return false;
	topic->may_create = true;
	topic->wanted_partitions = 1;
	topic->replication_factor = try < last && brokers > 1 ? Min(brokers, PROGRESS_REPLICAS) : -1;
	topic->status = LOG_OK;
	topic->config = NIL;
	for (size_t i = 0; i < lengthof(progress_configs[0]) && config[i].name; i++)
		topic->config = with_default(topic->config, config[i].name, config[i].value);
	return true;
}

static int
compare_topics(const void *a, const void *b)
{
	return strcmp((*(KafkaTopic *const *) a)->name, (*(KafkaTopic *const *) b)->name);
}

KafkaTopics
kafka_topics_from_list(const List *list)
{
	KafkaTopics topics = {palloc(list_length(list) * sizeof(KafkaTopic *)), list_length(list)};
	int distinct = 0;

	for (int i = 0; i < topics.count; i++)
		topics.items[i] = list_nth(list, i);
	qsort(topics.items, topics.count, sizeof(KafkaTopic *), compare_topics);
	for (int i = 0; i < topics.count; i++)
	{
		if (i == 0 || topics.items[i] != topics.items[i - 1])
			topics.items[distinct++] = topics.items[i];
	}
	topics.count = distinct;
	return topics;
}

KafkaTopic *
kafka_topics_find(KafkaTopics topics, Span name)
{
	KafkaTopic wanted;
	KafkaTopic *key = &wanted;
	KafkaTopic **found;

	if (topics.count == 0 || name.len == 0 || name.len >= KAFKA_NAME_SIZE)
		return NULL;
	memcpy(wanted.name, name.data, name.len);
	wanted.name[name.len] = '\0';
	found = bsearch(&key, topics.items, topics.count, sizeof(KafkaTopic *), compare_topics);
	return found ? *found : NULL;
}

void
kafka_topic_fail(KafkaTopic *topic, LogStatus status, const char *format, ...)
{
	char text[KAFKA_ERROR_SIZE];
	int length;
	va_list arguments;

	if (topic->status != LOG_OK)
		return;
	length = snprintf(text, sizeof(text), "Kafka topic \"%s\" ", topic->name);
	va_start(arguments, format);
	vsnprintf(text + length, sizeof(text) - length, format, arguments);
	va_end(arguments);

	topic->status = status;
	copy_printable(topic->error, text, sizeof(topic->error));
}

void
kafka_topic_require(KafkaTopic *topic)
{
	if (topic->is_progress_only)
		return;
	if (topic->is_hidden)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "is denied: the account lacks the ACL Describe");
	else if (topic->partitions == 0)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "does not exist");
	else if (!topic->has_leaders)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "has a partition without a leader");
}
