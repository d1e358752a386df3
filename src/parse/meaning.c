/*
 * meaning.c
 *		The text of decimals, times and the like that are written as bytes or counts.
 */
#include "postgres.h"

#include "common/int.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/varbit.h"

#include "parse/column.h"

/* Enough for the 131072 digits that numeric has before the point, and the 16383 after it. */
#define MAX_DECIMAL_BYTES 61300
#define MAX_DECIMAL_SCALE 16383

#define DIGITS_PER_STEP 9
#define STEP 1000000000

#define UNIX_EPOCH_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)

/* The counts that Debezium writes for the infinities. */
#define INFINITE_DATE (-2147472692)
#define MINUS_INFINITE_DATE (-2147472691)
#define INFINITE_TIMESTAMP INT64CONST(9223372036825200000)
#define MINUS_INFINITE_TIMESTAMP INT64CONST(-9223372036832400000)

#define MAX_BITS (80 * 1024 * 1024)

static void
out_of_range(const char *what)
{
	bad_record(errmsg("%s is out of range", what));
}

/* The magnitude of big-endian two's complement, as big-endian words. */
static uint32 *
magnitude_of(Span bytes, bool negative, int nwords)
{
	uint32 *words = palloc0(nwords * sizeof(uint32));
	int carry = negative;

	for (int i = 0; i < bytes.len; i++)
	{
		int byte = (uint8) bytes.data[bytes.len - 1 - i];

		if (negative)
		{
			byte = (byte ^ 0xFF) + carry;
			carry = byte >> 8;
		}
		words[nwords - 1 - i / 4] |= (uint32) (byte & 0xFF) << (8 * (i % 4));
	}
	return words;
}

/* Uses up the words. Gives no leading zero, so nothing for zero. */
static Span
digits_of(uint32 *words, int nwords)
{
	int room = 10 * nwords + DIGITS_PER_STEP;
	char *end = (char *) palloc(room) + room;
	char *start = end;

	while (nwords > 0)
	{
		uint64 rest = 0;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < nwords; i++)
		{
			rest = rest << 32 | words[i];
			words[i] = (uint32) (rest / STEP);
			rest %= STEP;
		}
		for (int i = 0; i < DIGITS_PER_STEP; i++, rest /= 10)
			*--start = (char) ('0' + rest % 10);
		for (; nwords > 0 && words[0] == 0; nwords--)
			words++;
	}
	while (start < end && *start == '0')
		start++;
	return (Span){start, (int) (end - start)};
}

static void
append_decimal(StringInfo out, Span bytes, int64 scale)
{
	bool negative = bytes.len > 0 && IS_HIGHBIT_SET(bytes.data[0]);
	int nwords = bytes.len / 4 + 1;
	Span digits;
	int whole;

	if (bytes.len > MAX_DECIMAL_BYTES || scale > MAX_DECIMAL_SCALE || scale < -MAX_DECIMAL_SCALE)
		out_of_range("decimal");
	digits = digits_of(magnitude_of(bytes, negative, nwords), nwords);
	whole = digits.len - (int) scale;

	if (negative)
		appendStringInfoChar(out, '-');
	if (whole <= 0)
		appendStringInfoChar(out, '0');
	for (int i = Min(whole, 0); i < Max(digits.len, whole); i++)
	{
		if (i == whole)
			appendStringInfoChar(out, '.');
		appendStringInfoChar(out, i >= 0 && i < digits.len ? digits.data[i] : '0');
	}
}

static void
append_scaled_decimal(StringInfo out, const Value *value)
{
	const Value *unscaled = value_member(value, SPAN("value"));
	int64 scale;

	if (unscaled == NULL || !value_to_int64(value_member(value, SPAN("scale")), &scale))
		bad_record(errmsg("expected a number, or an object with \"scale\" and \"value\""));
	append_decimal(out, value_bytes(unscaled), scale);
}

/* Rounds nanoseconds down. */
static int64
to_microseconds(int64 count, int per_second)
{
	int64 micros;

	if (per_second == NANOSECONDS)
		return count / 1000 - (count % 1000 < 0);
	if (pg_mul_s64_overflow(count, MICROSECONDS / per_second, &micros))
		out_of_range("time");
	return micros;
}

static void
append_date(StringInfo out, int64 days)
{
	char text[MAXDATELEN + 1];
	struct pg_tm tm;

	if (days == INFINITE_DATE || days == MINUS_INFINITE_DATE)
	{
		appendStringInfoString(out, days == INFINITE_DATE ? LATE : EARLY);
		return;
	}
	if (days < -UNIX_EPOCH_JDATE || days >= DATE_END_JULIAN - UNIX_EPOCH_JDATE)
		out_of_range("date");
	j2date((int) days + UNIX_EPOCH_JDATE, &tm.tm_year, &tm.tm_mon, &tm.tm_mday);
	EncodeDateOnly(&tm, USE_ISO_DATES, text);
	appendStringInfoString(out, text);
}

static void
append_time(StringInfo out, int64 micros)
{
	if (micros < 0 || micros > USECS_PER_DAY)
		out_of_range("time");
	appendStringInfoString(out,
						   DatumGetCString(DirectFunctionCall1(time_out, TimeADTGetDatum(micros))));
}

