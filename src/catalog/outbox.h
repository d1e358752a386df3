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
 * changelog. While no slot is ready, the row is kept, to be sent first; past
 * cdc.max_bucket_size, the changelog is lost instead.
 */
extern void outbox_send(int32 topic_id, const Batch *records);

/* Gives the topic a changelog of kind CHANGELOG_PRODUCE, unless it has one. */
extern void outbox_prepare_topic(const Stream *stream, const Topic *topic);

/*
 * Waits for the topic's open senders and keeps new ones out. A new epoch needs
 * this, or a record of the old one could commit after it and count as a repeat.
 */
extern void outbox_lock_topic(int32 topic_id);

/* How long the publisher may queue in outbox_lock_all(), with new senders behind it. */
#define OUTBOX_LONGEST_TRY_MS 400

/* Keeps senders out while the slot is declared ready. */
extern void outbox_lock_all(void);

/* For the publisher: the topics that have kept rows, as integers. Drops those of deleted ones. */
extern List *outbox_kept_topics(void);

/* For the publisher: deletes a topic's next kept rows and appends their records. Start at 0. */
extern bool outbox_take_kept(int32 topic_id, int64 *after, Batch *out);

/* Appends the records of a row's column "records". */
extern void outbox_read_records(Datum records, Batch *out);

#endif
