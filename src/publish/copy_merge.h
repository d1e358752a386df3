/*
 * copy_merge.h
 *		Where copied rows join a changelog's changes.
 */
#ifndef CDC_PUBLISH_COPY_MERGE_H
#define CDC_PUBLISH_COPY_MERGE_H

#include "publish/sender.h"

/* Whether a change must be shown to copy_merge_note_change(). */
static inline bool
copy_merge_is_open(const Sender *sender)
{
	return sender->changelog && sender->changelog->copy_id > sender->state.copied_id;
}

/* Returns false if the change is to be dropped, because the copy will hold its result. */
extern bool copy_merge_note_change(Sender *sender, const Record *record);

/* Gives the sender the chunk that a RECORD_COPY_MARK stands for, if that is still wanted. */
extern void copy_merge_place_chunk(Sender *sender, const Record *record);

/* Call it between taking frames and writing or bucketing what they held. */
extern void copy_merges_before_writes(void);

/* Starts and stops copies, after the writes. Returns whether one has been completed. */
extern bool copy_merges_turn(Waiter *waiter);

extern void copy_merge_close(Sender *sender);

#endif
