/*
 * segment.h
 *		The tables that hold local topics and buckets.
 *
 * A ring is a fixed set of tables, its segments. New rows go to the active one.
 * No row is ever updated: a value that changes is a series of rows of which the
 * last counts. The rows of a series may lie in any segment, since reclaim.c moves
 * the live ones out of a segment in order to truncate it.
 */
#ifndef CDC_SEGMENT_H
#define CDC_SEGMENT_H

#include "access/genam.h"
#include "access/htup.h"
#include "catalog/indexing.h"
#include "utils/timestamp.h"

#define MAX_SEGMENTS 8

typedef struct RingSpec
{
	const char *name;
	int segments;
} RingSpec;

extern const RingSpec log_ring;
extern const RingSpec bucket_ring;

typedef enum SeriesKind
{
	SERIES_BATCHES = 'b',  /* each holds the records in [first_offset, next_offset) */
	SERIES_FLOOR = 'f',	   /* the records before next_offset are gone */
	SERIES_PROGRESS = 'p', /* of the whole topic, in the note; next_offset counts the writes */
	SERIES_COMPACTED = 'c' /* see compaction.c */
} SeriesKind;

typedef struct Series
{
	int32 topic_id;
	int32 partition;
	SeriesKind kind;
} Series;

#define series_of(topic_id, partition, kind) ((Series){topic_id, partition, kind})

typedef struct Entry
{
	Series series;
	int32 records;
	int64 first_offset;
	int64 next_offset; /* orders the series */
	TimestampTz written_at;

	/* Either may be NULL. As read they may be toasted: see entry_note() and entry_batch(). */
	bytea *note;
	bytea *batch;

	int segment; /* where it was read */
	ItemPointerData tid;
} Entry;

/* One consistent view of a ring. It does not see the rows that are added through it. */
typedef struct Ring
{
	const RingSpec *spec;
	Snapshot snapshot;
	Relation tables[MAX_SEGMENTS];
	Relation indexes[MAX_SEGMENTS]; /* NULL for an empty segment */

	int active;
	CatalogIndexState active_indexes; /* NULL until the first insert */
	bool changed;
} Ring;

/* Closing releases the read locks, so that a reader's open transaction holds up nothing. */
extern Ring *ring_open(const RingSpec *spec);
extern void ring_close(Ring *ring);

extern Oid segment_relation(const RingSpec *spec, int segment);
extern int ring_active_segment(const RingSpec *spec);

extern void ring_insert(Ring *ring, const Entry *entry);
extern void ring_delete(Ring *ring, const Entry *entry);

/* Walks the entries of a series in order, from the first with next_offset > after. */
typedef struct SeriesScan SeriesScan;

extern SeriesScan *series_scan(Ring *ring, Series series, int64 after);
extern Entry *series_next(SeriesScan *scan);
extern void series_scan_end(SeriesScan *scan);

/* These return NULL if there is no such entry. */
extern Entry *series_first(Ring *ring, Series series, int64 after);
extern Entry *series_last(Ring *ring, Series series);

/* The first entry past "after" that passes a test which all later ones pass too. */
typedef bool (*EntryTest)(const Entry *entry, const void *arg);
extern Entry *series_search(Ring *ring, Series series, int64 after, EntryTest test,
							const void *arg);

/* The next_offset of the last entry, or 0. */
extern int64 series_end(Ring *ring, Series series);

/* The offset before which a partition's records are gone, and the one after its last record. */
extern int64 partition_floor(Ring *ring, int32 topic_id, int32 partition);
extern int64 partition_end(Ring *ring, int32 topic_id, int32 partition);
extern void partition_raise_floor(Ring *ring, int32 topic_id, int32 partition, int64 floor);

extern Entry *entry_from_tuple(Ring *ring, int segment, HeapTuple tuple);

/* Detoasted values. Call these before the ring is closed. */
extern bytea *entry_note(const Entry *entry);
extern bytea *entry_batch(const Entry *entry);

/* The bytes of its note and batch, without fetching them. */
extern int64 entry_size(const Entry *entry);

/* Has storage_turn() look at the rings once the current transaction commits. */
extern void storage_changed_at_commit(void);

#endif
