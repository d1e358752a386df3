/*
 * produce.c
 *		One write to Kafka, and finding the topic at fault when it fails.
 *
 * Each broker gets all of its partitions in one request. A request may hold only one
 * batch of a partition, so a large write takes several, which are all sent at once.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "log/kafka/metadata.h"
#include "log/kafka/produce.h"
#include "log/kafka/progress.h"

/* What Kafka counts against a limit besides the bytes of a record. */
#define FRAMING_BYTES 256

#define REQUEST_BYTES (8 * 1024 * 1024)

/* The last version that does not add its partitions to the transaction. */
#define PRODUCE_V1_VERSION 11

/* The default of the brokers' add.partitions.to.txn.retry.backoff.ms. */
#define LEADER_BACKOFF_MS 20

/* How often the ids of all topics are compared, should no offset give cause sooner. */
#define VERIFY_INTERVAL_MS 10000

typedef struct OutgoingBatch
{
	KafkaTopic *topic;
	int32 partition;
	int32 count;
	Span bytes;
	bool is_answered; /* in this round */
	bool is_stored;
} OutgoingBatch;

typedef struct ProduceRequest
{
	const KafkaProducer *producer;
	List *batches; /* those of a topic are neighbours */
	int64 bytes;
} ProduceRequest;

typedef struct BrokerRequests
{
	int32 broker;
	List *requests;
} BrokerRequests;

int32
kafka_batch_limit(const KafkaProducer *producer, const KafkaTopic *topic)
{
	int32 limit = topic->max_bytes;

	if (producer->client_max_bytes > 0 && (limit == 0 || limit > producer->client_max_bytes))
		limit = producer->client_max_bytes;
	if (limit == 0)
		limit = KAFKA_DEFAULT_MAX_BYTES;

	/* Compressing what does not compress makes it a little longer. */
	return Max(limit - FRAMING_BYTES - limit / 4096, 1);
}

static bool
any_is_blamed(const KafkaProducer *producer)
{
	foreach_topic (topic, producer->job.topics)
		if (topic->status != LOG_OK)
			return true;
	return false;
}

/* Without the progress topic nothing can be written, whoever else is at fault. */
static bool
end_writing(KafkaProducer *producer)
{
	if (producer->progress.status != LOG_OK)
		return kafka_job_fail(&producer->job, LOG_UNAVAILABLE, "%s", producer->progress.error);
	producer->is_aborting = any_is_blamed(producer);
	if (producer->is_aborting)
		producer->batches = NIL;
	return true;
}

static void
finish_batch(KafkaProducer *producer, KafkaTopic *topic, int32 partition, BatchBuilder *builder)
{
	const ProducerLane *lane = producer->lane;
	KafkaSequence *sequence = &topic->partition[partition].sequences[lane - producer->lanes];
	OutgoingBatch *batch = palloc(sizeof(OutgoingBatch));

	Assert(lane->is_ready && partition < topic->partitions);
	if (sequence->epoch_serial != lane->epoch_serial)
		*sequence = (KafkaSequence){.epoch_serial = lane->epoch_serial};
	*batch = (OutgoingBatch){.topic = topic, .partition = partition, .count = builder->count};
	batch->bytes = batch_finish(builder, &(BatchStamp){lane->producer_id, lane->epoch,
													   lane->producer_id < 0 ? -1 : sequence->next,
													   producer->is_transactional, producer->codec,
													   producer->level});
	sequence->next = (int32) (((int64) sequence->next + batch->count) % (INT64CONST(1) << 31));
	producer->batches = lappend(producer->batches, batch);
}

static inline void
add_record(KafkaProducer *producer, KafkaTopic *topic, int32 partition, BatchBuilder *builder,
		   const Record *record, int32 limit)
{
	if (unlikely(builder->records.data == NULL))
		initStringInfo(&builder->records);
	if (builder->count > 0 &&
		(builder->count >= producer->batch_records ||
		 builder->records.len + record_payload_size(record) + RECORD_FRAMING_BYTES > limit))
		finish_batch(producer, topic, partition, builder);
	batch_add_record(builder, record);
}

