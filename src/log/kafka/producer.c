/*
 * producer.c
 *		Producer ids, their coordinators, and the ends of transactions.
 */
#include "postgres.h"

#include "log/gateway_options.h"
#include "log/kafka/admin.h"
#include "log/kafka/producer.h"

#define TRANSACTION_COORDINATOR 1

/* The last versions that mean the transactions from before KIP-890. */
#define END_TXN_V1_VERSION 3

#define WITHOUT_TRANSACTIONS "delivery => 'at_least_once'"

static void
init_lane(const KafkaProducer *producer, ProducerLane *lane, const char *name, int number)
{
	const Gateway *gateway = producer->job.cluster->client.gateway;

	*lane = (ProducerLane){.coordinator = ANY_BROKER,
						   .producer_id = -1,
						   .epoch = -1,
						   .timeout_ms = kafka_option_int(gateway, "transaction.timeout.ms")};
	if (producer->is_transactional)
		lane->transactional_id =
			psprintf("%s%s-%s-%d", kafka_option(gateway, "transactional.id.prefix"), name,
					 gateway->name, number);
	else
		lane->is_ready = number > 0; /* it is never used */
}

void
kafka_producer_init(KafkaProducer *producer, const Gateway *gateway, const char *name)
{
	const char *codec = kafka_option(gateway, "compression.codec");
	uint64 signature;

	if (!pg_strong_random(&signature, sizeof(signature)))
		elog(ERROR, "could not generate a random number");
	kafka_job_init(&producer->job, cluster_create(gateway));
	producer->name = pstrdup(name);
	producer->is_transactional = gateway->exactly_once;
	for (int i = 0; i < KAFKA_LANES; i++)
		init_lane(producer, &producer->lanes[i], name, i);
	producer->lane = producer->lanes;
	strlcpy(producer->progress.name, kafka_option(gateway, "progress.topic"), KAFKA_NAME_SIZE);

	producer->batch_bytes = kafka_option_int(gateway, "batch.size");
	producer->batch_records = kafka_option_int(gateway, "batch.num.messages");
	producer->client_max_bytes = kafka_option_int(gateway, "message.max.bytes");
	producer->codec =
		compression_by_name(codec ? codec : kafka_option(gateway, "compression.type"));
	producer->level = kafka_option_int(gateway, "compression.level");
	producer->request_timeout_ms = kafka_option_int(gateway, "request.timeout.ms");
	producer->watched_to = -1;
	snprintf(producer->signature, sizeof(producer->signature), "%016llx",
			 (unsigned long long) signature);
}

void
kafka_producer_add_rival(KafkaProducer *producer, const char *name)
{
	for (int i = 0; producer->is_transactional && i < KAFKA_LANES; i++)
	{
		ProducerLane *lane = palloc(sizeof(ProducerLane));

		init_lane(producer, lane, name, i);
		producer->rivals = lappend(producer->rivals, lane);
	}
}

static void
ask_for_progress_topic(KafkaJob *job, bool validate_only)
{
	KafkaProducer *producer = producer_of(job);
	KafkaTopic *topic = &producer->progress;

	if (job->rounds == 0)
		producer->creation_tries = 0;
	if (topic->partitions == 0 && !topic->is_hidden && topic->status == LOG_OK &&
		kafka_topic_define_progress(topic, job->cluster->brokers, producer->creation_tries))
		kafka_ask_changes(job, (KafkaTopics){&topic, 1}, validate_only);
}

static void
send_create_progress(KafkaJob *job)
{
	ask_for_progress_topic(job, false);
}

static void
send_validate_progress(KafkaJob *job)
{
	ask_for_progress_topic(job, true);
}

static bool
take_create_progress(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	KafkaTopic *topic = &producer->progress;

	if (!kafka_read_changes(job))
		return false;
	if (job->calls != NIL && topic->status == LOG_REFUSED &&
		kafka_topic_define_progress(topic, job->cluster->brokers, ++producer->creation_tries))
		return false;
	if (topic->is_hidden)
		kafka_topic_require(topic);
	return topic->status == LOG_OK || kafka_job_fail(job, LOG_UNAVAILABLE, "%s", topic->error);
}

