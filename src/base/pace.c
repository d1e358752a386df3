/*
 * pace.c
 *		How long changes may wait for company, by how many have come of late.
 */
#include "postgres.h"

#include "base/pace.h"
#include "base/settings.h"

/* In changes a second. Between the two, the delay grows from nothing to the most. */
#define QUIET_RATE 2000.0
#define BUSY_RATE 8000.0

#define MEMORY_SECONDS 0.5

int
pace_delay_after(Pace *pace, int64 changes, Instant now)
{
	double seconds = (double) Max(now - pace->as_of, 0) / USECS_PER_SEC;
	double kept = Max(1 - seconds / MEMORY_SECONDS, 0);
	double rate = pace->per_second * kept + (double) changes / Max(seconds, MEMORY_SECONDS);

	/* Capped, so that a burst is soon forgotten. */
	*pace = (Pace){Min(rate, BUSY_RATE), now};
	return (int) (cdc_max_batch_delay * Max(pace->per_second - QUIET_RATE, 0) /
				  (BUSY_RATE - QUIET_RATE));
}
