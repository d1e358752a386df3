/*
 * session.c
 *		librdkafka's clients for one gateway, and waiting for their answers.
 */
#include "postgres.h"

#include <time.h>

#include "log/kafka/session.h"

/* Less than a transaction's timeout, so that we give up before the broker does. */
#define PATIENCE_MS 25000

/* "All brokers are down" is also raised when the only one closes an idle connection. */
#define DOWN_PATIENCE_MS 2000

#define LONGEST_CALL_MS 5000
#define RETRY_PAUSE_MS 10

#define SCRAM_FIXED_VERSION 0x02060100

static const KafkaSetting common_defaults[] = {
	{"client.id", "cdc"},
	{"allow.auto.create.topics", "false"},
	{"enable.metrics.push", "false"},
	{"enable.random.seed", "false"},
	{"log.thread.name", "false"},
	{"reconnect.backoff.ms", "20"},
	{"reconnect.backoff.max.ms", "1000"},
	{"socket.keepalive.enable", "true"},
	{"socket.nagle.disable", "true"},
	{"topic.metadata.refresh.fast.interval.ms", "20"},
	/* The library's choice is Kerberos, for which it runs a command. */
	{"sasl.mechanism", "PLAIN"},
	{NULL, NULL},
};

static const KafkaSetting producer_defaults[] = {
	{"compression.type", "lz4"},
	{"linger.ms", "3"},				   /* about what handing over a batch takes */
	{"message.max.bytes", "68157440"}, /* over RECORD_MAX_BYTES: the topic decides */
	{"message.timeout.ms", "0"},
	{"queue.buffering.max.messages", "10000000"},
	{"retry.backoff.ms", "10"},
	{"transaction.timeout.ms", "30000"},
	{NULL, NULL},
};

static const KafkaSetting consumer_defaults[] = {
	{"enable.auto.commit", "false"},
	{"enable.auto.offset.store", "false"},
	{"enable.partition.eof", "true"},
	{"fetch.error.backoff.ms", "50"},
	{"fetch.queue.backoff.ms", "10"},
	{"fetch.wait.max.ms", "100"},
	{"topic.metadata.propagation.max.ms", "1000"},
	{NULL, NULL},
};

void
kafka_session_init(KafkaSession *session, IoThread *thread, const Gateway *gateway)
{
	MemoryContext caller = MemoryContextSwitchTo(io_thread_context(thread));

	session->thread = thread;
	session->patience_ms = PATIENCE_MS;
	session->producer_settings = kafka_client_settings(gateway, KAFKA_PRODUCER);
	session->consumer_settings = kafka_client_settings(gateway, KAFKA_CONSUMER);
	session->log_level = kafka_option(gateway, "debug") ? LOG_SERVER_ONLY : DEBUG1;
	MemoryContextSwitchTo(caller);
}

LogStatus
kafka_session_poll(KafkaSession *session, Waiter *waiter, char *error, size_t size)
{
	if (!io_thread_poll(session->thread, waiter))
	{
		io_thread_get_cause(session->thread, error, size);
		return LOG_PENDING;
	}
	copy_printable(error, session->error, size);
	return session->status;
}

int64
kafka_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void
kafka_got_answer(KafkaSession *session)
{
	session->answered_at = kafka_clock();
	session->down_since = 0;
}

void
kafka_session_submit(KafkaSession *session, IoJob job)
{
	session->status = LOG_OK;
	session->error[0] = '\0';
	kafka_got_answer(session);
	io_thread_submit(session->thread, job);
}

bool
kafka_fail(KafkaSession *session, LogStatus status, const char *format, ...)
{
	va_list arguments;

	if (session->status != LOG_OK)
		return false;
	session->status = status;
	va_start(arguments, format);
	vsnprintf(session->error, sizeof(session->error), format, arguments);
	va_end(arguments);
	return false;
}

void *
kafka_alloc(KafkaSession *session, size_t count, size_t size)
{
	void *memory = calloc(Max(count, 1), size);

	if (memory == NULL)
		kafka_fail(session, LOG_UNAVAILABLE, "out of memory");
	return memory;
}

static bool
give_up(KafkaSession *session, const char *what)
{
	char cause[KAFKA_ERROR_SIZE];

	io_thread_get_cause(session->thread, cause, sizeof(cause));
	return kafka_fail(session, LOG_UNAVAILABLE, "%s%s%s", what, cause[0] ? ": " : "", cause);
}

