/*
 * event.c
 *		Records of any format to events.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "catalog/names.h"
#include "parse/event.h"

/* How Kafka Connect writes a document with a schema. */
#define SCHEMA_PREFIX "{\"schema\":"
#define PAYLOAD_PREFIX ",\"payload\":"

#define KEPT_SCHEMAS 64

/* Binary keys can look like frames, each with an id of its own. */
#define KEPT_AVRO_IDS 1024

typedef struct KnownSchema
{
	int32 id;		/* Avro: its id, ... */
	Span text;		/* ... and its text, if there is such a schema. Connect: the schema block */
	Schema *schema; /* NULL until it is first used */
} KnownSchema;

struct Decoder
{
	DecodeFormat format;
	char separator;
	MemoryContext schema_context;
	List *avro_schemas; /* of KnownSchema */
	List *connect_schemas;
};

DecodeFormat
decode_format_by_name(const char *name)
{
	static const char *const names[] = {[DECODE_JSON] = "json",
										[DECODE_DEBEZIUM] = "debezium",
										[DECODE_AVRO] = "avro",
										[DECODE_DELIMITED] = "delimited"};

	if (name == NULL)
		return DECODE_ANY;
	for (int format = DECODE_JSON; format <= DECODE_DELIMITED; format++)
	{
		if (pg_strcasecmp(name, names[format]) == 0)
			return format;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown format \"%s\"", abbreviated(name)),
			errhint("The formats are json, debezium, avro and delimited."));
}

Decoder *
decoder_create(DecodeFormat format, char separator)
{
	Decoder *decoder = palloc0(sizeof(Decoder));

	decoder->format = format;
	decoder->separator = separator;
	decoder->schema_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc schemas", ALLOCSET_DEFAULT_SIZES);
	return decoder;
}

void
decoder_trim(Decoder *decoder)
{
	if (list_length(decoder->connect_schemas) <= KEPT_SCHEMAS &&
		list_length(decoder->avro_schemas) <= KEPT_AVRO_IDS &&
		MemoryContextMemAllocated(decoder->schema_context, false) <= 64 * (Size) SCHEMA_MAX_BYTES)
		return;
	decoder->avro_schemas = NIL;
	decoder->connect_schemas = NIL;
	MemoryContextReset(decoder->schema_context);
}

static Span
key_bytes(const Record *record)
{
	return (Span){record_key(record), record->key_len};
}

static Span
value_bytes_of(const Record *record)
{
	return (Span){record_value(record), record->value_len};
}

static bool
has_avro_frame(const Decoder *decoder, Span bytes, int32 *id)
{
	return (decoder->format == DECODE_ANY || decoder->format == DECODE_AVRO) &&
		   avro_frame_id(bytes.data, bytes.len, id);
}

static KnownSchema *
find_avro_schema(const Decoder *decoder, int32 id)
{
	ListCell *cell;

	foreach (cell, decoder->avro_schemas)
	{
		if (((KnownSchema *) lfirst(cell))->id == id)
			return lfirst(cell);
	}
	return NULL;
}

bool
decoder_lacks_schema(const Decoder *decoder, const Record *record, int32 *id)
{
	return (has_avro_frame(decoder, key_bytes(record), id) && !find_avro_schema(decoder, *id)) ||
		   (has_avro_frame(decoder, value_bytes_of(record), id) && !find_avro_schema(decoder, *id));
}

static void
remember_schema(Decoder *decoder, List **schemas, int32 id, Span text)
{
	MemoryContext caller = MemoryContextSwitchTo(decoder->schema_context);
	KnownSchema *known = palloc0(sizeof(KnownSchema));

	known->id = id;
	if (text.data)
		known->text = (Span){span_to_cstring(text), text.len};
	*schemas = lcons(known, *schemas);
	MemoryContextSwitchTo(caller);
}

void
decoder_add_schema(Decoder *decoder, int32 id, const char *text)
{
	remember_schema(decoder, &decoder->avro_schemas, id, text ? span_of(text) : (Span){0});
}

/* Parsed on first use, so that a bad schema is the fault of a record, which can be skipped. */
static const Schema *
parsed_schema(Decoder *decoder, KnownSchema *known, bool avro)
{
	if (known->schema == NULL)
	{
		const Value *json;
		MemoryContext caller;

		if (known->text.len > SCHEMA_MAX_BYTES)
			bad_record(errmsg("schema is larger than %d bytes", SCHEMA_MAX_BYTES));
		json = json_read(avro ? text_from_utf8(known->text) : known->text, true);
		if (json == NULL)
			bad_record(errmsg("schema %d is not an Avro schema", known->id));
		caller = MemoryContextSwitchTo(decoder->schema_context);
		known->schema = avro ? schema_from_avro(json) : schema_from_connect(json);
		MemoryContextSwitchTo(caller);
	}
	return known->schema;
}