/* "builders" has one for each partition, and their buffers serve the next part too. */
static void
build_part(KafkaProducer *producer, KafkaTopic *topic, const LogPart *part, BatchBuilder *builders)
{
	int32 limit = Min(producer->batch_bytes, kafka_batch_limit(producer, topic));
	LogPartCursor cursor = {0};

	CHECK_FOR_INTERRUPTS();
	while (log_part_next(part, &cursor))
	{
		Assert(cursor.partition >= 0 && cursor.partition < part->partitions);
		add_record(producer, topic, cursor.partition, &builders[cursor.partition], cursor.record,
				   limit);
	}
	for (int i = 0; i < part->partitions; i++)
		if (builders[i].count > 0)
			finish_batch(producer, topic, i, &builders[i]);
}

static void
add_header(Batch *batch, const char *name, const char *value)
{
	if (value)
		record_add_header(batch, 0, name, (int) strlen(name), value, (int) strlen(value));
}

static void
build_progress(KafkaProducer *producer)
{
	int32 limit = Min(producer->batch_bytes, kafka_batch_limit(producer, &producer->progress));
	int64 now = record_time(GetCurrentTimestamp());
	BatchBuilder builder = {0};
	ListCell *part_cell;
	ListCell *topic_cell;
	Batch batch;

	initStringInfo(&batch);
	forboth (part_cell, producer->parts, topic_cell, producer->part_topics)
	{
		const LogPart *part = lfirst(part_cell);
		const KafkaTopic *topic = lfirst(topic_cell);
		LogPartCursor cursor = {0};

		if (part->progress == NULL)
			continue;
		resetStringInfo(&batch);
		(void) record_begin(&batch);
		appendStringInfoString(&batch, topic->name);
		record_end_key(&batch, 0);
		appendBinaryStringInfo(&batch, VARDATA_ANY(part->progress),
							   (int) VARSIZE_ANY_EXHDR(part->progress));
		record_end_value(&batch, 0);
		if (topic->was_written || log_part_next(part, &cursor))
			add_header(&batch, FOLLOWS_RECORDS_HEADER, "");
		add_header(&batch, TOPIC_ID_HEADER, kafka_topic_identity(&producer->job, topic));
		add_header(&batch, SIGNATURE_HEADER,
				   producer->is_transactional ? NULL : producer->signature);
		record_end(&batch, 0)->timestamp = now;
		add_record(producer, &producer->progress, PROGRESS_PARTITION, &builder,
				   record_at(&batch, 0), limit);
	}
	if (builder.count > 0)
		finish_batch(producer, &producer->progress, PROGRESS_PARTITION, &builder);
}

static void
blame_if_gone(KafkaTopic *topic, int32 partitions)
{
	if (topic->is_hidden)
		kafka_topic_require(topic);
	else if (topic->partitions < partitions)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "does not exist any more");
	else if (topic->was_replaced)
		kafka_topic_fail(topic, LOG_UNAVAILABLE, "has been made anew, or has lost records");
}

static bool
take_build(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	BatchBuilder *builders;
	int32 partitions = 0;
	ListCell *part;
	ListCell *topic;

	blame_if_gone(&producer->progress, 1);
	forboth (part, producer->parts, topic, producer->part_topics)
	{
		blame_if_gone(lfirst(topic), ((LogPart *) lfirst(part))->partitions);
		partitions = Max(partitions, ((LogPart *) lfirst(part))->partitions);
	}
	if (!end_writing(producer) || producer->is_aborting)
		return true;

	MemoryContextSwitchTo(job->arguments);
	builders = palloc0(partitions * sizeof(BatchBuilder));
	forboth (part, producer->parts, topic, producer->part_topics)
		build_part(producer, lfirst(topic), lfirst(part), builders);
	for (int i = 0; i < partitions; i++)
		if (builders[i].records.data)
			pfree(builders[i].records.data);
	if (producer->is_transactional)
		build_progress(producer);
	MemoryContextSwitchTo(job->round);
	return true;
}

