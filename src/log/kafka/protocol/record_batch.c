/*
 * record_batch.c
 *		Kafka's record batches (magic 2): building them, and reading what a fetch returns.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"
#include "port/pg_crc32c.h"
#include "utils/memutils.h"

#include "log/kafka/protocol/record_batch.h"

#define MAGIC 2
#define LENGTH_END 12 /* a batch's length counts from here */
#define CRC_END 21	  /* and its checksum covers what is from here */
#define HEAD_SIZE 61

#define CODEC_MASK 0x07
#define IS_APPEND_TIME 0x08
#define IS_TRANSACTIONAL 0x10
#define IS_CONTROL 0x20

/* Below this, compression saves little, and costs the broker more than the bytes would. */
#define MIN_COMPRESSED_BYTES 1024

#define MAX_BATCH_BYTES (MAX_BATCH_MB * 1024 * 1024)

/* Far above any real one, and low enough for sums not to overflow. */
#define MAX_OFFSET (INT64CONST(1) << 62)

typedef struct BatchHead
{
	int64 first_offset;
	int64 last_offset;
	int size; /* of the whole batch */
	int8 magic;
	uint32 crc;
	int16 attributes;
	int64 first_timestamp;
	int64 max_timestamp;
	int64 producer_id;
	int32 count;
} BatchHead;

static inline int
varint_size(int64 value)
{
	uint64 zigzag = ((uint64) value << 1) ^ (uint64) (value >> 63);

	return zigzag < 0x80 ? 1 : pg_leftmost_one_pos64(zigzag) / 7 + 1;
}

/* For these two a length of -1 is null. */
static inline int
field_size(int len)
{
	return varint_size(len) + Max(len, 0);
}

static inline char *
write_field(char *to, const char *data, int len)
{
	to = write_varint(to, len);
	if (len <= 0)
		return to;
	memcpy(to, data, len);
	return to + len;
}

/* The headers come last, but count in the length that comes first, so they are written aside. */
static Span
encode_headers(const Record *record, int *count)
{
	static StringInfoData scratch;
	HeaderCursor header = {0};

	if (unlikely(scratch.data == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		initStringInfo(&scratch);
		MemoryContextSwitchTo(caller);
	}
	scratch.len = 0;
	for (*count = 0; record_next_header(record, &header); (*count)++)
	{
		int value_len = header.value ? header.value_len : -1;
		int room = header.name_len + value_len + 2 * MAX_VARINT_BYTES;
		char *to;

		if (unlikely(scratch.maxlen - scratch.len <= room))
			enlargeStringInfo(&scratch, room);
		to = write_field(scratch.data + scratch.len, header.name, header.name_len);
		scratch.len = (int) (write_field(to, header.value, value_len) - scratch.data);
	}
	return (Span){scratch.data, scratch.len};
}

void
batch_add_record(BatchBuilder *builder, const Record *record)
{
	StringInfo out = &builder->records;
	int nheaders;
	Span headers = encode_headers(record, &nheaders);
	int64 time_delta;
	int size;
	char *to;

	if (builder->count == 0)
		builder->first_timestamp = builder->max_timestamp = record->timestamp;
	builder->max_timestamp = Max(builder->max_timestamp, record->timestamp);
	time_delta = record->timestamp - builder->first_timestamp;
	size = 1 + varint_size(time_delta) + varint_size(builder->count) + field_size(record->key_len) +
		   field_size(record->value_len) + varint_size(nheaders) + headers.len;
	if (unlikely(out->maxlen - out->len <= size + MAX_VARINT_BYTES))
		enlargeStringInfo(out, size + MAX_VARINT_BYTES);

	to = write_varint(out->data + out->len, size);
	*to++ = 0; /* attributes */
	to = write_varint(to, time_delta);
	to = write_varint(to, builder->count++);
	to = write_field(to, record_key(record), record->key_len);
	to = write_field(to, record_value(record), record->value_len);
	to = write_varint(to, nheaders);
	memcpy(to, headers.data, headers.len);
	out->len = (int) (to + headers.len - out->data);
}

static uint32
checksum(const char *batch, int size)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, batch + CRC_END, size - CRC_END);
	FIN_CRC32C(crc);
#ifdef WORDS_BIGENDIAN
	crc = pg_bswap32(crc);
#endif
	return crc;
}

static void
overwrite_int32(char *to, uint32 value)
{
	value = pg_hton32(value);
	memcpy(to, &value, sizeof(value));
}

