/*
 * flush.h
 *		Waiting for the workers.
 */
#ifndef CDC_FLUSH_H
#define CDC_FLUSH_H

#include "access/xlogdefs.h"

#include "base/settings.h"

/* Long enough for records that are under way to be bucketed if their destination is silent. */
#define SETTLE_MS (cdc_outage_timeout + 5000)

/*
 * Gives the workers this long to deliver or bucket all that has committed, so
 * that the buckets tell the whole truth. Returns NULL if they did, and otherwise
 * what it was "waiting for ...".
 */
extern const char *await_workers(long timeout_ms);

/* Whether they did. A transaction that has written may be in their way, so it does not wait. */
extern bool settle(long timeout_ms);

/* cdc.flush(). */
extern void flush_everything(int64 timeout_ms);

/* The same for one changelog. Returns an LSN before which its topic has every commit. */
extern XLogRecPtr flush_changelog(int32 topic_id);

#endif
