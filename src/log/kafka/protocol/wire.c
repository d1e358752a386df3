/*
 * wire.c
 *		The primitive types of Kafka's protocol.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "miscadmin.h"

#include "base/printable.h"
#include "log/kafka/protocol/wire.h"

#define MAX_TEXT_BYTES 300

void
wire_put_int8(WireOut *out, int8 value)
{
	pq_sendint8(out->buffer, value);
}

void
wire_put_int16(WireOut *out, int16 value)
{
	pq_sendint16(out->buffer, value);
}

void
wire_put_int32(WireOut *out, int32 value)
{
	pq_sendint32(out->buffer, value);
}

void
wire_put_int64(WireOut *out, int64 value)
{
	pq_sendint64(out->buffer, value);
}

void
wire_put_count(WireOut *out, int count)
{
	char varint[MAX_VARINT_BYTES];

	if (out->is_flexible)
		appendBinaryStringInfo(out->buffer, varint,
							   (int) (write_unsigned_varint(varint, count + 1) - varint));
	else
		wire_put_int32(out, count);
}

void
wire_put_string(WireOut *out, const char *text)
{
	int length = text ? (int) strlen(text) : -1;

	if (out->is_flexible)
		wire_put_count(out, length);
	else
		wire_put_int16(out, (int16) length);
	if (text)
		appendBinaryStringInfo(out->buffer, text, length);
}

void
wire_put_bytes(WireOut *out, Span bytes)
{
	wire_put_count(out, bytes.len);
	appendBinaryStringInfo(out->buffer, bytes.data, bytes.len);
}

void
wire_put_tags(WireOut *out)
{
	if (out->is_flexible)
		wire_put_int8(out, 0);
}

static void
mark_malformed(WireIn *in)
{
	in->is_malformed = true;
	in->next = in->end;
}

Span
wire_take(WireIn *in, int64 length)
{
	Span taken = {in->next, (int) length};

	if (unlikely(length > in->end - in->next))
		mark_malformed(in);
	if (length < 0 || unlikely(in->is_malformed))
		return (Span){0};
	in->next += length;
	return taken;
}

static uint64
read_big_endian(WireIn *in, int size)
{
	Span bytes = wire_take(in, size);
	uint64 value = 0;

	for (int i = 0; i < bytes.len; i++)
		value = value << 8 | (uint8) bytes.data[i];
	return value;
}

int8
wire_int8(WireIn *in)
{
	return (int8) read_big_endian(in, 1);
}

int16
wire_int16(WireIn *in)
{
	return (int16) read_big_endian(in, 2);
}

int32
wire_int32(WireIn *in)
{
	return (int32) read_big_endian(in, 4);
}

int64
wire_int64(WireIn *in)
{
	return (int64) read_big_endian(in, 8);
}

uint64
wire_unsigned_varint(WireIn *in)
{
	uint64 value = 0;

	for (int shift = 0; shift < 64 && in->next < in->end; shift += 7)
	{
		uint8 byte = *in->next++;

		value |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return value;
	}
	mark_malformed(in);
	return 0;
}

int64
wire_varint(WireIn *in)
{
	uint64 zigzag = wire_unsigned_varint(in);

	return (int64) (zigzag >> 1) ^ -(int64) (zigzag & 1);
}

static int64
read_compact_length(WireIn *in)
{
	return (int64) (uint32) wire_unsigned_varint(in) - 1;
}

Span
wire_string(WireIn *in)
{
	return wire_take(in, in->is_flexible ? read_compact_length(in) : wire_int16(in));
}

Span
wire_bytes(WireIn *in)
{
	return wire_take(in, in->is_flexible ? read_compact_length(in) : wire_int32(in));
}

char *
wire_text(WireIn *in)
{
	Span string = wire_string(in);
	char *text;

	if (string.len == 0)
		return NULL;
	text = pnstrdup(string.data, Min(string.len, MAX_TEXT_BYTES));
	copy_printable(text, text, strlen(text) + 1);
	return text;
}

int
wire_count(WireIn *in)
{
	int64 count = in->is_flexible ? read_compact_length(in) : wire_int32(in);

	CHECK_FOR_INTERRUPTS();
	if (count > in->end - in->next)
		mark_malformed(in);
	return count < 0 || in->is_malformed ? 0 : (int) count;
}

void
wire_skip_tags(WireIn *in)
{
	for (uint64 n = in->is_flexible ? wire_unsigned_varint(in) : 0; n > 0 && !in->is_malformed; n--)
	{
		(void) wire_unsigned_varint(in);
		(void) wire_take(in, (uint32) wire_unsigned_varint(in));
	}
}
