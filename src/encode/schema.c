/*
 * schema.c
 *		Building Connect schemas, and writing them as its JSON converter does.
 */
#include "postgres.h"

#include "encode/schema.h"

static const char *const type_words[] = {
	[CONNECT_BOOLEAN] = "boolean", [CONNECT_INT16] = "int16",	[CONNECT_INT32] = "int32",
	[CONNECT_INT64] = "int64",	   [CONNECT_FLOAT] = "float",	[CONNECT_DOUBLE] = "double",
	[CONNECT_STRING] = "string",   [CONNECT_BYTES] = "bytes",	[CONNECT_ARRAY] = "array",
	[CONNECT_MAP] = "map",		   [CONNECT_STRUCT] = "struct",
};

ConnectSchema *
schema_named(ConnectType type, const char *name, int version)
{
	ConnectSchema *schema = palloc0(sizeof(ConnectSchema));

	schema->type = type;
	schema->name = name;
	schema->version = version;
	return schema;
}

ConnectSchema *
schema_plain(ConnectType type)
{
	return schema_named(type, NULL, 0);
}

ConnectSchema *
schema_array(ConnectSchema *items)
{
	ConnectSchema *schema = schema_plain(CONNECT_ARRAY);

	schema->items = items;
	return schema;
}

ConnectSchema *
schema_optional(ConnectSchema *schema)
{
	schema->optional = true;
	return schema;
}

void
schema_add_field(ConnectSchema *parent, const char *name, ConnectSchema *field)
{
	parent->field_names = lappend(parent->field_names, unconstify(char *, name));
	parent->fields = lappend(parent->fields, field);
}

void
schema_add_plain(ConnectSchema *parent, const char *name, ConnectType type, bool optional)
{
	ConnectSchema *field = schema_plain(type);

	field->optional = optional;
	schema_add_field(parent, name, field);
}

void
schema_add_parameter(ConnectSchema *schema, const char *name, const char *value)
{
	schema->parameters = lappend(schema->parameters, unconstify(char *, name));
	schema->parameters = lappend(schema->parameters, unconstify(char *, value));
}

bool
schema_is(const ConnectSchema *schema, const char *name)
{
	return schema->name != NULL && strcmp(schema->name, name) == 0;
}

void
put_schema_parameters(Output output, const ConnectSchema *schema)
{
	ListCell *cell;

	foreach (cell, schema->parameters)
	{
		int i = foreach_current_index(cell);

		put_char(output, (char) (i == 0 ? '{' : i % 2 == 1 ? ':' : ','));
		put_cstring(output, lfirst(cell));
	}
	put_char(output, '}');
}

static void
put_text_member(Output output, const char *name, const char *value)
{
	if (value == NULL)
		return;
	appendStringInfo(output.out, ",\"%s\":", name);
	put_cstring(output, value);
}

/* The order of the members is Connect's, on which the bytes of a key depend. */
static void
put_schema(Output output, const ConnectSchema *schema, const char *field)
{
	appendStringInfo(output.out, "{\"type\":\"%s\"", type_words[schema->type]);
	if (schema->type == CONNECT_ARRAY)
	{
		put_literal(output, ",\"items\":");
		put_schema(output, schema->items, NULL);
	}
	if (schema->type == CONNECT_MAP)
	{
		put_literal(output, ",\"keys\":");
		put_schema(output, linitial(schema->items->fields), NULL);
		put_literal(output, ",\"values\":");
		put_schema(output, lsecond(schema->items->fields), NULL);
	}
	if (schema->type == CONNECT_STRUCT)
	{
		put_literal(output, ",\"fields\":[");
		for (int i = 0; i < list_length(schema->fields); i++)
		{
			if (i > 0)
				put_char(output, ',');
			put_schema(output, list_nth(schema->fields, i), list_nth(schema->field_names, i));
		}
		put_char(output, ']');
	}

	put_literal(output, ",\"optional\":");
	put_bool(output, schema->optional);
	put_text_member(output, "name", schema->name);
	if (schema->version != 0)
		appendStringInfo(output.out, ",\"version\":%d", schema->version);
	put_text_member(output, "doc", schema->doc);
	if (schema->parameters != NIL)
	{
		put_literal(output, ",\"parameters\":");
		put_schema_parameters(output, schema);
	}
	if (schema->default_json)
		appendStringInfo(output.out, ",\"default\":%s", schema->default_json);
	put_text_member(output, "field", field);
	put_char(output, '}');
}

void
put_schema_block(Output output, const ConnectSchema *schema)
{
	put_schema(output, schema, NULL);
}
