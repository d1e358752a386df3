/*
 * options.c
 *		Parsing a changelog's format and options.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/varlena.h"

#include "format/options.h"

#define MAX_PLACEHOLDER_BYTES 255
#define MAX_MONEY_DIGITS 18

/* Sets of formats. */
#define ONLY(format) (1 << RECORD_FORMAT_##format)
#define WITH_SCHEMAS (ONLY(DEBEZIUM) | ONLY(AVRO))
#define TYPED (ONLY(JSON) | WITH_SCHEMAS)
#define ALL_FORMATS (TYPED | ONLY(DELIMITED))

/* The place of a setting's value among the words, which follow the order of their enum. */
#define parse_choice(setting, ...) choose(setting, (const char *const[]){__VA_ARGS__, NULL})

/* Hands out the given options by name, and learns which names exist. */
typedef struct OptionReader
{
	const char *format_name;
	RecordFormat format;
	List *unread;
	StringInfoData known;
} OptionReader;

char *
scalar_text(const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvString:
			return pnstrdup(value->val.string.val, value->val.string.len);
		case jbvBool:
			return pstrdup(value->val.boolean ? "true" : "false");
		case jbvNumeric:
			return numeric_normalize(value->val.numeric);
		default:
			return NULL;
	}
}

List *
settings_of_object(Jsonb *object, const char *argument)
{
	List *settings = NIL;
	JsonbIterator *iterator;
	JsonbValue item;

	if (object == NULL)
		return NIL;
	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a JSON object", argument),
				errhint("Write it as {\"name\": \"value\"}."));

	iterator = JsonbIteratorInit(&object->root);
	JsonbIteratorNext(&iterator, &item, true);
	while (JsonbIteratorNext(&iterator, &item, true) == WJB_KEY)
	{
		Setting *setting = palloc(sizeof(Setting));

		setting->name = scalar_text(&item);
		JsonbIteratorNext(&iterator, &item, true);
		setting->value = scalar_text(&item);
		setting->is_null = item.type == jbvNull;
		settings = lappend(settings, setting);
	}
	return settings;
}

static void
refuse_value(const Setting *setting, const char *wanted)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value \"%s\" for \"%s\"", setting->value, setting->name),
			errhint("Use %s.", wanted));
}

static int
choose(const Setting *setting, const char *const *words)
{
	StringInfoData wanted;

	initStringInfo(&wanted);
	for (int i = 0; words[i]; i++)
	{
		if (pg_strcasecmp(setting->value, words[i]) == 0)
			return i;
		appendStringInfo(&wanted, "%s%s", i == 0 ? "one of " : ", ", words[i]);
	}
	refuse_value(setting, wanted.data);
	return 0;
}

/* The option if it is given, else NULL. */
static const Setting *
take(OptionReader *reader, const char *name, int formats)
{
	bool applies = (formats & (1 << reader->format)) != 0;
	ListCell *cell;

	if (applies)
		appendStringInfo(&reader->known, "%s%s", reader->known.len > 0 ? ", " : "", name);
	foreach (cell, reader->unread)
	{
		const Setting *setting = lfirst(cell);

		if (strcmp(setting->name, name) != 0)
			continue;
		reader->unread = foreach_delete_current(reader->unread, cell);
		if (setting->is_null)
			return NULL;
		if (!applies)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"%s\" does not apply to format \"%s\"", name, reader->format_name),
				errhint("Leave it out, or choose another format."));
		if (setting->value == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("option \"%s\" takes a string, a number or a boolean", name));
		return setting;
	}
	return NULL;
}

static bool
take_bool(OptionReader *reader, const char *name, int formats, bool fallback)
{
	const Setting *setting = take(reader, name, formats);
	bool value = fallback;

	if (setting && !parse_bool(setting->value, &value))
		refuse_value(setting, "true or false");
	return value;
}

static const char *
parse_operations(const Setting *setting)
{
	const char *wanted = "none, or some of c, u, d and t with commas between them";
	char *letters = palloc0(strlen(setting->value) + 1);
	List *words;
	ListCell *cell;

	if (pg_strcasecmp(setting->value, "none") == 0)
		return letters;
	if (!SplitIdentifierString(pstrdup(setting->value), ',', &words))
		refuse_value(setting, wanted);
	foreach (cell, words)
	{
		const char *word = lfirst(cell);

		if (strlen(word) != 1 || strchr("cudt", word[0]) == NULL)
			refuse_value(setting, wanted);
		letters[foreach_current_index(cell)] = word[0];
	}
	return letters;
}

static int64
parse_count(const Setting *setting, int64 max, const char *wanted)
{
	char *end;
	int64 count;

	errno = 0;
	count = strtoi64(setting->value, &end, 10);
	if (errno != 0 || end == setting->value || *end != '\0' || count < 0 || count > max)
		refuse_value(setting, wanted);
	return count;
}

