/*
 * consumer.h
 *		What the calls on consumers share.
 */
#ifndef CDC_API_CONSUMER_H
#define CDC_API_CONSUMER_H

#include "api/scan.h"
#include "api/spec.h"
#include "base/clock.h"
#include "consume/event_row.h"

/* consume.c */

extern void check_target_owner(Oid table);

/* The partitions of a topic as they are now. "partitions" is 0 if it cannot be reached. */
typedef struct TopicExtents
{
	int partitions;
	LogExtent *extents;
} TopicExtents;

extern TopicExtents topic_extents(const TopicRef *ref);

/* The first partition that the consumer reads and that has lost records, or -1. */
extern int32 first_expired_partition(const Consumer *consumer, TopicExtents topic);

/* Stores the consumer, so that it reads from "start": beginning, earliest or end. */
extern void start_consumer(Consumer *consumer, const TopicRef *ref, TopicExtents topic,
						   const char *start);

/* consumer.c */

/* The patient_since of a consumer that starts to read now. */
extern int64 start_of_patience(void);

/* consume_table.c */

/* The columns of the spec's value schema, if it names a version of that; else NIL. */
extern List *pinned_columns(const Spec *spec);

/*
 * Gives a new table its columns, if anything tells them yet, and refuses what
 * the consumer is already known to fail on.
 */
extern void prepare_target(Consumer *consumer, const Spec *spec, TopicExtents topic);

/* consumer_flush.c */

/* How often the changelogs must be flushed again for what the consumers write. */
extern int captured_consumer_count(void);

/* Waits until every consumer that is not paused has applied what its topic holds now. */
extern void flush_consumers(Instant deadline);

#endif