/* Without a transaction, progress follows only once all of its records are stored. */
static bool
take_build_progress(KafkaJob *job)
{
	MemoryContextSwitchTo(job->arguments);
	if (!producer_of(job)->is_aborting)
		build_progress(producer_of(job));
	MemoryContextSwitchTo(job->round);
	return true;
}

/* How many batches from this one on are of its topic. */
static int
topic_run(const List *batches, int start)
{
	const KafkaTopic *topic = ((OutgoingBatch *) list_nth(batches, start))->topic;
	int end = start + 1;

	while (end < list_length(batches) && ((OutgoingBatch *) list_nth(batches, end))->topic == topic)
		end++;
	return end - start;
}

/* Each topic with its partitions, and with "records" their batches. */
static void
encode_topics(WireOut *out, const List *batches, bool records)
{
	int topics = 0;

	for (int i = 0; i < list_length(batches); i += topic_run(batches, i))
		topics++;
	wire_put_count(out, topics);
	for (int i = 0; i < list_length(batches);)
	{
		int end = i + topic_run(batches, i);

		wire_put_string(out, ((OutgoingBatch *) list_nth(batches, i))->topic->name);
		wire_put_count(out, end - i);
		for (; i < end; i++)
		{
			const OutgoingBatch *batch = list_nth(batches, i);

			wire_put_int32(out, batch->partition);
			if (!records)
				continue;
			wire_put_bytes(out, batch->bytes);
			wire_put_tags(out);
		}
		wire_put_tags(out);
	}
}

static KafkaPartition *
partition_of(const OutgoingBatch *batch)
{
	return &batch->topic->partition[batch->partition];
}

static void
begin_round(const KafkaProducer *producer)
{
	ListCell *cell;

	foreach (cell, producer->batches)
	{
		OutgoingBatch *batch = lfirst(cell);

		batch->is_answered = false;
		partition_of(batch)->next_request = 0;
		partition_of(batch)->has_failed = false;
	}
}

/* Returns false if the error is none that a topic can cause. */
static bool
blame_topic(KafkaTopic *topic, int code, const char *reason)
{
	switch (code)
	{
		case KAFKA_CORRUPT_MESSAGE:
		case KAFKA_INVALID_RECORD:
		case KAFKA_INVALID_TIMESTAMP:
		case KAFKA_MESSAGE_TOO_LARGE:
		case KAFKA_POLICY_VIOLATION:
		case KAFKA_RECORD_LIST_TOO_LARGE:
			kafka_topic_fail(topic, LOG_REFUSED, "rejected a record: %s",
							 reason ? reason : kafka_error_name(code));
			return true;
		case KAFKA_TOPIC_AUTHORIZATION_FAILED:
			kafka_topic_fail(topic, LOG_UNAVAILABLE, "is denied: the account lacks the ACL Write");
			topic->was_denied = true;
			return true;
		default:
			return false;
	}
}

/* A retry has brought fresh metadata, which may show that a topic is gone. */
static bool
has_work(KafkaProducer *producer)
{
	ListCell *cell;

	foreach (cell, producer->batches)
		blame_if_gone(((OutgoingBatch *) lfirst(cell))->topic,
					  ((OutgoingBatch *) lfirst(cell))->partition + 1);
	if (producer->is_transactional &&
		monotonic_now() >
			TimestampTzPlusMilliseconds(producer->began_at, producer->lane->timeout_ms))
		return kafka_job_fail(&producer->job, LOG_UNAVAILABLE,
							  "a write took longer than transaction.timeout.ms");
	return producer->batches != NIL && !any_is_blamed(producer);
}

static void
encode_add(WireOut *out, void *argument)
{
	const KafkaProducer *producer = argument;
	List *firsts = NIL;
	ListCell *cell;

	begin_round(producer);
	foreach (cell, producer->batches)
		if (partition_of(lfirst(cell))->next_request++ == 0)
			firsts = lappend(firsts, lfirst(cell));
	wire_put_string(out, producer->lane->transactional_id);
	wire_put_int64(out, producer->lane->producer_id);
	wire_put_int16(out, producer->lane->epoch);
	encode_topics(out, firsts, false);
}

