/*
 * scan.h
 *		Reading a topic in a backend, which may wait.
 *
 * A scan ends where the topic ended when it was opened, and holds one batch at
 * a time. A peer that fails or falls silent is an error.
 */
#ifndef CDC_SCAN_H
#define CDC_SCAN_H

#include "catalog/topic_ref.h"
#include "log/reader.h"

#define SCAN_BRIEF_TIMEOUT_MS 2000

typedef struct TopicScan
{
	const char *name;
	LogReader *reader;
	int partitions;
	LogExtent *extents;

	int32 partition;   /* being read, or -1 */
	int64 next_offset; /* of that partition: past all that scan_next() has given */

	Batch batch; /* private */
	int read_pos;
	int64 batch_end;
} TopicScan;

/* In the current memory context, and closed with it at the latest. */
extern TopicScan *scan_open(const TopicRef *ref);
extern void scan_close(TopicScan *scan);

/* Goes on to a partition. */
extern void scan_partition(TopicScan *scan, int32 partition, int64 offset);

/* The next record of that partition, which holds until the next call, or NULL. */
extern const Record *scan_next(TopicScan *scan);

/* An Avro schema, or NULL if none has the id. */
extern char *scan_schema(TopicScan *scan, int32 id);

/* The same by a subject of a Kafka gateway's registry, and its version or 0 for the latest. */
extern char *scan_subject(TopicScan *scan, const char *subject, int32 version);

/* For lists, which answer whatever is down: the count of partitions, or 0 after a short wait. */
extern int scan_try_extents(const TopicRef *ref, LogExtent **extents);

/* How many offsets lie ahead of one who reads from "offset". */
static inline int64
extent_lag(LogExtent extent, int64 offset)
{
	return Max(extent.next_offset - Max(offset, extent.first_offset), 0);
}

#endif
