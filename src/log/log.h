/*
 * log.h
 *		Writing to topics, wherever they are: here, on Kafka or on another server.
 *
 * A writer serves all the streams of one gateway and does one job at a time:
 * start it, then poll until it is no longer pending. No call waits for another
 * machine, and a destination's faults are results, not errors.
 *
 * Calls are made outside a transaction, in a short-lived memory context. The
 * topics and parts of a job stay valid until it ends or the writer is closed.
 * Their batches do not change and may be read on any thread until then; all
 * else is read and set only during a call. Between two calls a topic's stream and
 * definition may be replaced, and schemas may be added.
 */
#ifndef CDC_LOG_H
#define CDC_LOG_H

#include "base/record.h"
#include "base/waiter.h"
#include "catalog/gateway.h"
#include "catalog/topic.h"

/* In a database, a batch of one record costs several times the WAL of its share in a larger one. */
#define LOCAL_WRITE_INTERVAL_MS 10

typedef enum LogStatus
{
	LOG_PENDING,
	LOG_OK,
	LOG_UNAVAILABLE, /* may pass by itself: down, frozen, no access, no such topic */
	LOG_REFUSED,	 /* will not pass by itself: a rejected record or definition */
	LOG_FENCED		 /* another writer has taken our name, or has written to the topic */
} LogStatus;

/* What a job sets in these is allocated in the context of the call that returns its end. */
typedef struct LogTopic
{
	const Stream *stream;
	const Topic *topic;
	List *schemas;				/* of TopicSchema: opening sets published_id or refusal */
	const char *foreign_writer; /* opening also fences this one, who wrote the progress */
	bool expects_progress;		/* the writer looks harder before it says that there is none */

	bool is_progress_only; /* it gets no records, and need not exist */

	/* Set by every job that ends with LOG_OK. */
	LogStatus status;
	char *error;
	int32 present_partitions; /* if others can add some, as last seen; else 0 */
	int64 progress_offset;	  /* see LogWriter.stale_before */

	/* Set by peeking and opening if the status is LOG_OK, and by a write if it is LOG_FENCED. */
	bytea *progress; /* as last written with records, or NULL */

	/* Set by opening. */
	int32 partitions;
	int32 max_record_size; /* of key, value and all headers */
	bool has_records;
} LogTopic;

/* The records for one topic in one write. Their partitions are chosen. */
typedef struct LogPart
{
	LogTopic *topic;
	int32 partitions;
	Batch **batches;
	int nbatches;

	/* Only the data records in (after, through]; if "through" is zero, all of them. */
	Position after;
	Position through;

	bytea *progress; /* stored if and only if the records are; there may be no records */
} LogPart;

/* Walks a part, giving a truncate once for each partition. Safe on any thread. */
typedef struct LogPartCursor
{
	const Record *record;
	int32 partition;

	int batch; /* private; start from a zeroed cursor */
	int next;
} LogPartCursor;

extern bool log_part_next(const LogPart *part, LogPartCursor *cursor);

typedef struct LogWriter LogWriter;

typedef struct LogWriterMethods
{
	/* Reads the progress of a list of LogTopic. Creates nothing and fences nobody. */
	void (*peek)(LogWriter *writer, List *topics);

	/*
	 * Creates the topics that are missing, grows those of a stream that is no
	 * changelog stream, and publishes their schemas. Fences earlier writers of
	 * our name, so that no write of theirs is left in doubt, and then reads the
	 * progress. One topic's fault is its own status.
	 */
	void (*open)(LogWriter *writer, List *topics);

	/*
	 * Writes a list of LogPart for opened topics, all or nothing. If it ends
	 * with LOG_OK and any topic's status is not, that topic is at fault and
	 * nothing counts as written.
	 */
	void (*write)(LogWriter *writer, List *parts);

	/*
	 * Advances the job; while it is pending, adds to the waiter. Any end but
	 * LOG_OK sets "error", leaves a write in doubt, and the writer must be closed.
	 * A job that gets no answer ends by itself, within a minute.
	 */
	LogStatus (*poll)(LogWriter *writer, Waiter *waiter);

	/* Abandons any job and frees the writer. Returns at once, even with a frozen peer. */
	void (*close)(LogWriter *writer);
} LogWriterMethods;

struct LogWriter
{
	const LogWriterMethods *methods;
	char error[512];	 /* never holds a secret; may also say why a job is still pending */
	int min_interval_ms; /* writing more often than this costs more than it gains */
	int max_write_ms;	 /* a write that takes longer fails; 0 for no limit */

	/* A topic whose progress_offset is below this is slow to open, until it is written again. */
	int64 stale_before;
};

/*
 * A writer for the gateway, or with NULL for local streams, in a memory context
 * of its own. "name" is stable across restarts and unique to the one who writes.
 */
extern LogWriter *log_writer_create(const Gateway *gateway, const char *name);

#endif
