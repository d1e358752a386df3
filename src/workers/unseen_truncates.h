/*
 * unseen_truncates.h
 *		The publisher's part when a subscription truncates a partition.
 */
#ifndef CDC_WORKERS_UNSEEN_TRUNCATES_H
#define CDC_WORKERS_UNSEEN_TRUNCATES_H

#include "base/waiter.h"

/* Adapts the changelogs of received.departures, as far as that needs no waiting. */
extern void unseen_truncates_turn(Waiter *waiter);

#endif
