/*
 * codec_time.c
 *		Dates, times, timestamps and intervals.
 */
#include "postgres.h"

#include "common/int.h"
#include "miscadmin.h"
#include "utils/date.h"
#include "utils/datetime.h"

#include "encode/codec.h"

#define UNIX_EPOCH_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)

/* Units of time, as digits after the point of a second. */
#define MILLIS 3
#define MICROS 6
#define NANOS 9

/* The numbers by which Debezium's consumers know the infinities. */
#define INFINITE_DATE (-2147472692)
#define MINUS_INFINITE_DATE (-2147472691)
#define INFINITE_TIMESTAMP INT64CONST(9223372036825200000)
#define MINUS_INFINITE_TIMESTAMP INT64CONST(-9223372036832400000)

/* A twelfth of 365.25 days. */
#define USECS_PER_AVERAGE_MONTH (USECS_PER_DAY * 1461 / 48)

/* How a text ends, and how it counts years. */
typedef struct TimeStyle
{
	bool utc_suffix;
	bool signed_years; /* as in ISO 8601, instead of "BC" */
} TimeStyle;

static const TimeStyle readable_local = {false, false};
static const TimeStyle readable_utc = {true, false};
static const TimeStyle java_utc = {true, true};

static int64
floor_divide(int64 value, int64 divisor)
{
	return value / divisor - (value % divisor < 0);
}

/* Writes a day counted from 2000. */
static char *
write_date(char *to, int days, const TimeStyle *style, bool *is_bc)
{
	int year;
	int month;
	int day;

	j2date(days + POSTGRES_EPOCH_JDATE, &year, &month, &day);
	*is_bc = year <= 0 && !style->signed_years;
	if (*is_bc)
		year = 1 - year;
	else if (style->signed_years && (year < 0 || year > 9999))
		*to++ = year < 0 ? '-' : '+';

	to = year > 9999 ? write_uint(to, year) : write_digits(to, abs(year), 4);
	*to++ = '-';
	to = write_digits(to, month, 2);
	*to++ = '-';
	return write_digits(to, day, 2);
}

static char *
write_fraction(char *to, uint32 micros, int scale)
{
	if (scale == 0 || (scale < 0 && micros == 0))
		return to;
	*to++ = '.';
	write_digits(to, micros, MICROS);
	if (scale > 0)
		return to + scale;
	for (to += MICROS; to[-1] == '0';)
		to--;
	return to;
}

static char *
write_clock(char *to, int64 micros, int scale)
{
	uint32 seconds = (uint32) (micros / USECS_PER_SEC);

	to = write_digits(to, seconds / SECS_PER_HOUR, 2);
	*to++ = ':';
	to = write_digits(to, seconds / SECS_PER_MINUTE % MINS_PER_HOUR, 2);
	*to++ = ':';
	to = write_digits(to, seconds % SECS_PER_MINUTE, 2);
	return write_fraction(to, (uint32) (micros % USECS_PER_SEC), scale);
}

/* "text" has room for the suffixes. */
static void
put_time_text(Output output, char *text, char *end, const TimeStyle *style, bool is_bc)
{
	if (style->utc_suffix)
		*end++ = 'Z';
	if (is_bc)
		end += strlcpy(end, " BC", sizeof(" BC"));
	put_word(output, text, (int) (end - text));
}

static void
write_date_text(Codec *codec, Datum value, Output output)
{
	DateADT date = DatumGetDateADT(value);
	char text[MAXDATELEN];
	char *end;
	bool is_bc;

	if (DATE_NOT_FINITE(date))
	{
		put_cstring(output, DATE_IS_NOEND(date) ? LATE : EARLY);
		return;
	}
	end = write_date(text, date, codec->state, &is_bc);
	put_time_text(output, text, end, codec->state, is_bc);
}

static void
write_time_text(Codec *codec, Datum value, Output output)
{
	char text[MAXDATELEN];

	put_time_text(output, text, write_clock(text, DatumGetTimeADT(value), -1), codec->state, false);
}

static void
write_timetz_utc(Codec *codec, Datum value, Output output)
{
	const TimeTzADT *time = DatumGetTimeTzADTP(value);
	int64 micros = time->time + time->zone * USECS_PER_SEC;

	write_time_text(codec, TimeADTGetDatum((micros + USECS_PER_DAY) % USECS_PER_DAY), output);
}

static void
write_timetz_readable(Codec *codec, Datum value, Output output)
{
	TimeTzADT *time = DatumGetTimeTzADTP(value);
	char text[MAXDATELEN + 1];
	struct pg_tm tm;
	fsec_t fraction;
	int zone;

	timetz2tm(time, &tm, &fraction, &zone);
	EncodeTimeOnly(&tm, fraction, true, zone, USE_XSD_DATES, text);
	put_cstring(output, text);
}

