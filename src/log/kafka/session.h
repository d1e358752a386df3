/*
 * session.h
 *		librdkafka's clients for one gateway, and waiting for their answers.
 *
 * Everything here but kafka_session_*() runs on the session's thread:
 * see io_thread.h. A function that returns false or NULL has
 * failed the job, and the session says why.
 */
#ifndef CDC_LOG_KAFKA_SESSION_H
#define CDC_LOG_KAFKA_SESSION_H

#include <librdkafka/rdkafka.h>

#include "log/gateway_options.h"
#include "log/io_thread.h"
#include "log/log.h"

#define KAFKA_ERROR_SIZE 480

/* How long one call may block. */
#define KAFKA_SLICE_MS 100

typedef struct KafkaSession
{
	IoThread *thread;
	List *producer_settings;
	List *consumer_settings;
	int log_level;
	int patience_ms; /* how long a job goes without an answer */

	/* Consumers that belong to no group, made on demand. */
	rd_kafka_t *uncommitted; /* also makes the admin requests */
	rd_kafka_t *committed;

	bool is_idle; /* the client's errors belong to no job */

	/* The running job. */
	LogStatus status;
	char error[KAFKA_ERROR_SIZE];
	bool was_refused; /* authentication has failed */
	int64 answered_at;
	int64 down_since; /* or 0 */
} KafkaSession;

extern void kafka_session_init(KafkaSession *session, IoThread *thread, const Gateway *gateway);

extern void kafka_session_submit(KafkaSession *session, IoJob job);

/* The status of the job, and in "error" its cause so far or its failure. */
extern LogStatus kafka_session_poll(KafkaSession *session, Waiter *waiter, char *error,
									size_t size);

/* Keeps a job's first failure. Returns false. */
extern bool kafka_fail(KafkaSession *session, LogStatus status, const char *format, ...)
	pg_attribute_printf(3, 4);

/* calloc() */
extern void *kafka_alloc(KafkaSession *session, size_t count, size_t size);

/* Monotonic, in milliseconds. */
extern int64 kafka_clock(void);

/*
 * To be called in every wait: serves the client's events for up to "wait_ms",
 * and fails a job that was abandoned or has had no answer for too long.
 */
extern bool kafka_keep_waiting(KafkaSession *session, rd_kafka_t *client, int wait_ms);
extern void kafka_got_answer(KafkaSession *session);

/* Between jobs: drops the client's errors, which would pile up and then fail the next job. */
extern void kafka_poll_idle(KafkaSession *session, rd_kafka_t *client);

/*
 * A client with our defaults, then the gateway's options, then "settings", which
 * ends with a NULL name. A producer's messages carry a KafkaDelivery as opaque.
 */
extern rd_kafka_t *kafka_client_create(KafkaSession *session, rd_kafka_type_t type,
									   const KafkaSetting *settings);

typedef struct KafkaDelivery KafkaDelivery;

struct KafkaDelivery
{
	void (*report)(KafkaDelivery *delivery, const rd_kafka_message_t *message);
};

/* Drops what the client has not sent. Its topic handles must be gone. Takes NULL. */
extern void kafka_client_destroy(rd_kafka_t **client);

extern rd_kafka_t *kafka_consumer(KafkaSession *session, bool committed);
extern void kafka_close_consumers(KafkaSession *session);

extern rd_kafka_topic_t *kafka_topic_handle(KafkaSession *session, rd_kafka_t *client,
											const char *name);

/* The metadata of one topic, or with NULL of all that the account may describe. */
extern const rd_kafka_metadata_t *kafka_metadata(KafkaSession *session, rd_kafka_t *client,
												 const char *topic);

/* Why a consumer got this message in place of a record. Safe on any thread. */
extern const char *kafka_read_error(const rd_kafka_message_t *message);

/* Sets each partition's offset to its RD_KAFKA_OFFSET_BEGINNING or RD_KAFKA_OFFSET_END. */
extern bool kafka_list_offsets(KafkaSession *session, bool committed, int64 which,
							   rd_kafka_topic_partition_list_t *partitions);

#endif
