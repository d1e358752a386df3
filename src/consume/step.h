/*
 * step.h
 *		A consumer in the task worker, and its share of one transaction.
 */
#ifndef CDC_CONSUME_STEP_H
#define CDC_CONSUME_STEP_H

#include "consume/applier.h"
#include "consume/merge.h"

#define TRANSACTION_MS 200

/*
 * Nor does one update its own rows more often than this. Their versions cannot be pruned
 * before it ends, and each update of a busy row has to pass all of them.
 */
#define TRANSACTION_REWRITES 300
#define LAST_RETRY_MS 2000

typedef struct ConsumerJob
{
	MemoryContext context;
	int32 id;
	int32 revision;
	int32 gateway_revision;
	bool stopped;
	bool must_check; /* the rights, even with nothing to read */
	bool is_in_stream_job;
	bool is_local;
	bool is_direct; /* as its table was last written */
	bool has_error; /* noted, as far as we know */

	MemoryContext merge_context;
	Merge *merge; /* NULL until it is needed, and after it has failed */
	SourceCache source;
	bool has_envelopes;
	bool knows_envelopes;

	int64 limit; /* of changes in the next transaction, or 0 */
	Instant careful_until;
	Instant unfinished_until; /* a constraint that fails till then may just lack later records */
	bool has_reread_source;	  /* for the record that is next */
	Instant retry_at;
	long retry_ms;
	uint64 crash_record; /* the one that keeps crashing the worker, or NO_RECORD */
} ConsumerJob;

/* Set the job and the waiter, and zero the rest. */
typedef struct Step
{
	ConsumerJob *job;
	Waiter *waiter;
	Consumer *consumer;
	Applier applier;
	MergeStatus status;
	bool is_busy; /* a user has the consumer */

	int64 changes;		 /* applied in full */
	int rewrites;		 /* of the targets that have been closed */
	int64 whole_changes; /* of those, in source transactions that have ended */
	XLogRecPtr lsn;		 /* of the source transaction at hand */
	bool keeps_whole;	 /* it takes no part of one by itself, unless that is very large */
	Record latest;		 /* the head of the last record that was applied */

	/* Where an error comes from, if not from a record. */
	bool opening;
	bool checking; /* the deferred constraints */
	bool committing;
} Step;

/* Sets what holds for every transaction of consumers. */
extern void steps_begin(void);

/* Takes the consumer and readies its merge. Returns false if a user has it or has changed it. */
extern bool step_prepare(Step *step);

/* Applies events until there are none or, unless that is 0, the deadline has passed. */
extern void step_apply(Step *step, Instant deadline);

/* Stores the cursors and notes. */
extern void step_store(Step *step);

/* After the transaction, as it has ended. */
extern void step_committed(Step *step);
extern void step_rewind(Step *step);

/* After an error: whether it has taken one, with which the transaction is to be tried again. */
extern bool step_take_precaution(Step *step);

/* These note why the consumer has failed or waits, in a transaction of their own. */
extern void step_report_error(Step *step, const ErrorData *error);
extern void step_report_wait(Step *step, const char *reason);

extern void job_retry_later(ConsumerJob *job);

/* After each turn. */
extern void job_end_turn(ConsumerJob *job, Waiter *waiter);

#endif
