/*
 * sink.c
 *		Numbers, strings and bytes in each syntax.
 */
#include "postgres.h"

#include <math.h>

#include "common/base64.h"
#include "common/shortest_dec.h"

#include "encode/json_text.h"

#define MAX_VARINT_BYTES 10

static const char digit_pairs[] = "00010203040506070809101112131415161718192021222324"
								  "25262728293031323334353637383940414243444546474849"
								  "50515253545556575859606162636465666768697071727374"
								  "75767778798081828384858687888990919293949596979899";

static inline void
write_pair(char *to, uint32 value)
{
	memcpy(to, digit_pairs + (size_t) value * 2, 2);
}

/* Halving keeps the divisions independent of each other. */
static inline char *
write_eight_digits(char *to, uint32 value)
{
	uint32 high = value / 10000;
	uint32 low = value % 10000;

	write_pair(to, high / 100);
	write_pair(to + 2, high % 100);
	write_pair(to + 4, low / 100);
	write_pair(to + 6, low % 100);
	return to + 8;
}

char *
write_digits(char *to, uint32 value, int width)
{
	char *next = to + width;

	for (; next - to >= 2; value /= 100)
	{
		next -= 2;
		write_pair(next, value % 100);
	}
	if (next > to)
		*to = (char) ('0' + value);
	return to + width;
}

char *
write_uint(char *to, uint64 value)
{
	const uint32 eight_digits = 100000000;
	int width = 1;

	if (value >= eight_digits)
		return write_eight_digits(write_uint(to, value / eight_digits), value % eight_digits);
	for (uint32 limit = 10; value >= limit; limit *= 10)
		width++;
	return write_digits(to, (uint32) value, width);
}

void
put_bool(Sink sink, bool value)
{
	if (sink.syntax == SYNTAX_AVRO)
		put_char(sink, (char) value);
	else if (value)
		put_literal(sink, "true");
	else
		put_literal(sink, "false");
}

void
put_int(Sink sink, int64 value)
{
	char *to = buffer_reserve(sink.out, Max(MAX_INT64_CHARS, MAX_VARINT_BYTES));
	uint64 bits = (uint64) value;

	if (sink.syntax == SYNTAX_AVRO)
	{
		for (bits = value < 0 ? ~(bits << 1) : bits << 1; bits >= 0x80; bits >>= 7)
			*to++ = (char) (bits | 0x80);
		*to++ = (char) bits;
	}
	else
	{
		if (value < 0)
			*to++ = '-';
		to = write_uint(to, value < 0 ? -bits : bits);
	}
	buffer_advance(sink.out, to);
}

static void
put_little_endian(Sink sink, uint64 bits, int size)
{
	for (int i = 0; i < size; i++)
		put_char(sink, (char) (bits >> (8 * i)));
}

/* The significant digits of a positive number's text, and the power of ten of the first. */
static int
split_float(const char *text, char *digits, int *exponent)
{
	int count = 0;
	bool in_fraction = false;

	*exponent = -1;
	for (; *text != '\0' && *text != 'e'; text++)
	{
		if (*text == '.')
			in_fraction = true;
		else if (count == 0 && *text == '0')
			*exponent -= in_fraction;
		else
		{
			digits[count++] = *text;
			*exponent += !in_fraction;
		}
	}
	if (*text == 'e')
		*exponent += (int) strtol(text + 1, NULL, 10);
	while (count > 0 && digits[count - 1] == '0')
		count--;
	return count;
}

/* Lays the shortest digits out as Java does, since a key must have the same bytes. */
static void
put_float_text(Sink sink, const char *shortest)
{
	char digits[DOUBLE_SHORTEST_DECIMAL_LEN];
	int exponent;
	int count;
	int units; /* which digit stands before the point */

	if (*shortest == '-')
		put_char(sink, *shortest++);
	count = split_float(shortest, digits, &exponent);
	units = exponent >= -3 && exponent < 7 ? exponent : 0;

	for (int i = Min(units, 0); i < Max(count, units + 2); i++)
	{
		put_char(sink, (char) (i >= 0 && i < count ? digits[i] : '0'));
		if (i == units)
			put_char(sink, '.');
	}
	if (units != exponent)
	{
		put_char(sink, 'E');
		put_int(sink, exponent);
	}
}

static void
put_json_float(Sink sink, const char *shortest, bool is_finite)
{
	if (is_finite)
		put_float_text(sink, shortest);
	else if (sink.syntax == SYNTAX_CONNECT_HEADER)
		put_raw(sink, shortest, (int) strlen(shortest));
	else
		put_cstring(sink, shortest);
}

