/*
 * progress.h
 *		Reading the progress topic.
 *
 * Its first partition holds a record for each topic, keyed by the topic's name.
 * Any number of databases and gateways may share it.
 */
#ifndef CDC_LOG_KAFKA_PROGRESS_H
#define CDC_LOG_KAFKA_PROGRESS_H

#include "log/kafka/topic.h"

#define PROGRESS_PARTITION 0

/* Marks progress that was written when its topic held records. */
#define FOLLOWS_RECORDS_HEADER "cdc.follows.records"

/* Tells the progress of one writer without transactions from that of all others. */
#define SIGNATURE_HEADER "cdc.writer"

/*
 * Sets the progress of each topic; on the session's thread. With "settled" it
 * waits for every transaction that may hide a later record of theirs. Without,
 * the latest record counts even if it is not committed yet. Sets "end" to the
 * offset that it has read up to.
 */
extern bool kafka_read_progress(KafkaSession *session, const char *progress_topic,
								KafkaTopics topics, bool settled, int64 *end);

/* Sets the rival of each topic that has one from "offset" on, and moves that to the end. */
extern bool kafka_read_rivals(KafkaSession *session, const char *progress_topic, KafkaTopics topics,
							  const char *signature, int64 *offset);

extern void kafka_forget_progress(KafkaTopic *topic);
extern void kafka_forget_rival(KafkaTopic *topic);

#endif
