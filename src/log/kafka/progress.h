/*
 * progress.h
 *		Reading the progress topic.
 *
 * Its first partition holds a record for each topic, keyed by the topic's name.
 * Any number of databases and gateways may share it.
 */
#ifndef CDC_LOG_KAFKA_PROGRESS_H
#define CDC_LOG_KAFKA_PROGRESS_H

#include "log/kafka/producer.h"

#define PROGRESS_PARTITION 0

/* Marks progress that was written when its topic held records. */
#define FOLLOWS_RECORDS_HEADER "cdc.follows.records"

/* The ids of the cluster and of the topic, which tell it from a later one of its name. */
#define TOPIC_ID_HEADER "cdc.topic.id"

/* Tells the progress of one writer without transactions from that of all others. */
#define SIGNATURE_HEADER "cdc.writer"

/* The value of TOPIC_ID_HEADER, or NULL if the broker tells no id. */
extern char *kafka_topic_identity(const KafkaJob *job, const KafkaTopic *topic);

/*
 * Sets the progress of each of the job's topics, whose extents must be known. Unless the
 * scan "must_settle", the latest record counts even if it is not committed yet.
 */
extern const KafkaStep kafka_progress_step;

/*
 * Where no transaction fences another writer, looks through what has been added to the
 * progress topic. Topics of the job that have a rival are LOG_FENCED, with its progress.
 */
extern const KafkaStep kafka_watch_step;

#endif
