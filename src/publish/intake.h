/*
 * intake.h
 *		Taking capture's frames and sorting their records by topic.
 */
#ifndef CDC_INTAKE_H
#define CDC_INTAKE_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

typedef enum IntakeResult
{
	INTAKE_NOTHING, /* the queue is empty, or memory is full */
	INTAKE_FRAME,
	INTAKE_ENDED /* capture has exited */
} IntakeResult;

/* The RECORD_DEPARTUREs of one topic that its changelog has not been adapted to. */
typedef struct UnseenDeparture
{
	int32 topic_id;
	XLogRecPtr lsn; /* of the first one's commit */
	int64 copy_id;	/* of the changelog, as of the last one */
	TimestampTz retry_at;
} UnseenDeparture;

typedef struct Intake
{
	XLogRecPtr decoded_lsn;	   /* every commit that starts before it has been taken */
	XLogRecPtr confirm_wanted; /* capture would like the slot confirmed up to here */
	bool mid_transaction;
	List *departures; /* of UnseenDeparture */
} Intake;

extern Intake intake;

/*
 * Takes one frame. Calls "catch_up" between receiving and sorting it, since the
 * frame may need configuration that has only just been announced.
 */
extern IntakeResult intake_frame(void (*catch_up)(void));

/* Where a replay would have to start, were all records in the feeds safe. */
extern XLogRecPtr intake_safe_lsn(void);

/* Whether memory is so full that no frame is taken. */
extern bool intake_is_stalled(void);

/* Whether a write may start: between transactions, or in one too large to keep whole. */
extern bool intake_allows_write(void);

#endif