/*
 * Under KIP-890 the leaders add their partitions, which saves a round trip. But the coordinator
 * turns one away while it serves another, or is still ending the lane's last transaction, and
 * that leader then backs off. Where either is likely, it is faster to add them ourselves.
 */
static bool
must_add_partitions(const KafkaProducer *producer)
{
	const ProducerLane *lane = producer->lane;
	ListCell *cell;

	if (!lane->has_transactions_v2 ||
		producer->began_at < TimestampTzPlusMilliseconds(lane->ended_at, LEADER_BACKOFF_MS))
		return true;
	foreach (cell, producer->batches)
		if (partition_of(lfirst(cell))->leader != partition_of(linitial(producer->batches))->leader)
			return true;
	return false;
}

static void
send_add(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	KafkaCall *call;

	if (!must_add_partitions(producer) || !has_work(producer))
		return;
	call = kafka_call_coordinator(job, producer->lane, API_ADD_PARTITIONS_TO_TXN, encode_add);
	if (call->api == API_ADD_PARTITIONS_TO_TXN)
		call->argument = producer;
}

static bool
take_add(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	KafkaCall *call = job->calls ? linitial(job->calls) : NULL;
	int16 failure = 0;
	WireIn *in;

	if (call == NULL)
		return end_writing(producer);
	if (kafka_read_coordinator(job, call))
		return false;
	in = &call->answer;
	(void) wire_int32(in); /* throttle time */
	for (int topics = wire_count(in); topics > 0; topics--)
	{
		KafkaTopic *topic = kafka_topics_find(job->topics, wire_string(in));

		for (int count = wire_count(in); count > 0; count--)
		{
			int16 code;

			(void) wire_int32(in);
			code = wire_int16(in);
			wire_skip_tags(in);
			if (code != 0 && !(topic && blame_topic(topic, code, NULL)) &&
				(failure == 0 || failure == KAFKA_OPERATION_NOT_ATTEMPTED))
				failure = code;
		}
		wire_skip_tags(in);
	}
	if (failure != 0 && !any_is_blamed(producer))
		return kafka_take_lane_error(job, producer->lane, failure);
	return end_writing(producer);
}

static void
encode_produce(WireOut *out, void *argument)
{
	const ProduceRequest *request = argument;
	const KafkaProducer *producer = request->producer;

	wire_put_string(out, producer->lane->transactional_id);
	wire_put_int16(out, -1); /* all replicas that are in sync must have it */
	wire_put_int32(out, producer->request_timeout_ms);
	encode_topics(out, request->batches, true);
}

static BrokerRequests *
requests_for(List **brokers, int32 broker)
{
	BrokerRequests *requests;
	ListCell *cell;

	foreach (cell, *brokers)
		if (((BrokerRequests *) lfirst(cell))->broker == broker)
			return lfirst(cell);
	requests = palloc0(sizeof(BrokerRequests));
	requests->broker = broker;
	*brokers = lappend(*brokers, requests);
	return requests;
}

/* Puts the batch in the first request that has room, after those with its partition's others. */
static void
deal_out(KafkaProducer *producer, BrokerRequests *broker, OutgoingBatch *batch)
{
	int32 limit = producer->client_max_bytes ? producer->client_max_bytes : REQUEST_BYTES;
	int *next = &partition_of(batch)->next_request;
	ProduceRequest *request = NULL;

	while (request == NULL || (request->bytes > 0 && request->bytes + batch->bytes.len > limit))
	{
		if (*next == list_length(broker->requests))
		{
			KafkaCall *call;

			request = palloc0(sizeof(ProduceRequest));
			request->producer = producer;
			broker->requests = lappend(broker->requests, request);
			call = kafka_job_call(&producer->job, broker->broker, API_PRODUCE, encode_produce,
								  request);
			if (producer->lane->has_transactions_v2)
				call->min_version = call->max_version;
			else
				call->max_version = PRODUCE_V1_VERSION;
		}
		request = list_nth(broker->requests, (*next)++);
	}
	request->batches = lappend(request->batches, batch);
	request->bytes += batch->bytes.len + FRAMING_BYTES;
}

