/*
 * schema.c
 *		Reads Kafka Connect's schemas and Avro's into one form.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "base/compat.h"
#include "parse/schema.h"

#define CONNECT "org.apache.kafka.connect.data."
#define TIME "io.debezium.time."
#define DATA "io.debezium.data."

/* Connect's and Debezium's names, then Avro's logical types. */
static const struct
{
	const char *name;
	Meaning meaning;
	Oid type;
	int per_second;
} known_names[] = {
	{CONNECT "Decimal", MEANS_DECIMAL, NUMERICOID, 0},
	{CONNECT "Date", MEANS_DATE, DATEOID, 0},
	{CONNECT "Time", MEANS_TIME, TIMEOID, MILLISECONDS},
	{CONNECT "Timestamp", MEANS_TIMESTAMP, TIMESTAMPOID, MILLISECONDS},
	{TIME "Date", MEANS_DATE, DATEOID, 0},
	{TIME "Time", MEANS_TIME, TIMEOID, MILLISECONDS},
	{TIME "MicroTime", MEANS_TIME, TIMEOID, MICROSECONDS},
	{TIME "NanoTime", MEANS_TIME, TIMEOID, NANOSECONDS},
	{TIME "Timestamp", MEANS_TIMESTAMP, TIMESTAMPOID, MILLISECONDS},
	{TIME "MicroTimestamp", MEANS_TIMESTAMP, TIMESTAMPOID, MICROSECONDS},
	{TIME "NanoTimestamp", MEANS_TIMESTAMP, TIMESTAMPOID, NANOSECONDS},
	{TIME "MicroDuration", MEANS_DURATION, INTERVALOID, MICROSECONDS},
	{TIME "NanoDuration", MEANS_DURATION, INTERVALOID, NANOSECONDS},
	{TIME "ZonedTime", MEANS_ITSELF, TIMETZOID, 0},
	{TIME "ZonedTimestamp", MEANS_ITSELF, TIMESTAMPTZOID, 0},
	{TIME "IsoDate", MEANS_ITSELF, DATEOID, 0},
	{TIME "IsoTime", MEANS_ITSELF, TIMEOID, 0},
	{TIME "IsoTimestamp", MEANS_ITSELF, TIMESTAMPOID, 0},
	{TIME "Interval", MEANS_ITSELF, INTERVALOID, 0},
	{DATA "VariableScaleDecimal", MEANS_SCALED_DECIMAL, NUMERICOID, 0},
	{DATA "Bits", MEANS_BITS, VARBITOID, 0},
	{DATA "Json", MEANS_JSON_TEXT, JSONBOID, 0},
	{DATA "Uuid", MEANS_ITSELF, UUIDOID, 0},
	{DATA "Xml", MEANS_ITSELF, XMLOID, 0},
	{DATA "Tsvector", MEANS_ITSELF, TSVECTOROID, 0},
	{DATA "geometry.Point", MEANS_POINT, POINTOID, 0},
	{DATA "geometry.Geometry", MEANS_GEOMETRY, JSONBOID, 0},
	{DATA "geometry.Geography", MEANS_GEOMETRY, JSONBOID, 0},
	{"decimal", MEANS_DECIMAL, NUMERICOID, 0},
	{"uuid", MEANS_ITSELF, UUIDOID, 0},
	{"date", MEANS_DATE, DATEOID, 0},
	{"time-millis", MEANS_TIME, TIMEOID, MILLISECONDS},
	{"time-micros", MEANS_TIME, TIMEOID, MICROSECONDS},
	{"timestamp-millis", MEANS_TIMESTAMP, TIMESTAMPTZOID, MILLISECONDS},
	{"timestamp-micros", MEANS_TIMESTAMP, TIMESTAMPTZOID, MICROSECONDS},
	{"timestamp-nanos", MEANS_TIMESTAMP, TIMESTAMPTZOID, NANOSECONDS},
	{"local-timestamp-millis", MEANS_TIMESTAMP, TIMESTAMPOID, MILLISECONDS},
	{"local-timestamp-micros", MEANS_TIMESTAMP, TIMESTAMPOID, MICROSECONDS},
	{"local-timestamp-nanos", MEANS_TIMESTAMP, TIMESTAMPOID, NANOSECONDS},
};

/* By kind: Connect's word, Avro's, and the SQL type. */
static const struct
{
	const char *connect;
	const char *avro;
	Oid type;
} kinds[] = {
	[SCHEMA_NULL] = {"", "null", TEXTOID},
	[SCHEMA_BOOLEAN] = {"boolean", "boolean", BOOLOID},
	[SCHEMA_INT16] = {"int16", "", INT2OID},
	[SCHEMA_INT32] = {"int32", "int", INT4OID},
	[SCHEMA_INT64] = {"int64", "long", INT8OID},
	[SCHEMA_FLOAT] = {"float", "float", FLOAT4OID},
	[SCHEMA_DOUBLE] = {"double", "double", FLOAT8OID},
	[SCHEMA_STRING] = {"string", "string", TEXTOID},
	[SCHEMA_BYTES] = {"bytes", "bytes", BYTEAOID},
	[SCHEMA_FIXED] = {"", "fixed", BYTEAOID},
	[SCHEMA_ENUM] = {"", "enum", TEXTOID},
	[SCHEMA_ARRAY] = {"array", "array", JSONBOID},
	[SCHEMA_MAP] = {"map", "map", JSONBOID},
	[SCHEMA_STRUCT] = {"struct", "record", JSONBOID},
	[SCHEMA_UNION] = {"", "", JSONBOID},
};

