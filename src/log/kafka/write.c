/*
 * write.c
 *		One write to Kafka, and finding the topic to blame when it fails.
 *
 * librdkafka keeps one request in flight for each partition, and release 2.0
 * spins while more of that partition is due. So partitions take turns, each
 * with one full batch, and get the next when that is acknowledged.
 *
 * The library copies each record. Lending it the caller's bytes would save
 * little, since it allocates for every record anyway, and then closing a
 * writer would have to wait for the library's threads.
 */
#include "postgres.h"

#include "base/compat.h"
#include "log/kafka/admin.h"
#include "log/kafka/producer.h"
#include "log/kafka/progress.h"

/* Bounds what the library holds, counting its own structures for each record. */
#define WINDOW_BYTES (6 * 1024 * 1024)
#define RECORD_OVERHEAD 400

/* About what a record grows by in a request: its framing, position and version. */
#define WIRE_OVERHEAD 112

/* A write that has had no answer for this long looks whether its topics still exist. */
#define STALL_MS 1000

static void
note_failure(KafkaTarget *target, rd_kafka_resp_err_t code)
{
	if (!target->producer->failure)
		target->producer->failure = code;

	switch (code)
	{
		case RD_KAFKA_RESP_ERR_INVALID_MSG:
		case RD_KAFKA_RESP_ERR_INVALID_MSG_SIZE:
		case RD_KAFKA_RESP_ERR_INVALID_RECORD:
		case RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP:
		case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
		case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
		case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
			kafka_topic_fail(&target->topic, LOG_REFUSED, "rejected a record: %s",
							 rd_kafka_err2str(code));
			break;
		case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
			kafka_topic_fail(&target->topic, LOG_UNAVAILABLE,
							 "is denied: the account lacks the ACL Write");
			break;
		case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
		case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
		case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
			kafka_topic_fail(&target->topic, LOG_UNAVAILABLE, "does not exist any more");
			break;
		default:
			break;
	}
}

static void
report_record(KafkaDelivery *delivery, const rd_kafka_message_t *message)
{
	Ticket *ticket = (Ticket *) delivery;
	KafkaTarget *target = ticket->sender;
	KafkaProducer *producer = target->producer;

	producer->bytes_in_flight -= (int64) (message->key_len + message->len + RECORD_OVERHEAD);
	if (unlikely(message->err))
		note_failure(target, message->err);
	else if (target == &producer->progress)
		producer->progress_written++;
	ticket_return(&producer->tickets, ticket, message);

	/* Ends the flush, since this partition can have its next batch. */
	if (target->sorted && message->partition < target->sorted->partitions &&
		--target->sorted->queues[message->partition].unacknowledged == 0)
		rd_kafka_yield(kafka_producer_client(producer));
}

/* NULL after noting a failure. */
static Ticket *
take_ticket(KafkaTarget *target, const Record *record)
{
	Ticket *ticket = ticket_take(&target->producer->tickets, record);

	if (unlikely(ticket == NULL))
	{
		note_failure(target, RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE);
		return NULL;
	}
	ticket->delivery.report = report_record;
	ticket->sender = target;
	return ticket;
}

/* A length of -1 is null. */
static void
produce(Ticket *ticket, int32 partition, const char *key, int32 key_len, const char *value,
		int32 value_len, int64 timestamp)
{
	KafkaTarget *target = ticket->sender;
	size_t key_size = Max(key_len, 0);
	size_t value_size = Max(value_len, 0);
	rd_kafka_topic_t *handle = kafka_target_handle(target);
	rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR__INVALID_ARG;

	key = key_len < 0 ? NULL : key;
	value = value_len < 0 ? NULL : value;
	if (likely(handle))
		code = rd_kafka_producev(
			kafka_producer_client(target->producer), RD_KAFKA_V_RKT(handle),
			RD_KAFKA_V_PARTITION(partition), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
			RD_KAFKA_V_KEY(key, key_size), RD_KAFKA_V_VALUE(unconstify(char *, value), value_size),
			RD_KAFKA_V_HEADERS(ticket->headers), RD_KAFKA_V_TIMESTAMP(timestamp),
			RD_KAFKA_V_OPAQUE(&ticket->delivery), RD_KAFKA_V_END);

	if (likely(!code))
		target->producer->bytes_in_flight += (int64) (key_size + value_size + RECORD_OVERHEAD);
	else
	{
		ticket_return(&target->producer->tickets, ticket, NULL);
		note_failure(target, code);
	}
}

