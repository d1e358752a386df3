/*
 * admin.h
 *		Asking about Kafka topics and creating them, many to a request.
 *
 * These run on the session's thread. They return false when the job has failed;
 * one topic's fault is its own status.
 */
#ifndef CDC_LOG_KAFKA_ADMIN_H
#define CDC_LOG_KAFKA_ADMIN_H

#include "log/kafka/topic.h"

/* Sets "partitions" and "has_leaders". A topic that the account cannot see seems missing. */
extern bool kafka_find_topics(KafkaSession *session, KafkaTopics topics);
extern void kafka_note_topics(const rd_kafka_metadata_t *metadata, KafkaTopics topics);

/* Asks after one topic by name, which tells a missing one from a denied one. */
extern bool kafka_find_topic(KafkaSession *session, KafkaTopic *topic);

/* Creates and grows those that may be, and waits for them; or only asks if it could. */
extern bool kafka_create_topics(KafkaSession *session, KafkaTopics topics, bool validate_only);

/* Fails those that are missing or lack a leader. */
extern void kafka_require_topics(KafkaTopics topics);

/* Sets "max_bytes" and "expires". */
extern bool kafka_read_configs(KafkaSession *session, KafkaTopics topics);

/* Sets "has_records" and "was_written". */
extern bool kafka_read_extents(KafkaSession *session, KafkaTopics topics);

/* Fails those that the account may not write, and adds no record to any. */
extern bool kafka_probe_writing(KafkaSession *session, KafkaTopic *progress, KafkaTopics topics);

#endif
