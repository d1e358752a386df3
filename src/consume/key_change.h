/*
 * key_change.h
 *		Bringing the two halves of a key change together.
 */
#ifndef CDC_KEY_CHANGE_H
#define CDC_KEY_CHANGE_H

#include "consume/lane.h"

/* Records that are taken one after the other, in one transaction. */
typedef struct Run
{
	Lane *lane; /* NULL if there are none */
	int count;
	Lane *then;	  /* the head of this one comes last, unless NULL */
	bool is_void; /* they are passed over, since their writer is sending them again */
} Run;

static inline Run
run_of_head(Lane *lane)
{
	return (Run){.lane = lane, .count = 1};
}

/* What decides whether a half is applied without the other. */
typedef struct Patience
{
	bool waits;
	int64 since;	   /* only records with a later time do */
	int64 gap_wait_ms; /* and only to this age if compaction may have taken the other; or -1 */
	RecordOrder truncated;
} Patience;

/*
 * If the earliest of "lanes" has a half: sets what is to be taken
 * next, or leaves the run empty if more records must be read first. A half that
 * goes alone is a run of one record.
 */
extern LogStatus key_change_plan(const List *lanes, Lane *earliest, const Patience *patience,
								 Waiter *waiter, Run *run);

#endif
