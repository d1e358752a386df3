/*
 * producer.h
 *		Writing records and their progress to Kafka.
 *
 * Everything here but kafka_producer_init() runs on the session's thread.
 */
#ifndef CDC_LOG_KAFKA_PRODUCER_H
#define CDC_LOG_KAFKA_PRODUCER_H

#include "log/kafka/records.h"
#include "log/kafka/topic.h"

/*
 * A broker refuses a transaction while it is still finishing the one before,
 * and librdkafka then sleeps for a fixed 20 ms. Two clients taking turns do
 * not meet that.
 */
#define KAFKA_LANES 2

typedef struct KafkaProducer KafkaProducer;

/* A topic that a producer writes. It lasts as long as the producer. */
typedef struct KafkaTarget
{
	KafkaTopic topic; /* first: its name is a hash key, and it leads back to the target */
	KafkaProducer *producer;
	rd_kafka_topic_t *handles[KAFKA_LANES];
	struct KafkaTarget *next_with_handle;
	SortedPart *sorted;	  /* while its part is being handed over */
	bool was_unavailable; /* in a write */
	bool progress_is_due; /* the next write has to wait for its progress */
} KafkaTarget;

#define kafka_target_of(topic) ((KafkaTarget *) (topic))

typedef struct KafkaWrite
{
	LogPart *parts; /* only their batches are the caller's */
	KafkaTarget **targets;
	bool *has_records;
	int nparts;
	KafkaTopics topics;
} KafkaWrite;

struct KafkaProducer
{
	KafkaSession *session;
	const char *id_prefix;
	const char *gateway_name;
	const char *name;
	bool transactional;
	bool idempotent;
	int32 batch_bytes;
	KafkaTarget progress;

	rd_kafka_t *clients[KAFKA_LANES];
	int lane;
	KafkaTarget *targets_with_handle;
	TicketPool tickets;
	int64 bytes_in_flight;
	int64 looked_at;			 /* for missing topics */
	rd_kafka_resp_err_t failure; /* the first of this write */

	/* Without transactions: see kafka_watch.c. */
	char signature[2 * sizeof(uint64) + 1];
	int64 watched_at;
	int64 watched_to;		/* an offset in the progress topic, or -1 */
	int64 progress_written; /* records of ours since then */
};

extern void kafka_producer_init(KafkaProducer *producer, KafkaSession *session,
								const Gateway *gateway, const char *name);

/* Makes the clients unless they exist, which fences earlier writers of our name. */
extern bool kafka_producer_start(KafkaProducer *producer);
extern void kafka_producer_stop(KafkaProducer *producer);

/* Ends the transactions of the writer with this name, and keeps it from starting another. */
extern bool kafka_producer_fence(KafkaProducer *producer, const char *name);

/* The client whose turn it is, and its handle for a target. */
#define kafka_producer_client(producer) ((producer)->clients[(producer)->lane])
extern rd_kafka_topic_t *kafka_target_handle(KafkaTarget *target);

/* Repeats a transactional call until it has a result: NULL, or an error to destroy. */
extern rd_kafka_error_t *kafka_transaction_call(KafkaSession *session, rd_kafka_t *client,
												rd_kafka_error_t *(*call)(rd_kafka_t *, int) );

/* See LogWriterMethods.write. */
extern void kafka_producer_write(KafkaProducer *producer, const KafkaWrite *write);

/* Waits for progress that an earlier write has left on its way. */
extern bool kafka_producer_settle(KafkaProducer *producer);

#endif
