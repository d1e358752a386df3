/*
 * admin.h
 *		Creating Kafka topics and reading their settings, many to a request.
 *
 * One topic's fault is its own status.
 */
#ifndef CDC_LOG_KAFKA_ADMIN_H
#define CDC_LOG_KAFKA_ADMIN_H

#include "log/kafka/job.h"

/* Creates and grows those of the job's topics that may be; or only asks if it could. */
extern void kafka_ask_changes(KafkaJob *job, KafkaTopics topics, bool validate_only);
extern bool kafka_read_changes(KafkaJob *job);

/* The controller answers before the brokers know. Waits for them, and fails what is missing. */
extern const KafkaStep kafka_await_topics_step;

/* Sets "max_bytes" and "expires". */
extern const KafkaStep kafka_configs_step;

#endif
