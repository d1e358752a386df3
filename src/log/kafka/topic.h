/*
 * topic.h
 *		A Kafka topic: what is wanted of it, and what the brokers have said.
 */
#ifndef CDC_LOG_KAFKA_TOPIC_H
#define CDC_LOG_KAFKA_TOPIC_H

#include "log/kafka/session.h"

#define KAFKA_NAME_SIZE 256

/* Kafka's default for a topic's max.message.bytes. */
#define KAFKA_DEFAULT_MAX_BYTES 1048588

typedef struct KafkaTopic
{
	char name[KAFKA_NAME_SIZE];

	/* What is wanted. */
	bool may_create;
	bool may_grow;
	int32 wanted_partitions;
	int32 replication_factor; /* -1 for the broker's default */
	List *config;			  /* of KafkaSetting; only in the job that sets it */

	/* What the job has found. Its later steps pass over a topic that is not LOG_OK. */
	LogStatus status;
	char error[KAFKA_ERROR_SIZE];
	int32 partitions; /* 0 if it is missing */
	bool has_leaders;
	int32 max_bytes; /* 0 if the broker does not tell */
	bool expires;
	bool has_records;
	bool was_written; /* even if its records have expired since */

	/* Its progress record. */
	char *progress; /* from malloc(), or NULL */
	int32 progress_len;
	int64 progress_offset;
	bool progress_follows_records;

	/* Progress that another writer has stored since, until it is reported. */
	char *rival; /* from malloc(), or NULL */
	int32 rival_len;
	int64 rivals_from; /* the offset after the progress that peeking has found */
} KafkaTopic;

/* In order of name. */
typedef struct KafkaTopics
{
	KafkaTopic **items;
	int count;
} KafkaTopics;

#define kafka_topics_of_one(pointer) ((KafkaTopics){&(pointer), 1})

/* These three run on the main thread. */
extern void kafka_topic_define(KafkaTopic *topic, const Stream *stream, const Topic *definition);
extern void kafka_topic_define_progress(KafkaTopic *topic, const Gateway *gateway);
extern KafkaTopics kafka_topics_from_list(const List *list);

extern KafkaTopic *kafka_topics_find(KafkaTopics topics, const char *name, size_t length);

/* Keeps a topic's first fault. The text goes on from 'Kafka topic "name" '. */
extern void kafka_topic_fail(KafkaTopic *topic, LogStatus status, const char *format, ...)
	pg_attribute_printf(3, 4);

#endif