const KafkaStep kafka_create_progress_step = {send_create_progress, take_create_progress, false};
const KafkaStep kafka_validate_progress_step = {send_validate_progress, take_create_progress,
												false};

bool
kafka_take_lane_error(KafkaJob *job, ProducerLane *lane, int code)
{
	const char *name = kafka_error_name(code);

	if (code == KAFKA_NOT_COORDINATOR || code == KAFKA_COORDINATOR_NOT_AVAILABLE)
		lane->coordinator = ANY_BROKER;
	if (code == KAFKA_CONCURRENT_TRANSACTIONS)
		return kafka_job_retry(job, NULL);
	if (kafka_error_is_retriable(code))
		return kafka_job_retry(job, psprintf("waiting for the transaction coordinator (%s); a "
											 "cluster that has none needs " WITHOUT_TRANSACTIONS,
											 name));
	if (code == KAFKA_PRODUCER_FENCED || code == KAFKA_INVALID_PRODUCER_EPOCH)
		return kafka_job_fail(job, LOG_FENCED,
							  "another producer has taken our transactional id, or a write took "
							  "longer than transaction.timeout.ms");
	if (code == KAFKA_TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
		return kafka_job_fail(job, LOG_UNAVAILABLE,
							  "the account lacks the ACL Write on transactional id \"%s\"; grant "
							  "it, or use " WITHOUT_TRANSACTIONS,
							  lane->transactional_id);
	if (code == KAFKA_INVALID_TRANSACTION_TIMEOUT)
		return kafka_job_fail(job, LOG_UNAVAILABLE,
							  "the cluster refuses the gateway's transaction.timeout.ms; lower it");
	if (!lane->is_ready)
		return kafka_job_fail(job, LOG_UNAVAILABLE,
							  "could not start Kafka transactions, which " WITHOUT_TRANSACTIONS
							  " does without: %s",
							  name);
	return kafka_job_fail(job, LOG_UNAVAILABLE, "could not write to Kafka: %s", name);
}

static void
encode_find(WireOut *out, void *lane)
{
	wire_put_string(out, ((ProducerLane *) lane)->transactional_id);
	wire_put_int8(out, TRANSACTION_COORDINATOR);
}

KafkaCall *
kafka_call_coordinator(KafkaJob *job, ProducerLane *lane, KafkaApi api, CallEncoder encode)
{
	if (lane->transactional_id && lane->coordinator == ANY_BROKER)
		return kafka_job_call(job, ANY_BROKER, API_FIND_COORDINATOR, encode_find, lane);
	return kafka_job_call(job, lane->coordinator, api, encode, lane);
}

bool
kafka_read_coordinator(KafkaJob *job, KafkaCall *call)
{
	ProducerLane *lane = call->argument;
	WireIn *in = &call->answer;
	int16 code;

	if (call->api != API_FIND_COORDINATOR)
		return false;
	(void) wire_int32(in); /* throttle time */
	code = wire_int16(in);
	(void) wire_string(in);
	lane->coordinator = wire_int32(in);
	cluster_read_address(job->cluster, lane->coordinator, in);
	if (code != 0 || lane->coordinator < 0)
	{
		lane->coordinator = ANY_BROKER;
		kafka_take_lane_error(job, lane, code ? code : KAFKA_COORDINATOR_NOT_AVAILABLE);
	}
	return true;
}

static void
begin_epoch(ProducerLane *lane, int64 producer_id, int16 epoch)
{
	static uint64 serial;

	lane->producer_id = producer_id;
	lane->epoch = epoch;
	lane->epoch_serial = ++serial;
	lane->is_ready = true;
}

/* A lane that had an id names it, so that it does not fence somebody who has taken over since. */
static void
encode_init(WireOut *out, void *argument)
{
	const ProducerLane *lane = argument;

	wire_put_string(out, lane->transactional_id);
	wire_put_int32(out, lane->timeout_ms);
	if (out->version < 3)
		return;
	wire_put_int64(out, lane->transactional_id ? lane->producer_id : -1);
	wire_put_int16(out, (int16) (lane->transactional_id ? lane->epoch : -1));
}

static void
send_init(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	List *lanes = list_copy(producer->rivals);
	ListCell *cell;

	for (int i = 0; i < KAFKA_LANES; i++)
		lanes = lappend(lanes, &producer->lanes[i]);
	foreach (cell, lanes)
	{
		ProducerLane *lane = lfirst(cell);
		KafkaCall *call;

		if (lane->is_ready)
			continue;
		call = kafka_call_coordinator(job, lane, API_INIT_PRODUCER_ID, encode_init);
		call->is_optional = call->api == API_INIT_PRODUCER_ID;
	}
}

static void
read_init(KafkaJob *job, KafkaCall *call)
{
	ProducerLane *lane = call->argument;
	WireIn *in = &call->answer;
	int16 code = KAFKA_UNSUPPORTED_VERSION;

	if (call->state == CALL_ANSWERED)
	{
		(void) wire_int32(in); /* throttle time */
		code = wire_int16(in);
	}
	if (code == 0)
	{
		int64 producer_id = wire_int64(in);

		begin_epoch(lane, producer_id, wire_int16(in));
		lane->has_transactions_v2 = lane->transactional_id && call->has_transactions_v2;
	}
	else if (lane->transactional_id == NULL && !kafka_error_is_retriable(code))
		begin_epoch(lane, -1, -1);
	else
		kafka_take_lane_error(job, lane, code);
}

static bool
take_init(KafkaJob *job)
{
	bool all_are_ready = true;
	ListCell *cell;

	foreach (cell, job->calls)
	{
		KafkaCall *call = lfirst(cell);

		if (!kafka_read_coordinator(job, call))
			read_init(job, call);
		all_are_ready &= ((ProducerLane *) call->argument)->is_ready;
	}
	return all_are_ready;
}

/* A request that was sent again could arrive late, and take the epoch from under a write. */
const KafkaStep kafka_init_step = {send_init, take_init, true};

static void
encode_end(WireOut *out, const ProducerLane *lane, bool commits)
{
	wire_put_string(out, lane->transactional_id);
	wire_put_int64(out, lane->producer_id);
	wire_put_int16(out, lane->epoch);
	wire_put_int8(out, (int8) commits);
}

static void
encode_commit(WireOut *out, void *lane)
{
	encode_end(out, lane, true);
}

static void
encode_abort(WireOut *out, void *lane)
{
	encode_end(out, lane, false);
}

static void
send_end(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	ProducerLane *lane = producer->lane;
	KafkaCall *call;

	if (!producer->is_transactional)
		return;
	call = kafka_call_coordinator(job, lane, API_END_TXN,
								  producer->is_aborting ? encode_abort : encode_commit);
	if (call->api == API_END_TXN && lane->has_transactions_v2)
		call->min_version = call->max_version;
	else if (call->api == API_END_TXN)
		call->max_version = END_TXN_V1_VERSION;
}

/*
 * After an abort, the broker may hold batches that it did not acknowledge. Their
 * sequence numbers must not be used again, so the lane needs a new epoch.
 */
static bool
take_end(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	ProducerLane *lane = producer->lane;
	KafkaCall *call = job->calls ? linitial(job->calls) : NULL;
	int16 code = 0;

	if (call && kafka_read_coordinator(job, call))
		return false;
	if (call)
	{
		(void) wire_int32(&call->answer); /* throttle time */
		code = wire_int16(&call->answer);
	}

	/* A transaction that a denied topic kept from beginning cannot be aborted. */
	if (code != 0 && !(producer->is_aborting && code == KAFKA_INVALID_TXN_STATE))
		return kafka_take_lane_error(job, lane, code);
	lane->ended_at = monotonic_now();
	if (call && code == 0 && lane->has_transactions_v2)
	{
		int64 producer_id = wire_int64(&call->answer);

		begin_epoch(lane, producer_id, wire_int16(&call->answer));
	}
	else if (producer->is_aborting)
		lane->is_ready = false;
	return true;
}

const KafkaStep kafka_end_step = {send_end, take_end, true};
