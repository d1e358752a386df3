/*
 * connector_records.c
 *		A connector's converters, transforms, masks and type modes, as the options of a rule.
 */
#include "postgres.h"

#include "api/connector.h"
#include "base/pattern.h"
#include "catalog/names.h"

#define CONNECT_TRANSFORM(name) "org\\.apache\\.kafka\\.connect\\.transforms\\." name
#define DEBEZIUM_TRANSFORM(name) "io\\.debezium\\.transforms\\." name

typedef enum Converter
{
	CONVERTER_JSON,
	CONVERTER_AVRO,
	CONVERTER_STRING,
	CONVERTER_BYTES
} Converter;

typedef enum Transform
{
	TRANSFORM_FLATTEN,
	TRANSFORM_OUTBOX,
	TRANSFORM_ROUTE,
	TRANSFORM_VALUE_TO_KEY,
	TRANSFORM_EXTRACT_KEY,
	TRANSFORM_RENAME,
	TRANSFORM_UNKNOWN
} Transform;

#define BIT(transform) (1 << TRANSFORM_##transform)

static const struct
{
	const char *class_pattern;
	const char *same_names; /* its keys that are options as they are */
	int not_after;			/* the transforms that must not come before it: our order is fixed */
} transforms[] = {
	[TRANSFORM_FLATTEN] = {DEBEZIUM_TRANSFORM("ExtractNewRecordState"),
						   "add\\.(fields|headers)(\\.prefix)?", BIT(OUTBOX)},
	[TRANSFORM_OUTBOX] =
		{DEBEZIUM_TRANSFORM("outbox\\.EventRouter"),
		 "table\\.field\\.event\\.(id|key|payload|timestamp)|table\\.fields\\.additional\\.placement|"
		 "table\\.expand\\.json\\.payload|table\\.op\\.invalid\\.behavior|route\\.by\\.field|"
		 "route\\.topic\\.(regex|replacement)|route\\.tombstone\\.on\\.empty\\.payload",
		 ~0},
	[TRANSFORM_ROUTE] =
		{DEBEZIUM_TRANSFORM("(ByLogicalTable|ToLogicalTopic)Router"),
		 "topic\\.(regex|replacement)|key\\.enforce\\.uniqueness|key\\.field\\.(name|regex|replacement)",
		 ~BIT(FLATTEN)},
	[TRANSFORM_VALUE_TO_KEY] = {CONNECT_TRANSFORM("ValueToKey"), "",
								BIT(OUTBOX) | BIT(EXTRACT_KEY)},
	[TRANSFORM_EXTRACT_KEY] = {CONNECT_TRANSFORM("ExtractField\\$Key"), "", BIT(OUTBOX)},
	[TRANSFORM_RENAME] = {CONNECT_TRANSFORM("RegexRouter"), "", BIT(OUTBOX)},
};

static const char *const same_name_options[] = {
	"decimal.handling.mode",		"time.precision.mode",			"interval.handling.mode",
	"binary.handling.mode",			"money.fraction.digits",		"unavailable.value.placeholder",
	"skip.messages.without.change", "provide.transaction.metadata", "extended.headers.enabled",
	"tombstones.on.delete"};

#define key_of(prefix, name) psprintf("%s%s", prefix, name)

/* Debezium 2 has two keys for what is one since. */
static const char *
delete_mode(Connector *connector, const char *prefix)
{
	const char *mode =
		connector_take(connector, key_of(prefix, "delete.tombstone.handling.mode"), NULL);
	const char *deletes = connector_take(connector, key_of(prefix, "delete.handling.mode"), NULL);
	const char *drops = connector_take(connector, key_of(prefix, "drop.tombstones"), NULL);
	bool keeps_tombstones = drops && pg_strcasecmp(drops, "false") == 0;

	if (mode || (deletes == NULL && drops == NULL))
		return mode ? mode : "tombstone";
	if (deletes == NULL || pg_strcasecmp(deletes, "drop") == 0)
		return keeps_tombstones ? "delete-to-tombstone" : "drop";
	if (pg_strcasecmp(deletes, "rewrite") == 0)
		return keeps_tombstones ? "rewrite-with-tombstone" : "rewrite";
	if (pg_strcasecmp(deletes, "none") != 0)
		connector_refuse(connector, key_of(prefix, "delete.handling.mode"),
						 "must be drop, rewrite or none");
	return "tombstone";
}

static const char *
take_required(Connector *connector, const char *prefix, const char *name)
{
	const char *value = connector_take(connector, key_of(prefix, name), NULL);

	if (value == NULL)
		connector_refuse(connector, key_of(prefix, name), "is missing");
	return value;
}

