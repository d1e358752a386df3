/*
 * clock.h
 *		The monotonic clock, for every interval, deadline and back-off.
 *
 * The time of day can step back, which would prolong every wait by as much. Use
 * GetCurrentTimestamp() only for a time that is stored or shown.
 */
#ifndef CDC_CLOCK_H
#define CDC_CLOCK_H

#include "utils/timestamp.h"

/*
 * Microseconds on the monotonic clock; never 0. The server's arithmetic on
 * timestamps applies. All processes of a server agree on it, until it restarts.
 */
typedef TimestampTz Instant;

extern void clock_init(void);

/* These two are safe in any thread. */
extern Instant monotonic_now(void);
extern Instant monotonic_after(int64 ms);

/* When that time of day will come, unless the clock is set meanwhile. */
extern Instant monotonic_at(TimestampTz time);

#endif
