/*
 * options.c
 *		Parsing a changelog's format and options.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/varlena.h"

#include "format/option_reader.h"
#include "format/options.h"

#define MAX_PLACEHOLDER_BYTES 255
#define MAX_MONEY_DIGITS 18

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
		refuse_option(setting, wanted);
	foreach (cell, words)
	{
		const char *word = lfirst(cell);

		if (strlen(word) != 1 || strchr("cudt", word[0]) == NULL)
			refuse_option(setting, wanted);
		letters[foreach_current_index(cell)] = word[0];
	}
	return letters;
}

static void
read_shape(OptionReader *reader, ChangelogOptions *options)
{
	bool is_debezium = options->format == RECORD_FORMAT_DEBEZIUM;
	bool is_delimited = options->format == RECORD_FORMAT_DELIMITED;
	const Setting *setting;

	options->has_schemas = is_debezium || options->format == RECORD_FORMAT_AVRO;
	options->has_envelope = !is_delimited;
	if ((setting = take_option(reader, "envelope", ALL_FORMATS)))
		options->has_envelope =
			(is_delimited ? parse_choice(setting, "row") :
							parse_choice(setting, "row", "debezium", "outbox")) == 1;
	if (setting && pg_strcasecmp(setting->value, "outbox") == 0)
		options->outbox = palloc0(sizeof(OutboxOptions));

	options->schema_block = take_bool_option(reader, "schemas.enable", ALL_FORMATS, is_debezium);
	if (options->schema_block && !is_debezium)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"schemas.enable\" does not apply to format \"%s\"",
					   reader->format_name),
				errhint("Format \"debezium\" has a schema block."));

	options->context_headers =
		take_bool_option(reader, "extended.headers.enabled", TYPED, is_debezium);
	options->optional_columns = take_bool_option(reader, "optional.columns", WITH_SCHEMAS, false);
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
	if ((setting = take_option(reader, "decimal.handling.mode", TYPED)))
		options->decimal_mode = parse_choice(setting, "precise", "double", "string");
	if ((setting = take_option(reader, "time.precision.mode", TYPED)))
		options->time_mode = parse_choice(setting, "adaptive", "adaptive_time_microseconds",
										  "connect", "microseconds", "nanoseconds", "isostring");
	if ((setting = take_option(reader, "interval.handling.mode", TYPED)))
		options->interval_mode = parse_choice(setting, "numeric", "string");
	if ((setting = take_option(reader, "binary.handling.mode", TYPED)))
		options->binary_mode = parse_choice(setting, "bytes", "base64", "base64-url-safe", "hex");
	if ((setting = take_option(reader, "array.handling.mode", TYPED)))
		options->arrays_as_text = parse_choice(setting, "array", "string");

	if ((setting = take_option(reader, "extension.types.handling.mode", WITH_SCHEMAS)))
		options->extension_types_as_text = parse_choice(setting, "struct", "string");

	options->money_digits = -1;
	if ((setting = take_option(reader, "money.fraction.digits", TYPED)))
		options->money_digits = (int) parse_count(
			setting, MAX_MONEY_DIGITS, "a number from 0 to " CppAsString2(MAX_MONEY_DIGITS));

	options->reads_unchanged = true;
	if ((setting = take_option(reader, "unchanged.values", ALL_FORMATS)))
		options->reads_unchanged = parse_choice(setting, "placeholder", "read");
	options->placeholder = DEFAULT_PLACEHOLDER;
	if ((setting = take_option(reader, "unavailable.value.placeholder", ALL_FORMATS)))
	{
		if (setting->value[0] == '\0' || strlen(setting->value) > MAX_PLACEHOLDER_BYTES)
			refuse_option(setting, "1 to " CppAsString2(MAX_PLACEHOLDER_BYTES) " bytes of text");
		options->placeholder = setting->value;
	}
}

static void
read_events(OptionReader *reader, ChangelogOptions *options, bool compact)
{
	const Setting *setting = take_option(reader, "skipped.operations", ALL_FORMATS);
	bool may_share = options->route.regex || options->route.rename_regex;

	options->skipped_operations = setting ? parse_operations(setting) : "";
	/* An outbox's rows are events, which no later change takes back. */
	if (options->outbox)
		options->skipped_operations = psprintf("%sudt", options->skipped_operations);

	/* A truncate record would empty the other tables of a shared topic too. */
	if (options->format == RECORD_FORMAT_JSON && options->has_envelope && !may_share)
		options->truncate_mode = TRUNCATE_AS_RECORD;
	if ((setting = take_option(reader, "truncate.handling.mode", ALL_FORMATS)))
	{
		options->truncate_mode = parse_choice(setting, "delete", "record", "skip");
		if (options->truncate_mode == TRUNCATE_AS_RECORD && (!options->has_envelope || may_share))
			refuse_option(
				setting,
				"delete or skip, since only an envelope on a topic of its own can say that a table was emptied");
	}

	options->tombstones =
		take_bool_option(reader, "tombstones.on.delete", TYPED, options->has_schemas || compact);
	options->skip_unchanged =
		take_bool_option(reader, "skip.messages.without.change", ALL_FORMATS, false);
	options->provide_transaction_metadata =
		take_bool_option(reader, "provide.transaction.metadata", ALL_FORMATS, false);
	options->include_schema_changes =
		take_bool_option(reader, "include.schema.changes", ALL_FORMATS, false);

	if ((setting = take_option(reader, "origin", ALL_FORMATS)))
		options->skips_origins = parse_choice(setting, "any", "none");

	options->copy_on_rewrite = true;
	if ((setting = take_option(reader, "on.rewrite", ALL_FORMATS)))
		options->copy_on_rewrite = parse_choice(setting, "announce", "copy");
	if ((setting = take_option(reader, "copy.max.rows.per.second", ALL_FORMATS)))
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
	read_transforms(&reader, options);
	read_events(&reader, options, changelog->compact);
	options->extension_types_as_text |= changelog->is_of_1_0;

	/* It is stored apart, as Changelog.mask_salt. */
	take_option(&reader, "mask.salt", ALL_FORMATS);

	if (reader.unread != NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown option \"%s\"", ((Setting *) linitial(reader.unread))->name),
				errhint("The options of format \"%s\" are %s.", format.value, reader.known.data));
	pfree(reader.known.data);
	return options;
}
