/*
 * options.c
 *		A consumer's format and options, parsed.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/pattern.h"
#include "catalog/names.h"
#include "consume/options.h"
#include "encode/encoder.h"
#include "format/option_reader.h"

/* Those of a changelog's options that say what it writes. */
static const char *const dialect_options[] = {
	"decimal.handling.mode", "time.precision.mode",			  "interval.handling.mode",
	"binary.handling.mode",	 "unavailable.value.placeholder", "skipped.operations"};

static void
refuse_value(const Setting *setting, const char *wanted)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value \"%s\" for \"%s\"", abbreviated(setting->value), setting->name),
			errhint("Use %s.", wanted));
}

static char
parse_separator(const Setting *setting)
{
	if (strcmp(setting->value, "\\t") == 0 || pg_strcasecmp(setting->value, "tab") == 0)
		return '\t';
	if (strlen(setting->value) != 1 || IS_HIGHBIT_SET(setting->value[0]) ||
		strchr("\"\r\n", setting->value[0]))
		refuse_value(setting, "one ASCII character other than a quote or a line break");
	return setting->value[0];
}

static HeaderRule
parse_header(const Setting *setting)
{
	bool present = false;

	if (!parse_bool(setting->value, &present))
		refuse_value(setting, "true or false");
	return present ? HEADER_FIRST : HEADER_NONE;
}

static char *
parse_column(const Setting *setting)
{
	if (setting->value[0] == '\0' || strlen(setting->value) >= NAMEDATALEN)
		refuse_value(setting, "the name of a column");
	return setting->value;
}

static bool
is_dialect_option(const char *name)
{
	for (size_t i = 0; i < lengthof(dialect_options); i++)
	{
		if (strcmp(name, dialect_options[i]) == 0)
			return true;
	}
	return false;
}

/* From "column:unit, column:unit". */
static List *
parse_time_units(const Setting *setting)
{
	static const int per_second[] = {1, MILLISECONDS, MICROSECONDS, NANOSECONDS, PER_DAY};
	List *units = NIL;
	ListCell *cell;

	foreach (cell, split_trimmed(setting->value, ','))
	{
		List *parts = split_trimmed(lfirst(cell), ':');
		FieldUnit *unit = palloc(sizeof(FieldUnit));

		if (list_length(parts) != 2)
			refuse_value(setting, "field:unit, with commas between several");
		unit->field = linitial(parts);
		unit->per_second = per_second[parse_choice(
			(&(Setting){setting->name, lsecond(parts), false}), "s", "ms", "us", "ns", "days")];
		units = lappend(units, unit);
	}
	return units;
}

static void
read_option(ConsumeOptions *options, const Setting *setting)
{
	bool for_delimited = pattern_matches("separator|header", setting->name);

	if (!for_delimited &&
		!pattern_matches("(op|timestamp)\\.column|triggers|time\\.units", setting->name) &&
		!is_dialect_option(setting->name))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown option \"%s\"", abbreviated(setting->name)),
			errhint(
				"The options are separator, header, op.column, timestamp.column, triggers, time.units, "
				"unavailable.value.placeholder, skipped.operations, and Debezium's modes for decimals, times, "
				"intervals and binary values."));
	if (setting->is_null)
		return;
	if (setting->value == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for \"%s\"", setting->name),
				errhint("Use a string or a boolean."));
	if (for_delimited && options->format != DECODE_DELIMITED)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"%s\" applies only to delimited records", setting->name),
				errhint("Pass format => 'delimited', or leave it out."));

	if (strcmp(setting->name, "separator") == 0)
		options->separator = parse_separator(setting);
	else if (strcmp(setting->name, "header") == 0)
		options->header = parse_header(setting);
	else if (strcmp(setting->name, "op.column") == 0)
		options->op_column = parse_column(setting);
	else if (strcmp(setting->name, "timestamp.column") == 0)
		options->timestamp_column = parse_column(setting);
	else if (strcmp(setting->name, "triggers") == 0)
		options->as_replica = parse_choice(setting, "origin", "replica");
	else if (strcmp(setting->name, "time.units") == 0)
		options->time_units = parse_time_units(setting);
	options->knows_time_mode |= strcmp(setting->name, "time.precision.mode") == 0;
}

