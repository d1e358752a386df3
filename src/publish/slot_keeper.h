/*
 * slot_keeper.h
 *		The publisher's care of the replication slot.
 */
#ifndef CDC_SLOT_KEEPER_H
#define CDC_SLOT_KEEPER_H

#include "base/waiter.h"
#include "catalog/instance.h"

/*
 * At the publisher's start, before capture's. Declares the instance lost if its
 * slot is gone or is not as we left it, and drops each slot of ours that no
 * instance needs. Returns the instance, or NULL if there is no extension.
 */
extern Instance *slot_keeper_inspect(void);

/* Whether the slot of an instance that is ready is still as we left it. */
extern bool slot_keeper_is_sound(const Instance *instance);

/* Declares a starting instance ready, once capture has made the slot. */
extern void slot_keeper_await_slot(Instance *instance, Waiter *waiter);

/*
 * Lets capture confirm the slot up to "safe_lsn", if that has not reached
 * "wanted_lsn" yet, and not more often than is useful. Returns whether it did.
 */
extern bool slot_keeper_release(XLogRecPtr safe_lsn, XLogRecPtr wanted_lsn, Waiter *waiter);

#endif
