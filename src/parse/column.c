/*
 * column.c
 *		Decoded values to the values of a column.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "parse/column.h"

#define MONEY_SCALE 2

/* What Debezium puts in a uuid[]: the name-based UUID of its default placeholder. */
#define UUID_PLACEHOLDER "b68a35a7-17ad-35b3-af2a-ae46edb4545a"

/* In milliseconds these are the years 1973 and 2255, and in microseconds both are in 1970. */
#define LEAST_LIKELY_MILLISECONDS INT64CONST(100000000000)
#define MOST_LIKELY_MILLISECONDS INT64CONST(9000000000000)

typedef enum Certainty
{
	UNIT_CERTAIN,
	UNIT_DECLARED, /* if the column has the source's precision */
	UNIT_UNKNOWN
} Certainty;

struct ColumnReader
{
	FmgrInfo input;
	Oid input_parameter;
	int32 typmod;
	StringInfoData text; /* of the value being read */

	Oid base_type;
	char category;
	bool is_hstore;
	bool is_never_blank;   /* as text */
	char delimiter;		   /* between values of this type in an array */
	ColumnReader *element; /* of an array */

	const ChangelogOptions *dialect;
	Schema schema; /* as given, or as the dialect implies */
	bool schema_is_implied;
	Certainty unit_certainty;
	bool doubts_points;
	bool strings_hold_json; /* a string for a json column is its text, not a JSON string */
};

static void append_value(StringInfo out, const ColumnReader *reader, const Value *value);

static int
implied_time_unit(Oid type, int32 typmod, TimeMode mode)
{
	bool adapts = mode == TIME_ADAPTIVE || (mode == TIME_ADAPTIVE_MICROSECONDS && type != TIMEOID);

	if (mode == TIME_CONNECT || (adapts && typmod >= 0 && typmod <= 3))
		return MILLISECONDS;
	return mode == TIME_NANOSECONDS ? NANOSECONDS : MICROSECONDS;
}

/* The schema that Debezium would have sent for a column of this type. */
static Schema
implied_schema(Oid type, int32 typmod, const ChangelogOptions *dialect)
{
	bool counts_time = dialect->time_mode != TIME_READABLE;
	int32 packed = typmod - VARHDRSZ;

	if (type == MONEYOID && dialect->decimal_mode == DECIMAL_PRECISE)
		return (Schema){.meaning = MEANS_DECIMAL, .scale = MONEY_SCALE};
	if (type == NUMERICOID && dialect->decimal_mode == DECIMAL_PRECISE)
		return (Schema){.meaning = packed < 0 ? MEANS_SCALED_DECIMAL : MEANS_DECIMAL,
						.scale = Max((packed & 0x3FF) - (packed & 0x400), 0)};
	if (type == DATEOID && counts_time)
		return (Schema){.meaning = MEANS_DATE};
	if ((type == TIMEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID) && counts_time)
		return (Schema){.meaning = type == TIMEOID ? MEANS_TIME : MEANS_TIMESTAMP,
						.per_second = implied_time_unit(type, typmod, dialect->time_mode)};
	if (type == INTERVALOID && dialect->interval_mode == INTERVAL_NUMERIC)
		return (Schema){.meaning = MEANS_DURATION, .per_second = MICROSECONDS};
	if ((type == BITOID || type == VARBITOID) && dialect->has_schemas)
		return (Schema){.meaning = MEANS_BITS, .size = typmod};
	return (Schema){.meaning = type == POINTOID ? MEANS_POINT : MEANS_ITSELF};
}

static bool
is_json_type(Oid type)
{
	return type == JSONOID || type == JSONBOID;
}

static bool
is_never_blank(Oid type, char category)
{
	return type == UUIDOID || category == TYPCATEGORY_NUMERIC || category == TYPCATEGORY_BOOLEAN ||
		   category == TYPCATEGORY_DATETIME || category == TYPCATEGORY_TIMESPAN ||
		   category == TYPCATEGORY_NETWORK;
}

