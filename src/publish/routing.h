/*
 * routing.h
 *		Giving a routed record to the sender of the topic that it names.
 *
 * The record is queued and bucketed with its own changelog. Only as it is written does it go
 * into the other topic's part of the same write, so both topics' progress is stored with it.
 */
#ifndef CDC_PUBLISH_ROUTING_H
#define CDC_PUBLISH_ROUTING_H

#include "publish/sender.h"

/*
 * The sender of the record's topic, open and with the record's schemas. Otherwise NULL:
 * then the record must wait, or if "objection" is set, it cannot be sent.
 */
extern Sender *routing_find_target(Sender *source, const Record *record, const char **objection);

/* Appends a copy to the target's "routed", at the target's next position, and returns it. */
extern Record *routing_copy(Sender *target, const Record *record);

#endif
