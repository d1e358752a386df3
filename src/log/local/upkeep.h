/*
 * upkeep.h
 *		Retention, compaction and giving space back, for local topics and buckets.
 */
#ifndef CDC_UPKEEP_H
#define CDC_UPKEEP_H

#include "base/turn.h"
#include "catalog/topic.h"
#include "log/local/segment.h"

extern void storage_turn(Turn *turn);

/* The tablespace of cdc.tablespace. InvalidOid if that names none that can hold tables. */
extern Oid storage_tablespace(void);

/*
 * The rest is between upkeep.c and its chores. A chore goes in steps, each a
 * short transaction, so that it can be abandoned after any of them.
 */
typedef struct Upkeep
{
	Waiter next_pass; /* its deadline is when there will be more to do */
	bool only_looked; /* set by a step whose cost recurs in every pass */
	int pause_ms;	  /* set by a step that is to be repeated a little later */
} Upkeep;

/* When something was in the way: another pass soon. */
#define UPKEEP_RETRY_MS 2000

/* The steps return false once the chore is done. Its state lives in the context of its begin. */
typedef struct Compaction Compaction;
extern Compaction *compaction_begin(const Stream *stream, const Topic *topic);
extern bool compaction_step(Compaction *compaction, Upkeep *upkeep);

typedef struct Reclaim Reclaim;
extern Reclaim *reclaim_begin(const RingSpec *spec);
extern bool reclaim_step(Reclaim *reclaim, Upkeep *upkeep);

/* The offset up to which a partition's batches past "after" were written by "time". */
extern int64 offset_written_by(Ring *ring, Series batches, int64 after, TimestampTz time);

#endif
