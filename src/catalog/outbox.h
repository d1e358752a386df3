/*
 * outbox.h
 *		Sending ready-made records through WAL, in commit order with the changes.
 *
 * They travel as a row of a private table, since any role can forge a logical
 * message. Capture gives them their topic, position and time.
 */
#ifndef CDC_OUTBOX_H
#define CDC_OUTBOX_H

#include "base/record.h"
#include "catalog/topic.h"

/*
 * Sends the records if the transaction commits. The topic must have a
 * changelog. Before the slot is ready, the row is kept, to be sent first.
 */
extern void outbox_send(int32 topic_id, const Batch *records);

/* Gives the topic a changelog of kind CHANGELOG_PRODUCE, unless it has one. */
extern void outbox_prepare_topic(const Stream *stream, const Topic *topic);

/*
 * Waits for the topic's open senders and keeps new ones out. A new epoch needs
 * this, or a record of the old one could commit after it and count as a repeat.
 */
extern void outbox_lock_topic(int32 topic_id);

/* Keep senders out while the slot is declared ready. The second does not wait. */
extern void outbox_lock_all(void);
extern bool outbox_try_lock(void);

/* For the publisher: the topics that have kept rows, as a list of integers. */
extern List *outbox_kept_topics(void);

/* For the publisher: deletes a topic's first kept rows and appends their records. */
extern bool outbox_take_kept(int32 topic_id, Batch *out);

/* Appends the records of a row's column "records". */
extern void outbox_read_records(Datum records, Batch *out);

#endif