static void
produce_progress(KafkaProducer *producer, const KafkaWrite *write)
{
	for (int i = 0; i < write->nparts && !producer->failure; i++)
	{
		const KafkaTopic *topic = &write->targets[i]->topic;
		const bytea *progress = write->parts[i].progress;
		Ticket *ticket;

		if (progress == NULL || (ticket = take_ticket(&producer->progress, NULL)) == NULL)
			continue;
		ticket->headers = rd_kafka_headers_new(1);
		if (topic->was_written || write->has_records[i])
			rd_kafka_header_add(ticket->headers, FOLLOWS_RECORDS_HEADER, -1, "", 0);
		if (!producer->transactional)
			rd_kafka_header_add(ticket->headers, SIGNATURE_HEADER, -1, producer->signature, -1);
		produce(ticket, PROGRESS_PARTITION, topic->name, (int32) strlen(topic->name),
				VARDATA_ANY(progress), (int32) VARSIZE_ANY_EXHDR(progress), 0);
	}
}

/* The library would go on trying to write to a deleted topic. */
static void
blame_missing_topics(KafkaProducer *producer, const KafkaWrite *write)
{
	KafkaTopic *progress = &producer->progress.topic;
	const rd_kafka_metadata_t *metadata;

	if (rd_kafka_metadata(kafka_producer_client(producer), true, NULL, &metadata, STALL_MS))
		return;
	kafka_note_topics(metadata, write->topics);
	kafka_note_topics(metadata, kafka_topics_of_one(progress));
	rd_kafka_metadata_destroy(metadata);

	io_thread_set_cause(producer->session->thread,
						"Kafka is reachable but does not acknowledge records, as when a partition "
						"lacks a leader or in-sync replicas");
	if (progress->partitions == 0)
		note_failure(&producer->progress, RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC);
	for (int i = 0; i < write->nparts; i++)
	{
		if (write->targets[i]->topic.partitions == 0)
			note_failure(write->targets[i], RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC);
	}
}

/* Waits a moment for reports. With "hurry", nothing lingers in the library. */
static bool
serve_reports(KafkaProducer *producer, const KafkaWrite *write, bool hurry)
{
	KafkaSession *session = producer->session;
	rd_kafka_t *client = kafka_producer_client(producer);
	int64 before = producer->bytes_in_flight;
	int64 now;

	if (hurry)
		rd_kafka_flush(client, KAFKA_SLICE_MS);
	else
		rd_kafka_poll(client, KAFKA_SLICE_MS);

	now = kafka_clock();
	if (producer->bytes_in_flight < before)
		kafka_got_answer(session);
	else if (!kafka_keep_waiting(session, client, 0))
		return false;
	else if (rd_kafka_fatal_error(client, NULL, 0))
		producer->failure = RD_KAFKA_RESP_ERR__FATAL;
	else if (write && now - Max(session->answered_at, producer->looked_at) > STALL_MS)
	{
		blame_missing_topics(producer, write);
		producer->looked_at = kafka_clock();
	}
	return !producer->failure;
}

static bool
await_reports(KafkaProducer *producer, const KafkaWrite *write)
{
	while (producer->bytes_in_flight > 0 && !producer->failure)
	{
		if (!serve_reports(producer, write, true))
			return false;
	}
	return !producer->failure;
}

static bool
borrow_batches(KafkaSession *session)
{
	return io_thread_borrow(session->thread) || kafka_fail(session, LOG_UNAVAILABLE, "abandoned");
}

