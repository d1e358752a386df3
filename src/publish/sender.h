/*
 * sender.h
 *		One topic, as the publisher sees it.
 *
 * A record that was accepted is, in order of age, at the destination, in the
 * bucket, in flight or in the queue. It may be in more than one of these: its
 * position tells, and what is at or below the floor is never sent.
 */
#ifndef CDC_PUBLISH_SENDER_H
#define CDC_PUBLISH_SENDER_H

#include "catalog/topic_state.h"
#include "ipc/counters.h"
#include "log/local/bucket.h"
#include "log/log.h"
#include "publish/progress.h"
#include "publish/queued_batch.h"

/* How far the topic has got with its destination's current writer. */
typedef enum SenderStage
{
	SENDER_CLOSED,
	SENDER_PEEKED,
	SENDER_OPEN
} SenderStage;

typedef struct Sender
{
	int32 topic_id;
	MemoryContext context; /* lasts as long as the sender */

	/* Replaced whenever the configuration is read. */
	LogTopic log;
	const Changelog *changelog; /* NULL if nothing has ever fed the topic */
	bool at_least_once;

	TopicState state;
	bool state_dirty;
	ErrorState error_state; /* the one that holds, from the state or from elsewhere */
	TopicCounters *counters;

	SenderStage stage;
	Instant retry_at;		/* of opening */
	int32 asked_partitions; /* by the running job of opening */
	List *used_schemas;		/* the ids of dormant ones that records have needed */
	Progress delivered;		/* known from SENDER_OPEN on */
	bool was_open;			/* in this epoch and process, so all further progress is ours */

	Position accepted;
	List *queue;	 /* of QueuedBatch */
	List *in_flight; /* of QueuedBatch: what the running write was made from */
	int64 queued_bytes;
	BucketSummary bucket;

	/* The running write. */
	Progress written;
	int64 written_records;
	Batch *routed; /* what other senders have given it for that write, or NULL */

	/* The search for the record that the destination rejects. */
	int64 record_limit; /* for each write, or 0 */
	Position search_end;
	Position rejected;
	char *rejection;

	struct CopyMerge *copy_merge; /* while a copy is due; it is copy_merge.c's */
} Sender;

/* The database as of the last reading of the configuration. */
extern Instance *publisher_instance;

/* The memory in all queues together. */
extern int64 senders_queued_bytes;

/* These four run in a transaction. */
extern Sender *sender_create(int32 topic_id);
extern void sender_configure(Sender *sender, const Stream *stream, const Topic *topic,
							 const Changelog *changelog);
extern void sender_store_state(Sender *sender);
extern void sender_release_bucket(Sender *sender, Position through);

extern void sender_destroy(Sender *sender);

/* Queues a record, unless it is a repeat or is not to be sent. Takes a RECORD_SCHEMA too. */
extern void sender_accept(Sender *sender, const Record *record);

/* Frees the queue. */
extern void sender_drop_queue(Sender *sender);

/* After a write, however it ended: frees what is safe, and queues the rest again. */
extern void sender_requeue(Sender *sender);

extern Position sender_floor(const Sender *sender);
extern void sender_set_delivered(Sender *sender, const Progress *progress);

/* The oldest batch that is nowhere but in memory, or NULL. */
extern const QueuedBatch *sender_oldest_unsafe(const Sender *sender);

/* Whether it is neither paused, failed nor lost. */
extern bool sender_may_deliver(const Sender *sender);

/* Whether records go straight to the destination, with no bucket before them. */
extern bool sender_is_direct(const Sender *sender);

static inline bool
sender_has_records(const Sender *sender)
{
	return sender->queue != NIL || sender->in_flight != NIL || sender->bucket.bytes > 0;
}

/* Changes the error state, and logs that once. Nothing ends "failed" or "lost" but the user. */
extern void sender_set_error_state(Sender *sender, ErrorState error_state, const char *reason);

/* "failed", at a record or with a zero position at none. */
extern void sender_fail(Sender *sender, Position position, const char *reason);

extern char *sender_address(const Sender *sender);

#endif
