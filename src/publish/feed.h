/*
 * feed.h
 *		One topic, as the publisher sees it.
 *
 * A record that was accepted is, in order of age, at the destination, in the
 * bucket, in flight or in the queue. It may be in more than one of these: its
 * position tells, and what is at or below the floor is never sent.
 */
#ifndef CDC_FEED_H
#define CDC_FEED_H

#include "catalog/topic_state.h"
#include "ipc/counters.h"
#include "log/local/bucket.h"
#include "log/log.h"
#include "publish/parcel.h"
#include "publish/progress.h"

/* How far the topic has got with its destination's current writer. */
typedef enum FeedStage
{
	FEED_CLOSED,
	FEED_PEEKED,
	FEED_OPEN
} FeedStage;

typedef struct Feed
{
	int32 topic_id;
	MemoryContext context; /* lasts as long as the feed */

	/* Replaced whenever the configuration is read. */
	LogTopic log;
	const Changelog *changelog; /* NULL if nothing has ever fed the topic */
	bool at_least_once;

	TopicState state;
	bool state_dirty;
	Trouble trouble; /* the one that holds, from the state or from elsewhere */
	TopicCounters *counters;

	FeedStage stage;
	TimestampTz retry_at;	/* of opening */
	int32 asked_partitions; /* by the running job of opening */
	Progress delivered;		/* known from FEED_OPEN on */
	bool was_open;			/* in this epoch and process, so all further progress is ours */

	Position accepted;
	List *queue;  /* of Parcel */
	List *flight; /* of Parcel: what the running write was made from */
	int64 queued_bytes;
	BucketSummary bucket;

	/* The running write. */
	Progress shipped;
	int64 shipped_records;

	/* The search for the record that the destination rejects. */
	int64 record_limit; /* for each write, or 0 */
	Position search_end;
	Position rejected;
	char *rejection;

	struct Seam *seam; /* while a copy is due; it is seam.c's */
} Feed;

/* The database as of the last reading of the configuration. */
extern Instance *publisher_instance;

/* The memory in all queues together. */
extern int64 feeds_queued_bytes;

/* These four run in a transaction. */
extern Feed *feed_create(int32 topic_id);
extern void feed_configure(Feed *feed, const Stream *stream, const Topic *topic,
						   const Changelog *changelog);
extern void feed_store_state(Feed *feed);
extern void feed_release_bucket(Feed *feed, Position through);

extern void feed_destroy(Feed *feed);

/* Queues a record, unless it is a repeat or is not to be sent. Takes a RECORD_SCHEMA too. */
extern void feed_accept(Feed *feed, const Record *record);

/* Frees the queue. */
extern void feed_drop_queue(Feed *feed);

/* After a write, however it ended: frees what is safe, and queues the rest again. */
extern void feed_land(Feed *feed);

extern Position feed_floor(const Feed *feed);
extern void feed_set_delivered(Feed *feed, const Progress *progress);

/* The oldest parcel that is nowhere but in memory, or NULL. */
extern const Parcel *feed_oldest_unsafe(const Feed *feed);

/* Whether it is neither paused, failed nor lost. */
extern bool feed_may_deliver(const Feed *feed);

/* Whether records go straight to the destination, with no bucket before them. */
extern bool feed_is_direct(const Feed *feed);

static inline bool
feed_has_records(const Feed *feed)
{
	return feed->queue != NIL || feed->flight != NIL || feed->bucket.bytes > 0;
}

/* Changes the trouble, and logs that once. Nothing ends "failed" or "lost" but the user. */
extern void feed_set_trouble(Feed *feed, Trouble trouble, const char *reason);

/* "failed", at a record or with a zero position at none. */
extern void feed_fail(Feed *feed, Position position, const char *reason);

extern char *feed_address(const Feed *feed);

#endif
