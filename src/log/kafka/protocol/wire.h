/*
 * wire.h
 *		The primitive types of Kafka's protocol.
 *
 * From some version on, each message is "flexible": lengths and counts are then
 * varints, and each structure ends with tagged fields.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_WIRE_H
#define CDC_LOG_KAFKA_PROTOCOL_WIRE_H

#include "lib/stringinfo.h"

#include "parse/value.h"

typedef struct WireOut
{
	StringInfo buffer;
	int16 version;
	bool is_flexible;
} WireOut;

extern void wire_put_int8(WireOut *out, int8 value);
extern void wire_put_int16(WireOut *out, int16 value);
extern void wire_put_int32(WireOut *out, int32 value);
extern void wire_put_int64(WireOut *out, int64 value);
extern void wire_put_string(WireOut *out, const char *text); /* may be NULL */
extern void wire_put_bytes(WireOut *out, Span bytes);
extern void wire_put_count(WireOut *out, int count); /* of an array; -1 for null */
extern void wire_put_tags(WireOut *out);

#define MAX_VARINT_BYTES 10

static inline char *
write_unsigned_varint(char *to, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		*to++ = (char) (value | 0x80);
	*to++ = (char) value;
	return to;
}

static inline char *
write_varint(char *to, int64 value)
{
	return write_unsigned_varint(to, ((uint64) value << 1) ^ (uint64) (value >> 63));
}

/*
 * The bytes may come from anyone. Reading past their end marks them as malformed,
 * and all reads then give zero or nothing, so a parser checks only once, at its end.
 */
typedef struct WireIn
{
	const char *next;
	const char *end;
	int16 version;
	bool is_flexible;
	bool is_malformed;
} WireIn;

#define wire_of(span) ((WireIn){.next = (span).data, .end = (span).data + (span).len})

/* A negative length gives a null Span, whose "data" is NULL. */
extern Span wire_take(WireIn *in, int64 length);
extern int8 wire_int8(WireIn *in);
extern int16 wire_int16(WireIn *in);
extern int32 wire_int32(WireIn *in);
extern int64 wire_int64(WireIn *in);
extern uint64 wire_unsigned_varint(WireIn *in);
extern int64 wire_varint(WireIn *in);
extern Span wire_string(WireIn *in);
extern Span wire_bytes(WireIn *in);

/* A string as printable ASCII of a length that suits a message, or NULL if it is empty. */
extern char *wire_text(WireIn *in);

/* The length of an array, which never exceeds the bytes that are left. Null gives 0. */
extern int wire_count(WireIn *in);
extern void wire_skip_tags(WireIn *in);

#endif