Span
batch_finish(BatchBuilder *builder, const BatchStamp *stamp)
{
	Span plain = {builder->records.data, builder->records.len};
	Compression codec = plain.len < MIN_COMPRESSED_BYTES ? COMPRESSION_NONE : stamp->codec;
	StringInfoData batch;
	WireOut out = {.buffer = &batch};

	Assert(builder->count > 0);
	initStringInfo(&batch);
	wire_put_int64(&out, 0); /* the broker sets the offset */
	wire_put_int32(&out, 0);
	wire_put_int32(&out, -1); /* and the leader's epoch */
	wire_put_int8(&out, MAGIC);
	wire_put_int32(&out, 0);
	wire_put_int16(&out, (int16) (codec | (stamp->is_transactional ? IS_TRANSACTIONAL : 0)));
	wire_put_int32(&out, builder->count - 1);
	wire_put_int64(&out, builder->first_timestamp);
	wire_put_int64(&out, builder->max_timestamp);
	wire_put_int64(&out, stamp->producer_id);
	wire_put_int16(&out, stamp->epoch);
	wire_put_int32(&out, stamp->sequence);
	wire_put_int32(&out, builder->count);
	Assert(batch.len == HEAD_SIZE);
	compress_records(codec, stamp->level, plain, &batch);
	overwrite_int32(batch.data + LENGTH_END - sizeof(int32), batch.len - LENGTH_END);
	overwrite_int32(batch.data + CRC_END - sizeof(int32), checksum(batch.data, batch.len));

	builder->records.len = builder->count = 0;
	return (Span){repalloc(batch.data, batch.len), batch.len};
}

/* False unless the bytes begin with a whole batch. Older formats share its first fields. */
static bool
read_head(Span bytes, BatchHead *head)
{
	WireIn in = wire_of(bytes);
	int32 length;

	*head = (BatchHead){.first_offset = wire_int64(&in)};
	length = wire_int32(&in);
	(void) wire_int32(&in);
	head->magic = wire_int8(&in);
	if (in.is_malformed || length > bytes.len - LENGTH_END || head->first_offset < 0 ||
		head->first_offset > MAX_OFFSET ||
		length < (head->magic == MAGIC ? HEAD_SIZE - LENGTH_END : 1))
		return false;
	head->size = LENGTH_END + length;
	head->last_offset = head->first_offset;
	head->count = 1;
	if (head->magic != MAGIC)
		return true;
	head->crc = wire_int32(&in);
	head->attributes = wire_int16(&in);
	head->last_offset += (uint32) wire_int32(&in);
	head->first_timestamp = wire_int64(&in);
	head->max_timestamp = wire_int64(&in);
	head->producer_id = wire_int64(&in);
	(void) wire_take(&in, sizeof(int16) + sizeof(int32)); /* epoch and sequence */
	head->count = wire_int32(&in);
	return true;
}

static void
pass_batch(Span *bytes, const BatchHead *head)
{
	bytes->data += head->size;
	bytes->len -= head->size;
}

int64
fetched_end_offset(const FetchedRecords *fetched)
{
	Span bytes = fetched->bytes;
	int64 end = -1;
	BatchHead head;

	for (; bytes.len > 0 && read_head(bytes, &head); pass_batch(&bytes, &head))
		end = Max(end, head.last_offset + 1);
	return end;
}

/* A producer's first marker after the start of an aborted transaction ends that. */
static bool
is_aborted(FetchedRecords *fetched, const BatchHead *head)
{
	for (int i = 0; (head->attributes & IS_TRANSACTIONAL) && i < fetched->naborted; i++)
	{
		AbortedTransaction *aborted = &fetched->aborted[i];

		if (aborted->producer_id != head->producer_id || aborted->first_offset > head->last_offset)
			continue;
		if (head->attributes & IS_CONTROL)
			*aborted = fetched->aborted[--fetched->naborted];
		return true;
	}
	return false;
}

/* Returns why the batch cannot be read, or NULL. */
static const char *
open_batch(BatchReader *reader, const char *batch, const BatchHead *head)
{
	Span records = {batch + HEAD_SIZE, head->size - HEAD_SIZE};
	int codec = head->attributes & CODEC_MASK;
	bool ok = true;

	reader->batch = NULL;
	if (head->magic != MAGIC)
		return "is in a format from before Kafka 0.11";
	if (reader->checks_crc && checksum(batch, head->size) != head->crc)
		return "has a wrong checksum";
	if (codec != COMPRESSION_NONE)
	{
		resetStringInfo(&reader->plain);
		ok = decompress_records(codec, records, MAX_BATCH_BYTES, &reader->plain);
		records = (Span){reader->plain.data, reader->plain.len};
	}
	if (records.len > MAX_BATCH_BYTES)
		return "holds more than the limit of " CppAsString2(MAX_BATCH_MB) " MB";
	if (!ok)
		return "cannot be decompressed";
	reader->batch = batch;
	reader->records = wire_of(records);
	return NULL;
}