static void
send_produce(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	List *brokers = NIL;
	ListCell *cell;

	if (!has_work(producer))
		return;
	begin_round(producer);
	foreach (cell, producer->batches)
	{
		int32 leader = partition_of(lfirst(cell))->leader;

		if (leader >= 0)
			deal_out(producer, requests_for(&brokers, leader), lfirst(cell));
	}
}

/* A topic that was made anew starts at offset 0, so the offsets of a write tell when to look. */
static void
note_stored(KafkaProducer *producer, OutgoingBatch *batch, int64 offset)
{
	KafkaPartition *partition = partition_of(batch);

	batch->is_stored = true;
	if (offset < 0 || offset > PG_INT64_MAX - batch->count)
		return;
	batch->topic->was_replaced |= offset < partition->end_offset;
	producer->doubts_topics |= offset == 0 && batch->topic->was_written;
	partition->end_offset = offset + batch->count;
	if (batch->topic == &producer->progress && offset == producer->watched_to)
		producer->watched_to = partition->end_offset;
}

static void
note_outcome(KafkaProducer *producer, OutgoingBatch *batch, int code, int64 offset,
			 const char *reason)
{
	KafkaJob *job = &producer->job;
	KafkaPartition *partition = partition_of(batch);
	bool is_stored = code == 0 || code == KAFKA_DUPLICATE_SEQUENCE_NUMBER;

	/* A broker that does not know the producer yet takes any sequence number. */
	if (is_stored && partition->has_failed && batch->topic->status == LOG_OK)
		kafka_job_fail(job, LOG_UNAVAILABLE, "could not write to Kafka: a batch overtook another");
	else if (is_stored)
		note_stored(producer, batch, offset);
	else if (partition->has_failed || blame_topic(batch->topic, code, reason))
		;
	else if (code == KAFKA_NOT_ENOUGH_REPLICAS || code == KAFKA_NOT_ENOUGH_REPLICAS_AFTER_APPEND)
		kafka_job_retry(job,
						psprintf("Kafka topic \"%s\" lacks in-sync replicas", batch->topic->name));
	else if (code == KAFKA_CONCURRENT_TRANSACTIONS)
		kafka_job_retry(job, NULL);
	else if (kafka_error_is_retriable(code))
		kafka_job_retry(job, psprintf("Kafka topic \"%s\" does not take records: %s",
									  batch->topic->name, kafka_error_name(code)));
	else if (code == KAFKA_UNSUPPORTED_COMPRESSION_TYPE ||
			 code == KAFKA_UNSUPPORTED_FOR_MESSAGE_FORMAT)
		kafka_job_fail(job, LOG_UNAVAILABLE,
					   "Kafka refuses the form of the records (%s); set the gateway option "
					   "\"compression.type\" to gzip or none%s",
					   kafka_error_name(code),
					   producer->is_transactional ? ", or use delivery => 'at_least_once'" : "");
	else
		kafka_take_lane_error(job, producer->lane, code);
	partition->has_failed |= !is_stored;
}

/* Within a topic a broker may answer in any order, so the search goes on from the last. */
static OutgoingBatch *
find_batch(const List *batches, Span topic, int32 partition, int *next)
{
	for (int i = 0; i < list_length(batches); i++)
	{
		OutgoingBatch *batch = list_nth(batches, *next);

		*next = (*next + 1) % list_length(batches);
		if (batch->partition == partition && !batch->is_answered &&
			span_equals(topic, span_of(batch->topic->name)))
			return batch;
	}
	return NULL;
}

