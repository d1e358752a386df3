/*
 * metadata.h
 *		Asking where topics are, and which offsets they hold.
 */
#ifndef CDC_LOG_KAFKA_METADATA_H
#define CDC_LOG_KAFKA_METADATA_H

#include "log/kafka/job.h"

/* Sets what Metadata says of the job's topics, and learns the brokers. */
extern const KafkaStep kafka_metadata_step;

/* The same for other topics, beside other calls of a step. */
extern KafkaCall *kafka_ask_metadata(KafkaJob *job, KafkaTopics topics);
extern void kafka_read_metadata(KafkaJob *job, KafkaCall *call);

/* Sets the offsets of each partition of the job's topics, "has_records" and "was_written". */
extern void kafka_ask_extents(KafkaJob *job);
extern bool kafka_read_extents(KafkaJob *job);

#endif