static void
read_shape(OptionReader *reader, ChangelogOptions *options)
{
	bool is_debezium = options->format == RECORD_FORMAT_DEBEZIUM;
	bool is_delimited = options->format == RECORD_FORMAT_DELIMITED;
	const Setting *setting;

	options->has_schemas = is_debezium || options->format == RECORD_FORMAT_AVRO;
	options->has_envelope = !is_delimited;
	if ((setting = take(reader, "envelope", ALL_FORMATS)))
		options->has_envelope =
			is_delimited ? parse_choice(setting, "row") : parse_choice(setting, "row", "debezium");

	options->schema_block = take_bool(reader, "schemas.enable", ALL_FORMATS, is_debezium);
	if (options->schema_block && !is_debezium)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"schemas.enable\" does not apply to format \"%s\"",
					   reader->format_name),
				errhint("Format \"debezium\" has a schema block."));

	options->context_headers = take_bool(reader, "extended.headers.enabled", TYPED, is_debezium);
	options->optional_columns = take_bool(reader, "optional.columns", WITH_SCHEMAS, false);
}

static void
read_type_modes(OptionReader *reader, ChangelogOptions *options)
{
	const Setting *setting;

	if (!options->has_schemas)
	{
		options->decimal_mode = DECIMAL_READABLE;
		options->time_mode = TIME_READABLE;
		options->interval_mode = INTERVAL_READABLE;
	}
	if ((setting = take(reader, "decimal.handling.mode", TYPED)))
		options->decimal_mode = parse_choice(setting, "precise", "double", "string");
	if ((setting = take(reader, "time.precision.mode", TYPED)))
		options->time_mode = parse_choice(setting, "adaptive", "adaptive_time_microseconds",
										  "connect", "microseconds", "nanoseconds", "isostring");
	if ((setting = take(reader, "interval.handling.mode", TYPED)))
		options->interval_mode = parse_choice(setting, "numeric", "string");
	if ((setting = take(reader, "binary.handling.mode", TYPED)))
		options->binary_mode = parse_choice(setting, "bytes", "base64", "base64-url-safe", "hex");
	if ((setting = take(reader, "array.handling.mode", TYPED)))
		options->arrays_as_text = parse_choice(setting, "array", "string");

	options->money_digits = -1;
	if ((setting = take(reader, "money.fraction.digits", TYPED)))
		options->money_digits = (int) parse_count(
			setting, MAX_MONEY_DIGITS, "a number from 0 to " CppAsString2(MAX_MONEY_DIGITS));

	options->reads_unchanged = true;
	if ((setting = take(reader, "unchanged.values", ALL_FORMATS)))
		options->reads_unchanged = parse_choice(setting, "placeholder", "read");
	options->placeholder = DEFAULT_PLACEHOLDER;
	if ((setting = take(reader, "unavailable.value.placeholder", ALL_FORMATS)))
	{
		if (setting->value[0] == '\0' || strlen(setting->value) > MAX_PLACEHOLDER_BYTES)
			refuse_value(setting, "1 to " CppAsString2(MAX_PLACEHOLDER_BYTES) " bytes of text");
		options->placeholder = setting->value;
	}
}

static void
read_events(OptionReader *reader, ChangelogOptions *options, bool compact)
{
	const Setting *setting = take(reader, "skipped.operations", ALL_FORMATS);

	options->skipped_operations = setting ? parse_operations(setting) : "";
	if (options->format == RECORD_FORMAT_JSON && options->has_envelope)
		options->truncate_mode = TRUNCATE_AS_RECORD;
	if ((setting = take(reader, "truncate.handling.mode", ALL_FORMATS)))
	{
		options->truncate_mode = parse_choice(setting, "delete", "record", "skip");
		if (options->truncate_mode == TRUNCATE_AS_RECORD && !options->has_envelope)
			refuse_value(setting,
						 "delete or skip, since only an envelope can say that a table was emptied");
	}

	options->tombstones =
		take_bool(reader, "tombstones.on.delete", TYPED, options->has_schemas || compact);
	options->skip_unchanged = take_bool(reader, "skip.messages.without.change", ALL_FORMATS, false);
	options->provide_transaction_metadata =
		take_bool(reader, "provide.transaction.metadata", ALL_FORMATS, false);
	options->include_schema_changes =
		take_bool(reader, "include.schema.changes", ALL_FORMATS, false);

	options->copy_on_rewrite = true;
	if ((setting = take(reader, "on.rewrite", ALL_FORMATS)))
		options->copy_on_rewrite = parse_choice(setting, "announce", "copy");
	if ((setting = take(reader, "copy.max.rows.per.second", ALL_FORMATS)))
		options->copy_max_rows_per_second =
			parse_count(setting, PG_INT64_MAX, "a whole number of rows, or 0 for no limit");
}

ChangelogOptions *
changelog_options(const Changelog *changelog)
{
	ChangelogOptions *options = palloc0(sizeof(ChangelogOptions));
	Setting format = {"format", changelog->format ? changelog->format : "json", false};
	OptionReader reader = {.format_name = format.value};

	options->format = parse_choice(&format, "json", "debezium", "avro", "delimited");
	reader.format = options->format;
	reader.unread = settings_of_object(changelog->options, "options");
	initStringInfo(&reader.known);

	read_shape(&reader, options);
	read_type_modes(&reader, options);
	read_events(&reader, options, changelog->compact);

	/* It is stored apart, as Changelog.mask_salt. */
	take(&reader, "mask.salt", ALL_FORMATS);

	if (reader.unread != NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown option \"%s\"", ((Setting *) linitial(reader.unread))->name),
				errhint("The options of format \"%s\" are %s.", format.value, reader.known.data));
	pfree(reader.known.data);
	return options;
}