bool
kafka_keep_waiting(KafkaSession *session, rd_kafka_t *client, int wait_ms)
{
	int64 now;

	if (io_thread_is_abandoned(session->thread))
		return give_up(session, "abandoned");

	rd_kafka_poll(client, wait_ms);
	now = kafka_clock();
	if (session->down_since != 0 && now - session->down_since > DOWN_PATIENCE_MS)
		return give_up(session, "cannot reach Kafka");
	if (now - session->answered_at > session->patience_ms)
		return give_up(session, "Kafka does not answer");
	return session->status == LOG_OK;
}

void
kafka_poll_idle(KafkaSession *session, rd_kafka_t *client)
{
	session->is_idle = true;
	rd_kafka_poll(client, 0);
	session->is_idle = false;
}

/* Runs on the library's threads. */
static void
queue_log_line(const rd_kafka_t *client, int level, const char *facility, const char *text)
{
	KafkaSession *session = rd_kafka_opaque(client);
	char line[KAFKA_ERROR_SIZE];

	snprintf(line, sizeof(line), "librdkafka %s: %s", facility, text);
	io_thread_log(session->thread, session->log_level, line);
}

/* To the user it looks like a wrong password. */
static const char *
scram_caveat(const char *reason)
{
	if (rd_kafka_version() >= SCRAM_FIXED_VERSION || strstr(reason, "SCRAM") == NULL)
		return "";
	return " (note that Kafka 4 takes SCRAM only from librdkafka 2.6.1 or later, and this is older)";
}

static void
note_error(rd_kafka_t *client, int code, const char *reason, void *opaque)
{
	KafkaSession *session = opaque;

	if (session->is_idle)
		return;
	if (code == RD_KAFKA_RESP_ERR__AUTHENTICATION)
	{
		session->was_refused = true;
		kafka_fail(session, LOG_UNAVAILABLE, "Kafka authentication failed: %s%s", reason,
				   scram_caveat(reason));
	}
	else if (code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
		io_thread_set_cause(session->thread, reason);
	else if (session->down_since == 0)
		session->down_since = kafka_clock();
}

static void
report_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque)
{
	KafkaDelivery *delivery = message->_private;

	delivery->report(delivery, message);
}

/* A setting of ours that this release of the library lacks has nothing to change. */
static void
apply_own_settings(rd_kafka_conf_t *conf, const KafkaSetting *settings)
{
	for (; settings->name; settings++)
		(void) rd_kafka_conf_set(conf, settings->name, settings->value, NULL, 0);
}

static bool
apply_gateway_settings(KafkaSession *session, rd_kafka_conf_t *conf, const List *settings)
{
	ListCell *cell;

	foreach (cell, settings)
	{
		const KafkaSetting *setting = lfirst(cell);

		if (rd_kafka_conf_set(conf, setting->name, setting->value, NULL, 0) != RD_KAFKA_CONF_OK)
			return kafka_fail(session, LOG_UNAVAILABLE, "invalid value for gateway option \"%s\"",
							  setting->name);
	}
	return true;
}

rd_kafka_t *
kafka_client_create(KafkaSession *session, rd_kafka_type_t type, const KafkaSetting *settings)
{
	bool produces = type == RD_KAFKA_PRODUCER;
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	rd_kafka_t *client = NULL;
	char reason[KAFKA_ERROR_SIZE] = "";

	rd_kafka_conf_set_opaque(conf, session);
	rd_kafka_conf_set_log_cb(conf, queue_log_line);
	rd_kafka_conf_set_error_cb(conf, note_error);
	if (produces)
		rd_kafka_conf_set_dr_msg_cb(conf, report_delivery);

	apply_own_settings(conf, common_defaults);
	apply_own_settings(conf, produces ? producer_defaults : consumer_defaults);
	if (apply_gateway_settings(session, conf,
							   produces ? session->producer_settings : session->consumer_settings))
	{
		apply_own_settings(conf, settings);
		client = rd_kafka_new(type, conf, reason, sizeof(reason));
	}
	if (client == NULL)
	{
		rd_kafka_conf_destroy(conf);
		kafka_fail(session, LOG_UNAVAILABLE, "could not set up the Kafka client: %s", reason);
	}
	return client;
}

