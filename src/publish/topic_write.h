/*
 * topic_write.h
 *		One topic's share of a write: making it, and taking in how it went.
 */
#ifndef CDC_PUBLISH_TOPIC_WRITE_H
#define CDC_PUBLISH_TOPIC_WRITE_H

#include "publish/sender.h"

/*
 * Puts the sender's oldest records in flight, and takes what it reads of the
 * bucket from "room". NULL if there is nothing to send, as when the first
 * record cannot be and the sender has failed. The part, and the sender's "written",
 * are in the current memory context. With "progress_only", it has no records.
 */
extern LogPart *topic_write_build(Sender *sender, int64 *room, bool progress_only);

/* After those: the part of a sender that they have routed records to, or NULL. */
extern LogPart *topic_write_build_routed(Sender *sender);

/* The destination holds it. Behind one that "is_slow", a bucket keeps the sender buffering. */
extern void topic_write_delivered(Sender *sender, bool is_slow);

/* The destination rejected some record of it. */
extern void topic_write_rejected(Sender *sender);

#endif
