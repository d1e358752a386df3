/*
 * pace.h
 *		How long changes may wait for company, by how many have come of late.
 *
 * Each wake-up and each write has a fixed price, which the application pays
 * where it shares the processors. A quiet database gets every commit passed on
 * at once, and a busy one gets fewer and larger writes.
 */
#ifndef CDC_PACE_H
#define CDC_PACE_H

#include "base/clock.h"

/* Start from a zeroed one. */
typedef struct Pace
{
	double per_second;
	Instant as_of;
} Pace;

/* Adds the changes since the last call. Returns 0 to cdc.max_batch_delay, in milliseconds. */
extern int pace_delay_after(Pace *pace, int64 changes, Instant now);

#endif