static void
read_transform(Connector *connector, Transform transform, const char *prefix)
{
	const char *field;
	ListCell *cell;

	foreach (cell, connector_take_matching(connector, psprintf("%s(?:%s)", pattern_quote(prefix),
															   transforms[transform].same_names)))
		connector_set_option(connector, ((Setting *) lfirst(cell))->name + strlen(prefix),
							 connector_value(connector, lfirst(cell), ""));
	(void) connector_take_matching(
		connector,
		key_of(pattern_quote(prefix),
			   "(replace\\.null\\.with\\.default|tracing\\..*|logical\\.table\\.cache\\.size)"));

	switch (transform)
	{
		case TRANSFORM_FLATTEN:
			connector_set_option(connector, "envelope", "row");
			connector_set_option(connector, "delete.tombstone.handling.mode",
								 delete_mode(connector, prefix));
			break;
		case TRANSFORM_OUTBOX:
			connector_set_option(connector, "envelope", "outbox");
			break;
		case TRANSFORM_VALUE_TO_KEY:
			connector->key_column = take_required(connector, prefix, "fields");
			break;
		case TRANSFORM_EXTRACT_KEY:
			field = take_required(connector, prefix, "field");
			connector_set_option(connector, "key.field", field);
			if (connector->key_column)
				connector->key_column = field;
			break;
		case TRANSFORM_RENAME:
			connector_set_option(connector, "topic.rename.regex",
								 take_required(connector, prefix, "regex"));
			connector_set_option(connector, "topic.rename.replacement",
								 take_required(connector, prefix, "replacement"));
			break;
		default:
			break;
	}
}

/* Returns the set of those that it found. */
static int
read_transforms_of(Connector *connector)
{
	int found = 0;
	ListCell *cell;

	foreach (cell, split_trimmed(connector_take(connector, "transforms", ""), ','))
	{
		const char *prefix = psprintf("transforms.%s.", (char *) lfirst(cell));
		const char *class = connector_take(connector, key_of(prefix, "type"), "");
		Transform transform = 0;

		while (transform < TRANSFORM_UNKNOWN &&
			   !pattern_matches(transforms[transform].class_pattern, class))
			transform++;
		if (transform == TRANSFORM_UNKNOWN ||
			(found & (transforms[transform].not_after | 1 << transform)))
		{
			connector_refuse(
				connector, key_of(prefix, "type"),
				psprintf("has no equivalent for \"%s\"%s", abbreviated(class),
						 transform == TRANSFORM_UNKNOWN ? "" : " behind the transforms before it"));
			(void) connector_take_matching(connector, key_of(pattern_quote(prefix), ".*"));
			continue;
		}
		found |= 1 << transform;
		read_transform(connector, transform, prefix);
	}
	if ((found & BIT(VALUE_TO_KEY)) && !(found & BIT(EXTRACT_KEY)))
		connector_refuse(connector, "transforms",
						 "has ValueToKey, which has an equivalent only before ExtractField$Key");
	return found;
}

static Converter
read_converter(Connector *connector, const char *key, bool *has_schema_block)
{
	const char *class = connector_take(connector, key, NULL);

	*has_schema_block = connector_take_bool(connector, key_of(key, ".schemas.enable"), true);
	if (class == NULL)
		ereport(
			NOTICE, errmsg("the connector has no \"%s\", so JsonConverter is assumed", key),
			errhint(
				"If the worker's configuration has another, or \"%s.schemas.enable\", add that.",
				key));
	if (class == NULL || pattern_matches("(.*\\.)?Json(Converter)?", class))
	{
		connector_expect(connector, key_of(key, ".decimal.format"), "base64");
		(void) connector_take(connector, key_of(key, ".replace.null.with.default"), NULL);
		return CONVERTER_JSON;
	}
	if (pattern_matches("(.*\\.)?String(Converter)?", class))
		return CONVERTER_STRING;
	if (pattern_matches("(.*\\.)?(ByteArray|BinaryData|ByteBuffer)Converter", class))
	{
		(void) connector_take_matching(connector, key_of(key, "\\.delegate\\..*"));
		return CONVERTER_BYTES;
	}
	if (strcmp(class, "io.confluent.connect.avro.AvroConverter") == 0 ||
		(pattern_matches("io\\.apicurio\\..*\\.AvroConverter", class) &&
		 connector_take_bool(connector, key_of(key, ".apicurio.registry.as-confluent"), false)))
	{
		(void) connector_take_matching(connector, key_of(key, "\\.apicurio\\.registry\\..*"));
		return CONVERTER_AVRO;
	}
	connector_refuse(connector, key, psprintf("has no equivalent for \"%s\"", abbreviated(class)));
	return CONVERTER_JSON;
}