static Span
read_field(WireIn *in)
{
	return wire_take(in, wire_varint(in));
}

static void
append_gap(Batch *out, int32 partition, int64 offset, const char *reason)
{
	Record *gap = record_append(out, RECORD_GAP, NULL, 0, reason, (int) strlen(reason));

	gap->partition = partition;
	gap->offset = offset;
}

/* Reads the key, the value and the headers. NULL if they are malformed or too large. */
static Record *
append_record(WireIn *in, Batch *out)
{
	int64 size = in->end - in->next;
	Span key = read_field(in);
	Span value = read_field(in);
	int64 nheaders = wire_varint(in);
	int start;

	if (in->is_malformed || nheaders < 0 || nheaders > size ||
		key.len + value.len + (in->end - in->next) + nheaders * 2 * (int) sizeof(int32) >
			RECORD_MAX_BYTES)
		return NULL;
	start = record_begin(out);
	if (key.data)
	{
		appendBinaryStringInfoNT(out, key.data, key.len);
		record_end_key(out, start);
	}
	if (value.data)
	{
		appendBinaryStringInfoNT(out, value.data, value.len);
		record_end_value(out, start);
	}
	for (; nheaders > 0; nheaders--)
	{
		Span name = read_field(in);
		Span header = read_field(in);

		if (name.data == NULL || in->is_malformed)
		{
			out->len = start;
			return NULL;
		}
		record_add_header(out, start, name.data, name.len, header.data, header.len);
	}
	return record_end(out, start);
}

/* Returns why the rest of the batch cannot be read, or NULL. */
static const char *
read_record(BatchReader *reader, const BatchHead *head, int32 partition, int64 *offset, Batch *out)
{
	Span bytes = read_field(&reader->records);
	WireIn in = wire_of(bytes);
	uint64 time;
	int64 delta;
	Record *record;

	(void) wire_int8(&in); /* attributes */
	time = (uint64) head->first_timestamp + wire_varint(&in);
	delta = wire_varint(&in);
	if (in.is_malformed || delta < 0 || delta > head->last_offset - head->first_offset)
		return "is malformed";
	if (head->first_offset + delta < *offset)
		return NULL;

	*offset = head->first_offset + delta + 1;
	if ((record = append_record(&in, out)) == NULL)
	{
		append_gap(out, partition, *offset - 1,
				   psprintf("the record is malformed, or holds more than the limit of %d MB",
							RECORD_MAX_BYTES / (1024 * 1024)));
		return NULL;
	}
	record->partition = partition;
	record->offset = *offset - 1;
	record->timestamp = (head->attributes & IS_APPEND_TIME) ? head->max_timestamp : (int64) time;
	record->timestamp = Max(record->timestamp, 0);
	return NULL;
}

bool
batch_read(BatchReader *reader, FetchedRecords *fetched, int32 partition, int64 *offset, Batch *out)
{
	int64 full = (int64) out->len + BATCH_BYTES;
	BatchHead head;

	while (fetched->bytes.len > 0 && read_head(fetched->bytes, &head))
	{
		const char *fault = NULL;

		CHECK_FOR_INTERRUPTS();
		if (!is_aborted(fetched, &head) && !(head.attributes & IS_CONTROL) && head.count != 0 &&
			head.last_offset >= *offset)
		{
			if (out->len >= full)
				return true;
			if (reader->batch != fetched->bytes.data)
				fault = open_batch(reader, fetched->bytes.data, &head);
			while (fault == NULL && reader->records.next < reader->records.end)
			{
				if (out->len >= full)
					return true;
				fault = read_record(reader, &head, partition, offset, out);
			}
		}
		if (fault)
			append_gap(out, partition, head.last_offset,
					   psprintf("the batch of offsets " INT64_FORMAT " to " INT64_FORMAT " %s",
								head.first_offset, head.last_offset, fault));
		*offset = Max(*offset, head.last_offset + 1);
		reader->batch = NULL;
		pass_batch(&fetched->bytes, &head);
	}
	return false;
}

void
batch_reader_reset(BatchReader *reader)
{
	reader->batch = NULL;
	if (reader->plain.maxlen > BATCH_BYTES)
	{
		reader->plain.maxlen = BATCH_BYTES;
		reader->plain.data = repalloc(reader->plain.data, BATCH_BYTES);
	}
	resetStringInfo(&reader->plain);
}
