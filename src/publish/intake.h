/*
 * intake.h
 *		Taking capture's frames and sorting their records by topic.
 */
#ifndef CDC_INTAKE_H
#define CDC_INTAKE_H

#include "access/xlogdefs.h"

typedef enum IntakeResult
{
	INTAKE_NOTHING, /* the queue is empty, or memory is full */
	INTAKE_FRAME,
	INTAKE_ENDED /* capture has exited */
} IntakeResult;

typedef struct Intake
{
	XLogRecPtr decoded_lsn;	   /* every commit that starts before it has been taken */
	XLogRecPtr confirm_wanted; /* capture would like the slot confirmed up to here */
	bool mid_transaction;
} Intake;

extern Intake intake;

/*
 * Takes one frame. Calls "catch_up" between receiving and sorting it, since the
 * frame may need configuration that has only just been announced.
 */
extern IntakeResult intake_frame(void (*catch_up)(void));

/* Whether memory is so full that no frame is taken. */
extern bool intake_is_stalled(void);

/* Whether a write may start: between transactions, or in one too large to keep whole. */
extern bool intake_allows_write(void);

#endif
