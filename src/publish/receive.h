/*
 * receive.h
 *		Taking capture's frames and sorting their records by topic.
 */
#ifndef CDC_PUBLISH_RECEIVE_H
#define CDC_PUBLISH_RECEIVE_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"

#include "base/clock.h"

typedef enum ReceiveResult
{
	RECEIVE_NOTHING, /* the queue is empty, or memory is full */
	RECEIVE_FRAME,
	RECEIVE_ENDED /* capture has exited */
} ReceiveResult;

/* The RECORD_UNSEEN_TRUNCATEs of one topic that its changelog has not been adapted to. */
typedef struct UnseenTruncate
{
	int32 topic_id;
	XLogRecPtr lsn; /* of the first one's commit */
	int64 copy_id;	/* of the changelog, as of the last one */
	Instant retry_at;
	bool is_whole; /* the table was truncated, and not only a partition */
} UnseenTruncate;

typedef struct ReceiveState
{
	XLogRecPtr decoded_lsn;	   /* every commit that starts before it has been taken */
	XLogRecPtr confirm_wanted; /* capture would like the slot confirmed up to here */
	bool mid_transaction;
	List *unseen_truncates; /* of UnseenTruncate */
} ReceiveState;

extern ReceiveState received;

/*
 * Takes one frame. Calls "catch_up" between receiving and sorting it, since the
 * frame may need configuration that has only just been announced.
 */
extern ReceiveResult receive_frame(void (*catch_up)(void));

/* Where a replay would have to start, were all records in the senders safe. */
extern XLogRecPtr receive_safe_lsn(void);

/* Whether memory is so full that no frame is taken. */
extern bool receive_is_stalled(void);

/* Whether a write may start: between transactions, or in one too large to keep whole. */
extern bool receive_allows_write(void);

#endif
