/*
 * topic.h
 *		A Kafka topic: what is wanted of it, and what the brokers have said.
 */
#ifndef CDC_LOG_KAFKA_TOPIC_H
#define CDC_LOG_KAFKA_TOPIC_H

#include "catalog/stream.h"
#include "catalog/topic.h"
#include "log/kafka/protocol/call.h"
#include "log/log.h"

#define KAFKA_NAME_SIZE 256
#define KAFKA_TOPIC_ID_SIZE 16

/* Kafka's default for a topic's max.message.bytes. */
#define KAFKA_DEFAULT_MAX_BYTES 1048588

/* Bits of a topic's authorized operations. */
#define MAY_READ (1 << 3)
#define MAY_WRITE (1 << 4)
#define MAY_DESCRIBE (1 << 8)

/*
 * A broker holds up a transaction while it is still finishing the one before, for
 * 20 ms at a time. Two transactional ids that take turns do not meet that.
 */
#define KAFKA_LANES 2

/* A producer's next sequence number in a partition. It counts from 0 in each epoch. */
typedef struct KafkaSequence
{
	uint64 epoch_serial;
	int32 next;
} KafkaSequence;

typedef struct KafkaPartition
{
	int32 leader; /* -1 for none */
	int64 first_offset;
	int64 stable_offset; /* where the first open transaction begins */
	int64 end_offset;

	/* A producer's. */
	KafkaSequence sequences[KAFKA_LANES];
	int next_request; /* while batches are dealt out to requests */
	bool has_failed;  /* one of its batches, in this round */
} KafkaPartition;

typedef struct KafkaTopic
{
	char name[KAFKA_NAME_SIZE]; /* first: it is a hash key */

	/* What is wanted. */
	bool may_create;
	bool may_grow;
	bool is_progress_only; /* as in LogTopic */
	int32 wanted_partitions;
	int32 replication_factor; /* -1 for the broker's default */
	List *config;			  /* of KafkaSetting; only in the job that sets it */

	/* What the job has found. Its later steps pass over a topic that is not LOG_OK. */
	LogStatus status;
	char error[KAFKA_ERROR_SIZE];

	/* From Metadata. */
	int32 partitions;		   /* 0 if it is missing or hidden */
	KafkaPartition *partition; /* never shrinks */
	int32 capacity;
	bool is_hidden; /* from this account */
	bool has_leaders;
	int32 replicas;
	int32 denied_operations;	  /* 0 unless the job has asked, and the broker tells */
	char id[KAFKA_TOPIC_ID_SIZE]; /* zeroes if the broker does not tell */
	Instant missing_since;		  /* or 0 */

	int32 max_bytes; /* 0 if the broker does not tell */
	bool expires;
	bool has_records;
	bool was_written;  /* even if its records have expired since */
	bool was_replaced; /* since we wrote to it: it has another id, or has lost its end */
	bool was_denied;   /* in a write */

	/* Its latest progress record. */
	bool expects_progress;
	bytea *progress;	   /* or NULL */
	int64 progress_offset; /* -1 if it has none */
	bool progress_follows_records;
	bool progress_is_of_other_topic; /* one that had this name before */

	/* Progress that another writer has stored since, until it is reported. */
	bytea *rival;
	int64 rivals_from; /* the offset after the progress that peeking has found */
} KafkaTopic;

/* In order of name. */
typedef struct KafkaTopics
{
	KafkaTopic **items;
	int count;
} KafkaTopics;

#define foreach_topic(topic, topics) \
	for (KafkaTopic **topic##_at = (topics).items, *topic; \
		 topic##_at < (topics).items + (topics).count && (topic = *topic##_at); topic##_at++)

#define kafka_topic_is_present(topic) ((topic)->status == LOG_OK && (topic)->partitions > 0)

extern void kafka_topic_define(KafkaTopic *topic, const Stream *stream, const Topic *definition);

/*
 * Strict clusters refuse some of the progress topic's settings, so each try asks for less.
 * Returns false if there is no such try.
 */
extern bool kafka_topic_define_progress(KafkaTopic *topic, int brokers, int try);

extern KafkaTopics kafka_topics_from_list(const List *list);
extern KafkaTopic *kafka_topics_find(KafkaTopics topics, Span name);

/* Keeps a topic's first fault. The text goes on from 'Kafka topic "name" '. */
extern void kafka_topic_fail(KafkaTopic *topic, LogStatus status, const char *format, ...)
	pg_attribute_printf(3, 4);

/* Fails it if it is missing or lacks a leader. */
extern void kafka_topic_require(KafkaTopic *topic);

#endif
