/*
 * avro_schema.c
 *		A Connect schema as the Avro schema that Confluent's converter makes of it.
 *
 * The order of the members is the converter's. A registry may give another order
 * another id, and the id is among the bytes of a key.
 */
#include "postgres.h"

#include "encode/schema.h"

/* What the converter assumes of a decimal that states no precision. */
#define DEFAULT_PRECISION "64"

typedef struct AvroWriter
{
	Output output;
	List *defined; /* the names of the records so far: Avro defines each only once */
} AvroWriter;

static const char *const type_words[] = {
	[CONNECT_BOOLEAN] = "boolean", [CONNECT_INT16] = "int",		[CONNECT_INT32] = "int",
	[CONNECT_INT64] = "long",	   [CONNECT_FLOAT] = "float",	[CONNECT_DOUBLE] = "double",
	[CONNECT_STRING] = "string",   [CONNECT_BYTES] = "bytes",	[CONNECT_ARRAY] = "array",
	[CONNECT_MAP] = "array",	   [CONNECT_STRUCT] = "record",
};

static void put_union(AvroWriter *writer, const ConnectSchema *schema);

static void
append_valid_name(StringInfo out, const char *name, const char *end)
{
	if (name == end || (*name >= '0' && *name <= '9'))
		appendStringInfoChar(out, '_');
	for (; name < end; name += pg_utf_mblen((const unsigned char *) name))
	{
		bool valid = !IS_HIGHBIT_SET(*name) && isalnum((unsigned char) *name);

		appendStringInfoChar(out, (char) (valid ? *name : '_'));

		/* Debezium replaces each unit of UTF-16. */
		if (pg_utf_mblen((const unsigned char *) name) == 4)
			appendStringInfoChar(out, '_');
	}
}

char *
avro_field_name(const char *name)
{
	Output output = output_create(SYNTAX_AVRO_DEFAULT);

	append_valid_name(output.out, name, name + strlen(name));
	return unconstify(char *, output_finish(output).data);
}

static const char *
full_name(const char *name)
{
	Output output = output_create(SYNTAX_AVRO_DEFAULT);

	for (const char *dot; (dot = strchr(name, '.')) != NULL; name = dot + 1)
	{
		append_valid_name(output.out, name, dot);
		put_char(output, '.');
	}
	append_valid_name(output.out, name, name + strlen(name));
	return output_finish(output).data;
}

/* Returns whether the record was defined before. */
static bool
define_record(AvroWriter *writer, const char *name)
{
	ListCell *cell;

	foreach (cell, writer->defined)
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	writer->defined = lappend(writer->defined, unconstify(char *, name));
	return false;
}

static void
put_record_members(AvroWriter *writer, const ConnectSchema *schema, const char *name)
{
	StringInfo out = writer->output.out;
	const char *dot = strrchr(name, '.');

	appendStringInfo(out, ",\"name\":\"%s\",\"namespace\":\"%.*s\",\"fields\":[", dot + 1,
					 (int) (dot - name), name);
	for (int i = 0; i < list_length(schema->fields); i++)
	{
		const ConnectSchema *field = list_nth(schema->fields, i);
		const char *value = field->default_json;

		if (value == NULL)
			value = field->optional ? "null" : field->fallback_json;
		appendStringInfo(out, "%s{\"name\":\"%s\",\"type\":", i > 0 ? "," : "",
						 (char *) list_nth(schema->field_names, i));
		put_union(writer, field);
		if (value)
			appendStringInfo(out, ",\"default\":%s", value);
		appendStringInfoChar(out, '}');
	}
	appendStringInfoChar(out, ']');
}

static void
append_decimal_size(StringInfo out, const ConnectSchema *schema)
{
	const char *scale = lsecond(schema->parameters);
	bool has_precision = list_length(schema->parameters) > 2;

	appendStringInfo(out, ",\"scale\":%s,\"precision\":%s", scale,
					 has_precision ? (char *) llast(schema->parameters) : DEFAULT_PRECISION);
}

/* Only Connect's own types have one. */
static void
append_logical_type(StringInfo out, const ConnectSchema *schema)
{
	if (schema_is(schema, CONNECT_TYPE("Decimal")))
		appendStringInfoString(out, ",\"logicalType\":\"decimal\"");
	else if (schema_is(schema, CONNECT_TYPE("Date")))
		appendStringInfoString(out, ",\"logicalType\":\"date\"");
	else if (schema_is(schema, CONNECT_TYPE("Time")))
		appendStringInfoString(out, ",\"logicalType\":\"time-millis\"");
	else if (schema_is(schema, CONNECT_TYPE("Timestamp")))
		appendStringInfoString(out, ",\"logicalType\":\"timestamp-millis\"");
}

static void
put_connect_properties(Output output, const ConnectSchema *schema, const char *name)
{
	if (schema->doc)
		appendStringInfo(output.out, ",\"connect.doc\":\"%s\"", schema->doc);
	if (schema->version != 0)
		appendStringInfo(output.out, ",\"connect.version\":%d", schema->version);
	if (schema->parameters != NIL)
	{
		put_literal(output, ",\"connect.parameters\":");
		put_schema_parameters(output, schema);
	}
	if (schema->default_json)
		appendStringInfo(output.out, ",\"connect.default\":%s", schema->default_json);
	if (name)
		appendStringInfo(output.out, ",\"connect.name\":\"%s\"", name);
	if (schema->type == CONNECT_INT16)
		put_literal(output, ",\"connect.type\":\"int16\"");
}

static void
put_type(AvroWriter *writer, const ConnectSchema *schema)
{
	Output output = writer->output;
	const char *name = schema->name ? full_name(schema->name) : NULL;

	if (!name && !schema->default_json && !schema->items && schema->type != CONNECT_INT16)
	{
		put_cstring(output, type_words[schema->type]);
		return;
	}
	if (name && schema->type == CONNECT_STRUCT && define_record(writer, name))
	{
		put_cstring(output, name);
		return;
	}

	appendStringInfo(output.out, "{\"type\":\"%s\"", type_words[schema->type]);
	if (name && schema->type == CONNECT_STRUCT)
		put_record_members(writer, schema, name);
	if (schema->items)
	{
		put_literal(output, ",\"items\":");
		put_union(writer, schema->items);
	}
	if (schema_is(schema, CONNECT_TYPE("Decimal")))
		append_decimal_size(output.out, schema);
	put_connect_properties(output, schema, name);
	append_logical_type(output.out, schema);
	put_char(output, '}');
}

/* A default must be of a union's first branch. */
static void
put_union(AvroWriter *writer, const ConnectSchema *schema)
{
	if (schema->optional)
		appendStringInfoString(writer->output.out, schema->default_json ? "[" : "[\"null\",");
	put_type(writer, schema);
	if (schema->optional)
		appendStringInfoString(writer->output.out, schema->default_json ? ",\"null\"]" : "]");
}

Fragment
avro_schema_text(const ConnectSchema *schema)
{
	AvroWriter writer = {output_create(SYNTAX_AVRO_DEFAULT), NIL};

	put_type(&writer, schema);
	return output_finish(writer.output);
}
