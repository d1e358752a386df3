/*
 * seam.h
 *		Where copied rows join a changelog's changes.
 */
#ifndef CDC_SEAM_H
#define CDC_SEAM_H

#include "publish/feed.h"

/* Whether a change must be shown to seam_note_change(). */
static inline bool
seam_is_open(const Feed *feed)
{
	return feed->changelog && feed->changelog->copy_id > feed->state.copied_id;
}

/* Returns false if the change is to be dropped, because the copy will hold its result. */
extern bool seam_note_change(Feed *feed, const Record *record);

/* Gives the feed the chunk that a RECORD_COPY_MARK stands for, if that is still wanted. */
extern void seam_place_chunk(Feed *feed, const Record *record);

/* Call it between taking frames and writing or bucketing what they held. */
extern void seams_before_writes(void);

/* Starts and stops copies, after the writes. Returns whether one has been completed. */
extern bool seams_turn(Waiter *waiter);

extern void seam_close(Feed *feed);

#endif
