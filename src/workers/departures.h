/*
 * departures.h
 *		The publisher's part when a subscription truncates a partition.
 */
#ifndef CDC_DEPARTURES_H
#define CDC_DEPARTURES_H

#include "base/waiter.h"

/* Adapts the changelogs of intake.departures, as far as that needs no waiting. */
extern void departures_turn(Waiter *waiter);

#endif