/* Hands over as much of one partition as fits in one request. */
static bool
produce_batch(KafkaTarget *target, SortedPart *sorted, int32 partition)
{
	KafkaProducer *producer = target->producer;
	PartitionQueue *queue = &sorted->queues[partition];
	int64 room = producer->batch_bytes;
	const Record *record;
	Ticket *ticket;

	if (!borrow_batches(producer->session))
		return false;
	while (!producer->failure && (record = sorted_part_peek(sorted, partition)))
	{
		room -= record_payload_size(record) + WIRE_OVERHEAD;
		if ((room < 0 && queue->unacknowledged > 0) ||
			(ticket = take_ticket(target, record)) == NULL)
			break;
		sorted_part_pop(sorted, partition);
		queue->unacknowledged++;
		produce(ticket, partition, record_key(record), record->key_len, record_value(record),
				record->value_len, record->timestamp);
	}
	io_thread_give_back(producer->session->thread);
	return !producer->failure;
}

/* Gives each partition its next batch. Sets "more" if any is left with records. */
static bool
produce_round(KafkaTarget *target, const KafkaWrite *write, SortedPart *sorted, bool *more)
{
	KafkaProducer *producer = target->producer;

	*more = false;
	for (int32 partition = 0; partition < sorted->partitions; partition++)
	{
		const PartitionQueue *queue = &sorted->queues[partition];

		if (queue->next < 0)
			continue;
		while (queue->unacknowledged > 0 || producer->bytes_in_flight > WINDOW_BYTES)
		{
			if (!serve_reports(producer, write, queue->unacknowledged > 0))
				return false;
		}
		if (!produce_batch(target, sorted, partition))
			return false;
		*more |= queue->next >= 0;
	}
	return true;
}

static bool
produce_part(KafkaTarget *target, const KafkaWrite *write, const LogPart *part, SortedPart *sorted)
{
	KafkaSession *session = target->producer->session;
	bool more = true;
	bool ok;

	if (!borrow_batches(session))
		return false;
	ok = sorted_part_fill(sorted, part) || kafka_fail(session, LOG_UNAVAILABLE, "out of memory");
	io_thread_give_back(session->thread);

	target->sorted = sorted;
	while (ok && more)
		ok = produce_round(target, write, sorted, &more);
	target->sorted = NULL;
	return ok;
}

/* Returns once all are acknowledged. */
static bool
produce_records(KafkaProducer *producer, const KafkaWrite *write)
{
	SortedPart sorted = {0};
	bool ok = true;

	for (int i = 0; ok && i < write->nparts; i++)
		ok = produce_part(write->targets[i], write, &write->parts[i], &sorted);
	sorted_part_free(&sorted);
	return ok && await_reports(producer, write);
}

static bool
any_is_blamed(KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
	{
		if (topics.items[i]->status != LOG_OK)
			return true;
	}
	return false;
}

static void
fail_write(KafkaProducer *producer, const char *reason)
{
	char fatal_reason[KAFKA_ERROR_SIZE];
	rd_kafka_resp_err_t fatal =
		rd_kafka_fatal_error(kafka_producer_client(producer), fatal_reason, sizeof(fatal_reason));

	if (fatal == RD_KAFKA_RESP_ERR__FENCED)
		kafka_fail(producer->session, LOG_FENCED,
				   "another producer has taken our transactional id, or a write took longer than "
				   "transaction.timeout.ms");
	else if (producer->progress.topic.status != LOG_OK)
		kafka_fail(producer->session, LOG_UNAVAILABLE, "%s", producer->progress.topic.error);
	else
		kafka_fail(producer->session, LOG_UNAVAILABLE, "could not write to Kafka: %s",
				   fatal ? fatal_reason : reason);
}

/* Destroys the error, if there is one. */
static bool
transaction_step(KafkaProducer *producer, rd_kafka_error_t *error)
{
	if (error == NULL)
		return true;
	fail_write(producer, rd_kafka_error_string(error));
	rd_kafka_error_destroy(error);
	return false;
}

/*
 * Newer releases of the library ask the broker to abort a transaction that a
 * denied topic kept from beginning, and take its refusal as fatal.
 */