ColumnReader *
column_reader_create(Oid type, int32 typmod, const Schema *schema, const ChangelogOptions *dialect)
{
	ColumnReader *reader = palloc0(sizeof(ColumnReader));
	int32 base_typmod = typmod;
	Oid input;
	Oid ignored;
	int16 len;
	bool by_value;
	char align;

	check_stack_depth();
	getTypeInputInfo(type, &input, &reader->input_parameter);
	fmgr_info(input, &reader->input);
	reader->typmod = typmod;
	initStringInfo(&reader->text);

	reader->base_type = getBaseTypeAndTypmod(type, &base_typmod);
	get_type_category_preferred(reader->base_type, &reader->category, &by_value);
	get_type_io_data(reader->base_type, IOFunc_input, &len, &by_value, &align, &reader->delimiter,
					 &ignored, &input);
	reader->is_hstore = strcmp(get_func_name(input), "hstore_in") == 0;
	reader->is_never_blank = is_never_blank(reader->base_type, reader->category);

	reader->dialect = dialect;
	reader->schema_is_implied = schema == NULL;
	reader->schema = schema ? *schema : implied_schema(reader->base_type, base_typmod, dialect);
	if (strcmp(get_func_name(input), "geometry_in") == 0 ||
		strcmp(get_func_name(input), "geography_in") == 0)
		reader->schema.meaning = MEANS_GEOMETRY;
	if (reader->base_type == INTERVALOID && reader->schema.meaning == MEANS_TIME)
		reader->schema.meaning = MEANS_DURATION;
	reader->strings_hold_json = schema != NULL || dialect->has_schemas;

	if (input == F_ARRAY_IN)
	{
		reader->element =
			column_reader_create(get_element_type(reader->base_type), base_typmod,
								 schema ? schema_not_null(schema->item) : NULL, dialect);
		reader->element->strings_hold_json = true;
	}
	if (reader->base_type == MONEYOID)
		setting_override("lc_monetary", "C");
	return reader;
}

static Meaning
meaning_of_count(Oid type, int per_second)
{
	if (type == INTERVALOID)
		return MEANS_DURATION;
	if (type == TIMEOID || type == TIMETZOID)
		return MEANS_TIME;
	return per_second == PER_DAY ? MEANS_DATE : MEANS_TIMESTAMP;
}

void
column_reader_set_counts(ColumnReader *reader, CountRule rule)
{
	Schema *schema = &reader->schema;
	bool is_time =
		reader->category == TYPCATEGORY_DATETIME || reader->category == TYPCATEGORY_TIMESPAN;

	if (reader->element)
	{
		rule.source_type =
			OidIsValid(rule.source_type) ? get_element_type(rule.source_type) : InvalidOid;
		column_reader_set_counts(reader->element, rule);
	}
	if (!is_time || (!reader->schema_is_implied && schema->meaning != MEANS_ITSELF))
		return;
	if (rule.per_second != 0)
	{
		schema->meaning = meaning_of_count(reader->base_type, rule.per_second);
		schema->per_second = rule.per_second;
		if (rule.per_second == PER_DAY && schema->meaning != MEANS_DATE)
			reader->unit_certainty = UNIT_UNKNOWN;
	}
	else if (schema->meaning == MEANS_ITSELF)
		reader->unit_certainty = reader->base_type == DATEOID ? UNIT_CERTAIN : UNIT_UNKNOWN;
	else if (schema->meaning != MEANS_TIME && schema->meaning != MEANS_TIMESTAMP)
		return;
	else if (rule.source_type == TIMEOID || rule.source_type == TIMESTAMPOID)
		schema->per_second =
			implied_time_unit(rule.source_type, rule.source_typmod, reader->dialect->time_mode);
	else if (rule.writer == WRITER_MYSQL && schema->meaning == MEANS_TIME)
		schema->per_second = MICROSECONDS;
	else if (rule.writer != WRITER_POSTGRESQL)
		reader->unit_certainty = UNIT_UNKNOWN;
	else if (!rule.is_trusted && schema->meaning == MEANS_TIMESTAMP &&
			 reader->dialect->time_mode <= TIME_ADAPTIVE_MICROSECONDS)
		reader->unit_certainty = UNIT_DECLARED;
}

