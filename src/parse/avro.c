/*
 * avro.c
 *		Avro's binary form to a tree.
 */
#include "postgres.h"

#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "parse/schema.h"

typedef struct AvroReader
{
	const char *next;
	const char *end;
	int64 name_bytes;
	int64 max_values;
	ValuePool pool;
} AvroReader;

/*
 * Nulls take no bytes, and names come from the schema, so a small record could stand
 * for any amount of either. What it may stand for is in proportion to its size.
 */
#define FREE_VALUES 65536
#define VALUES_PER_BYTE 8
#define NAME_BYTES_PER_VALUE 64

static Value *read_value(AvroReader *reader, const Schema *schema, int depth);

static Span
take(AvroReader *reader, int64 len)
{
	Span bytes = {reader->next, (int) len};

	if (len < 0 || len > reader->end - reader->next)
		bad_record(errmsg("Avro record ends before its schema does"));
	reader->next += len;
	return bytes;
}

static int64
read_long(AvroReader *reader)
{
	uint64 zigzag = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		uint8 byte = *take(reader, 1).data;

		zigzag |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return (int64) (zigzag >> 1) ^ -(int64) (zigzag & 1);
	}
	bad_record(errmsg("Avro record holds an integer of more than 64 bits"));
}

static uint64
read_little_endian(AvroReader *reader, int len)
{
	const uint8 *bytes = (const uint8 *) take(reader, len).data;
	uint64 bits = 0;

	while (len-- > 0)
		bits = bits << 8 | bytes[len];
	return bits;
}

static Span
read_number(AvroReader *reader, SchemaKind kind)
{
	char *text = palloc(Max(MAXINT8LEN + 1, DOUBLE_SHORTEST_DECIMAL_LEN));

	if (kind == SCHEMA_FLOAT)
	{
		uint32 bits = (uint32) read_little_endian(reader, sizeof(bits));
		float number;

		memcpy(&number, &bits, sizeof(number));
		return (Span){text, float_to_shortest_decimal_buf(number, text)};
	}
	if (kind == SCHEMA_DOUBLE)
	{
		uint64 bits = read_little_endian(reader, sizeof(bits));
		double number;

		memcpy(&number, &bits, sizeof(number));
		return (Span){text, double_to_shortest_decimal_buf(number, text)};
	}
	return (Span){text, pg_lltoa(read_long(reader), text)};
}

static Span
read_string(AvroReader *reader)
{
	return text_from_utf8(take(reader, read_long(reader)));
}

static Span
use_name(AvroReader *reader, const SchemaMember *member)
{
	reader->name_bytes += member->name.len;
	if (reader->name_bytes > reader->max_values * NAME_BYTES_PER_VALUE)
		bad_record(errmsg("Avro record stands for more than " INT64_FORMAT
						  " bytes, the limit for its size",
						  reader->max_values * NAME_BYTES_PER_VALUE));
	return member->name;
}

static const SchemaMember *
read_choice(AvroReader *reader, const Schema *schema)
{
	int64 index = read_long(reader);

	if (index < 0 || index >= list_length(schema->members))
		bad_record(errmsg("Avro record picks a branch or symbol that its schema does not have"));
	return list_nth(schema->members, (int) index);
}

/* Items may take no bytes, so it is the pool that bounds a forged count. */
static void
read_blocks(AvroReader *reader, const Schema *schema, Value *parent, int depth)
{
	Value **tail = &parent->first;
	int64 count;

	while ((count = read_long(reader)) != 0)
	{
		if (count > DECODE_MAX_VALUES || count < -DECODE_MAX_VALUES)
			bad_record(errmsg("record holds more than %d values", DECODE_MAX_VALUES));
		if (count < 0)
		{
			count = -count;
			(void) read_long(reader); /* the block's size */
		}
		for (; count > 0; count--, tail = &(*tail)->next)
		{
			Span name = schema->kind == SCHEMA_MAP ? read_string(reader) : (Span){0};

			*tail = read_value(reader, schema->item, depth + 1);
			(*tail)->name = name;
		}
	}
}

