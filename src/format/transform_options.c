/*
 * transform_options.c
 *		The options that stand for Debezium's transforms and Connect's converters.
 */
#include "postgres.h"

#include <ctype.h>

#include "nodes/pg_list.h"

#include "base/pattern.h"
#include "format/option_reader.h"
#include "format/options.h"

#define DEFAULT_MAX_TOPICS 100
#define MOST_TOPICS 10000

static const char *
take_text(OptionReader *reader, const char *name, const char *fallback)
{
	const Setting *setting = take_option(reader, name, TYPED);

	return setting ? setting->value : fallback;
}

static const char *
take_pattern(OptionReader *reader, const char *name, const char *fallback)
{
	const char *pattern = take_text(reader, name, fallback);

	if (pattern)
		pattern_check(pattern, psprintf("option \"%s\"", name));
	return pattern;
}

/* A pattern that is of no use without its replacement. */
static void
take_rewrite(OptionReader *reader, const char *prefix, const char **regex, const char **replacement)
{
	*regex = take_pattern(reader, psprintf("%s.regex", prefix), NULL);
	*replacement = take_text(reader, psprintf("%s.replacement", prefix), NULL);
	if ((*regex == NULL) != (*replacement == NULL))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("options \"%s.regex\" and \"%s.replacement\" go together", prefix, prefix));
	if (*regex)
		(void) pattern_replace(*regex, *replacement, "");
}

List *
split_trimmed(const char *text, char separator)
{
	const char separators[] = {separator, '\0'};
	List *parts = NIL;

	while (*text)
	{
		size_t len;
		size_t kept;

		text += strspn(text, " \t\r\n");
		kept = len = strcspn(text, separators);
		while (kept > 0 && isspace((unsigned char) text[kept - 1]))
			kept--;
		if (kept > 0)
			parts = lappend(parts, pnstrdup(text, kept));
		text += len + (text[len] != '\0');
	}
	return parts;
}

static List *
add_field(List *fields, const char *source, const char *name)
{
	AddedField *field = palloc(sizeof(AddedField));

	*field = (AddedField){source, name};
	return lappend(fields, field);
}

/* Each is "field" or "struct.field", with an optional ":alias". */
static List *
take_added(OptionReader *reader, const char *name)
{
	const char *prefix = take_text(reader, psprintf("%s.prefix", name), "__");
	List *fields = NIL;
	ListCell *cell;

	foreach (cell, split_trimmed(take_text(reader, name, ""), ','))
	{
		List *parts = split_trimmed(lfirst(cell), ':');
		char *label = psprintf("%s%s", prefix, parts ? (char *) llast(parts) : "");

		if (parts == NIL || list_length(parts) > 2)
			refuse_option(&(Setting){pstrdup(name), lfirst(cell), false},
						  "field, struct.field or field:alias");
		if (list_length(parts) == 1 && strchr(label + strlen(prefix), '.'))
			*strchr(label + strlen(prefix), '.') = '_';
		fields = add_field(fields, linitial(parts), label);
	}
	return fields;
}

static void
read_flat_row(OptionReader *reader, ChangelogOptions *options)
{
	const Setting *setting = take_option(reader, "delete.tombstone.handling.mode", TYPED);

	if (setting)
		options->flat_deletes = parse_choice(setting, "delete-to-tombstone", "tombstone", "drop",
											 "rewrite", "rewrite-with-tombstone");
	options->added_fields = take_added(reader, "add.fields");
	options->added_headers = take_added(reader, "add.headers");
}

