/*
 * lane.h
 *		The records of one partition that a consumer has read and not yet committed.
 */
#ifndef CDC_LANE_H
#define CDC_LANE_H

#include "consume/order.h"
#include "log/reader.h"

/* The search for the first record after a truncate that came late: see reread.c. */
typedef struct Search
{
	int64 window; /* how far before "origin" it reads; 0 if there is no search */
	int64 origin; /* the offset that was next */
	bool met_earlier;
	RecordOrder truncate;
} Search;

typedef struct Lane
{
	LogReader *reader; /* these two serve all lanes */
	Decoder *decoder;
	int32 partition;

	Batch records;
	int place;	   /* of the next to take */
	int64 fetched; /* the offset after them */
	bool held;	   /* it is far ahead, so the reader passes it over */

	int64 start;		/* by the last description of the topic */
	int64 end;			/* likewise */
	int64 seen_end;		/* by the description before the last */
	int64 settling_end; /* by one that is not yet SETTLE_MS older than the last */
	int64 settled_end;	/* by one that is */

	Cursor committed;
	Search search;

	/* What it has taken. */
	int64 expected;			/* the offset after the last record */
	RecordOrder latest;		/* how far the source is applied */
	Position unbroken_from; /* no record from here to there was missing; zero if unknown */
	bool repeating;			/* the last record was a delete that had come before */

	bool decoded; /* the next record */
	Event event;
	RecordOrder order;
	MemoryContext event_context;
} Lane;

/* In the current memory context. Starts to read at the cursor. */
extern Lane *lane_create(LogReader *reader, Decoder *decoder, int32 partition, Cursor cursor);

static inline bool
lane_is_empty(const Lane *lane)
{
	return lane->place == lane->records.len;
}

static inline Record *
lane_head(const Lane *lane)
{
	return record_at(&lane->records, lane->place);
}

extern void lane_hold(Lane *lane, bool held);

/* Forgets its records, and reads from that offset. */
extern void lane_seek(Lane *lane, int64 offset);

/* Fetches the Avro schemas that one of its records needs. */
extern LogStatus lane_load_schemas(Lane *lane, const Record *record, Waiter *waiter);

/* These two need the schemas. The first raises an error if the record cannot be decoded. */
extern void lane_decode_head(Lane *lane);
extern RecordOrder lane_order_of(Lane *lane, const Record *record);

/* The decoded head: whether it is half of a key change, and whether it has been applied before. */
extern bool lane_has_half(const Lane *lane);
extern bool lane_has_repeat(const Lane *lane, RecordOrder truncated, bool is_amid_key_change);

typedef enum Taking
{
	TAKEN_AS_NEWS,
	TAKEN_AS_REPEAT,
	TAKEN_FOR_NOW /* if it comes again, that is no repeat */
} Taking;

/* Moves past the decoded head. */
extern void lane_take(Lane *lane, Taking taking);

/* Whether offsets before the head are missing, or may be. */
extern bool lane_is_at_gap(const Lane *lane);

/* Where it would go on after a commit, and with what knowledge. */
extern Cursor lane_cursor(const Lane *lane);

/* Frees the records before the head. */
extern void lane_drop_taken(Lane *lane);

/* Makes the records since the last commit untaken. */
extern void lane_rewind(Lane *lane);

#endif
