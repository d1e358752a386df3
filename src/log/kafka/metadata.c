/*
 * metadata.c
 *		Asking where topics are, and which offsets they hold.
 */
#include "postgres.h"

#include "log/kafka/metadata.h"

#define LATEST_OFFSET (-1)
#define EARLIEST_OFFSET (-2)

/* Bounds what a broker can make us allocate. */
#define MAX_KAFKA_PARTITIONS 100000

typedef struct MetadataRequest
{
	KafkaTopics topics;
	bool asks_rights;
} MetadataRequest;

typedef enum OffsetKind
{
	OFFSET_END, /* before the stable one, which then reaches it unless a transaction is open */
	OFFSET_STABLE,
	OFFSET_FIRST
} OffsetKind;

typedef struct OffsetsRequest
{
	KafkaTopics topics;
	int32 broker;
	OffsetKind kind;
	int unanswered;
} OffsetsRequest;

static const char no_id[KAFKA_TOPIC_ID_SIZE];

static void
encode_metadata(WireOut *out, void *argument)
{
	const MetadataRequest *request = argument;

	wire_put_count(out, request->topics.count);
	foreach_topic (topic, request->topics)
	{
		if (out->version >= 10)
			appendBinaryStringInfo(out->buffer, no_id, sizeof(no_id));
		wire_put_string(out, topic->name);
		wire_put_tags(out);
	}
	wire_put_int8(out, false); /* no topic is created */
	if (out->version >= 8 && out->version <= 10)
		wire_put_int8(out, false); /* rights on the cluster */
	if (out->version >= 8)
		wire_put_int8(out, (int8) request->asks_rights);
}

KafkaCall *
kafka_ask_metadata(KafkaJob *job, KafkaTopics topics)
{
	MetadataRequest *request = palloc(sizeof(MetadataRequest));

	*request = (MetadataRequest){topics, job->asks_rights};
	return kafka_job_call(job, ANY_BROKER, API_METADATA, encode_metadata, request);
}

static int
skip_broker_ids(WireIn *in)
{
	int count = wire_count(in);

	(void) wire_take(in, (int64) count * (int) sizeof(int32));
	return count;
}

static void
make_room(const KafkaJob *job, KafkaTopic *topic, int partitions)
{
	KafkaPartition *grown;

	if (partitions <= topic->capacity)
		return;
	grown = MemoryContextAllocZero(job->context, partitions * sizeof(KafkaPartition));
	if (topic->partition)
	{
		memcpy(grown, topic->partition, topic->capacity * sizeof(KafkaPartition));
		pfree(topic->partition);
	}
	topic->partition = grown;
	topic->capacity = partitions;
}

static void
read_partitions(const KafkaJob *job, KafkaTopic *topic, WireIn *in)
{
	int count = wire_count(in);

	if (count > MAX_KAFKA_PARTITIONS)
	{
		in->is_malformed = true;
		return;
	}
	make_room(job, topic, count);
	topic->partitions = count;
	for (int i = 0; i < topic->capacity; i++)
		topic->partition[i].leader = -1;
	for (int i = 0; i < count; i++)
	{
		int32 number;
		int32 leader;

		(void) wire_int16(in); /* an error, which shows in the leader */
		number = wire_int32(in);
		leader = wire_int32(in);
		if (in->version >= 7)
			(void) wire_int32(in); /* the leader's epoch */
		topic->replicas = skip_broker_ids(in);
		(void) skip_broker_ids(in); /* those in sync */
		if (in->version >= 5)
			(void) skip_broker_ids(in); /* those that are offline */
		wire_skip_tags(in);
		if (number >= 0 && number < count)
			topic->partition[number].leader = Max(leader, -1);
	}
	topic->has_leaders = count > 0;
	for (int i = 0; i < count; i++)
		topic->has_leaders &= topic->partition[i].leader >= 0;
}

static void
note_id(KafkaTopic *topic, Span id)
{
	if (id.data == NULL || memcmp(id.data, no_id, sizeof(no_id)) == 0)
		return;
	topic->was_replaced |= topic->was_written && memcmp(topic->id, no_id, sizeof(no_id)) != 0 &&
						   memcmp(topic->id, id.data, sizeof(topic->id)) != 0;
	memcpy(topic->id, id.data, sizeof(topic->id));
}

/* Some services report no rights at all. A list that lacks Describe cannot be true. */
static void
read_topic(const KafkaJob *job, KafkaTopics topics, WireIn *in)
{
	int16 code = wire_int16(in);
	KafkaTopic *topic = kafka_topics_find(topics, wire_string(in));
	int32 operations;

	if (topic == NULL)
	{
		in->is_malformed = true;
		return;
	}
	note_id(topic, wire_take(in, in->version >= 10 ? KAFKA_TOPIC_ID_SIZE : -1));
	(void) wire_int8(in); /* whether it is internal */
	read_partitions(job, topic, in);
	operations = in->version >= 8 ? wire_int32(in) : 0;
	wire_skip_tags(in);

	topic->denied_operations = operations & MAY_DESCRIBE ? ~operations : 0;
	topic->is_hidden = code == KAFKA_TOPIC_AUTHORIZATION_FAILED;
	if (code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION)
		topic->missing_since = 0;
	else if (topic->missing_since == 0)
		topic->missing_since = monotonic_now();
	if (code != 0 && code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION && !topic->is_hidden)
		kafka_topic_fail(topic,
						 code == KAFKA_INVALID_TOPIC_EXCEPTION ? LOG_REFUSED : LOG_UNAVAILABLE,
						 "is not available: %s", kafka_error_name(code));
}

