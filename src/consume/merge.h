/*
 * merge.h
 *		A consumer's events, from all of its partitions in the order of the source.
 *
 * Order across partitions is what makes truncates, key changes and unique
 * constraints come out right. Events stay until merge_commit(), so a transaction
 * that failed can take them again. No call waits.
 */
#ifndef CDC_MERGE_H
#define CDC_MERGE_H

#include "consume/options.h"
#include "log/reader.h"

typedef struct Merge Merge;

typedef enum MergeStatus
{
	MERGE_EVENT,
	MERGE_IDLE,		   /* there is nothing new */
	MERGE_PENDING,	   /* there may be, but an answer is outstanding */
	MERGE_HALF,		   /* half of a key change has been waiting a while for the other */
	MERGE_UNAVAILABLE, /* after these two, the merge is of no more use */
	MERGE_REFUSED
} MergeStatus;

/* In the current memory context, and closed with it. Keeps the pointers. */
extern Merge *merge_create(const Consumer *consumer, const TopicRef *ref,
						   const ConsumeOptions *options);

/*
 * Gives the same event until merge_advance(), or NULL for a record that repeats
 * another. Raises an error if a record cannot be decoded. "truncated" is the
 * last truncate that was applied.
 */
extern MergeStatus merge_peek(Merge *merge, const RecordOrder *truncated, Waiter *waiter,
							  const Event **event, RecordOrder *order);
extern void merge_advance(Merge *merge);

/* If so, the rest of it is at hand, and must be taken in the same transaction. */
extern bool merge_is_amid_key_change(const Merge *merge);

/* After MERGE_HALF: the record that waits. */
extern const Record *merge_lone_half(const Merge *merge);

/* The record that is being decoded, or was given and not yet passed; else NULL. */
extern const Record *merge_current(const Merge *merge);

extern const char *merge_error(const Merge *merge);
extern int merge_partitions(const Merge *merge);

/* Whether as much was taken since the last commit as should be kept in memory. */
extern bool merge_is_full(const Merge *merge);

/* Moves the cursors in the transaction; then say how it ended. */
extern void merge_store(const Merge *merge);
extern void merge_commit(Merge *merge);
extern void merge_rewind(Merge *merge);

#endif