static void
read_placements(OptionReader *reader, OutboxOptions *outbox)
{
	const char *name = "table.fields.additional.placement";
	ListCell *cell;

	foreach (cell, split_trimmed(take_text(reader, name, ""), ','))
	{
		List *parts = split_trimmed(lfirst(cell), ':');
		const char *where =
			list_length(parts) == 2 || list_length(parts) == 3 ? lsecond(parts) : "";
		const char *alias = list_length(parts) == 3 ? lthird(parts) :
							parts					? linitial(parts) :
													  NULL;

		if (pg_strcasecmp(where, "header") == 0)
			outbox->headers = add_field(outbox->headers, linitial(parts), alias);
		else if (pg_strcasecmp(where, "envelope") == 0)
			outbox->envelope = add_field(outbox->envelope, linitial(parts), alias);
		else
			refuse_option(&(Setting){pstrdup(name), lfirst(cell), false},
						  "column:header or column:envelope, with an optional :alias");
	}
}

static void
read_outbox(OptionReader *reader, ChangelogOptions *options)
{
	OutboxOptions *outbox = options->outbox;
	const Setting *setting;

	outbox->id = take_text(reader, "table.field.event.id", "id");
	outbox->key = take_text(reader, "table.field.event.key", "aggregateid");
	outbox->payload = take_text(reader, "table.field.event.payload", "payload");
	outbox->timestamp = take_text(reader, "table.field.event.timestamp", NULL);
	outbox->route_by = take_text(reader, "route.by.field", "aggregatetype");
	outbox->regex = take_pattern(reader, "route.topic.regex", "(?<routedByValue>.*)");
	outbox->replacement =
		take_text(reader, "route.topic.replacement", "outbox.event.${routedByValue}");
	(void) pattern_replace(outbox->regex, outbox->replacement, "");
	read_placements(reader, outbox);
	outbox->expands_json = take_bool_option(reader, "table.expand.json.payload", TYPED, false);
	outbox->tombstone_on_empty =
		take_bool_option(reader, "route.tombstone.on.empty.payload", TYPED, false);
	if ((setting = take_option(reader, "table.op.invalid.behavior", TYPED)))
		outbox->fails_on_update = parse_choice(setting, "warn", "error", "fatal") == 2;
	outbox->max_topics = DEFAULT_MAX_TOPICS;
	if ((setting = take_option(reader, "route.max.topics", TYPED)))
		outbox->max_topics =
			(int) parse_count(setting, MOST_TOPICS, "a number up to " CppAsString2(MOST_TOPICS));
	if ((setting = take_option(reader, "value.converter", TYPED)))
		options->value_is_plain = parse_choice(setting, "format", "string", "bytes") > 0;

	if ((outbox->expands_json || outbox->envelope) &&
		(options->schema_block || options->value_is_plain || options->format == RECORD_FORMAT_AVRO))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("option \"%s\" needs values in JSON without a schema",
					   outbox->expands_json ? "table.expand.json.payload" :
											  "table.fields.additional.placement"),
				errhint("Use format \"json\", or \"debezium\" with \"schemas.enable\" off."));
}

static void
read_route(OptionReader *reader, RouteOptions *route)
{
	take_rewrite(reader, "topic", &route->regex, &route->replacement);
	if (route->regex)
	{
		route->key_field = take_text(reader, "key.field.name", "__dbz__physicalTableIdentifier");
		take_rewrite(reader, "key.field", &route->key_regex, &route->key_replacement);
		if (!take_bool_option(reader, "key.enforce.uniqueness", TYPED, true))
			route->key_field = NULL;
	}
	take_rewrite(reader, "topic.rename", &route->rename_regex, &route->rename_replacement);
}

void
read_transforms(OptionReader *reader, ChangelogOptions *options)
{
	const Setting *setting = take_option(reader, "key.converter", TYPED);

	if (setting)
		options->key_is_plain = parse_choice(setting, "format", "string");
	options->key_schema_block =
		take_bool_option(reader, "key.schemas.enable", ONLY(DEBEZIUM), options->schema_block);
	if (options->outbox)
	{
		read_outbox(reader, options);
		return;
	}
	if (!options->has_envelope)
		read_flat_row(reader, options);
	read_route(reader, &options->route);
	options->key_field = take_text(reader, "key.field", NULL);
}
