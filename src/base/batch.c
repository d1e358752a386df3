/*
 * batch.c
 *		The stored form of a batch: a short head, then its records in one lz4 block.
 */
#include "postgres.h"

#include <lz4.h>

#include "base/batch.h"
#include "base/compat.h"

/* A batch closes after the record that fills it, so it stays well below this. */
#define BATCH_MAX_BYTES (4 * RECORD_MAX_BYTES)

typedef struct PackedHead
{
	uint32 version; /* also reveals another byte order */
	int32 raw_len;
} PackedHead;

bytea *
batch_pack(const Batch *batch)
{
	PackedHead head = {BATCH_FORMAT_VERSION, batch->len};
	int bound = LZ4_compressBound(batch->len);
	bytea *packed = palloc(VARHDRSZ + sizeof(head) + bound);
	int len = LZ4_compress_default(batch->data, VARDATA(packed) + sizeof(head), batch->len, bound);

	if (len <= 0 || batch->len > BATCH_MAX_BYTES)
		elog(ERROR, "could not compress a batch of %d bytes", batch->len);
	memcpy(VARDATA(packed), &head, sizeof(head));
	SET_VARSIZE(packed, VARHDRSZ + sizeof(head) + len);
	return packed;
}

static bool
headers_are_sound(const char *headers, int64 left)
{
	while (left > 0)
	{
		int32 lengths[2];
		int64 size;

		if (left < (int64) sizeof(lengths))
			return false;
		memcpy(lengths, headers, sizeof(lengths));
		size = (int64) sizeof(lengths) + lengths[0] + Max(lengths[1], 0);
		if (lengths[0] < 0 || lengths[1] < -1 || size > left)
			return false;
		headers += size;
		left -= size;
	}
	return true;
}

static bool
records_are_sound(const char *data, int64 left)
{
	while (left > 0)
	{
		const Record *record = (const Record *) data;
		int64 payload;

		if (left < (int64) RECORD_HEAD_SIZE || record->key_len < -1 || record->value_len < -1 ||
			record->headers_len < 0 || record->kind > RECORD_COPY_STATE)
			return false;
		payload = (int64) Max(record->key_len, 0) + Max(record->value_len, 0) + record->headers_len;
		if (record->size > left || record->size != TYPEALIGN64(8, RECORD_HEAD_SIZE + payload) ||
			!headers_are_sound(record_headers(record), record->headers_len))
			return false;
		data += record->size;
		left -= record->size;
	}
	return true;
}

static bool
decompress(const char *block, int block_len, int raw_len, Batch *out)
{
	char *records;

	if (raw_len < 0 || raw_len > BATCH_MAX_BYTES)
		return false;
	enlargeStringInfo(out, raw_len);
	records = out->data + out->len;
	if (LZ4_decompress_safe(block, records, block_len, raw_len) != raw_len ||
		!records_are_sound(records, raw_len))
		return false;
	out->len += raw_len;
	return true;
}

void
batch_unpack(const bytea *packed, Batch *out)
{
	int block_len = (int) VARSIZE_ANY_EXHDR(packed) - (int) sizeof(PackedHead);
	PackedHead head = {BATCH_FORMAT_VERSION, -1};

	if (block_len >= 0)
		memcpy(&head, VARDATA_ANY(packed), sizeof(head));
	if (head.version != BATCH_FORMAT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("stored batch has unknown format version %u", head.version),
				errhint("Read it with the release of cdc that wrote it, or a later one, on a "
						"machine of the same byte order."));
	if (!decompress(VARDATA_ANY(packed) + sizeof(head), block_len, head.raw_len, out))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("stored batch is corrupt"));
}

void
batch_unpack_from(const bytea *packed, int64 offset, Batch *out)
{
	int start = out->len;
	int wanted = start;

	batch_unpack(packed, out);
	while (wanted < out->len && record_at(out, wanted)->offset < offset)
		wanted += (int) record_at(out, wanted)->size;
	if (wanted > start)
		memmove(out->data + start, out->data + wanted, out->len - wanted);
	out->len -= wanted - start;
}
