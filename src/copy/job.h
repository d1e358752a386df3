/*
 * job.h
 *		One session of one copy, in the task worker.
 */
#ifndef CDC_JOB_H
#define CDC_JOB_H

#include "base/clock.h"
#include "copy/cursor.h"
#include "copy/kept_snapshot.h"
#include "copy/table.h"
#include "ipc/copy_link.h"

typedef enum CopyPhase
{
	PHASE_SCAN,
	PHASE_REREAD, /* reading again the rows whose updates did not send them in full */
	PHASE_OVER	  /* there is nothing more to send in this session */
} CopyPhase;

/* A row that could not be encoded. The chunk is read again, with a gap in its place. */
typedef struct BadRow
{
	Oid leaf; /* InvalidOid for none */
	ItemPointerData tid;
	char reason[512];
} BadRow;

typedef struct Repair Repair;

typedef struct CopyJob
{
	int32 topic_id;
	int64 session;
	Oid source;

	/* As of the last chunk that was marked. */
	int64 last_chunk;
	CopyPhase phase;
	CopyState state;
	CopyCursor cursor; /* its keys are in TopMemoryContext */
	bool cursor_is_loaded;
	KeptSnapshot *snapshot; /* of a keyless copy or a second pass; NULL for none */

	Repair *repair; /* while the topic is compared with the table */

	/* The sizes of the chunks that the publisher still holds, oldest first. */
	Size in_flight[MAX_CHUNKS_IN_FLIGHT];
	int chunks_in_flight;
	bool awaits_delivery; /* the next chunk must wait until there are none */

	int chunks_to_lock; /* this many more are read with row locks, which nothing overtakes */
	BadRow bad_row;
	Blockers blockers;

	Instant not_before;
	int failures;		/* in a row */
	char obstacle[128]; /* why the last try failed */

	/* For the expected end. */
	Instant started_at;
	int64 rows_read;
} CopyJob;

#endif