static bool
skip_prefix(Span *text, Span prefix)
{
	if (text->len < prefix.len || memcmp(text->data, prefix.data, prefix.len) != 0)
		return false;
	*text = (Span){text->data + prefix.len, text->len - prefix.len};
	return true;
}

/* The schema block is most of a record, and nearly always one that was seen before. */
static bool
read_with_known_schema(Decoder *decoder, Span text, Document *document)
{
	ListCell *cell;

	if (!skip_prefix(&text, SPAN(SCHEMA_PREFIX)) || text.len == 0 || text.data[text.len - 1] != '}')
		return false;
	text.len--;
	foreach (cell, decoder->connect_schemas)
	{
		KnownSchema *known = lfirst(cell);
		Span rest = text;

		if (foreach_current_index(cell) == KEPT_SCHEMAS)
			break;
		if (skip_prefix(&rest, known->text) && skip_prefix(&rest, SPAN(PAYLOAD_PREFIX)) &&
			(document->value = json_read(rest, true)) != NULL)
		{
			document->schema = parsed_schema(decoder, known, false);
			return true;
		}
	}
	return false;
}

static const Schema *
connect_schema(Decoder *decoder, Span block)
{
	ListCell *cell;

	foreach (cell, decoder->connect_schemas)
	{
		if (foreach_current_index(cell) == KEPT_SCHEMAS)
			break;
		if (span_equals(((KnownSchema *) lfirst(cell))->text, block))
			return parsed_schema(decoder, lfirst(cell), false);
	}
	remember_schema(decoder, &decoder->connect_schemas, 0, block);
	return parsed_schema(decoder, linitial(decoder->connect_schemas), false);
}

static Document
read_json(Decoder *decoder, Span text, bool missing_ok)
{
	Document document = {0};
	const Value *schema;
	Value *payload;

	if (read_with_known_schema(decoder, text, &document))
		return document;

	document.value = json_read(text, missing_ok);
	schema = value_member(document.value, SPAN("schema"));
	payload = value_member(document.value, SPAN("payload"));
	if (schema == NULL || payload == NULL || document.value->first->next->next != NULL)
		return document;
	if (schema->kind == VALUE_NULL)
		return (Document){payload, NULL};
	if (value_member(schema, SPAN("type")))
		return (Document){payload, connect_schema(decoder, schema->text)};
	return document;
}

static Document
scalar_document(ValueKind kind, Span text)
{
	Value *value = palloc0(sizeof(Value));

	value->kind = kind;
	value->text = text;
	return (Document){value, NULL};
}

/* NULL as the value if it is not Avro, or its schema is not known. */
static Document
read_avro(Decoder *decoder, Span bytes, bool missing_ok)
{
	const Schema *schema;
	KnownSchema *known;
	int32 id;

	if (!has_avro_frame(decoder, bytes, &id))
	{
		if (!missing_ok)
			bad_record(
				errmsg("record does not start as Avro does, with a zero byte and a schema id"));
		return (Document){0};
	}
	known = find_avro_schema(decoder, id);
	if (known == NULL || known->text.data == NULL)
	{
		if (!missing_ok)
			bad_record(errmsg("Avro schema %d is not known", id),
					   errhint("Check the gateway's schema_registry."));
		return (Document){0};
	}
	schema = parsed_schema(decoder, known, true);
	bytes = (Span){bytes.data + AVRO_FRAME_SIZE, bytes.len - AVRO_FRAME_SIZE};

	/* Confluent's serializer writes these as they are, with no length. */
	if (schema->kind == SCHEMA_BYTES)
		return (Document){scalar_document(VALUE_BYTES, bytes).value, schema};
	return (Document){avro_read(bytes, schema), schema_not_null(schema)};
}

static bool
is_blank(Span text)
{
	for (int i = 0; i < text.len; i++)
	{
		if (!strchr(" \t\r\n", text.data[i]))
			return false;
	}
	return true;
}

/* The key 7 is text, as it was sent, and so is a quoted field of a delimited topic. */
static bool
is_json_key(const Decoder *decoder, Document key)
{
	ValueKind kind = key.value->kind;

	return key.schema || kind == VALUE_OBJECT || kind == VALUE_ARRAY ||
		   (kind == VALUE_STRING && decoder->format != DECODE_DELIMITED);
}

