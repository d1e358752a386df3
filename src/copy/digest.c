/*
 * digest.c
 *		What a changelog's record says of a row, in a few bytes that can be compared.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog/route_topic.h"
#include "copy/digest.h"
#include "encode/layout.h"
#include "encode/output.h"
#include "encode/source_table.h"
#include "format/options.h"
#include "parse/event.h"
#include "parse/fields.h"
#include "parse/schema.h"
#include "parse/value.h"

#define SCHEMA_BLOCK "{\"schema\":"

typedef struct KnownAvroSchema
{
	int32 id;
	const Schema *schema;
} KnownAvroSchema;

/* The field that stood in one position of the last row. */
typedef struct FieldSeed
{
	Span name;
	uint64 seed; /* a hash of its column's present name, or 0 if that is not sent */
} FieldSeed;

struct Digester
{
	MemoryContext context;
	const ChangelogOptions *options;
	const SourceTable *table;
	List *key_names;
	Span table_value; /* what ends the keys of this table on a shared topic, or no data */
	List *avro_schemas;

	/* Neighbouring records mostly have the same schema block and fields. */
	StringInfoData blocks[2];
	int32 version;
	List *csv_names;
	List *seeds;
};

static Span
end_of_keys(const ChangelogOptions *options, const Route *route)
{
	Output output = output_create(syntax_of_format(options->format));

	if (options->key_is_plain)
		appendStringInfo(output.out, "=%s}", route->key_value);
	else
	{
		put_server_string(output, route->key_value, (int) strlen(route->key_value));
		put_punctuation(output, "}");
	}
	return (Span){output.out->data, output.out->len};
}

Digester *
digester_create(const Changelog *changelog, const Encoder *encoder)
{
	Digester *digester = palloc0(sizeof(Digester));
	SourceCache cache = {
		AllocSetContextCreate(CurrentMemoryContext, "cdc source table", ALLOCSET_DEFAULT_SIZES),
		changelog->topic_id, 0, NULL};
	const Route *route = encoder_route(encoder);
	const AttrNumber *key;
	int nkeys = encoder_key_columns(encoder, &key);

	digester->context = CurrentMemoryContext;
	digester->options = changelog_options(changelog);
	digester->table = source_table(&cache, changelog->table_version);
	if (digester->table == NULL)
		elog(ERROR, "table %s has no recorded definition", changelog->source_name);
	for (int i = 0; i < nkeys; i++)
		digester->key_names =
			lappend(digester->key_names, utf8_copy(get_attname(changelog->source, key[i], false)));
	if (changelog->route_topic_id == ROUTED_BY_ROW ||
		(route_topic_is_shared(changelog) &&
		 (!route->key_field || digester->options->key_field || nkeys == 0)))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the records of table %s cannot be told from others where they are routed to",
				   changelog->source_name));
	if (route->key_field && !digester->options->key_field && nkeys > 0)
		digester->table_value = end_of_keys(digester->options, route);
	initStringInfo(&digester->blocks[0]);
	initStringInfo(&digester->blocks[1]);
	return digester;
}

static const Schema *
avro_schema_of(const Digester *digester, int32 id)
{
	for (int i = list_length(digester->avro_schemas) - 1; i >= 0; i--)
		if (((KnownAvroSchema *) list_nth(digester->avro_schemas, i))->id == id)
			return ((KnownAvroSchema *) list_nth(digester->avro_schemas, i))->schema;
	return NULL;
}

bool
digester_lacks_schema(const Digester *digester, const Record *record, int32 *id)
{
	return digester->options->format == RECORD_FORMAT_AVRO &&
		   ((avro_frame_id(record_key(record), record->key_len, id) &&
			 !avro_schema_of(digester, *id)) ||
			(avro_frame_id(record_value(record), record->value_len, id) &&
			 !avro_schema_of(digester, *id)));
}

void
digester_add_schema(Digester *digester, int32 id, Span text)
{
	const Value *json;
	MemoryContext caller;
	KnownAvroSchema *known;

	if (avro_schema_of(digester, id))
		return;
	json = json_read(text_from_utf8(text), false);
	caller = MemoryContextSwitchTo(digester->context);
	known = palloc(sizeof(KnownAvroSchema));
	*known = (KnownAvroSchema){id, schema_from_avro(json)};
	digester->avro_schemas = lappend(digester->avro_schemas, known);
	MemoryContextSwitchTo(caller);
}

static bool
starts_with(Span text, Span start)
{
	return text.len > start.len && memcmp(text.data, start.data, start.len) == 0;
}

/* The payload behind a schema block, which is often most of the bytes. */
static Span
without_schema_block(Span document, StringInfo known)
{
	FieldReader reader = {.rest = document};
	RawField field;

	if (known->len == 0 || !starts_with(document, (Span){known->data, known->len}))
	{
		if (!starts_with(document, SPAN(SCHEMA_BLOCK)) || !next_field(&reader, &field) ||
			!starts_with(reader.rest, SPAN(",\"payload\":")))
			return document;
		resetStringInfo(known);
		appendBinaryStringInfo(known, document.data,
							   (int) (reader.rest.data - document.data) +
								   SPAN(",\"payload\":").len);
	}
	return (Span){document.data + known->len, document.len - known->len - 1};
}

