/*
 * compression.c
 *		The codecs of record batches.
 *
 * The libraries' contexts are kept for the life of the process, so an error leaks none.
 */
#include "postgres.h"

#include <lz4frame.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "miscadmin.h"

#include "log/kafka/protocol/compression.h"
#include "log/kafka/protocol/wire.h"

#define GZIP_WINDOW_BITS (15 + 16)
#define ZSTD_MAX_WINDOW_LOG 27

/* Java's producer wraps Snappy's blocks in this. Two versions follow it. */
#define XERIAL_MAGIC "\202SNAPPY"
#define XERIAL_HEAD_SIZE 16

#define STEP_BYTES (64 * 1024)

/* Moves some bytes from "in" to the room in "out". Sets "is_done" at the end of a frame. */
typedef bool (*Inflater)(Span *in, StringInfo out, size_t room, bool *is_done);

static z_stream gzip_stream;
static LZ4F_dctx *lz4_context;
static ZSTD_DCtx *zstd_context;

Compression
compression_by_name(const char *name)
{
	static const char *const names[] = {"none", "gzip", "snappy", "lz4", "zstd"};

	for (size_t i = 0; i < lengthof(names); i++)
		if (pg_strcasecmp(name, names[i]) == 0)
			return (Compression) i;
	return COMPRESSION_LZ4;
}

static char *
reserve(StringInfo out, size_t size)
{
	enlargeStringInfo(out, (int) size);
	return out->data + out->len;
}

/* These four return the compressed size, or 0. */
static size_t
compress_gzip(int level, Span plain, StringInfo out)
{
	size_t room = compressBound(plain.len) + 32;
	z_stream stream = {.next_in = (Bytef *) unconstify(char *, plain.data),
					   .avail_in = plain.len,
					   .next_out = (Bytef *) reserve(out, room),
					   .avail_out = room};
	bool ok = deflateInit2(&stream, Min(level, Z_BEST_COMPRESSION), Z_DEFLATED, GZIP_WINDOW_BITS, 8,
						   Z_DEFAULT_STRATEGY) == Z_OK &&
			  deflate(&stream, Z_FINISH) == Z_STREAM_END;

	deflateEnd(&stream);
	return ok ? stream.total_out : 0;
}

static size_t
compress_snappy(Span plain, StringInfo out)
{
	size_t size = snappy_max_compressed_length(plain.len);

	return snappy_compress(plain.data, plain.len, reserve(out, size), &size) == SNAPPY_OK ? size :
																							0;
}

/* Java reads only independent blocks. */
static size_t
compress_lz4(int level, Span plain, StringInfo out)
{
	LZ4F_preferences_t preferences = {.frameInfo.blockMode = LZ4F_blockIndependent,
									  .compressionLevel = Max(level, 0)};
	size_t room = LZ4F_compressFrameBound(plain.len, &preferences);
	size_t size = LZ4F_compressFrame(reserve(out, room), room, plain.data, plain.len, &preferences);

	return LZ4F_isError(size) ? 0 : size;
}

static size_t
compress_zstd(int level, Span plain, StringInfo out)
{
	static ZSTD_CCtx *context;
	size_t room = ZSTD_compressBound(plain.len);
	size_t size;

	if (context == NULL && (context = ZSTD_createCCtx()) == NULL)
		return 0;
	size =
		ZSTD_compressCCtx(context, reserve(out, room), room, plain.data, plain.len, Max(level, 0));
	return ZSTD_isError(size) ? 0 : size;
}

void
compress_records(Compression codec, int level, Span plain, StringInfo out)
{
	size_t size = plain.len;

	switch (codec)
	{
		case COMPRESSION_NONE:
			memcpy(reserve(out, size), plain.data, size);
			break;
		case COMPRESSION_GZIP:
			size = compress_gzip(level, plain, out);
			break;
		case COMPRESSION_SNAPPY:
			size = compress_snappy(plain, out);
			break;
		case COMPRESSION_LZ4:
			size = compress_lz4(level, plain, out);
			break;
		case COMPRESSION_ZSTD:
			size = compress_zstd(level, plain, out);
			break;
	}
	if (size == 0)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not compress records"));
	out->len += (int) size;
}

static void
note_step(Span *in, size_t taken, StringInfo out, size_t given)
{
	in->data += taken;
	in->len -= (int) taken;
	out->len += (int) given;
}

