/*
 * progress.h
 *		What a destination stores with a topic's records.
 */
#ifndef CDC_PROGRESS_H
#define CDC_PROGRESS_H

#include "base/position.h"

typedef struct Progress
{
	Position position; /* it holds every record up to here */
	int64 records;
	bool may_lag; /* it was not stored atomically with the records, so later ones may be there */
	bytea *copy_state; /* the value of the latest RECORD_COPY_STATE, or NULL */

	/* Who wrote it. */
	NameData writer; /* Instance.id, which is unique to a database and its history */
	TimeLineID timeline;
	uint64 run; /* random for each start of the publisher */
} Progress;

/* Call it once, when the publisher starts. Runs a transaction. */
extern void progress_begin_run(void);

/* Signs it as this process's. */
extern bytea *progress_encode(const Progress *progress, const char *writer);

/* Returns false if the bytes are not progress that this release can read. */
extern bool progress_decode(const bytea *bytes, Progress *progress);

/* Whether this server can have written it, going by its WAL and its runs. */
extern bool progress_is_in_our_history(const Progress *progress);
extern bool progress_is_of_this_run(const Progress *progress);

#endif