static void
read_converters(Connector *connector, bool is_outbox)
{
	bool key_block;
	bool value_block;
	Converter key = read_converter(connector, "key.converter", &key_block);
	Converter value = read_converter(connector, "value.converter", &value_block);
	bool is_avro = value == CONVERTER_AVRO || (value != CONVERTER_JSON && key == CONVERTER_AVRO);
	const char *adjustments = is_avro ? "none|avro" : "none";

	connector->format = is_avro ? "avro" : "debezium";
	if (key == CONVERTER_STRING)
		connector_set_option(connector, "key.converter", "string");
	else if (key != (is_avro ? CONVERTER_AVRO : CONVERTER_JSON))
		connector_refuse(connector, "key.converter",
						 "must be StringConverter, or the same as \"value.converter\"");
	if (value >= CONVERTER_STRING && !is_outbox)
		connector_refuse(connector, "value.converter",
						 "has an equivalent only with the outbox's EventRouter");
	else if (value >= CONVERTER_STRING)
		connector_set_option(connector, "value.converter",
							 value == CONVERTER_STRING ? "string" : "bytes");

	value_block &= value == CONVERTER_JSON;
	key_block &= key == CONVERTER_JSON;
	if (!is_avro && !value_block)
		connector_set_option(connector, "schemas.enable", "false");
	if (key == CONVERTER_JSON && key_block != value_block)
		connector_set_option(connector, "key.schemas.enable", key_block ? "true" : "false");

	connector_expect(connector, "header.converter", ".*\\.SimpleHeaderConverter");
	connector_expect(connector, "field.name.adjustment.mode", adjustments);
	connector_expect(connector, "schema.name.adjustment.mode",
					 key_block || value_block ? adjustments : "none|avro");
}

static void
read_masks(Connector *connector, const char *key_pattern, const char *rule)
{
	ListCell *cell;
	ListCell *column;

	foreach (cell, connector_take_matching(connector, key_pattern))
	{
		const Setting *setting = lfirst(cell);

		foreach (column, pattern_split(connector_value(connector, setting, NULL)))
		{
			pattern_check(lfirst(column), "a mask");
			connector->masks =
				lappend(lappend(connector->masks, psprintf("(?i)%s", (char *) lfirst(column))),
						pattern_replace(key_pattern, rule, setting->name));
		}
	}
}

/* The salt stands in the key's name, and a rule has one. */
static void
read_hashes(Connector *connector)
{
	const char *pattern = "column\\.mask\\.hash\\.v2\\.SHA-?256\\.with\\.salt\\.(.+)";
	ListCell *cell;

	foreach (cell, connector->unread)
	{
		const char *key = ((Setting *) lfirst(cell))->name;

		if (!pattern_matches(pattern, key))
			continue;
		connector_set_option(connector, "mask.salt", pattern_replace(pattern, "$1", key));
		read_masks(connector, pattern_quote(key), "sha256");
		break;
	}
	foreach (cell, connector_take_matching(connector, "column\\.mask\\.hash\\..*"))
		connector_refuse(connector, ((Setting *) lfirst(cell))->name,
						 "has no equivalent: there is v2 with SHA-256, and one salt");
}

/* Debezium sends no truncates unless it is told to, and none where there is no envelope. */
static void
read_operations(Connector *connector, int found)
{
	const char *skipped = connector_take(connector, "skipped.operations", "t");
	bool is_flat = found & (BIT(FLATTEN) | BIT(OUTBOX));

	if (pg_strcasecmp(skipped, "none") == 0)
		skipped = is_flat ? "t" : NULL;
	else if (is_flat && !strchr(skipped, 't'))
		skipped = psprintf("%s,t", skipped);
	connector_set_option(connector, "skipped.operations", skipped);
	if (!(skipped && strchr(skipped, 't')) && !(found & (BIT(ROUTE) | BIT(RENAME))))
		connector_set_option(connector, "truncate.handling.mode", "record");
}

void
connector_read_records(Connector *connector)
{
	int found = read_transforms_of(connector);

	read_converters(connector, found & BIT(OUTBOX));
	read_operations(connector, found);
	for (size_t i = 0; i < lengthof(same_name_options); i++)
		connector_set_option(connector, same_name_options[i],
							 connector_take(connector, same_name_options[i], NULL));
	connector_expect(connector, "hstore.handling.mode", "json");

	read_masks(connector, "column\\.mask\\.with\\.(\\d+)\\.chars", "redact:$1");
	read_masks(connector, "column\\.truncate\\.to\\.(\\d+)\\.chars", "truncate:$1");
	read_hashes(connector);
}