void
column_reader_doubt_points(ColumnReader *reader)
{
	reader->doubts_points = true;
}

/* A column that lacks its source's precision shows by times that would be ordinary in the other
 * unit. */
static void
check_unit(const ColumnReader *reader, const Value *value)
{
	int64 count = 0;

	if (reader->unit_certainty == UNIT_DECLARED && value_to_int64(value, &count) &&
		reader->schema.per_second == MILLISECONDS)
		count /= 1000;
	if (reader->unit_certainty == UNIT_UNKNOWN ||
		(count >= LEAST_LIKELY_MILLISECONDS && count <= MOST_LIKELY_MILLISECONDS))
		bad_record(
			errmsg("a time comes as a number, and its unit is not certain"),
			errhint("Give the option \"time.units\", as \"field:ms\" with s, ms, us, ns or days."));
}

static void
append_span(StringInfo out, Span text)
{
	appendBinaryStringInfo(out, text.data, text.len);
}

/* As an element of an array, or a key or value of an hstore. */
static void
append_quoted(StringInfo out, Span text)
{
	appendStringInfoChar(out, '"');
	for (int i = 0; i < text.len; i++)
	{
		if (text.data[i] == '"' || text.data[i] == '\\')
			appendStringInfoCharMacro(out, '\\');
		appendStringInfoCharMacro(out, text.data[i]);
	}
	appendStringInfoChar(out, '"');
}

static void
append_array(StringInfo out, const ColumnReader *element, const Value *array)
{
	StringInfoData text;

	check_stack_depth();
	initStringInfo(&text);
	appendStringInfoChar(out, '{');
	foreach_member (item, array)
	{
		CHECK_FOR_INTERRUPTS();
		if (item != array->first)
			appendStringInfoChar(out, element->delimiter);
		if (item->kind == VALUE_NULL)
			appendStringInfoString(out, "NULL");
		else if (item->kind == VALUE_ARRAY && element->element == NULL)
			append_array(out, element, item);
		else
		{
			resetStringInfo(&text);
			append_value(&text, element, item);
			append_quoted(out, (Span){text.data, text.len});
		}
	}
	appendStringInfoChar(out, '}');
	pfree(text.data);
}

/* Debezium writes an hstore as a map, or as the JSON text of one. */
static bool
append_hstore(StringInfo out, const Value *value)
{
	if (value->kind == VALUE_STRING)
		value = json_read(value_text(value), true);
	if (!value_is(value, VALUE_OBJECT))
		return false;
	foreach_member (pair, value)
	{
		if (pair != value->first)
			appendStringInfoChar(out, ',');
		append_quoted(out, pair->name);
		appendStringInfoString(out, "=>");
		if (pair->kind == VALUE_NULL)
			appendStringInfoString(out, "NULL");
		else
			append_quoted(out, pair->kind == VALUE_BYTES ? text_from_utf8(pair->text) :
														   value_text(pair));
	}
	return true;
}

static Span
from_url_safe_base64(Span text)
{
	char *plain = span_to_cstring(text);

	for (int i = 0; i < text.len; i++)
		plain[i] = (char) (plain[i] == '-' ? '+' : plain[i] == '_' ? '/' : plain[i]);
	return value_bytes(&(Value){.kind = VALUE_STRING, .text = {plain, text.len}});
}

static void
append_bytea(StringInfo out, const ColumnReader *reader, const Value *value)
{
	bool is_string = value->kind == VALUE_STRING && reader->schema.kind != SCHEMA_BYTES;
	Span text = value_text(value);
	Span bytes;

	if (is_string && text.len > 0 && text.data[0] == '\\')
	{
		append_span(out, text);
		return;
	}
	appendStringInfoString(out, "\\x");
	if (is_string && reader->dialect->binary_mode == BINARY_HEX)
	{
		append_span(out, text);
		return;
	}
	bytes = is_string && reader->dialect->binary_mode == BINARY_BASE64_URL_SAFE ?
				from_url_safe_base64(text) :
				value_bytes(value);
	enlargeStringInfo(out, 2 * bytes.len);
	out->len += (int) hex_encode(bytes.data, bytes.len, out->data + out->len);
	out->data[out->len] = '\0';
}

