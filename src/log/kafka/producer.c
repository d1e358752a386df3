/*
 * producer.c
 *		The life of a writer's producing clients. kafka_write.c uses them.
 */
#include "postgres.h"

#include "log/kafka/producer.h"

#define TRANSACTIONAL_ID_SIZE 1024

void
kafka_producer_init(KafkaProducer *producer, KafkaSession *session, const Gateway *gateway,
					const char *name)
{
	MemoryContext caller;
	uint64 signature;

	if (!pg_strong_random(&signature, sizeof(signature)))
		elog(ERROR, "could not generate a random number");

	caller = MemoryContextSwitchTo(io_thread_context(session->thread));
	producer->session = session;
	producer->id_prefix = pstrdup(kafka_option(gateway, "transactional.id.prefix"));
	producer->gateway_name = pstrdup(gateway->name);
	producer->name = pstrdup(name);
	producer->transactional = gateway->exactly_once;
	producer->idempotent = true;
	producer->batch_bytes = (int32) strtol(kafka_option(gateway, "batch.size"), NULL, 0);
	producer->progress.producer = producer;
	producer->watched_to = -1;
	snprintf(producer->signature, sizeof(producer->signature), "%016llx",
			 (unsigned long long) signature);
	kafka_topic_define_progress(&producer->progress.topic, gateway);
	MemoryContextSwitchTo(caller);
}

rd_kafka_error_t *
kafka_transaction_call(KafkaSession *session, rd_kafka_t *client,
					   rd_kafka_error_t *(*call)(rd_kafka_t *, int) )
{
	for (;;)
	{
		rd_kafka_error_t *error = call(client, 5 * KAFKA_SLICE_MS);

		if (error == NULL)
			kafka_got_answer(session);
		if (!rd_kafka_error_is_retriable(error) || !kafka_keep_waiting(session, client, 1))
			return error;
		rd_kafka_error_destroy(error);
	}
}

static bool
init_transactions(KafkaSession *session, rd_kafka_t *client, const char *id)
{
	rd_kafka_error_t *error;
	rd_kafka_resp_err_t code;

	io_thread_set_cause(session->thread,
						"waiting for the transaction coordinator; a cluster that has none needs "
						"delivery => 'at_least_once'");
	error = kafka_transaction_call(session, client, rd_kafka_init_transactions);
	io_thread_set_cause(session->thread, "");
	if (error == NULL)
		return true;

	code = rd_kafka_error_code(error);
	if (code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
		kafka_fail(session, LOG_UNAVAILABLE,
				   "the account lacks the ACL Write on transactional id \"%s\"; grant it, or use "
				   "delivery => 'at_least_once'",
				   id);
	else
		kafka_fail(session, LOG_UNAVAILABLE,
				   "could not start Kafka transactions, which delivery => 'at_least_once' does "
				   "without: %s",
				   rd_kafka_error_string(error));
	rd_kafka_error_destroy(error);
	return false;
}

/*
 * Besides telling the client of new topics and partitions, this connects it.
 * One that starts transactions unconnected tries again only after 500 ms.
 */
static bool
refresh_metadata(KafkaSession *session, rd_kafka_t *client)
{
	const rd_kafka_metadata_t *metadata = kafka_metadata(session, client, NULL);

	if (metadata)
		rd_kafka_metadata_destroy(metadata);
	return metadata != NULL;
}

static rd_kafka_t *
create_client(KafkaProducer *producer, const char *name, int lane)
{
	KafkaSession *session = producer->session;
	char id[TRANSACTIONAL_ID_SIZE];
	char batch_bytes[16];
	KafkaSetting settings[4] = {{"batch.size", batch_bytes}};
	rd_kafka_t *client;

	snprintf(batch_bytes, sizeof(batch_bytes), "%d", producer->batch_bytes);
	snprintf(id, sizeof(id), "%s%s-%s-%d", producer->id_prefix, name, producer->gateway_name, lane);
	if (producer->transactional)
		settings[1] = (KafkaSetting){"transactional.id", id};
	else if (producer->idempotent)
	{
		settings[1] = (KafkaSetting){"enable.idempotence", "true"};
		settings[2] = (KafkaSetting){"enable.gapless.guarantee", "true"};
	}
	else
		settings[1] = (KafkaSetting){"max.in.flight", "1"};

	client = kafka_client_create(session, RD_KAFKA_PRODUCER, settings);
	if (client && !(refresh_metadata(session, client) &&
					(!producer->transactional || init_transactions(session, client, id))))
		kafka_client_destroy(&client);
	return client;
}

bool
kafka_producer_start(KafkaProducer *producer)
{
	for (int lane = 0; lane < (producer->transactional ? KAFKA_LANES : 1); lane++)
	{
		if (producer->clients[lane])
			refresh_metadata(producer->session, producer->clients[lane]);
		else
			producer->clients[lane] = create_client(producer, producer->name, lane);
		if (producer->session->status != LOG_OK)
			return false;
	}
	return true;
}

bool
kafka_producer_fence(KafkaProducer *producer, const char *name)
{
	for (int lane = 0; producer->transactional && lane < KAFKA_LANES; lane++)
	{
		rd_kafka_t *client = create_client(producer, name, lane);

		if (client == NULL)
			return false;
		kafka_client_destroy(&client);
	}
	return true;
}

void
kafka_producer_stop(KafkaProducer *producer)
{
	for (KafkaTarget *target = producer->targets_with_handle; target;
		 target = target->next_with_handle)
	{
		for (int lane = 0; lane < KAFKA_LANES; lane++)
		{
			if (target->handles[lane])
				rd_kafka_topic_destroy(target->handles[lane]);
			target->handles[lane] = NULL;
		}
	}
	producer->targets_with_handle = NULL;
	for (int lane = 0; lane < KAFKA_LANES; lane++)
		kafka_client_destroy(&producer->clients[lane]);
	ticket_pool_empty(&producer->tickets);
	producer->bytes_in_flight = 0;
	producer->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
}

rd_kafka_topic_t *
kafka_target_handle(KafkaTarget *target)
{
	KafkaProducer *producer = target->producer;
	rd_kafka_topic_t **handle = &target->handles[producer->lane];
	bool is_listed = false;

	if (*handle)
		return *handle;
	for (int lane = 0; lane < KAFKA_LANES; lane++)
		is_listed |= target->handles[lane] != NULL;

	*handle =
		kafka_topic_handle(producer->session, kafka_producer_client(producer), target->topic.name);
	if (*handle && !is_listed)
	{
		target->next_with_handle = producer->targets_with_handle;
		producer->targets_with_handle = target;
	}
	return *handle;
}