static void
write_timestamp_text(Codec *codec, Datum value, Output output)
{
	Timestamp timestamp = DatumGetTimestamp(value);
	int64 days = floor_divide(timestamp, USECS_PER_DAY);
	char text[MAXDATELEN];
	char *end;
	bool is_bc;

	if (TIMESTAMP_NOT_FINITE(timestamp))
	{
		put_cstring(output, TIMESTAMP_IS_NOEND(timestamp) ? LATE : EARLY);
		return;
	}
	end = write_date(text, (int) days, codec->state, &is_bc);
	*end++ = 'T';
	end = write_clock(end, timestamp - days * USECS_PER_DAY, codec->scale);
	put_time_text(output, text, end, codec->state, is_bc);
}

static void
write_date_number(Codec *codec, Datum value, Output output)
{
	DateADT date = DatumGetDateADT(value);

	if (DATE_NOT_FINITE(date))
		put_int(output, DATE_IS_NOEND(date) ? INFINITE_DATE : MINUS_INFINITE_DATE);
	else
		put_int(output, (int64) date + UNIX_EPOCH_DAYS);
}

static void
write_time_number(Codec *codec, Datum value, Output output)
{
	int64 micros = DatumGetTimeADT(value);

	if (codec->scale == MILLIS)
		put_int(output, micros / 1000);
	else
		put_int(output, codec->scale == NANOS ? micros * 1000 : micros);
}

static int64
infinite_timestamp(bool is_late, int scale)
{
	int64 micros = is_late ? INFINITE_TIMESTAMP : MINUS_INFINITE_TIMESTAMP;

	if (scale == NANOS)
		return is_late ? PG_INT64_MAX : PG_INT64_MIN;
	return scale == MILLIS ? micros / 1000 : micros;
}

static void
write_timestamp_number(Codec *codec, Datum value, Output output)
{
	const int64 epoch = UNIX_EPOCH_DAYS * USECS_PER_DAY;
	Timestamp timestamp = DatumGetTimestamp(value);
	int64 number = 0;

	if (TIMESTAMP_NOT_FINITE(timestamp))
		number = infinite_timestamp(TIMESTAMP_IS_NOEND(timestamp), codec->scale);
	else if (codec->scale == MILLIS)
		number = floor_divide(timestamp, 1000) + epoch / 1000;
	else if (pg_add_s64_overflow(timestamp, epoch, &number) ||
			 (codec->scale == NANOS && pg_mul_s64_overflow(number, 1000, &number)))
		codec_refuse(codec, "a timestamp beyond 64 bits", "time.precision.mode", "isostring");
	put_int(output, number);
}

/* From PostgreSQL 17, all fields at one extreme stand for an infinity. */
static bool
put_infinite_interval(Codec *codec, Datum value, Output output)
{
	const Interval *interval = DatumGetIntervalP(value);
	const char *text;
	int len;

	if (interval->month != PG_INT32_MAX && interval->month != PG_INT32_MIN)
		return false;
	text = codec_text(codec, value, &len);
	if (strcmp(text, LATE) != 0 && strcmp(text, EARLY) != 0)
		return false;
	put_string(output, text, len);
	return true;
}

static void
write_interval_readable(Codec *codec, Datum value, Output output)
{
	char text[MAXDATELEN + 1];
	struct pg_itm parts;

	if (put_infinite_interval(codec, value, output))
		return;
	interval2itm(*DatumGetIntervalP(value), &parts);
	EncodeInterval(&parts, INTSTYLE_ISO_8601, text);
	put_cstring(output, text);
}

/* Debezium names every part, also those that are zero. */
static void
write_interval_string(Codec *codec, Datum value, Output output)
{
	char text[MAXDATELEN + 1];
	struct pg_itm parts;
	char *to = text;

	if (put_infinite_interval(codec, value, output))
		return;
	interval2itm(*DatumGetIntervalP(value), &parts);
	to += snprintf(text, sizeof(text), "P%dY%dM%dDT%lldH%dM%s%d", parts.tm_year, parts.tm_mon,
				   parts.tm_mday, (long long) parts.tm_hour, parts.tm_min,
				   parts.tm_sec < 0 || parts.tm_usec < 0 ? "-" : "", abs(parts.tm_sec));
	to = write_fraction(to, abs(parts.tm_usec), -1);
	*to++ = 'S';
	put_string(output, text, (int) (to - text));
}

