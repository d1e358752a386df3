/*
 * sender_table.h
 *		The publisher's senders and destinations, kept in step with the configuration.
 */
#ifndef CDC_PUBLISH_SENDER_TABLE_H
#define CDC_PUBLISH_SENDER_TABLE_H

#include "publish/destination.h"

/* Valid until the next sender_table_load(). */
extern List *all_senders;
extern List *all_destinations;

/* Reads the configuration, and sets publisher_instance. Runs a transaction. */
extern void sender_table_load(void);

/* NULL for a topic that has been deleted. */
extern Sender *sender_table_find(int32 topic_id);

/* Stores the states that have changed; with "counts", also those whose count has. */
extern void sender_table_store_states(bool counts);

#endif
