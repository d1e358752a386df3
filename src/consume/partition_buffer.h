/*
 * partition_buffer.h
 *		The records of one partition that a consumer has read and not yet committed.
 */
#ifndef CDC_CONSUME_PARTITION_BUFFER_H
#define CDC_CONSUME_PARTITION_BUFFER_H

#include "consume/order.h"
#include "log/reader.h"

/* The search for the first record after a truncate that came late: see reread.c. */
typedef struct HalfSearch
{
	int64 window; /* how far before "origin" it reads; 0 if there is no search */
	int64 ref;	  /* the offset that was next */
	bool met_earlier;
	RecordOrder truncate;
} HalfSearch;

typedef struct PartitionBuffer
{
	LogReader *reader; /* these two serve all buffers */
	Decoder *decoder;
	int32 partition;
	const List *skipped; /* Consumer.skipped */

	Batch records;
	int read_pos;		 /* of the next to take */
	int64 fetched;		 /* the offset after them */
	XLogRecPtr last_lsn; /* of the last of them */
	bool held;			 /* it is far ahead, so the reader passes it over */

	int64 start;		/* by the last description of the topic */
	int64 end;			/* likewise */
	int64 seen_end;		/* by the description before the last */
	int64 settling_end; /* by one that is not yet SETTLE_MS older than the last */
	int64 settled_end;	/* by one that is */

	Cursor committed;
	HalfSearch search;

	/* What it has taken. */
	int64 expected;			/* the offset after the last record */
	RecordOrder latest;		/* how far the source is applied */
	Position unbroken_from; /* no record from here to there was missing; zero if unknown */
	bool repeating;			/* the last record was a delete that had come before */

	bool decoded; /* the next record */
	Event event;
	RecordOrder order;
	MemoryContext event_context;
} PartitionBuffer;

/* In the current memory context. Starts to read at the cursor. */
extern PartitionBuffer *buffer_create(LogReader *reader, Decoder *decoder, int32 partition,
									  Cursor cursor);

static inline bool
buffer_is_empty(const PartitionBuffer *buffer)
{
	return buffer->read_pos == buffer->records.len;
}

static inline Record *
buffer_head(const PartitionBuffer *buffer)
{
	return record_at(&buffer->records, buffer->read_pos);
}

extern void buffer_hold(PartitionBuffer *buffer, bool held);

/* Forgets its records, and reads from that offset. */
extern void buffer_seek(PartitionBuffer *buffer, int64 offset);

/* Fetches the Avro schemas that one of its records needs. */
extern LogStatus buffer_load_schemas(PartitionBuffer *buffer, const Record *record, Waiter *waiter);

/* These two need the schemas. The first raises an error if the record cannot be decoded. */
extern void buffer_decode_head(PartitionBuffer *buffer);
extern RecordOrder buffer_order_of(PartitionBuffer *buffer, const Record *record);

/* The decoded head: whether it is half of a key change, and whether it has been applied before. */
extern bool buffer_has_half(const PartitionBuffer *buffer);
extern bool buffer_has_repeat(const PartitionBuffer *buffer, RecordOrder truncated,
							  bool is_amid_key_change);

typedef enum Taking
{
	TAKEN_AS_NEWS,
	TAKEN_AS_REPEAT,
	TAKEN_FOR_NOW /* if it comes again, that is no repeat */
} Taking;

/* Moves past the decoded head. */
extern void buffer_take(PartitionBuffer *buffer, Taking taking);

/* Whether offsets before the head are missing, or may be. */
extern bool buffer_is_at_gap(const PartitionBuffer *buffer);

/* Where it would go on after a commit, and with what knowledge. */
extern Cursor buffer_cursor(const PartitionBuffer *buffer);

/* Frees the records before the head. */
extern void buffer_drop_taken(PartitionBuffer *buffer);

/* Makes the records since the last commit untaken. */
extern void buffer_rewind(PartitionBuffer *buffer);

#endif