/* Avro or JSON if it is that, else text if it is that, else bytes. */
static Document
read_anything(Decoder *decoder, Span bytes, bool is_key)
{
	Document document = read_avro(decoder, bytes, true);
	Span text;

	if (document.value)
		return document;
	if (pg_encoding_verifymbstr(PG_UTF8, bytes.data, bytes.len) != bytes.len)
		return scalar_document(VALUE_BYTES, bytes);

	text = document_from_utf8(bytes);
	document = read_json(decoder, text, true);
	if (document.value == NULL || (is_key && !is_json_key(decoder, document)))
		return scalar_document(VALUE_STRING, text);
	return document;
}

static void
read_value(Decoder *decoder, Span bytes, Event *event)
{
	Span text;

	if (decoder->format == DECODE_ANY)
	{
		const Value *value;

		event->value = read_anything(decoder, bytes, false);
		value = event->value.value;
		event->is_blank = value->kind == VALUE_STRING && is_blank(value->text);
		return;
	}
	if (decoder->format == DECODE_AVRO && bytes.len > 0)
	{
		event->value = read_avro(decoder, bytes, false);
		return;
	}

	text = document_from_utf8(bytes);
	event->is_blank = is_blank(text);
	if (decoder->format == DECODE_DELIMITED)
		event->value.value = delimited_read(text, decoder->separator);
	else if (event->is_blank)
		event->value = scalar_document(VALUE_STRING, text);
	else
		event->value = read_json(decoder, text, false);
}

static Document
part_of(Document whole, Span name)
{
	Value *value = value_member(whole.value, name);

	return (Document){value_is(value, VALUE_OBJECT) ? value : NULL,
					  schema_field(whole.schema, name)};
}

/* A row may have a column "op" too, but hardly beside an object of one of these names. */
static void
open_envelope(Event *event)
{
	const Value *op = value_member(event->value.value, SPAN("op"));

	if (!value_is(op, VALUE_STRING) || value_text(op).len != 1)
		return;
	event->before = part_of(event->value, SPAN("before"));
	event->after = part_of(event->value, SPAN("after"));
	event->source = part_of(event->value, SPAN("source")).value;
	if (event->before.value || event->after.value ||
		(event->source && strchr("crudtm", value_text(op).data[0])))
		event->op = value_text(op).data[0];
}

static Value *
wrapped_payload(Document document)
{
	Value *only =
		value_is(document.value, VALUE_OBJECT) && !document.schema ? document.value->first : NULL;

	return value_is(only, VALUE_OBJECT) && only->next == NULL &&
				   span_equals(only->name, SPAN("payload")) ?
			   only :
			   NULL;
}

Document
without_wrapping(Document document)
{
	return wrapped_payload(document) ? (Document){wrapped_payload(document), NULL} : document;
}

void
decode_event(Decoder *decoder, const Record *record, Event *event)
{
	*event = (Event){.record = record};
	if (record->kind == RECORD_GAP)
		bad_record(errmsg("%.*s", record->value_len, record_value(record)));
	if (record_payload_size(record) > RECORD_MAX_BYTES)
		bad_record(errmsg("record is larger than %d bytes", RECORD_MAX_BYTES));
	if (record->key_len >= 0)
		event->key = read_anything(decoder, key_bytes(record), true);
	if (record->value_len >= 0)
		read_value(decoder, value_bytes_of(record), event);

	/* Kafka Connect writes a null with a schema as a document. */
	if (value_is(event->key.value, VALUE_NULL))
		event->key.value = NULL;
	if (value_is(event->value.value, VALUE_NULL))
		event->value.value = NULL;
	open_envelope(event);

	/* A schema block that someone has cut off leaves its wrapping. */
	if (event->op == 0 && unlikely(wrapped_payload(event->value)))
	{
		Event inner = {.record = record,
					   .key = without_wrapping(event->key),
					   .value = without_wrapping(event->value)};

		open_envelope(&inner);
		if (inner.op != 0)
			*event = inner;
	}
}

Span
record_header(const Record *record, Span name)
{
	HeaderCursor cursor = {0};
	Span value = {0};

	while (cursor.next < record->headers_len && record_next_header(record, &cursor))
	{
		if (span_equals((Span){cursor.name, cursor.name_len}, name))
			value = (Span){cursor.value, cursor.value_len};
	}
	return value;
}

Position
record_position(const Record *record)
{
	Span text;

	if (record->position.epoch != 0)
		return record->position;
	text = record_header(record, SPAN(POSITION_HEADER));
	if (text.len != POSITION_TEXT_LEN || memchr(text.data, 0, text.len) || text.data[12] != '-' ||
		text.data[29] != '-')
		return (Position){0};
	return position_from_text(span_to_cstring(text));
}

bool
record_timestamptz(const Record *record, TimestampTz *time)
{
	bool valid = record->timestamp >= 0 && record->timestamp < END_TIMESTAMP / 1000;

	*time = valid ? record_time_to_timestamptz(record->timestamp) : 0;
	return valid;
}
