/*
 * clock.c
 *		The monotonic clock.
 */
#include "postgres.h"

#include <time.h>

#include "base/clock.h"

/* Makes the clock start at the time of day, so that 0 lies in the distant past. */
static int64 origin;

void
clock_init(void)
{
	origin = GetCurrentTimestamp() - monotonic_now();
}

Instant
monotonic_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return origin + now.tv_sec * USECS_PER_SEC + now.tv_nsec / 1000;
}

Instant
monotonic_after(int64 ms)
{
	return TimestampTzPlusMilliseconds(monotonic_now(), ms);
}

Instant
monotonic_at(TimestampTz time)
{
	return monotonic_now() + (time - GetCurrentTimestamp());
}