void
kafka_read_metadata(KafkaJob *job, KafkaCall *call)
{
	KafkaTopics topics = ((const MetadataRequest *) call->argument)->topics;
	KafkaCluster *cluster = job->cluster;
	WireIn *in = &call->answer;
	const char *id;
	int count;

	(void) wire_int32(in); /* throttle time */
	cluster->brokers = wire_count(in);
	for (int i = 0; i < cluster->brokers && !in->is_malformed; i++)
	{
		cluster_read_address(cluster, wire_int32(in), in);
		(void) wire_string(in); /* rack */
		wire_skip_tags(in);
	}
	id = wire_text(in);
	strlcpy(cluster->id, id ? id : "", sizeof(cluster->id));
	cluster->controller = wire_int32(in);
	count = wire_count(in);
	in->is_malformed |= count != topics.count;
	for (; count > 0 && !in->is_malformed; count--)
		read_topic(job, topics, in);
}

static void
send_metadata(KafkaJob *job)
{
	(void) kafka_ask_metadata(job, job->topics);
}

static bool
take_metadata(KafkaJob *job)
{
	kafka_read_metadata(job, linitial(job->calls));
	return true;
}

const KafkaStep kafka_metadata_step = {send_metadata, take_metadata, false};

static int
count_led(const KafkaTopic *topic, int32 broker)
{
	int count = 0;

	for (int i = 0; topic->status == LOG_OK && i < topic->partitions; i++)
		count += topic->partition[i].leader == broker;
	return count;
}

static void
encode_offsets(WireOut *out, void *argument)
{
	OffsetsRequest *request = argument;
	int topics = 0;

	wire_put_int32(out, -1); /* no replica */
	wire_put_int8(out, (int8) (request->kind == OFFSET_STABLE));
	foreach_topic (topic, request->topics)
		topics += count_led(topic, request->broker) > 0;
	wire_put_count(out, topics);
	request->unanswered = 0;
	foreach_topic (topic, request->topics)
	{
		int count = count_led(topic, request->broker);

		if (count == 0)
			continue;
		request->unanswered += count;
		wire_put_string(out, topic->name);
		wire_put_count(out, count);
		for (int i = 0; i < topic->partitions; i++)
		{
			if (topic->partition[i].leader != request->broker)
				continue;
			wire_put_int32(out, i);
			if (out->version >= 4)
				wire_put_int32(out, -1); /* the leader's epoch */
			wire_put_int64(out, request->kind == OFFSET_FIRST ? EARLIEST_OFFSET : LATEST_OFFSET);
			wire_put_tags(out);
		}
		wire_put_tags(out);
	}
}

void
kafka_ask_extents(KafkaJob *job)
{
	List *brokers = NIL;
	ListCell *cell;

	foreach_topic (topic, job->topics)
	{
		if (topic->partitions > 0 && !topic->has_leaders)
			kafka_topic_require(topic);
		for (int i = 0; topic->status == LOG_OK && i < topic->partitions; i++)
			brokers = list_append_unique_int(brokers, topic->partition[i].leader);
	}
	foreach (cell, brokers)
	{
		for (OffsetKind kind = OFFSET_END; kind <= OFFSET_FIRST; kind++)
		{
			OffsetsRequest *request = palloc(sizeof(OffsetsRequest));

			*request = (OffsetsRequest){job->topics, lfirst_int(cell), kind, 0};
			(void) kafka_job_call(job, request->broker, API_LIST_OFFSETS, encode_offsets, request);
		}
	}
}

/* Returns false if the step must be repeated. */
static bool
read_offset(KafkaJob *job, OffsetsRequest *request, KafkaTopic *topic, WireIn *in)
{
	int32 number = wire_int32(in);
	int16 code = wire_int16(in);
	int64 offset;

	(void) wire_int64(in); /* a time */
	offset = wire_int64(in);
	if (in->version >= 4)
		(void) wire_int32(in); /* the leader's epoch */
	wire_skip_tags(in);

	request->unanswered--;
	if (topic == NULL || number < 0 || number >= topic->partitions)
		in->is_malformed = true;
	else if (kafka_error_is_retriable(code) || (code == 0 && offset < 0))
		return kafka_job_retry(job, psprintf("Kafka topic \"%s\" does not tell its offsets: %s",
											 topic->name, kafka_error_name(code)));
	else if (code != 0)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "does not tell its offsets: %s",
						 kafka_error_name(code));
	else if (request->kind == OFFSET_END)
		topic->partition[number].end_offset = offset;
	else if (request->kind == OFFSET_STABLE)
		topic->partition[number].stable_offset = offset;
	else
		topic->partition[number].first_offset = offset;
	return true;
}

bool
kafka_read_extents(KafkaJob *job)
{
	bool is_complete = true;
	ListCell *cell;

	foreach (cell, job->calls)
	{
		KafkaCall *call = lfirst(cell);
		OffsetsRequest *request = call->argument;
		WireIn *in = &call->answer;

		(void) wire_int32(in); /* throttle time */
		for (int topics = wire_count(in); topics > 0; topics--)
		{
			KafkaTopic *topic = kafka_topics_find(job->topics, wire_string(in));

			for (int count = wire_count(in); count > 0 && !in->is_malformed; count--)
				is_complete &= read_offset(job, request, topic, in);
			wire_skip_tags(in);
		}
		in->is_malformed |= request->unanswered != 0;
	}
	foreach_topic (topic, job->topics)
	{
		if (!is_complete || topic->status != LOG_OK)
			continue;
		topic->has_records = topic->was_written = false;
		for (int i = 0; i < topic->partitions; i++)
		{
			topic->was_written |= topic->partition[i].end_offset > 0;
			topic->has_records |= topic->partition[i].end_offset > topic->partition[i].first_offset;
		}
	}
	return is_complete;
}