static void
read_fields(AvroReader *reader, const Schema *schema, Value *parent, int depth)
{
	Value **tail = &parent->first;
	ListCell *cell;

	foreach (cell, schema->members)
	{
		const SchemaMember *field = lfirst(cell);

		*tail = read_value(reader, field->schema, depth + 1);
		(*tail)->name = use_name(reader, field);
		tail = &(*tail)->next;
	}
}

static Value *
read_value(AvroReader *reader, const Schema *schema, int depth)
{
	Value *value;

	check_stack_depth();
	while (schema->kind == SCHEMA_UNION)
		schema = read_choice(reader, schema)->schema;

	value = value_new(&reader->pool, VALUE_NULL, depth);
	if (unlikely(reader->pool.used - reader->pool.spares > reader->max_values))
		bad_record(errmsg("Avro record holds more than " INT64_FORMAT
						  " values, the limit for its size",
						  reader->max_values));
	switch (schema->kind)
	{
		case SCHEMA_NULL:
		case SCHEMA_UNION:
			break;
		case SCHEMA_BOOLEAN:
			value->kind = VALUE_BOOLEAN;
			value->text = *take(reader, 1).data ? SPAN("true") : SPAN("false");
			break;
		case SCHEMA_INT16:
		case SCHEMA_INT32:
		case SCHEMA_INT64:
		case SCHEMA_FLOAT:
		case SCHEMA_DOUBLE:
			value->kind = VALUE_NUMBER;
			value->text = read_number(reader, schema->kind);
			break;
		case SCHEMA_STRING:
			value->kind = VALUE_STRING;
			value->text = read_string(reader);
			break;
		case SCHEMA_ENUM:
			value->kind = VALUE_STRING;
			value->text = use_name(reader, read_choice(reader, schema));
			break;
		case SCHEMA_BYTES:
		case SCHEMA_FIXED:
			value->kind = VALUE_BYTES;
			value->text =
				take(reader, schema->kind == SCHEMA_FIXED ? schema->fixed_len : read_long(reader));
			break;
		case SCHEMA_ARRAY:
		case SCHEMA_MAP:
			value->kind = schema->kind == SCHEMA_MAP ? VALUE_OBJECT : VALUE_ARRAY;
			read_blocks(reader, schema, value, depth);
			break;
		case SCHEMA_STRUCT:
			value->kind = VALUE_OBJECT;
			read_fields(reader, schema, value, depth);
			break;
	}
	return value;
}

/* Returns where the value begins, behind any union's choice, or NULL for a null. */
static const char *
skip_value(AvroReader *reader, const Schema *schema)
{
	const char *start;
	ListCell *cell;

	check_stack_depth();
	while (schema->kind == SCHEMA_UNION)
		schema = read_choice(reader, schema)->schema;
	start = reader->next;
	if (schema->kind == SCHEMA_NULL)
		return NULL;
	if (schema->kind == SCHEMA_INT16 || schema->kind == SCHEMA_INT32 ||
		schema->kind == SCHEMA_INT64)
		(void) read_long(reader);
	else if (schema->kind == SCHEMA_STRING || schema->kind == SCHEMA_BYTES)
		(void) take(reader, read_long(reader));
	else if (schema->kind == SCHEMA_STRUCT)
		foreach (cell, schema->members)
			(void) skip_value(reader, ((const SchemaMember *) lfirst(cell))->schema);
	else
		(void) read_value(reader, schema, 1);
	return start;
}

static AvroReader
reader_of(Span bytes)
{
	return (AvroReader){
		.next = bytes.data,
		.end = bytes.data + bytes.len,
		.max_values = Min(FREE_VALUES + (int64) bytes.len * VALUES_PER_BYTE, DECODE_MAX_VALUES)};
}

Span
avro_take_value(Span *rest, const Schema *schema)
{
	AvroReader reader = reader_of(*rest);
	const char *start = skip_value(&reader, schema);

	*rest = (Span){reader.next, (int) (reader.end - reader.next)};
	return (Span){start, start ? (int) (reader.next - start) : 0};
}

Value *
avro_read(Span bytes, const Schema *schema)
{
	AvroReader reader = reader_of(bytes);
	Value *value = read_value(&reader, schema, 1);

	if (reader.next != reader.end)
		bad_record(errmsg("Avro record goes on after its schema ends"));
	return value;
}
