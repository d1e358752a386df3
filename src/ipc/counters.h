/*
 * counters.h
 *		Figures of a topic that change too often to be kept in a table.
 */
#ifndef CDC_COUNTERS_H
#define CDC_COUNTERS_H

#include "utils/timestamp.h"

/* Each field has one writer. Readers only show them, so they are read without a lock. */
typedef struct TopicCounters
{
	/* written by the publisher */
	int64 records_sent;

	/* written by the copy, and zeroed by the publisher before it starts */
	double copy_percent;
	TimestampTz copy_expected_end; /* 0 while unknown */
} TopicCounters;

/*
 * The counters of a topic of the current database, or NULL if it has none or
 * there is no room. The pointer holds until the topic is deleted.
 */
extern TopicCounters *topic_counters(int32 topic_id, bool create);

/* Forgets one topic of a database, or with topic_id 0 all of them. */
extern void topic_counters_forget(Oid database, int32 topic_id);

extern Size topic_counters_size(void);
extern void topic_counters_attach(void);

#endif