static void
push_string(JsonbParseState **state, JsonbIteratorToken token, char *text)
{
	JsonbValue value = {.type = jbvString, .val.string = {(int) strlen(text), text}};

	(void) pushJsonbValue(state, token, &value);
}

/* Of two settings with one name, the later holds. */
static const ChangelogOptions *
make_dialect(const char *format, const List *settings)
{
	Changelog changelog = {.format = pstrdup(format)};
	JsonbParseState *state = NULL;
	ListCell *cell;

	(void) pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	foreach (cell, settings)
	{
		const Setting *setting = lfirst(cell);

		if (setting->value == NULL || !is_dialect_option(setting->name))
			continue;
		push_string(&state, WJB_KEY, setting->name);
		push_string(&state, WJB_VALUE, setting->value);
	}
	changelog.options = JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
	return changelog_options(&changelog);
}

ConsumeOptions *
consume_options(const Consumer *consumer, const Changelog *changelog)
{
	ConsumeOptions *options = palloc0(sizeof(ConsumeOptions));
	const ChangelogOptions *written = changelog ? changelog_options(changelog) : NULL;
	List *settings = settings_of_object(consumer->options, "options");
	ListCell *cell;

	options->format = decode_format_by_name(consumer->format);
	if (consumer->format == NULL && written && written->format == RECORD_FORMAT_DELIMITED)
		options->format = DECODE_DELIMITED;
	options->separator = ',';
	options->header = written ? HEADER_NONE : HEADER_DETECT;
	options->op_column = consumer->stream_table ? "op" : NULL;
	options->plain = written ? !written->has_envelope :
							   options->format == DECODE_DELIMITED || consumer->key_columns != NIL;
	foreach (cell, settings)
		read_option(options, lfirst(cell));

	if (changelog)
		settings = list_concat(settings_of_object(changelog->options, "options"), settings);
	options->readable = make_dialect("json", settings);
	options->debezium = make_dialect("debezium", settings);
	if (written ? written->has_schemas : options->format == DECODE_DEBEZIUM)
		options->readable = options->debezium;
	else if (written)
		options->debezium = options->readable;
	options->awaits_halves = !consumer->stream_table && consumer->partitions == NIL &&
							 !operation_is_skipped(options->debezium, 'c') &&
							 !operation_is_skipped(options->debezium, 'd');
	return options;
}

int32
record_table_version(const Record *record)
{
	Value header = {.kind = VALUE_STRING};
	int64 version;

	if (record->table_version != 0)
		return record->table_version;
	header.text = record_header(record, SPAN(VERSION_HEADER));
	return value_to_int64(&header, &version) && version > 0 && version <= PG_INT32_MAX ?
			   (int32) version :
			   0;
}

const ChangelogOptions *
dialect_of(const ConsumeOptions *options, const Event *event)
{
	const Value *version;

	if (options->readable == options->debezium || event->value.schema || event->key.schema)
		return options->debezium;
	version = value_member(event->source, SPAN("version"));
	return value_is(version, VALUE_STRING) &&
				   !span_equals(value_text(version), SPAN(JSON_SOURCE_VERSION)) ?
			   options->debezium :
			   options->readable;
}

TimeWriter
time_writer_of(const ConsumeOptions *options, const Event *event)
{
	const Value *connector = value_member(event->source, SPAN("connector"));
	Span name = value_is(connector, VALUE_STRING) ? value_text(connector) : SPAN("postgresql");

	if (options->knows_time_mode || span_equals(name, SPAN("postgresql")))
		return WRITER_POSTGRESQL;
	return span_equals(name, SPAN("mysql")) || span_equals(name, SPAN("mariadb")) ? WRITER_MYSQL :
																					WRITER_UNKNOWN;
}
