/*
 * record.h
 *		One record, and a batch of them.
 *
 * A batch is a StringInfo that holds whole records end to end, each aligned to
 * eight bytes and used in place. The same bytes go through the queues, into
 * buckets and into local topics, so this layout is part of the stored format:
 * see BATCH_FORMAT_VERSION.
 *
 * What only reads a record is safe on any thread.
 */
#ifndef CDC_RECORD_H
#define CDC_RECORD_H

#include "lib/stringinfo.h"
#include "utils/timestamp.h"

#include "base/position.h"

/* The most that a record's key, value and headers may hold together. */
#define RECORD_MAX_BYTES (64 * 1024 * 1024)

/* The size at which a batch counts as full. */
#define BATCH_BYTES (64 * 1024)

typedef StringInfoData Batch;

/* Only RECORD_DATA ever reaches a topic. */
typedef enum RecordKind
{
	RECORD_DATA = 0,
	RECORD_GAP = 1,			   /* a change that could not be encoded; the value says why */
	RECORD_SCHEMA = 2,		   /* the value is an Avro schema, and the offset its local id */
	RECORD_COPY_MARK = 3,	   /* the place of a copied chunk among the changes */
	RECORD_COPY_STATE = 4,	   /* the value becomes the copy state of the topic's progress */
	RECORD_UNSEEN_TRUNCATE = 5 /* rows have left the table, and no hook saw it; never stored */
} RecordKind;

#define RECORD_ALL_PARTITIONS 0x01 /* a truncate: goes to every partition */
#define RECORD_LOCAL_SCHEMA 0x02   /* the Avro frames hold local schema ids */
#define RECORD_INCOMPLETE 0x04	   /* holds a placeholder for an unchanged TOAST value */
#define RECORD_KEY_SCHEMA 0x08	   /* a RECORD_SCHEMA of the key, not of the value */
#define RECORD_KEYLESS 0x10		   /* a change of a table that has no key */
#define RECORD_PUBLISHED_KEY 0x20  /* but the key's frame holds the id that readers look up */
#define RECORD_ROUTED 0x40		   /* see encode/route.h */

typedef struct Record
{
	uint32 size; /* to the next record */
	int32 topic_id;
	int32 partition;
	int32 table_version; /* of the definition that encoded it, or 0 */
	int32 key_len;		 /* -1 for null */
	int32 value_len;	 /* -1 for null */
	int32 headers_len;
	uint16 kind;
	uint16 flags;
	int64 offset;	 /* in its partition; until it has one, the copy_id as of the change */
	int64 timestamp; /* milliseconds since 1970 */
	Position position;
	char data[FLEXIBLE_ARRAY_MEMBER]; /* key, value, headers */
} Record;

#define RECORD_HEAD_SIZE offsetof(Record, data)

#define record_at(batch, start) ((Record *) ((batch)->data + (start)))

/* Neighbours tend to be of a size, which tells the processor where a later one begins. */
static inline Record *
record_after(const Record *record)
{
	const char *later = (const char *) record + (size_t) record->size * 4;

	__builtin_prefetch(later);
	__builtin_prefetch(later + RECORD_HEAD_SIZE);
	return (Record *) ((char *) record + record->size);
}

/* The batch must not grow during the loop. */
#define foreach_record_from(record, batch, start) \
	for (Record *record = record_at(batch, start); record < record_at(batch, (batch)->len); \
		 record = record_after(record))
#define foreach_record(record, batch) foreach_record_from (record, batch, 0)

#define record_key(record) ((record)->data)
#define record_value(record) ((record)->data + Max((record)->key_len, 0))
#define record_headers(record) (record_value(record) + Max((record)->value_len, 0))
#define record_payload_size(record) \
	(Max((record)->key_len, 0) + Max((record)->value_len, 0) + (record)->headers_len)

#define UNIX_EPOCH_OFFSET_MS \
	((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY * 1000)
#define record_time(timestamptz) ((timestamptz) / 1000 + UNIX_EPOCH_OFFSET_MS)
#define record_time_to_timestamptz(ms) (((ms) -UNIX_EPOCH_OFFSET_MS) * 1000)

/*
 * To build a record in place: begin; append the key to the batch and end the
 * key; the same for the value; add headers; end. A part that is not ended is
 * null. Pointers into the batch do not survive an append, hence "start".
 */
static inline int
record_begin(Batch *batch)
{
	int start = batch->len;

	if (unlikely(batch->maxlen - start <= (int) RECORD_HEAD_SIZE))
		enlargeStringInfo(batch, RECORD_HEAD_SIZE);
	memset(batch->data + start, 0, RECORD_HEAD_SIZE);
	record_at(batch, start)->key_len = -1;
	record_at(batch, start)->value_len = -1;
	batch->len += RECORD_HEAD_SIZE;
	return start;
}

static inline void
record_end_key(Batch *batch, int start)
{
	Record *record = record_at(batch, start);

	record->key_len = (int32) (batch->data + batch->len - record_key(record));
}

static inline void
record_end_value(Batch *batch, int start)
{
	Record *record = record_at(batch, start);

	record->value_len = (int32) (batch->data + batch->len - record_value(record));
}

extern void record_add_header(Batch *batch, int start, const char *name, int name_len,
							  const char *value, int value_len);
extern Record *record_end(Batch *batch, int start);

/* Appends a record with no headers. A NULL key or value is null. */
extern Record *record_append(Batch *batch, RecordKind kind, const char *key, int key_len,
							 const char *value, int value_len);
extern Record *record_copy(Batch *batch, const Record *record);

/* Walks a record's headers, then those that stand for its position and table version. */
typedef struct HeaderCursor
{
	const char *name; /* not terminated */
	int name_len;
	const char *value; /* NULL for null; valid until the next step */
	int value_len;

	int next; /* private; start from a zeroed cursor */
	int implied;
	char text[POSITION_TEXT_LEN];
} HeaderCursor;

#define POSITION_HEADER "cdc.position"
#define VERSION_HEADER "cdc.version"

extern bool record_next_header(const Record *record, HeaderCursor *cursor);

/* Confluent's framing of Avro: a zero, then the schema's id. False if the bytes have none. */
#define AVRO_FRAME_SIZE 5
extern bool avro_frame_id(const char *bytes, int len, int32 *id);

/* The partition that Java's producer picks for this key. */
extern int32 partition_for_key(const char *key, int len, int32 partitions);

#endif
