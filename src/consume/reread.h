/*
 * reread.h
 *		Going back in a partition that has overtaken a truncate.
 *
 * Call these only while no record has been taken since the last commit.
 */
#ifndef CDC_REREAD_H
#define CDC_REREAD_H

#include "consume/partition_buffer.h"

static inline bool
buffer_is_searching(const PartitionBuffer *buffer)
{
	return buffer->search.window != 0;
}

/* Starts the search for the buffer's first record after that truncate. */
extern void reread_begin(PartitionBuffer *buffer, RecordOrder truncate);

/* Looks through the records at hand. If the buffer is still searching then, it needs more. */
extern LogStatus reread_search(PartitionBuffer *buffer, Waiter *waiter);

#endif