/* Returns -1 for an unknown word. */
static int
find_kind(const char *word, bool avro)
{
	if (!avro && strcmp(word, "int8") == 0)
		return SCHEMA_INT16;
	for (int kind = 0; word[0] && kind < (int) lengthof(kinds); kind++)
	{
		if (strcmp(word, avro ? kinds[kind].avro : kinds[kind].connect) == 0)
			return kind;
	}
	return -1;
}

static Schema *
new_schema(SchemaKind kind)
{
	Schema *schema = palloc0(sizeof(Schema));

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	schema->kind = kind;
	return schema;
}

static const Value *
required(const Value *json, const char *name, ValueKind kind)
{
	const Value *member = value_member(json, span_of(name));

	if (member == NULL || (kind != VALUE_NULL && member->kind != kind))
		bad_record(errmsg("schema lacks a valid \"%s\"", name));
	return member;
}

static char *
required_text(const Value *json, const char *name)
{
	return span_to_cstring(value_text(required(json, name, VALUE_STRING)));
}

static void
read_number(const Value *json, Span name, int32 *result)
{
	int64 number;

	if (!value_to_int64(value_member(json, name), &number))
		return;
	if (number < PG_INT16_MIN || number > PG_INT32_MAX)
		bad_record(errmsg("\"%.*s\" of a schema is out of range", name.len, name.data));
	*result = (int32) number;
}

static void
add_member(Schema *parent, const char *name, Schema *schema)
{
	SchemaMember *member = palloc(sizeof(SchemaMember));

	*member = (SchemaMember){span_of(name), schema};
	parent->members = lappend(parent->members, member);
}

static void
set_meaning(Schema *schema, const char *name, const Value *parameters)
{
	for (size_t i = 0; name && i < lengthof(known_names); i++)
	{
		if (strcmp(name, known_names[i].name) != 0)
			continue;
		schema->meaning = known_names[i].meaning;
		schema->type = known_names[i].type;
		schema->per_second = known_names[i].per_second;
		read_number(parameters, SPAN("scale"), &schema->scale);
		read_number(parameters, SPAN("connect.decimal.precision"), &schema->size);
		read_number(parameters, SPAN("length"), &schema->size);
	}
}

Schema *
schema_from_connect(const Value *json)
{
	int kind = find_kind(required_text(json, "type"), false);
	Schema *schema;

	if (kind < 0)
		bad_record(errmsg("schema has a type that Kafka Connect does not know"));
	schema = new_schema(kind);
	set_meaning(schema, value_member_text(json, SPAN("name")),
				value_member(json, SPAN("parameters")));

	if (kind == SCHEMA_ARRAY || kind == SCHEMA_MAP)
		schema->item = schema_from_connect(
			required(json, kind == SCHEMA_ARRAY ? "items" : "values", VALUE_OBJECT));
	if (kind == SCHEMA_STRUCT)
	{
		foreach_member (field, required(json, "fields", VALUE_ARRAY))
			add_member(schema, required_text(field, "field"), schema_from_connect(field));
	}
	return schema;
}

/* Avro's named types so far, as the members of a schema. */
typedef Schema NamedTypes;

static Schema *read_avro(const Value *json, const char *space, NamedTypes *named);

static const char *
full_name(const char *name, const char *space)
{
	return strchr(name, '.') || space[0] == '\0' ? name : psprintf("%s.%s", space, name);
}

static Schema *
find_member(const Schema *parent, Span name)
{
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	foreach (cell, parent->members)
	{
		const SchemaMember *member = lfirst(cell);

		if (span_equals(member->name, name))
			return member->schema;
	}
	return NULL;
}

static Schema *
read_avro_reference(const char *name, const char *space, const NamedTypes *named)
{
	int kind = find_kind(name, true);
	Schema *schema;

	if (kind >= 0 && kind <= SCHEMA_BYTES)
		return new_schema(kind);
	schema = find_member(named, span_of(full_name(name, space)));
	if (schema == NULL)
		schema = find_member(named, span_of(name));
	if (schema == NULL)
		bad_record(
			errmsg("Avro schema refers to the type \"%.100s\", which it does not define", name),
			errhint("References between schemas are not supported."));
	return schema;
}

