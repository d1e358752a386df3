/*
 * probe.c
 *		Finding the topics that an account may not write, without writing.
 *
 * Listing ACLs takes a right of its own, and a failed transaction does not say
 * which topic was denied. But a broker checks the right to write before it
 * rejects a request for an impossible number of acknowledgements, so the kind
 * of its refusal tells. We rely on that only after seeing it on the progress
 * topic, where a record that got through would do no harm.
 */
#include "postgres.h"

#include "log/kafka/admin.h"

/* With a space, it is not the name of any topic. */
#define PROBE_KEY "cdc probe"

typedef struct Probe
{
	KafkaDelivery delivery; /* first, so that a report finds the rest */
	KafkaTopics topics;
	bool rejected;
} Probe;

static void
note_refusal(Probe *probe, const char *name, rd_kafka_resp_err_t code)
{
	if (code == RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS)
		probe->rejected = true;
	else if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		kafka_topic_fail(kafka_topics_find(probe->topics, name, strlen(name)), LOG_UNAVAILABLE,
						 "is denied: the account lacks the ACL Write");
}

static void
report_probe(KafkaDelivery *delivery, const rd_kafka_message_t *message)
{
	note_refusal((Probe *) delivery, rd_kafka_topic_name(message->rkt), message->err);
}

static bool
run_probe(KafkaSession *session, rd_kafka_t *client, Probe *probe)
{
	for (int i = 0; i < probe->topics.count; i++)
	{
		const KafkaTopic *topic = probe->topics.items[i];

		if (topic->status == LOG_OK && topic->partitions > 0)
			note_refusal(probe, topic->name,
						 rd_kafka_producev(client, RD_KAFKA_V_TOPIC(topic->name),
										   RD_KAFKA_V_PARTITION(0),
										   RD_KAFKA_V_KEY(PROBE_KEY, strlen(PROBE_KEY)),
										   RD_KAFKA_V_OPAQUE(probe), RD_KAFKA_V_END));
	}
	while (rd_kafka_flush(client, KAFKA_SLICE_MS))
	{
		if (!kafka_keep_waiting(session, client, 0))
			return false;
	}
	return true;
}

bool
kafka_probe_writing(KafkaSession *session, KafkaTopic *progress, KafkaTopics topics)
{
	static const KafkaSetting settings[] = {
		{"acks", "2"}, {"message.timeout.ms", "10000"}, {"linger.ms", "0"}, {NULL, NULL}};
	rd_kafka_t *client = kafka_client_create(session, RD_KAFKA_PRODUCER, settings);
	const rd_kafka_metadata_t *metadata = client ? kafka_metadata(session, client, NULL) : NULL;
	Probe trial = {{report_probe}, kafka_topics_of_one(progress), false};
	Probe probe = {{report_probe}, topics, false};

	if (metadata)
	{
		rd_kafka_metadata_destroy(metadata);
		if (run_probe(session, client, &trial) && trial.rejected)
			run_probe(session, client, &probe);
	}
	kafka_client_destroy(&client);
	return session->status == LOG_OK;
}