void
kafka_client_destroy(rd_kafka_t **client)
{
	if (*client == NULL)
		return;
	if (rd_kafka_type(*client) == RD_KAFKA_PRODUCER)
	{
		rd_kafka_purge(*client, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
		rd_kafka_poll(*client, 0);
	}
	rd_kafka_destroy(*client);
	*client = NULL;
}

rd_kafka_t *
kafka_consumer(KafkaSession *session, bool committed)
{
	rd_kafka_t **client = committed ? &session->committed : &session->uncommitted;
	const KafkaSetting settings[] = {
		{"isolation.level", committed ? "read_committed" : "read_uncommitted"},
		{"auto.offset.reset", "earliest"},
		{"fetch.wait.max.ms", "5"}, /* they stop at the end, which a fetch has to wait out */
		{NULL, NULL},
	};

	if (*client == NULL)
		*client = kafka_client_create(session, RD_KAFKA_CONSUMER, settings);
	return *client;
}

void
kafka_close_consumers(KafkaSession *session)
{
	kafka_client_destroy(&session->committed);
	kafka_client_destroy(&session->uncommitted);
}

rd_kafka_topic_t *
kafka_topic_handle(KafkaSession *session, rd_kafka_t *client, const char *name)
{
	rd_kafka_topic_t *handle = rd_kafka_topic_new(client, name, NULL);

	if (handle == NULL)
		kafka_fail(session, LOG_UNAVAILABLE, "cannot use Kafka topic \"%s\": %s", name,
				   rd_kafka_err2str(rd_kafka_last_error()));
	return handle;
}

const char *
kafka_read_error(const rd_kafka_message_t *message)
{
	if (message->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		return "the account lacks the ACL Read";
	return rd_kafka_message_errstr(message);
}

/* A call that timed out starts from scratch, so a slow peer needs ever longer ones. */
static int
next_timeout(int timeout_ms, rd_kafka_resp_err_t code)
{
	return code == RD_KAFKA_RESP_ERR__TIMED_OUT ? Min(timeout_ms * 2, LONGEST_CALL_MS) : timeout_ms;
}

const rd_kafka_metadata_t *
kafka_metadata(KafkaSession *session, rd_kafka_t *client, const char *topic)
{
	rd_kafka_topic_t *handle = topic ? kafka_topic_handle(session, client, topic) : NULL;
	const rd_kafka_metadata_t *metadata = NULL;
	rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
	int timeout_ms = KAFKA_SLICE_MS;

	while (metadata == NULL && kafka_keep_waiting(session, client, code ? RETRY_PAUSE_MS : 0))
	{
		code = rd_kafka_metadata(client, topic == NULL, handle, &metadata, timeout_ms);
		timeout_ms = next_timeout(timeout_ms, code);
	}
	if (handle)
		rd_kafka_topic_destroy(handle);
	if (metadata)
	{
		/* Failures on the way to this answer are not the cause of whatever comes next. */
		rd_kafka_poll(client, 0);
		io_thread_set_cause(session->thread, "");
		kafka_got_answer(session);
	}
	return metadata;
}

static rd_kafka_resp_err_t
try_list_offsets(rd_kafka_t *client, int64 which, rd_kafka_topic_partition_list_t *partitions,
				 int timeout_ms)
{
	rd_kafka_resp_err_t code;

	for (int i = 0; i < partitions->cnt; i++)
	{
		partitions->elems[i].offset = which;
		partitions->elems[i].err = RD_KAFKA_RESP_ERR_NO_ERROR;
	}
	code = rd_kafka_offsets_for_times(client, partitions, timeout_ms);
	for (int i = 0; i < partitions->cnt && !code; i++)
	{
		if (partitions->elems[i].err)
			code = partitions->elems[i].err;
		else if (partitions->elems[i].offset < 0)
			code = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
	}
	return code;
}

bool
kafka_list_offsets(KafkaSession *session, bool committed, int64 which,
				   rd_kafka_topic_partition_list_t *partitions)
{
	rd_kafka_t *client = kafka_consumer(session, committed);
	int timeout_ms = 5 * KAFKA_SLICE_MS;
	int pause_ms = 0;

	if (partitions->cnt == 0)
		return true;
	while (client && kafka_keep_waiting(session, client, pause_ms))
	{
		rd_kafka_resp_err_t code = try_list_offsets(client, which, partitions, timeout_ms);
		const rd_kafka_metadata_t *metadata;

		if (!code)
		{
			kafka_got_answer(session);
			return true;
		}
		if (code > 0)
			io_thread_set_cause(session->thread, rd_kafka_err2str(code));
		if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
			return give_up(session, "could not list offsets");

		/* The library may remember a leader that has changed, or a topic as missing. */
		if (!rd_kafka_metadata(client, true, NULL, &metadata, KAFKA_SLICE_MS))
			rd_kafka_metadata_destroy(metadata);
		timeout_ms = next_timeout(timeout_ms, code);
		pause_ms = Min(pause_ms + RETRY_PAUSE_MS, 5 * KAFKA_SLICE_MS);
	}
	return false;
}