void
put_float(Sink sink, float4 value)
{
	char text[FLOAT_SHORTEST_DECIMAL_LEN];
	uint32 bits;

	if (sink.syntax == SYNTAX_AVRO)
	{
		memcpy(&bits, &value, sizeof(bits));
		put_little_endian(sink, bits, sizeof(bits));
		return;
	}
	float_to_shortest_decimal_buf(value, text);
	put_json_float(sink, text, isfinite(value));
}

void
put_double(Sink sink, float8 value)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];
	uint64 bits;

	if (sink.syntax == SYNTAX_AVRO)
	{
		memcpy(&bits, &value, sizeof(bits));
		put_little_endian(sink, bits, sizeof(bits));
		return;
	}
	double_to_shortest_decimal_buf(value, text);
	put_json_float(sink, text, isfinite(value));
}

/* Quotes as COPY does, so that an empty string is not a NULL. */
static void
put_csv_field(Sink sink, const char *text, int len)
{
	bool quote = len == 0;

	for (int i = 0; i < len && !quote; i++)
		quote = text[i] == ',' || text[i] == '"' || text[i] == '\n' || text[i] == '\r';
	if (!quote)
	{
		put_raw(sink, text, len);
		return;
	}

	put_char(sink, '"');
	for (int i = 0; i < len; i++)
	{
		if (text[i] == '"')
			put_char(sink, '"');
		put_char(sink, text[i]);
	}
	put_char(sink, '"');
}

void
put_string(Sink sink, const char *text, int len)
{
	if (sink.syntax == SYNTAX_AVRO)
	{
		put_int(sink, len);
		put_raw(sink, text, len);
	}
	else if (sink.syntax == SYNTAX_CSV)
		put_csv_field(sink, text, len);
	else
		put_json_string(sink, text, len);
}

void
put_word(Sink sink, const char *text, int len)
{
	char *to = buffer_reserve(sink.out, len + 2);

	Assert(len < 64 && sink.syntax != SYNTAX_CSV);
	*to++ = (char) (sink.syntax == SYNTAX_AVRO ? len * 2 : '"');
	memcpy(to, text, len);
	to += len;
	if (sink.syntax != SYNTAX_AVRO)
		*to++ = '"';
	buffer_advance(sink.out, to);
}

void
put_base64(Sink sink, const char *bytes, int len, bool url_safe)
{
	int size = (len + 2) / 3 * 4;
	char *to;

	if (sink.syntax == SYNTAX_AVRO)
		put_int(sink, size);
	put_punctuation(sink, "\"");

	to = buffer_reserve(sink.out, size);
	sink.out->len += pg_b64_encode((const void *) bytes, len, to, size);
	for (int i = 0; url_safe && i < size; i++)
		if (to[i] == '+' || to[i] == '/')
			to[i] = to[i] == '+' ? '-' : '_';
	put_punctuation(sink, "\"");
}

void
put_bytes(Sink sink, const char *bytes, int len)
{
	if (sink.syntax == SYNTAX_AVRO)
		put_string(sink, bytes, len);
	else if (sink.syntax == SYNTAX_AVRO_DEFAULT)
	{
		put_char(sink, '"');
		for (int i = 0; i < len; i++)
			appendStringInfo(sink.out, "\\u%04X", (uint8) bytes[i]);
		put_char(sink, '"');
	}
	else
		put_base64(sink, bytes, len, false);
}

/* In Avro an array is one block of elements, if it has any, and an empty block. */
void
put_array_begin(Sink sink, int count)
{
	if (sink.syntax != SYNTAX_AVRO)
		put_char(sink, '[');
	else if (count > 0)
		put_int(sink, count);
}

void
put_array_end(Sink sink)
{
	put_char(sink, sink.syntax == SYNTAX_AVRO ? 0 : ']');
}

Sink
sink_create(Syntax syntax)
{
	return (Sink){makeStringInfo(), syntax};
}

Fragment
sink_finish(Sink sink)
{
	int len = sink.out->len;
	char *data = palloc(len + 1);

	memcpy(data, sink.out->data, len);
	data[len] = '\0';
	pfree(sink.out->data);
	pfree(sink.out);
	return (Fragment){data, len};
}

const char *
convert_to_utf8(const char *text, int *len)
{
	const char *converted;
	int ascii = 0;

	if (likely(GetDatabaseEncoding() == PG_UTF8))
		return text;
	while (ascii < *len && !IS_HIGHBIT_SET(text[ascii]))
		ascii++;
	if (ascii == *len)
		return text;

	/* From SQL_ASCII this only validates. */
	converted = pg_server_to_any(text, *len, PG_UTF8);
	if (converted != text)
		*len = (int) strlen(converted);
	return converted;
}

char *
utf8_copy(const char *text)
{
	int len = (int) strlen(text);

	return pstrdup(convert_to_utf8(text, &len));
}
