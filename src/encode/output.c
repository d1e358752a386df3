/*
 * output.c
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
put_bool(Output output, bool value)
{
	if (output.syntax == SYNTAX_AVRO)
		put_char(output, (char) value);
	else if (value)
		put_literal(output, "true");
	else
		put_literal(output, "false");
}

void
put_int(Output output, int64 value)
{
	char *to = buffer_reserve(output.out, Max(MAX_INT64_CHARS, MAX_VARINT_BYTES));
	uint64 bits = (uint64) value;

	if (output.syntax == SYNTAX_AVRO)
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
	buffer_advance(output.out, to);
}

static void
put_little_endian(Output output, uint64 bits, int size)
{
	for (int i = 0; i < size; i++)
		put_char(output, (char) (bits >> (8 * i)));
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
put_float_text(Output output, const char *shortest)
{
	char digits[DOUBLE_SHORTEST_DECIMAL_LEN];
	int exponent;
	int count;
	int units; /* which digit stands before the point */

	if (*shortest == '-')
		put_char(output, *shortest++);
	count = split_float(shortest, digits, &exponent);
	units = exponent >= -3 && exponent < 7 ? exponent : 0;

	for (int i = Min(units, 0); i < Max(count, units + 2); i++)
	{
		put_char(output, (char) (i >= 0 && i < count ? digits[i] : '0'));
		if (i == units)
			put_char(output, '.');
	}
	if (units != exponent)
	{
		put_char(output, 'E');
		put_int(output, exponent);
	}
}

static void
put_json_float(Output output, const char *shortest, bool is_finite)
{
	if (is_finite)
		put_float_text(output, shortest);
	else if (output.syntax == SYNTAX_CONNECT_HEADER)
		put_raw(output, shortest, (int) strlen(shortest));
	else
		put_cstring(output, shortest);
}

void
put_float(Output output, float4 value)
{
	char text[FLOAT_SHORTEST_DECIMAL_LEN];
	uint32 bits;

	if (output.syntax == SYNTAX_AVRO)
	{
		memcpy(&bits, &value, sizeof(bits));
		put_little_endian(output, bits, sizeof(bits));
		return;
	}
	float_to_shortest_decimal_buf(value, text);
	put_json_float(output, text, isfinite(value));
}

void
put_double(Output output, float8 value)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];
	uint64 bits;

	if (output.syntax == SYNTAX_AVRO)
	{
		memcpy(&bits, &value, sizeof(bits));
		put_little_endian(output, bits, sizeof(bits));
		return;
	}
	double_to_shortest_decimal_buf(value, text);
	put_json_float(output, text, isfinite(value));
}

/* Quotes as COPY does, so that an empty string is not a NULL. */
static void
put_csv_field(Output output, const char *text, int len)
{
	bool quote = len == 0;

	for (int i = 0; i < len && !quote; i++)
		quote = text[i] == ',' || text[i] == '"' || text[i] == '\n' || text[i] == '\r';
	if (!quote)
	{
		put_raw(output, text, len);
		return;
	}

	put_char(output, '"');
	for (int i = 0; i < len; i++)
	{
		if (text[i] == '"')
			put_char(output, '"');
		put_char(output, text[i]);
	}
	put_char(output, '"');
}

void
put_string(Output output, const char *text, int len)
{
	if (output.syntax == SYNTAX_AVRO)
	{
		put_int(output, len);
		put_raw(output, text, len);
	}
	else if (output.syntax == SYNTAX_CSV)
		put_csv_field(output, text, len);
	else
		put_json_string(output, text, len);
}

void
put_word(Output output, const char *text, int len)
{
	char *to = buffer_reserve(output.out, len + 2);

	Assert(len < 64 && output.syntax != SYNTAX_CSV);
	*to++ = (char) (output.syntax == SYNTAX_AVRO ? len * 2 : '"');
	memcpy(to, text, len);
	to += len;
	if (output.syntax != SYNTAX_AVRO)
		*to++ = '"';
	buffer_advance(output.out, to);
}

void
put_base64(Output output, const char *bytes, int len, bool url_safe)
{
	int size = (len + 2) / 3 * 4;
	char *to;

	if (output.syntax == SYNTAX_AVRO)
		put_int(output, size);
	put_punctuation(output, "\"");

	to = buffer_reserve(output.out, size);
	output.out->len += pg_b64_encode((const void *) bytes, len, to, size);
	for (int i = 0; url_safe && i < size; i++)
		if (to[i] == '+' || to[i] == '/')
			to[i] = to[i] == '+' ? '-' : '_';
	put_punctuation(output, "\"");
}

void
put_bytes(Output output, const char *bytes, int len)
{
	if (output.syntax == SYNTAX_AVRO)
		put_string(output, bytes, len);
	else if (output.syntax == SYNTAX_AVRO_DEFAULT)
	{
		put_char(output, '"');
		for (int i = 0; i < len; i++)
			appendStringInfo(output.out, "\\u%04X", (uint8) bytes[i]);
		put_char(output, '"');
	}
	else
		put_base64(output, bytes, len, false);
}

/* In Avro an array is one block of elements, if it has any, and an empty block. */
void
put_array_begin(Output output, int count)
{
	if (output.syntax != SYNTAX_AVRO)
		put_char(output, '[');
	else if (count > 0)
		put_int(output, count);
}

void
put_array_end(Output output)
{
	put_char(output, output.syntax == SYNTAX_AVRO ? 0 : ']');
}

Output
output_create(Syntax syntax)
{
	return (Output){makeStringInfo(), syntax};
}

Fragment
output_finish(Output output)
{
	int len = output.out->len;
	char *data = palloc(len + 1);

	memcpy(data, output.out->data, len);
	data[len] = '\0';
	pfree(output.out->data);
	pfree(output.out);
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
