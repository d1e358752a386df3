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

/* Whether as much was taken since the last commit as should be kept in memory, or as can be. */
extern bool merge_is_full(const Merge *merge, bool amid_transaction);

/* Moves the cursors in the transaction; then say how it ended. */
extern void merge_store(const Merge *merge);
extern void merge_commit(Merge *merge);
extern void merge_rewind(Merge *merge);

/*
 * For one of several merges of topics in PostgreSQL that are applied together: see
 * stream_job.c. They share the memory for reading ahead, and count it in "buffered".
 */
extern void merge_join(Merge *merge, int merges, int64 *buffered);
extern int64 merge_buffered_bytes(const Merge *merge);

/* Reads what the topic holds now, as far as memory allows. MERGE_IDLE says that it has. */
extern void merge_begin_look(Merge *merge);
extern MergeStatus merge_look(Merge *merge, Waiter *waiter);

/* The source transactions of which it has records at hand, by the LSNs of their commits. */
typedef struct MergeReach
{
	XLogRecPtr first;	  /* NO_LSN if there is none */
	XLogRecPtr last;	  /* 0 if there is none */
	XLogRecPtr cut_short; /* the first of which more records may follow, or NO_LSN */
} MergeReach;

#define NO_LSN PG_UINT64_MAX

extern MergeReach merge_reach(const Merge *merge);

/* From now on merge_peek() asks the topic nothing, and is idle past this transaction. */
extern void merge_set_horizon(Merge *merge, XLogRecPtr horizon);

#endif
