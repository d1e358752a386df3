/*
 * local.h
 *		Topics that are kept in this database.
 *
 * All calls are made in a transaction, and check no rights.
 */
#ifndef CDC_LOCAL_H
#define CDC_LOCAL_H

#include "log/local/segment.h"
#include "log/reader.h"

/* Drops the records that a local topic holds now. Its offsets and progress go on. */
extern void local_topic_purge(const Topic *topic);

/* Call it with each topic that is deleted, local or not: frees its records and its bucket. */
extern void local_topic_delete(int32 topic_id);

/*
 * Two who raise a floor to the same offset would wait for each other, so they
 * take this lock, for the transaction. Returns false if it is taken and "wait" is not set.
 */
extern bool local_lock_floors(int32 stream_id, bool wait);

/* The rest works on an open log_ring. A topic has one writer at a time. */
extern LogExtent local_extent(Ring *ring, int32 topic_id, int32 partition);
extern bytea *local_progress(Ring *ring, int32 topic_id);
extern bool local_has_records(Ring *ring, const Topic *topic);

/* Gives the part's records their offsets, and stores them and its progress. */
extern void local_append(Ring *ring, const LogPart *part);

#endif
