/*
 * compression.h
 *		The codecs of record batches.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_COMPRESSION_H
#define CDC_LOG_KAFKA_PROTOCOL_COMPRESSION_H

#include "lib/stringinfo.h"

#include "parse/value.h"

/* As in a batch's attributes. */
typedef enum Compression
{
	COMPRESSION_NONE,
	COMPRESSION_GZIP,
	COMPRESSION_SNAPPY,
	COMPRESSION_LZ4,
	COMPRESSION_ZSTD
} Compression;

#define DEFAULT_COMPRESSION_LEVEL (-1)

extern Compression compression_by_name(const char *name);

/* Both append to "out". */
extern void compress_records(Compression codec, int level, Span plain, StringInfo out);

/* False if the bytes are malformed, or stand for more than "limit"; then "out" exceeds that. */
extern bool decompress_records(int codec, Span packed, int limit, StringInfo out);

#endif
