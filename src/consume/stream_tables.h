/*
 * stream_tables.h
 *		Giving each topic of a stream its live table.
 */
#ifndef CDC_CONSUME_STREAM_TABLES_H
#define CDC_CONSUME_STREAM_TABLES_H

#include "catalog/stream_consumer.h"

/* Makes the table if it is missing, and its consumer, as the current user. Stores nothing else. */
extern void stream_table_add(StreamConsumer *consumer, const Topic *topic, const char *start);

/* For the task worker: does that for all new topics. Returns false if it is to be tried again. */
extern bool stream_tables_follow_topics(void);

/* Whether the stream consumer has a topic that the call above has not seen. */
extern bool stream_tables_are_behind(int32 id);

#endif