/* With UTC's offset, which a type without a zone passes over. */
static void
append_timestamp(StringInfo out, int64 count, int per_second)
{
	char text[MAXDATELEN + 1];
	bool is_nanos = per_second == NANOSECONDS;
	int64 micros = to_microseconds(count, per_second);
	bool late = is_nanos ? count == PG_INT64_MAX : micros == INFINITE_TIMESTAMP;
	bool early = is_nanos ? count == PG_INT64_MIN : micros == MINUS_INFINITE_TIMESTAMP;
	Timestamp timestamp;
	struct pg_tm tm;
	fsec_t fraction;

	if (late || early)
	{
		appendStringInfoString(out, late ? LATE : EARLY);
		return;
	}
	if (pg_sub_s64_overflow(micros, UNIX_EPOCH_DAYS * USECS_PER_DAY, &timestamp) ||
		!IS_VALID_TIMESTAMP(timestamp) ||
		timestamp2tm(timestamp, NULL, &tm, &fraction, NULL, NULL) != 0)
		out_of_range("timestamp");
	tm.tm_isdst = 0;
	EncodeDateTime(&tm, fraction, true, 0, NULL, USE_ISO_DATES, text);
	appendStringInfoString(out, text);
}

/* In days and a time, which compares equal and reads better than hours alone. */
static void
append_duration(StringInfo out, int64 micros)
{
	appendStringInfo(out, "%+lld days %+lld microseconds", (long long) (micros / USECS_PER_DAY),
					 (long long) (micros % USECS_PER_DAY));
}

static bool
append_count(StringInfo out, const Value *value, const Schema *schema)
{
	int64 count;

	if (value->kind != VALUE_NUMBER)
		return false;
	if (!value_to_int64(value, &count))
		bad_record(errmsg("expected a date or time as a whole number of 64 bits"));
	if (schema->meaning == MEANS_DATE)
		append_date(out, count);
	else if (schema->meaning == MEANS_TIME)
		append_time(out, to_microseconds(count, schema->per_second));
	else if (schema->meaning == MEANS_TIMESTAMP)
		append_timestamp(out, count, schema->per_second);
	else
		append_duration(out, to_microseconds(count, schema->per_second));
	return true;
}

static bool
bit_is_set(Span bytes, int bit)
{
	return bit / BITS_PER_BYTE < bytes.len &&
		   ((uint8) bytes.data[bit / BITS_PER_BYTE] >> (bit % BITS_PER_BYTE) & 1) != 0;
}

/* The rightmost bit comes first, and zeros on the left are left out. */
static void
append_bits(StringInfo out, Span bytes, int32 declared)
{
	int count = bytes.len * BITS_PER_BYTE;

	while (count > 0 && !bit_is_set(bytes, count - 1))
		count--;
	if (declared <= MAX_BITS)
		count = Max(count, declared);
	while (count-- > 0)
		appendStringInfoCharMacro(out, bit_is_set(bytes, count) ? '1' : '0');
}

static void
append_point(StringInfo out, const Value *value)
{
	const char *x = value_member_text(value, SPAN("x"));
	const char *y = value_member_text(value, SPAN("y"));

	if (x == NULL || y == NULL)
		bad_record(errmsg("expected a point, with \"x\" and \"y\""));
	appendStringInfo(out, "(%s,%s)", x, y);
}

/* As PostGIS reads it. */
static bool
append_geometry(StringInfo out, const Value *value)
{
	const Value *wkb = value_member(value, SPAN("wkb"));
	int64 srid;
	Span bytes;

	if (wkb == NULL)
		return false;
	if (value_to_int64(value_member(value, SPAN("srid")), &srid))
		appendStringInfo(out, "SRID=%lld;", (long long) srid);
	bytes = value_bytes(wkb);
	enlargeStringInfo(out, 2 * bytes.len);
	out->len += (int) hex_encode(bytes.data, bytes.len, out->data + out->len);
	out->data[out->len] = '\0';
	return true;
}

bool
append_meaning(StringInfo out, const Value *value, const Schema *schema)
{
	bool holds_bytes = value->kind == VALUE_STRING || value->kind == VALUE_BYTES;
	bool is_object = value->kind == VALUE_OBJECT;

	switch (schema->meaning)
	{
		case MEANS_DECIMAL:
		case MEANS_SCALED_DECIMAL:
			if (is_object)
				append_scaled_decimal(out, value);
			else if (holds_bytes && schema->meaning == MEANS_SCALED_DECIMAL)
				bad_record(
					errmsg("decimal comes without its scale"),
					errhint("Declare the column as numeric(p, s), as the source does, or give "
							"the option \"decimal.handling.mode\"."));
			else if (holds_bytes)
				append_decimal(out, value_bytes(value), schema->scale);
			return is_object || holds_bytes;
		case MEANS_DATE:
		case MEANS_TIME:
		case MEANS_TIMESTAMP:
		case MEANS_DURATION:
			return append_count(out, value, schema);
		case MEANS_BITS:
			if (holds_bytes)
				append_bits(out, value_bytes(value), schema->size);
			return holds_bytes;
		case MEANS_POINT:
			if (is_object)
				append_point(out, value);
			return is_object;
		case MEANS_GEOMETRY:
			return append_geometry(out, value);
		case MEANS_ITSELF:
		case MEANS_JSON_TEXT:
			break;
	}
	return false;
}