static int
leading_digits(const char *text)
{
	return (int) strspn(text, "0123456789");
}

/* Which of 01/02 is the month is not ours to guess. */
static bool
is_ambiguous_date(const char *text)
{
	const char *number = text + strcspn(text, "0123456789");
	const char *lower = asc_tolower(text, strlen(text));
	int digits = leading_digits(number);

	for (int i = 0; i < MONTHS_PER_YEAR; i++)
	{
		if (strstr(lower, asc_tolower(months[i], strlen(months[i]))))
			return false;
	}
	return digits == 1 || digits == 2 || (digits == 6 && number[digits] != '-');
}

/* Java gives years a sign, and has a year 0. */
static void
append_calendar_text(StringInfo out, Span span)
{
	const char *text = span_to_cstring(span);
	const char *year = text + strspn(text, " ");
	bool has_sign = *year == '+' || *year == '-';
	int digits = leading_digits(year + has_sign);
	const char *rest = year + has_sign + digits;

	if (is_ambiguous_date(text))
		bad_record(errmsg("date does not start with its year, so its day and month are ambiguous"),
				   errhint("Write it as in ISO 8601, such as 2024-02-01."));

	if (digits < 4 || digits > 7 || *rest != '-')
		appendStringInfoString(out, text);
	else if (strtol(year, NULL, 10) <= 0)
		appendStringInfo(out, "%04ld%s BC", 1 - strtol(year, NULL, 10), rest);
	else
		appendStringInfoString(out, year + has_sign);
}

static bool
is_usual_calendar_text(Span text)
{
	return text.len > 4 && text.data[4] == '-' && text.data[0] >= '1' && text.data[0] <= '9' &&
		   isdigit((unsigned char) text.data[1]) && isdigit((unsigned char) text.data[2]);
}

/* Spreadsheets and data frames write whole numbers as 3.0. */
static Span
without_zero_fraction(Span text, bool doubts_points)
{
	const char *point = memchr(text.data, '.', text.len);
	const char *end = text.data + text.len;

	for (const char *place = point ? point + 1 : end; place < end; place++)
	{
		if (*place != '0' && *place != ' ')
			return text;
	}
	if (doubts_points && point && strspn(pnstrdup(point + 1, end - point - 1), "0") == 3)
		bad_record(errmsg("a number has three zeros after a point, which may part its thousands"),
				   errhint("Write whole numbers without a point."));
	return point ? (Span){text.data, (int) (point - text.data)} : text;
}

static void
append_scalar(StringInfo out, const ColumnReader *reader, const Value *value)
{
	Span text = value_text(value);
	Oid type = reader->base_type;

	if (type == INT2OID || type == INT4OID || type == INT8OID)
		text = without_zero_fraction(text, reader->doubts_points);
	else if (reader->category == TYPCATEGORY_BITSTRING && value->kind == VALUE_BOOLEAN)
		text = text.data[0] == 't' ? SPAN("1") : SPAN("0");
	else if (reader->category == TYPCATEGORY_NUMERIC &&
			 span_equals(text, SPAN("POSITIVE_INFINITY")))
		text = SPAN("Infinity");
	else if (reader->category == TYPCATEGORY_NUMERIC &&
			 span_equals(text, SPAN("NEGATIVE_INFINITY")))
		text = SPAN("-Infinity");

	if ((type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID) &&
		!is_usual_calendar_text(text))
		append_calendar_text(out, text);
	else
		append_span(out, text);
}

/* What base64 cannot be is a number as text, whatever the topic was said to hold. */
static bool
is_plain_number(const Value *value)
{
	Span text = value_text(value);

	return value->kind == VALUE_STRING &&
		   (text.len % 4 != 0 || memchr(text.data, '.', text.len) || text.data[0] == '-');
}

static bool
takes_meaning(const ColumnReader *reader, const Value *value)
{
	Meaning meaning = reader->schema.meaning;

	if (meaning == MEANS_ITSELF)
		return false;
	if (meaning == MEANS_DECIMAL || meaning == MEANS_SCALED_DECIMAL)
		return !reader->schema_is_implied || !is_plain_number(value);

	/* A column may be meant to hold a time as the count that it came as. */
	return reader->category != TYPCATEGORY_NUMERIC;
}

