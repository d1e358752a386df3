/*
 * destination.h
 *		One gateway's writer, or that of the local streams, and its jobs.
 */
#ifndef CDC_DESTINATION_H
#define CDC_DESTINATION_H

#include "base/pace.h"
#include "publish/sender.h"

typedef enum DestinationJob
{
	JOB_NONE,
	JOB_PEEK,
	JOB_OPEN,
	JOB_WRITE
} DestinationJob;

typedef struct Destination
{
	int32 gateway_id;

	/* Replaced whenever the configuration is read. */
	const Gateway *gateway; /* NULL for the local streams */
	const char *obstacle;	/* gateway_obstacle() */
	List *senders;

	LogWriter *writer;
	int failures; /* in a row */
	Instant retry_at;
	Pace pace;
	Instant next_write; /* unless it would be large or is urgent */

	DestinationJob job;
	MemoryContext job_context;
	List *job_senders;
	Instant job_start;
	bool job_overdue;
	int64 job_bytes;   /* of a write */
	int64 write_limit; /* for what one reads of buckets; it follows the rate that was measured */

	int next_sender; /* whose turn it is to go first */
} Destination;

typedef enum WriteDemand
{
	WRITE_NOT_NOW,
	WRITE_WHEN_DUE,
	WRITE_AT_ONCE
} WriteDemand;

extern Destination *destination_create(int32 gateway_id);
extern void destination_destroy(Destination *destination);

/* Abandons the job and the writer. The next one finds out what became of a write. */
extern void destination_reset(Destination *destination);

/*
 * Takes in the end of a job and starts the next, without waiting for either.
 * Returns whether a job has ended.
 */
extern bool destination_turn(Destination *destination, WriteDemand demand, Waiter *waiter);

#endif
