/*
 * destination.h
 *		One gateway's writer, or that of the local streams, and its jobs.
 */
#ifndef CDC_DESTINATION_H
#define CDC_DESTINATION_H

#include "publish/feed.h"

typedef enum Job
{
	JOB_NONE,
	JOB_PEEK,
	JOB_OPEN,
	JOB_WRITE
} Job;

typedef struct Destination
{
	int32 gateway_id;

	/* Replaced whenever the configuration is read. */
	const Gateway *gateway; /* NULL for the local streams */
	List *feeds;

	LogWriter *writer;
	int failures; /* in a row */
	TimestampTz retry_at;
	TimestampTz next_write;

	Job job;
	MemoryContext job_context;
	List *job_feeds;
	TimestampTz job_start;
	bool job_overdue;
} Destination;

extern Destination *destination_create(int32 gateway_id);
extern void destination_destroy(Destination *destination);

/* Abandons the job and the writer. The next one finds out what became of a write. */
extern void destination_reset(Destination *destination);

/*
 * Takes in the end of a job and starts the next, without waiting for either.
 * Writes start only with "may_write". Returns whether a job has ended.
 */
extern bool destination_turn(Destination *destination, bool may_write, Waiter *waiter);

#endif