static void
append_value(StringInfo out, const ColumnReader *reader, const Value *value)
{
	if (unlikely(reader->unit_certainty != UNIT_CERTAIN) && value->kind == VALUE_NUMBER)
		check_unit(reader, value);

	if (is_json_type(reader->base_type))
	{
		if (value->kind == VALUE_STRING && (reader->strings_hold_json || !value->is_json))
			append_span(out, value_text(value));
		else
			value_append_json(out, value);
	}
	else if (reader->base_type == BYTEAOID)
		append_bytea(out, reader, value);
	else if (reader->element && value->kind == VALUE_ARRAY)
		append_array(out, reader->element, value);
	else if ((reader->is_hstore && append_hstore(out, value)) ||
			 (takes_meaning(reader, value) && append_meaning(out, value, &reader->schema)))
		return;
	else if (value->kind == VALUE_ARRAY || value->kind == VALUE_OBJECT)
		value_append_json(out, value);
	else if (value->kind == VALUE_BYTES ||
			 (value->kind == VALUE_STRING && reader->schema.kind == SCHEMA_BYTES))
		append_span(out, text_from_utf8(value_bytes(value))); /* a type unknown to Debezium */
	else
		append_scalar(out, reader, value);
}

/* As a writer sends a missing value that quotes every field, or puts a space after each comma. */
static bool
is_blank_for_null(const ColumnReader *reader, const Value *value)
{
	Span text;

	if (value->kind != VALUE_STRING || !reader->is_never_blank)
		return false;
	text = value_text(value);
	while (text.len > 0 && text.data[text.len - 1] == ' ')
		text.len--;
	return text.len == 0;
}

char *
column_text(ColumnReader *reader, const Value *value, bool json_null)
{
	if (value->kind == VALUE_NULL ? !(json_null && is_json_type(reader->base_type)) :
									is_blank_for_null(reader, value))
		return NULL;
	resetStringInfo(&reader->text);
	append_value(&reader->text, reader, value);
	return reader->text.data;
}

Datum
column_input(ColumnReader *reader, char *text)
{
	return InputFunctionCall(&reader->input, text, reader->input_parameter, reader->typmod);
}

/* The placeholder as text, as bytes, or as the JSON text of an hstore. */
static bool
is_scalar_placeholder(const Value *value, Span placeholder)
{
	StringInfoData other;
	Span text;

	/* Nearly all values are ruled out by their length. */
	if ((value->kind != VALUE_STRING && value->kind != VALUE_BYTES) ||
		value->text.len < placeholder.len || value->text.len > 8 * placeholder.len + 32)
		return false;
	text = value_text(value);
	if (span_equals(text, placeholder))
		return true;

	initStringInfo(&other);
	value_append_json(&other, &(Value){.kind = VALUE_BYTES, .text = placeholder});
	if (span_equals(text, (Span){other.data + 1, other.len - 2}))
		return true;
	resetStringInfo(&other);
	appendStringInfo(&other, "{\"%s\":\"%s\"}", placeholder.data, placeholder.data);
	return span_equals(text, (Span){other.data, other.len});
}

/* An array of integers has an element for each byte. */
static bool
spells_placeholder(const Value *array, Span placeholder)
{
	int count = 0;
	int64 byte;

	foreach_member (item, array)
	{
		if (count == placeholder.len || !value_to_int64(item, &byte) ||
			byte != (int8) placeholder.data[count++])
			return false;
	}
	return count == placeholder.len;
}

bool
value_is_placeholder(const Value *value, const char *placeholder)
{
	const Value *only = value->first;

	if (value->kind == VALUE_ARRAY && spells_placeholder(value, span_of(placeholder)))
		return true;
	if (only == NULL || only->next != NULL)
		return is_scalar_placeholder(value, span_of(placeholder));
	return is_scalar_placeholder(only, span_of(placeholder)) ||
		   (only->kind == VALUE_STRING && span_equals(value_text(only), SPAN(UUID_PLACEHOLDER)));
}
