/*
 * fields.c
 *		Cutting a row into the bytes of its fields, without reading their values.
 */
#include "postgres.h"

#include "parse/fields.h"

/* "next" is behind the opening quote. Returns what is behind the closing one. */
static inline const char *
skip_json_string(const char *next, const char *end)
{
	for (; next < end && *next != '"'; next++)
		next += *next == '\\';
	return Min(next + 1, end);
}

/* Returns the comma or bracket that ends the value. */
static const char *
skip_json_value(const char *next, const char *end)
{
	int depth = 0;

	while (next < end)
	{
		char c = *next;

		if (c == '"')
			next = skip_json_string(next + 1, end);
		else if (depth == 0 && (c == ',' || c == '}' || c == ']'))
			break;
		else
		{
			depth += (c == '{' || c == '[') - (c == '}' || c == ']');
			next++;
		}
	}
	return next;
}

static bool
next_json_field(FieldReader *reader, RawField *field)
{
	const char *end = reader->rest.data + reader->rest.len;
	const char *name = reader->rest.data + 2;
	const char *colon;
	const char *after;

	if (reader->rest.len < 2 || name[-2] != (reader->count == 0 ? '{' : ',') || name[-1] != '"')
		return false;
	colon = skip_json_string(name, end);
	if (colon == end)
		return false;
	after = skip_json_value(colon + 1, end);

	field->name = (Span){name, (int) (colon - 1 - name)};
	if (unlikely(memchr(name, '\\', field->name.len) != NULL))
		field->name = json_unescape((Span){name - 1, field->name.len + 2});
	field->value = (Span){colon + 1, (int) (after - colon - 1)};
	if (span_equals(field->value, SPAN("null")))
		field->value = (Span){0};
	reader->rest = (Span){after, (int) (end - after)};
	return true;
}

static bool
next_csv_field(FieldReader *reader, RawField *field)
{
	Span rest = reader->rest;
	bool quoted = false;
	int len = 0;

	if (reader->count == list_length(reader->csv) || rest.len < 0)
		return false;
	for (; len < rest.len && (quoted || rest.data[len] != ','); len++)
		quoted ^= rest.data[len] == '"';
	field->name = span_of(list_nth(reader->csv, reader->count));
	field->value = (Span){len > 0 ? rest.data : NULL, len};
	reader->rest = (Span){rest.data + len + 1, rest.len - len - 1};
	return true;
}

static bool
next_avro_field(FieldReader *reader, RawField *field)
{
	const SchemaMember *member;

	if (reader->avro->kind != SCHEMA_STRUCT || reader->count == list_length(reader->avro->members))
		return false;
	member = list_nth(reader->avro->members, reader->count);
	*field = (RawField){member->name, avro_take_value(&reader->rest, member->schema)};
	return true;
}

bool
next_field(FieldReader *reader, RawField *field)
{
	bool found = reader->avro ? next_avro_field(reader, field) :
				 reader->csv  ? next_csv_field(reader, field) :
								next_json_field(reader, field);

	reader->count += found;
	return found;
}

FieldReader
fields_within(const FieldReader *reader, const RawField *field)
{
	const Schema *schema = reader->avro ? schema_field(reader->avro, field->name) : NULL;

	return (FieldReader){.rest = reader->avro && !schema ? (Span){0} : field->value,
						 .avro = schema};
}
