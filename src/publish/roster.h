/*
 * roster.h
 *		The publisher's feeds and destinations, kept in step with the configuration.
 */
#ifndef CDC_ROSTER_H
#define CDC_ROSTER_H

#include "publish/destination.h"

/* Valid until the next roster_load(). */
extern List *all_feeds;
extern List *all_destinations;

/* Reads the configuration, and sets publisher_instance. Runs a transaction. */
extern void roster_load(void);

/* NULL for a topic that has been deleted. */
extern Feed *roster_find(int32 topic_id);

/* Stores the states that have changed; with "counts", also those whose count has. */
extern void roster_store_states(bool counts);

#endif
