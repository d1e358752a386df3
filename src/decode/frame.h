/*
 * frame.h
 *		Capture's records on their way to the publisher.
 */
#ifndef CDC_FRAME_H
#define CDC_FRAME_H

#include "ipc/queue.h"

/* Records are appended here. */
extern Batch frame;

/* Makes the queue, and tells the publisher where decoding starts. */
extern void frame_open(XLogRecPtr start_lsn);

/* Call these after each change and after each commit. They send a frame that is due. */
extern void frame_after_change(void);
extern void frame_after_commit(XLogRecPtr end_lsn, TimestampTz commit_time);

/* Notes that WAL has been decoded up to here. */
extern void frame_advance(XLogRecPtr lsn);

/* Asks the publisher to let the slot be confirmed up to the next frame. */
extern void frame_want_confirm(void);

/* Between transactions: sends what there is, if anything is new. */
extern void frame_flush(void);

#endif