static bool
inflate_gzip(Span *in, StringInfo out, size_t room, bool *is_done)
{
	int result;

	gzip_stream.next_in = (Bytef *) unconstify(char *, in->data);
	gzip_stream.avail_in = in->len;
	gzip_stream.next_out = (Bytef *) out->data + out->len;
	gzip_stream.avail_out = room;
	result = inflate(&gzip_stream, Z_NO_FLUSH);
	note_step(in, in->len - gzip_stream.avail_in, out, room - gzip_stream.avail_out);
	*is_done = result == Z_STREAM_END;
	return *is_done ? inflateReset(&gzip_stream) == Z_OK : result == Z_OK;
}

static bool
inflate_lz4(Span *in, StringInfo out, size_t room, bool *is_done)
{
	size_t taken = in->len;
	size_t result =
		LZ4F_decompress(lz4_context, out->data + out->len, &room, in->data, &taken, NULL);

	if (LZ4F_isError(result))
		return false;
	note_step(in, taken, out, room);
	*is_done = result == 0;
	return true;
}

static bool
inflate_zstd(Span *in, StringInfo out, size_t room, bool *is_done)
{
	ZSTD_inBuffer input = {in->data, in->len, 0};
	ZSTD_outBuffer output = {out->data + out->len, room, 0};
	size_t result = ZSTD_decompressStream(zstd_context, &output, &input);

	note_step(in, input.pos, out, output.pos);
	*is_done = result == 0;
	return !ZSTD_isError(result);
}

/* A frame's own word on its size is not believed: the output grows as it comes. */
static bool
inflate_frames(Inflater step, Span in, int limit, StringInfo out)
{
	bool is_done = false;

	while (in.len > 0 || !is_done)
	{
		int64 before = (int64) out->len - in.len;

		CHECK_FOR_INTERRUPTS();
		(void) reserve(out, STEP_BYTES);
		if (!step(&in, out, Min(out->maxlen - 1, limit + 1) - out->len, &is_done) ||
			out->len > limit || (int64) out->len - in.len == before)
			return false;
	}
	return true;
}

static bool
decompress_snappy_block(Span block, int limit, StringInfo out)
{
	size_t size;

	if (block.len == 0 || snappy_validate_compressed_buffer(block.data, block.len) != SNAPPY_OK ||
		snappy_uncompressed_length(block.data, block.len, &size) != SNAPPY_OK)
		return false;
	if (size > (size_t) (limit - out->len))
	{
		(void) reserve(out, limit + 1 - out->len);
		out->len = limit + 1;
		return false;
	}
	if (snappy_uncompress(block.data, block.len, reserve(out, size), &size) != SNAPPY_OK)
		return false;
	out->len += (int) size;
	return true;
}

static bool
decompress_snappy(Span packed, int limit, StringInfo out)
{
	WireIn in = wire_of(packed);

	if (packed.len < XERIAL_HEAD_SIZE ||
		memcmp(packed.data, XERIAL_MAGIC, sizeof(XERIAL_MAGIC)) != 0)
		return decompress_snappy_block(packed, limit, out);
	(void) wire_take(&in, XERIAL_HEAD_SIZE);
	while (in.next < in.end)
	{
		CHECK_FOR_INTERRUPTS();
		if (!decompress_snappy_block(wire_bytes(&in), limit, out))
			return false;
	}
	return true;
}

static void
require_context(bool exists)
{
	if (!exists)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not decompress records"));
}

bool
decompress_records(int codec, Span packed, int limit, StringInfo out)
{
	switch (codec)
	{
		case COMPRESSION_GZIP:
			require_context((gzip_stream.state ?
								 inflateReset(&gzip_stream) :
								 inflateInit2(&gzip_stream, GZIP_WINDOW_BITS)) == Z_OK);
			return inflate_frames(inflate_gzip, packed, limit, out);
		case COMPRESSION_SNAPPY:
			return decompress_snappy(packed, limit, out);
		case COMPRESSION_LZ4:
			/* After an error, some releases do not reset all of a context. */
			LZ4F_freeDecompressionContext(lz4_context);
			require_context(
				!LZ4F_isError(LZ4F_createDecompressionContext(&lz4_context, LZ4F_VERSION)));
			return inflate_frames(inflate_lz4, packed, limit, out);
		case COMPRESSION_ZSTD:
			require_context(zstd_context || (zstd_context = ZSTD_createDCtx()));
			ZSTD_DCtx_reset(zstd_context, ZSTD_reset_session_only);
			ZSTD_DCtx_setParameter(zstd_context, ZSTD_d_windowLogMax, ZSTD_MAX_WINDOW_LOG);
			return inflate_frames(inflate_zstd, packed, limit, out);
		default:
			return false;
	}
}
