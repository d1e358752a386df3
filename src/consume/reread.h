/*
 * reread.h
 *		Going back in a partition that has overtaken a truncate.
 *
 * Call these only while no record has been taken since the last commit.
 */
#ifndef CDC_REREAD_H
#define CDC_REREAD_H

#include "consume/lane.h"

static inline bool
lane_is_searching(const Lane *lane)
{
	return lane->search.window != 0;
}

/* Starts the search for the lane's first record after that truncate. */
extern void reread_begin(Lane *lane, RecordOrder truncate);

/* Looks through the records at hand. If the lane is still searching then, it needs more. */
extern LogStatus reread_search(Lane *lane, Waiter *waiter);

#endif
