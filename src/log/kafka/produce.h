/*
 * produce.h
 *		One write to Kafka, and finding the topic at fault when it fails.
 */
#ifndef CDC_LOG_KAFKA_PRODUCE_H
#define CDC_LOG_KAFKA_PRODUCE_H

#include "log/kafka/producer.h"

/* The most that a batch of the topic may hold. */
extern int32 kafka_batch_limit(const KafkaProducer *producer, const KafkaTopic *topic);

/* See LogWriterMethods.write. The producer's parts and the job's topics must be set. */
extern void kafka_start_write(KafkaProducer *producer);

#endif