static void
write_interval_number(Codec *codec, Datum value, Output output)
{
	const Interval *interval = DatumGetIntervalP(value);
	int64 months;
	int64 days;
	int64 micros = 0;

	if (pg_mul_s64_overflow(interval->month, USECS_PER_AVERAGE_MONTH, &months) ||
		pg_mul_s64_overflow(interval->day, USECS_PER_DAY, &days) ||
		pg_add_s64_overflow(months, days, &micros) ||
		pg_add_s64_overflow(micros, interval->time, &micros))
		codec_refuse(codec, "an interval beyond 64 bits", "interval.handling.mode", "string");
	put_int(output, micros);
}

static void
use_text(Codec *codec, CodecWrite write, const TimeStyle *style, const char *name)
{
	codec_set(codec, write, style == &java_utc ? "iso" : "readable",
			  schema_named(CONNECT_STRING, name, 1));
	codec->state = unconstify(TimeStyle *, style);
}

static void
use_number(Codec *codec, CodecWrite write, ConnectType type, const char *name)
{
	codec_set(codec, write, "count", schema_named(type, name, 1));
}

/* The unit in which a mode counts this time or timestamp. */
static int
unit_of(const Codec *codec, TimeMode mode)
{
	bool adapts =
		mode == TIME_ADAPTIVE || (mode == TIME_ADAPTIVE_MICROSECONDS && codec->type != TIMEOID);

	if (mode == TIME_CONNECT || (adapts && codec->typmod >= 0 && codec->typmod <= MILLIS))
		return MILLIS;
	return mode == TIME_NANOSECONDS ? NANOS : MICROS;
}

static const char *
counted_name(const char *noun, TimeMode mode, int unit)
{
	if (mode == TIME_CONNECT)
		return psprintf(CONNECT_TYPE("%s"), noun);
	return psprintf(DEBEZIUM_TIME("%s%s"),
					unit == NANOS  ? "Nano" :
					unit == MICROS ? "Micro" :
									 "",
					noun);
}

static void
use_date(Codec *codec, TimeMode mode)
{
	if (mode == TIME_READABLE || mode == TIME_ISOSTRING)
		use_text(codec, write_date_text, mode == TIME_READABLE ? &readable_local : &java_utc,
				 DEBEZIUM_TIME("IsoDate"));
	else
		use_number(codec, write_date_number, CONNECT_INT32, counted_name("Date", mode, 0));
}

static void
use_time_or_timestamp(Codec *codec, TimeMode mode)
{
	bool is_time = codec->type == TIMEOID;

	if (mode == TIME_READABLE || mode == TIME_ISOSTRING)
	{
		use_text(codec, is_time ? write_time_text : write_timestamp_text,
				 mode == TIME_READABLE ? &readable_local : &java_utc,
				 is_time ? DEBEZIUM_TIME("IsoTime") : DEBEZIUM_TIME("IsoTimestamp"));
		return;
	}
	codec->scale = unit_of(codec, mode);
	use_number(codec, is_time ? write_time_number : write_timestamp_number,
			   is_time && codec->scale == MILLIS ? CONNECT_INT32 : CONNECT_INT64,
			   counted_name(is_time ? "Time" : "Timestamp", mode, codec->scale));
}

static void
use_interval(Codec *codec, IntervalMode mode)
{
	if (mode == INTERVAL_NUMERIC)
		use_number(codec, write_interval_number, CONNECT_INT64, DEBEZIUM_TIME("MicroDuration"));
	else if (mode == INTERVAL_STRING)
		use_text(codec, write_interval_string, &java_utc, DEBEZIUM_TIME("Interval"));
	else
		use_text(codec, write_interval_readable, &readable_local, DEBEZIUM_TIME("Interval"));
}

bool
codec_for_time(Codec *codec, const ChangelogOptions *options)
{
	/* No mode changes the types that have a zone. */
	bool readable = !options->has_schemas;

	switch (codec->type)
	{
		case DATEOID:
			use_date(codec, options->time_mode);
			return true;
		case TIMEOID:
		case TIMESTAMPOID:
			use_time_or_timestamp(codec, options->time_mode);
			return true;
		case TIMETZOID:
			use_text(codec, readable ? write_timetz_readable : write_timetz_utc, &java_utc,
					 DEBEZIUM_TIME("ZonedTime"));
			return true;
		case TIMESTAMPTZOID:
			use_text(codec, write_timestamp_text, readable ? &readable_utc : &java_utc,
					 DEBEZIUM_TIME("ZonedTimestamp"));
			if (!readable)
				codec->scale = codec->typmod < 0 ? MICROS : codec->typmod;
			return true;
		case INTERVALOID:
			use_interval(codec, options->interval_mode);
			return true;
		default:
			return false;
	}
}
