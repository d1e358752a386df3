/*
 * kafka_progress.h
 *		Reading the progress topic.
 *
 * Its first partition holds a record for each topic, keyed by the topic's name.
 * Any number of databases and gateways may share it.
 */
#ifndef CDC_KAFKA_PROGRESS_H
#define CDC_KAFKA_PROGRESS_H

#include "log/kafka_topic.h"

#define PROGRESS_PARTITION 0

/* Marks progress that was written when its topic held records. */
#define FOLLOWS_RECORDS_HEADER "cdc.follows.records"

/*
 * Sets the progress of each topic; on the session's thread. With "settled" it
 * waits for every transaction that may hide a later record of theirs. Without,
 * the latest record counts even if it is not committed yet.
 */
extern bool kafka_read_progress(KafkaSession *session, const char *progress_topic,
								KafkaTopics topics, bool settled);

extern void kafka_forget_progress(KafkaTopic *topic);

#endif