/* Enters a record, enum or fixed under its name. Returns the namespace of what it holds. */
static const char *
define_avro_name(Schema *schema, const Value *json, const char *space, NamedTypes *named)
{
	const char *own = value_member_text(json, SPAN("namespace"));
	const char *name = full_name(required_text(json, "name"), own ? own : space);
	const char *dot = strrchr(name, '.');

	if (strlen(name) > 1000)
		bad_record(errmsg("Avro schema has a name of more than 1000 bytes"));
	add_member(named, name, schema);
	return dot ? pnstrdup(name, dot - name) : "";
}

static void
read_avro_meaning(Schema *schema, const Value *json)
{
	const char *connect_name = value_member_text(json, SPAN("connect.name"));
	const char *connect_type = value_member_text(json, SPAN("connect.type"));

	if (schema->kind == SCHEMA_INT32 && connect_type &&
		find_kind(connect_type, false) == SCHEMA_INT16)
		schema->kind = SCHEMA_INT16;

	set_meaning(schema, value_member_text(json, SPAN("logicalType")), json);
	set_meaning(schema, connect_name, value_member(json, SPAN("connect.parameters")));

	/* Confluent's converter makes up a precision where Connect has none. */
	if (schema->meaning == MEANS_DECIMAL && connect_name == NULL)
		read_number(json, SPAN("precision"), &schema->size);
}

static void
read_avro_contents(Schema *schema, const Value *json, const char *space, NamedTypes *named)
{
	switch (schema->kind)
	{
		case SCHEMA_ARRAY:
			schema->item = read_avro(required(json, "items", VALUE_NULL), space, named);
			break;
		case SCHEMA_MAP:
			schema->item = read_avro(required(json, "values", VALUE_NULL), space, named);
			break;
		case SCHEMA_FIXED:
			(void) define_avro_name(schema, json, space, named);
			(void) required(json, "size", VALUE_NUMBER);
			read_number(json, SPAN("size"), &schema->fixed_len);
			break;
		case SCHEMA_ENUM:
			(void) define_avro_name(schema, json, space, named);
			foreach_member (symbol, required(json, "symbols", VALUE_ARRAY))
				add_member(schema, span_to_cstring(value_text(symbol)), NULL);
			break;
		case SCHEMA_STRUCT:
			space = define_avro_name(schema, json, space, named);
			foreach_member (field, required(json, "fields", VALUE_ARRAY))
				add_member(schema, required_text(field, "name"),
						   read_avro(required(field, "type", VALUE_NULL), space, named));
			break;
		default:
			break;
	}
}

static Schema *
read_avro(const Value *json, const char *space, NamedTypes *named)
{
	const Value *type;
	Schema *schema;
	int kind;

	check_stack_depth();
	if (json->kind == VALUE_STRING)
		return read_avro_reference(span_to_cstring(value_text(json)), space, named);
	if (json->kind == VALUE_ARRAY)
	{
		schema = new_schema(SCHEMA_UNION);
		foreach_member (branch, json)
			add_member(schema, "", read_avro(branch, space, named));
		return schema;
	}

	type = required(json, "type", VALUE_NULL);
	kind = type->kind == VALUE_STRING ? find_kind(required_text(json, "type"), true) : -1;
	if (kind < 0)
		return read_avro(type, space, named);
	schema = new_schema(kind);
	read_avro_meaning(schema, json);
	read_avro_contents(schema, json, space, named);
	return schema;
}

Schema *
schema_from_avro(const Value *json)
{
	NamedTypes named = {0};

	return read_avro(json, "", &named);
}

const Schema *
schema_not_null(const Schema *schema)
{
	const Schema *only = NULL;
	ListCell *cell;

	if (schema == NULL || schema->kind != SCHEMA_UNION)
		return schema;
	foreach (cell, schema->members)
	{
		const Schema *branch = ((SchemaMember *) lfirst(cell))->schema;

		if (branch->kind == SCHEMA_NULL)
			continue;
		if (only)
			return NULL;
		only = branch;
	}
	return only;
}

const Schema *
schema_field(const Schema *schema, Span name)
{
	if (schema == NULL || schema->kind != SCHEMA_STRUCT)
		return NULL;
	return schema_not_null(find_member(schema, name));
}

static int32
decimal_typmod(const Schema *schema)
{
	if (schema->size < 1 || schema->size > NUMERIC_MAX_PRECISION || schema->scale < 0 ||
		schema->scale > NUMERIC_MAX_SCALE)
		return -1;
	return ((schema->size << 16) | schema->scale) + VARHDRSZ;
}

Oid
schema_sql_type(const Schema *schema, int32 *typmod)
{
	const Schema *item = schema_not_null(schema->item);

	*typmod = schema->meaning == MEANS_DECIMAL ? decimal_typmod(schema) : -1;
	if (OidIsValid(schema->type))
		return schema->type;

	/* SQL's arrays cannot be ragged. */
	if (schema->kind == SCHEMA_ARRAY && item &&
		(item->kind < SCHEMA_ARRAY || (item->kind == SCHEMA_STRUCT && OidIsValid(item->type))))
		return get_array_type(schema_sql_type(item, typmod));
	return kinds[schema->kind].type;
}