static void
read_partition(KafkaProducer *producer, OutgoingBatch *batch, WireIn *in)
{
	int16 code = wire_int16(in);
	int64 offset = wire_int64(in);
	const char *reason = NULL;

	(void) wire_take(in, in->version >= 5 ? 16 : 8); /* the time, and the first offset */
	if (in->version >= 8)
	{
		for (int count = wire_count(in); count > 0; count--)
		{
			(void) wire_int32(in);
			(void) wire_string(in);
			wire_skip_tags(in);
		}
		reason = wire_text(in);
	}
	wire_skip_tags(in);
	batch->is_answered = true;
	if (!in->is_malformed)
		note_outcome(producer, batch, code, offset, reason);
}

static void
read_produce(KafkaProducer *producer, KafkaCall *call)
{
	const List *batches = ((ProduceRequest *) call->argument)->batches;
	WireIn *in = &call->answer;
	int unanswered = list_length(batches);
	int next = 0;

	for (int topics = wire_count(in); topics > 0; topics--)
	{
		Span topic = wire_string(in);

		for (int count = wire_count(in); count > 0 && !in->is_malformed; count--, unanswered--)
		{
			OutgoingBatch *batch = find_batch(batches, topic, wire_int32(in), &next);

			if (batch)
				read_partition(producer, batch, in);
			else
				in->is_malformed = true;
		}
		wire_skip_tags(in);
	}
	in->is_malformed |= unanswered != 0;
}

static bool
take_produce(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	int left = 0;
	ListCell *cell;

	foreach (cell, job->calls)
		read_produce(producer, lfirst(cell));
	foreach (cell, producer->batches)
		if (!((OutgoingBatch *) lfirst(cell))->is_stored)
			lfirst(list_nth_cell(producer->batches, left++)) = lfirst(cell);
	producer->batches = list_truncate(producer->batches, left);
	if (left > 0 && !any_is_blamed(producer))
		return kafka_job_retry(job, "a partition lacks a leader");
	return end_writing(producer);
}

static void
send_verify(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);

	if (monotonic_now() >= TimestampTzPlusMilliseconds(producer->verified_at, VERIFY_INTERVAL_MS))
	{
		producer->verified_at = monotonic_now();
		(void) kafka_ask_metadata(job, producer->opened);
	}
	else if (producer->doubts_topics)
		(void) kafka_ask_metadata(job, job->topics);
}

static bool
take_verify(KafkaJob *job)
{
	if (job->calls != NIL)
		kafka_read_metadata(job, linitial(job->calls));
	foreach_topic (topic, job->topics)
		blame_if_gone(topic, 0);
	return end_writing(producer_of(job));
}

static bool
take_written(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	ListCell *part;
	ListCell *topic;

	forboth (part, producer->parts, topic, producer->part_topics)
	{
		LogPartCursor cursor = {0};

		if (producer->is_aborting)
			break;
		((KafkaTopic *) lfirst(topic))->was_written |= log_part_next(lfirst(part), &cursor);
		((KafkaTopic *) lfirst(topic))->progress_offset =
			producer->progress.partition->end_offset - 1;
	}
	return true;
}

void
kafka_start_write(KafkaProducer *producer)
{
	static const KafkaStep build = {NULL, take_build, false};
	static const KafkaStep build_progress_later = {NULL, take_build_progress, false};
	static const KafkaStep add = {send_add, take_add, true};
	static const KafkaStep produce = {send_produce, take_produce, true};
	static const KafkaStep verify = {send_verify, take_verify, false};
	static const KafkaStep written = {NULL, take_written, false};
	static const KafkaStep *const exactly_once[] = {
		&build, &add, &produce, &verify, &kafka_end_step, &kafka_init_step, &written, NULL};
	static const KafkaStep *const at_least_once[] = {
		&kafka_watch_step, &build,			&produce,		  &verify,	&build_progress_later,
		&produce,		   &kafka_end_step, &kafka_init_step, &written, NULL};

	if (producer->is_transactional)
		producer->lane = &producer->lanes[(producer->lane - producer->lanes + 1) % KAFKA_LANES];
	Assert(producer->lane->is_ready);
	producer->batches = NIL;
	producer->is_aborting = producer->doubts_topics = false;
	producer->began_at = monotonic_now();
	kafka_job_start(&producer->job, producer->is_transactional ? exactly_once : at_least_once);
}
