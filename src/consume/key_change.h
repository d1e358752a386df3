/*
 * key_change.h
 *		Bringing the two halves of a key change together.
 */
#ifndef CDC_KEY_CHANGE_H
#define CDC_KEY_CHANGE_H

#include "consume/partition_buffer.h"

/* Records that are taken one after the other, in one transaction. */
typedef struct KeyRun
{
	PartitionBuffer *buffer; /* NULL if there are none */
	int count;
	PartitionBuffer *then; /* the head of this one comes last, unless NULL */
	bool is_void;		   /* they are passed over, since their writer is sending them again */
} KeyRun;

static inline KeyRun
run_of_head(PartitionBuffer *buffer)
{
	return (KeyRun){.buffer = buffer, .count = 1};
}

/* What decides whether a half is applied without the other. */
typedef struct WaitLimits
{
	bool waits;
	int64 since;	   /* only records with a later time do */
	int64 gap_wait_ms; /* and only to this age if compaction may have taken the other; or -1 */
	RecordOrder truncated;
} WaitLimits;

/*
 * If the earliest of "buffers" has a half: sets what is to be taken
 * next, or leaves the run empty if more records must be read first. A half that
 * goes alone is a run of one record.
 */
extern LogStatus key_change_plan(const List *buffers, PartitionBuffer *earliest,
								 const WaitLimits *wait_limits, Waiter *waiter, KeyRun *run);

#endif
