/*
 * watch.h
 *		Noticing another writer of our topics, where no transaction fences it.
 *
 * All of it runs on the session's thread.
 */
#ifndef CDC_LOG_KAFKA_WATCH_H
#define CDC_LOG_KAFKA_WATCH_H

#include "log/kafka/producer.h"

/* After the progress topic was read up to "end", in opening a topic. */
extern void kafka_watch_begin(KafkaProducer *producer, int64 end);

/* After peeking, whose result is judged in place of any earlier rival. */
extern void kafka_watch_anew(KafkaTopics topics);

/*
 * Returns whether the write may go ahead. If not, either the job has failed, or
 * topics of the write are LOG_FENCED and have the other writer's progress.
 * "opened" are all that the producer writes.
 */
extern bool kafka_watch(KafkaProducer *producer, KafkaTopics opened, const KafkaWrite *write);

#endif
