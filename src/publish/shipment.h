/*
 * shipment.h
 *		One topic's share of a write: making it, and taking in how it went.
 */
#ifndef CDC_SHIPMENT_H
#define CDC_SHIPMENT_H

#include "publish/feed.h"

/*
 * Puts the feed's oldest records in flight, and takes what it reads of the
 * bucket from "room". NULL if there is nothing to send, as when the first
 * record cannot be and the feed has failed. The part, and the feed's "shipped",
 * are in the current memory context.
 */
extern LogPart *shipment_pack(Feed *feed, int64 *room);

/* The destination holds it. */
extern void shipment_delivered(Feed *feed);

/* The destination rejected some record of it. */
extern void shipment_rejected(Feed *feed);

#endif