static bool
abort_or_start_anew(KafkaProducer *producer)
{
	rd_kafka_t *client = kafka_producer_client(producer);
	rd_kafka_error_t *error =
		kafka_transaction_call(producer->session, client, rd_kafka_abort_transaction);

	if (error == NULL ||
		rd_kafka_fatal_error(client, NULL, 0) != RD_KAFKA_RESP_ERR_INVALID_TXN_STATE)
		return transaction_step(producer, error);
	rd_kafka_error_destroy(error);
	kafka_producer_stop(producer);
	return kafka_producer_start(producer);
}

/* Leaves the producer usable if a topic is to blame, and otherwise fails the job. */
static void
abort_transaction(KafkaProducer *producer, const KafkaWrite *write)
{
	rd_kafka_resp_err_t failure = producer->failure;

	if (!abort_or_start_anew(producer))
		return;
	if (!any_is_blamed(write->topics))
		kafka_probe_writing(producer->session, &producer->progress.topic, write->topics);
	if (!any_is_blamed(write->topics) || producer->progress.topic.status != LOG_OK)
		fail_write(producer, rd_kafka_err2str(failure));
}

static void
write_exactly_once(KafkaProducer *producer, const KafkaWrite *write)
{
	rd_kafka_t *client;

	producer->lane = (producer->lane + 1) % KAFKA_LANES;
	client = kafka_producer_client(producer);
	if (!transaction_step(producer, rd_kafka_begin_transaction(client)))
		return;

	/* First, so that its partition joins the transaction in one request with the others. */
	produce_progress(producer, write);
	if (produce_records(producer, write))
		transaction_step(producer, kafka_transaction_call(producer->session, client,
														  rd_kafka_commit_transaction));
	else if (producer->session->status == LOG_OK)
		abort_transaction(producer, write);
}

/*
 * Progress that lags only causes repeats. But a topic's first must not be lost,
 * or it would seem to have vanished, and one that comes alone is all that the
 * write is for.
 */
static bool
progress_is_due(const KafkaWrite *write)
{
	for (int i = 0; i < write->nparts; i++)
	{
		if (write->targets[i]->progress_is_due || !write->has_records[i])
			return true;
	}
	return false;
}

static void
write_at_least_once(KafkaProducer *producer, const KafkaWrite *write)
{
	rd_kafka_resp_err_t fatal;

	if (produce_records(producer, write))
	{
		produce_progress(producer, write);
		if (progress_is_due(write))
			await_reports(producer, write);
	}
	if (!producer->failure || producer->session->status != LOG_OK)
		return;

	/* The report that names the topic may come after the failure that it has caused. */
	rd_kafka_purge(kafka_producer_client(producer), RD_KAFKA_PURGE_F_QUEUE);
	rd_kafka_flush(kafka_producer_client(producer), STALL_MS);

	fatal = rd_kafka_fatal_error(kafka_producer_client(producer), NULL, 0);
	if (producer->idempotent && (fatal == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED ||
								 fatal == RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE))
		producer->idempotent = false;
	else if (!any_is_blamed(write->topics) || producer->progress.topic.status != LOG_OK)
		fail_write(producer, rd_kafka_err2str(producer->failure));
	kafka_producer_stop(producer);
}

void
kafka_producer_write(KafkaProducer *producer, const KafkaWrite *write)
{
	bool written;

	if (producer->transactional)
		write_exactly_once(producer, write);
	else
	{
		/* Goes round again only after doing without idempotence. */
		do
		{
			if (kafka_producer_client(producer) || kafka_producer_start(producer))
				write_at_least_once(producer, write);
		} while (kafka_producer_client(producer) == NULL && producer->session->status == LOG_OK &&
				 !any_is_blamed(write->topics));
	}

	producer->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
	written = !any_is_blamed(write->topics);
	for (int i = 0; i < write->nparts; i++)
	{
		KafkaTarget *target = write->targets[i];

		target->was_unavailable |= target->topic.status == LOG_UNAVAILABLE;
		target->topic.was_written |= written && write->has_records[i];
		target->progress_is_due &= !written;
	}
}

bool
kafka_producer_settle(KafkaProducer *producer)
{
	if (producer->bytes_in_flight > 0 && !await_reports(producer, NULL))
		fail_write(producer, rd_kafka_err2str(producer->failure));
	return producer->session->status == LOG_OK;
}
