/*
 * record.c
 *		Building and reading records.
 *
 * A header is stored as the lengths of its name and value, then both.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "base/record.h"

void
record_add_header(Batch *batch, int start, const char *name, int name_len, const char *value,
				  int value_len)
{
	int32 lengths[2] = {name_len, value ? value_len : -1};
	int before = batch->len;

	appendBinaryStringInfoNT(batch, (char *) lengths, sizeof(lengths));
	appendBinaryStringInfoNT(batch, name, name_len);
	if (value)
		appendBinaryStringInfoNT(batch, value, value_len);
	record_at(batch, start)->headers_len += batch->len - before;
}

Record *
record_end(Batch *batch, int start)
{
	if (unlikely(batch->maxlen - batch->len <= 8))
		enlargeStringInfo(batch, 8);

	/* The padding is stored, so it must not hold stale bytes. */
	memset(batch->data + batch->len, 0, 8);
	batch->len = (int) TYPEALIGN(8, batch->len);
	record_at(batch, start)->size = batch->len - start;
	return record_at(batch, start);
}

Record *
record_append(Batch *batch, RecordKind kind, const char *key, int key_len, const char *value,
			  int value_len)
{
	int start = record_begin(batch);

	record_at(batch, start)->kind = kind;
	if (key)
	{
		appendBinaryStringInfoNT(batch, key, key_len);
		record_end_key(batch, start);
	}
	if (value)
	{
		appendBinaryStringInfoNT(batch, value, value_len);
		record_end_value(batch, start);
	}
	return record_end(batch, start);
}

Record *
record_copy(Batch *batch, const Record *record)
{
	int start = batch->len;

	appendBinaryStringInfoNT(batch, (const char *) record, (int) record->size);
	return record_at(batch, start);
}

static bool
imply_header(HeaderCursor *cursor, const char *name, int value_len)
{
	cursor->name = name;
	cursor->name_len = (int) strlen(name);
	cursor->value = cursor->text;
	cursor->value_len = value_len;
	return true;
}

bool
record_next_header(const Record *record, HeaderCursor *cursor)
{
	if (cursor->next < record->headers_len)
	{
		const char *header = record_headers(record) + cursor->next;
		int32 lengths[2];

		memcpy(lengths, header, sizeof(lengths));
		cursor->name = header + sizeof(lengths);
		cursor->name_len = lengths[0];
		cursor->value = lengths[1] < 0 ? NULL : cursor->name + lengths[0];
		cursor->value_len = Max(lengths[1], 0);
		cursor->next += (int) sizeof(lengths) + cursor->name_len + cursor->value_len;
		return true;
	}

	cursor->implied++;
	if (cursor->implied == 1 && record->position.epoch != 0)
	{
		position_write(record->position, cursor->text);
		return imply_header(cursor, POSITION_HEADER, POSITION_TEXT_LEN);
	}
	if (cursor->implied == 2 && record->table_version != 0)
		return imply_header(cursor, VERSION_HEADER, pg_ltoa(record->table_version, cursor->text));
	return false;
}

bool
avro_frame_id(const char *bytes, int len, int32 *id)
{
	if (len < AVRO_FRAME_SIZE || bytes[0] != 0)
		return false;
	memcpy(id, bytes + 1, sizeof(*id));
	*id = (int32) pg_ntoh32(*id);
	return true;
}

/* MurmurHash2 with Kafka's seed. Words are little-endian on every machine. */
int32
partition_for_key(const char *key, int len, int32 partitions)
{
	const uint32 multiplier = 0x5bd1e995;
	const uint8 *bytes = (const uint8 *) key;
	uint32 hash = 0x9747b28c ^ (uint32) len;

	for (; len >= 4; bytes += 4, len -= 4)
	{
		uint32 word = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32) bytes[3] << 24;

		word *= multiplier;
		word ^= word >> 24;
		hash = (hash * multiplier) ^ (word * multiplier);
	}
	if (len > 0)
	{
		for (int i = 0; i < len; i++)
			hash ^= (uint32) bytes[i] << (8 * i);
		hash *= multiplier;
	}
	hash ^= hash >> 13;
	hash *= multiplier;
	hash ^= hash >> 15;
	return (int32) ((hash & 0x7fffffff) % (uint32) partitions);
}