/* A reader for a record's key or value. It has no data for a null. */
static FieldReader
open_document(Digester *digester, Span document, bool is_key)
{
	int32 id;

	if (document.len < 0)
		return (FieldReader){0};
	if (digester->options->format == RECORD_FORMAT_DELIMITED)
		return (FieldReader){.rest = document,
							 .csv = is_key ? digester->key_names : digester->csv_names};
	if (digester->options->format == RECORD_FORMAT_AVRO &&
		avro_frame_id(document.data, document.len, &id))
		return (FieldReader){
			.rest = {document.data + AVRO_FRAME_SIZE, document.len - AVRO_FRAME_SIZE},
			.avro = avro_schema_of(digester, id)};
	if (is_key ? digester->options->key_schema_block : digester->options->schema_block)
		document = without_schema_block(document, &digester->blocks[is_key]);
	return (FieldReader){.rest = span_equals(document, SPAN("null")) ? (Span){0} : document};
}

/* A record of no known version, such as another program's, is taken to be of the newest. */
static void
use_version(Digester *digester, const Record *record)
{
	Span header = record->table_version ? (Span){0} : record_header(record, SPAN(VERSION_HEADER));
	long version = header.data ? strtol(span_to_cstring(header), NULL, 10) : record->table_version;
	MemoryContext caller;

	if (version < 1 || version > digester->table->version)
		version = digester->table->version;
	if (version == digester->version)
		return;
	digester->version = (int32) version;
	list_free_deep(digester->seeds);
	digester->seeds = NIL;
	list_free(digester->csv_names);
	caller = MemoryContextSwitchTo(digester->context);
	digester->csv_names = source_field_names(digester->table, digester->version);
	MemoryContextSwitchTo(caller);
}

static uint64
seed_of(Digester *digester, int position, Span name)
{
	FieldSeed *field =
		position < list_length(digester->seeds) ? list_nth(digester->seeds, position) : NULL;
	const SourceColumn *column;
	MemoryContext caller;

	if (likely(field && span_equals(field->name, name)))
		return field->seed;

	column = source_column(digester->table, digester->version,
						   span_to_cstring(digester->options->format == RECORD_FORMAT_DELIMITED ?
											   name :
											   text_from_utf8(name)));
	caller = MemoryContextSwitchTo(digester->context);
	while (list_length(digester->seeds) > position)
	{
		pfree(llast(digester->seeds));
		digester->seeds = list_delete_last(digester->seeds);
	}
	field = palloc0(sizeof(FieldSeed) + name.len);
	field->name = (Span){memcpy(field + 1, name.data, name.len), name.len};
	if (column && column->is_sent && OidIsValid(column->type))
		field->seed = hash_bytes_extended((const unsigned char *) column->name,
										  (int) strlen(column->name), 0) |
					  1;
	digester->seeds = lappend(digester->seeds, field);
	MemoryContextSwitchTo(caller);
	return field->seed;
}

/* Returns false if there is no row, or a flat one says that it was deleted. */
static bool
digest_row(Digester *digester, FieldReader row, uint64 *digest)
{
	bool exists = row.rest.data != NULL;
	RawField field;

	*digest = 0;
	while (exists && next_field(&row, &field))
	{
		uint64 seed = seed_of(digester, row.count - 1, field.name);

		if (seed != 0 && field.value.data)
			*digest += hash_bytes_extended((const unsigned char *) field.value.data,
										   field.value.len, seed);
		else if (field.value.data && span_equals(field.name, SPAN(DELETED_FIELD)))
			exists = memchr(field.value.data, 't', field.value.len) == NULL;
	}
	return exists;
}

static void
digest_envelope(Digester *digester, FieldReader envelope, RecordDigest *digest)
{
	RawField field;

	while (!digest->has_after && next_field(&envelope, &field))
	{
		if (span_equals(field.name, SPAN("after")))
			digest->has_after =
				digest_row(digester, fields_within(&envelope, &field), &digest->after);
		else if (digester->key_names == NIL && span_equals(field.name, SPAN("before")))
			digest->has_before =
				digest_row(digester, fields_within(&envelope, &field), &digest->before);
		else if (field.value.data && span_equals(field.name, SPAN("op")))
			digest->is_truncate = memchr(field.value.data, 't', field.value.len) != NULL;
	}
}

bool
digest_record(Digester *digester, const Record *record, RecordDigest *digest)
{
	Span end = digester->table_value;
	FieldReader value;

	use_version(digester, record);
	*digest = (RecordDigest){
		.key = open_document(digester, (Span){record_key(record), record->key_len}, true).rest};
	if (end.data && (digest->key.len < end.len ||
					 memcmp(digest->key.data + digest->key.len - end.len, end.data, end.len) != 0))
		return false;
	value = open_document(digester, (Span){record_value(record), record->value_len}, false);
	if (value.rest.data && digester->options->has_envelope)
		digest_envelope(digester, value, digest);
	else
		digest->has_after = digest_row(digester, value, &digest->after);
	return true;
}

List *
digester_key_fields(Digester *digester, Span key)
{
	FieldReader reader = open_document(digester, key, true);
	List *fields = NIL;
	RawField field;

	if (digester->options->key_is_plain)
		return NIL;
	if (digester->options->key_field)
	{
		field = (RawField){span_of(linitial(digester->key_names)),
						   reader.avro ? avro_take_value(&reader.rest, reader.avro) : reader.rest};
		return list_make1(memcpy(palloc(sizeof(field)), &field, sizeof(field)));
	}
	while (next_field(&reader, &field))
		fields = lappend(fields, memcpy(palloc(sizeof(field)), &field, sizeof(field)));
	return fields;
}
