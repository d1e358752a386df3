/*
 * spill.h
 *		Moving the records that cannot be delivered now into their buckets.
 */
#ifndef CDC_SPILL_H
#define CDC_SPILL_H

#include "base/waiter.h"

/* With "urgent", does not wait for more to gather. Returns whether it stored any. */
extern bool spill_turn(bool urgent, Waiter *waiter);

/* Buckets what was produced while there was no slot, ahead of all that the slot brings. */
extern void spill_kept_records(void);

/* Why the buckets take no records just now, or NULL. */
extern const char *spill_error(void);

#endif
