/*
 * encoder.c
 *		Making an Encoder, and what can be asked of one.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/guc.h"

#include "encode/encoder_internal.h"
#include "format/money.h"

#define CONTEXT_HEADER(name) "__debezium.context." name

/* Every setting that reading a filter or writing a text form looks at. */
static const char *const pinned_settings[][2] = {
	{"search_path", "pg_catalog, pg_temp"},
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"TimeZone", "UTC"},
	{"extra_float_digits", "1"},
	{"bytea_output", "hex"},
	{"quote_all_identifiers", "off"},
	{"standard_conforming_strings", "on"},
	{"array_nulls", "on"},
	{"transform_null_equals", "off"},
};

/* An override survives both a reload and the abort of a transaction. */
static void
pin_setting(const char *name, const char *value, bool for_session)
{
	(void) set_config_option(name, value, PGC_SUSET, for_session ? PGC_S_OVERRIDE : PGC_S_SESSION,
							 for_session ? GUC_ACTION_SET : GUC_ACTION_SAVE, true, 0, false);
}

int
encoder_pin_settings(bool for_session)
{
	int level = for_session ? 0 : NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(pinned_settings); i++)
		pin_setting(pinned_settings[i][0], pinned_settings[i][1], for_session);
	pin_setting("lc_monetary", money_locale_to_pin(), for_session);
	return level;
}

static void
prepare_value(Encoder *encoder)
{
	const char *topic = encoder->layout->route.schema_name;
	ConnectSchema *value = columns_schema(encoder->layout->columns, topic, "Value");

	value = encoder->options->has_envelope ? envelope_schema(topic, value) :
											 flat_row_prepare(encoder, value);
	if (encoder->options->has_schemas)
		encoder->value_frame = framing_create(encoder->options, false, value);
	if (encoder->options->schema_block && encoder->options->flat_deletes == FLAT_DELETE_TO_NULL)
		encoder->null_frame = framing_create(encoder->options, false, schema_optional(value));
}

/* Debezium draws its run's UUID at each start. Ours is the epoch, so that a replay is the same. */
static Fragment
context_headers(const Changelog *changelog, const char *server_name)
{
	const char *const headers[][2] = {
		{CONTEXT_HEADER("connectorLogicalName"), utf8_copy(server_name)},
		{CONTEXT_HEADER("taskId"), "0"},
		{CONTEXT_HEADER("connectorName"), "postgresql"},
		{CONTEXT_HEADER("runId"), psprintf("%08x-0000-8000-8000-%012llx", changelog->topic_id,
										   (unsigned long long) changelog->epoch)},
	};
	Batch *batch = makeStringInfo();
	int start = record_begin(batch);
	const Record *record;

	for (size_t i = 0; i < lengthof(headers); i++)
		record_add_header(batch, start, headers[i][0], (int) strlen(headers[i][0]), headers[i][1],
						  (int) strlen(headers[i][1]));
	record = record_end(batch, start);
	return (Fragment){record_headers(record), record->headers_len};
}

static void
prepare_completion(Encoder *encoder, TupleDesc desc)
{
	const ListCell *cell;

	encoder->natts = desc->natts;
	encoder->completed.values = palloc(sizeof(Datum) * desc->natts);
	for (int i = 0; i < desc->natts; i++)
		if (TupleDescAttr(desc, i)->attlen == -1 && column_is_stored(TupleDescAttr(desc, i)))
			encoder->toastable = bms_add_member(encoder->toastable, i + 1);

	/* An update of the key is a delete and an insert. */
	if (!encoder->options->reads_unchanged || (operation_is_skipped(encoder->options, 'u') &&
											   operation_is_skipped(encoder->options, 'c')))
		return;
	foreach (cell, encoder->layout->columns)
	{
		const LayoutColumn *column = lfirst(cell);

		if (column->length == -1)
			encoder->toast_to_read = bms_add_member(encoder->toast_to_read, column->number);
	}
}

Encoder *
encoder_create(Relation table, const Changelog *changelog)
{
	int guc_level = encoder_pin_settings(false);
	Encoder *encoder = palloc0(sizeof(Encoder));
	const Layout *layout = layout_create(table, changelog);
	const ChangelogOptions *options = layout->options;
	const char *server_name = changelog->server_name ? changelog->server_name : "";

	encoder->layout = layout;
	encoder->options = options;
	encoder->table_name = pstrdup(RelationGetRelationName(table));
	encoder->topic_id = changelog->topic_id;
	encoder->table_version = changelog->table_version;
	encoder->compact = changelog->compact;
	prepare_completion(encoder, RelationGetDescr(table));

	if (changelog->filter && changelog->filter[0] != '\0')
		encoder->filter = filter_compile(changelog->filter, table);
	encoder->requires_logged_key = changelog->topic_id != 0 && !changelog->is_of_1_0;
	encoder->key_frames = key_frames_create(layout, changelog);
	if (options->outbox)
		event_router_prepare(encoder);
	else
		prepare_value(encoder);
	encoder->envelope =
		envelope_create(table, server_name, layout->syntax, options->provide_transaction_metadata);
	if (options->context_headers)
		encoder->context_headers = context_headers(changelog, server_name);

	AtEOXact_GUC(true, guc_level);
	return encoder;
}

void
encoder_append_schemas(const Encoder *encoder, Batch *out)
{
	ListCell *cell;

	if (encoder->outbox)
		event_router_append_schemas(encoder, out);
	foreach (cell, encoder->outbox ? NIL : encoder->key_frames.frames)
		framing_append_schema(&((KeyFrame *) lfirst(cell))->framing, true, out);
	framing_append_schema(&encoder->value_frame, false, out);
}

int64
encoder_key_signature(const Encoder *encoder)
{
	Output output = output_create(SYNTAX_JSON);
	Fragment description;

	put_frame_begin(output, &((KeyFrame *) linitial(encoder->key_frames.frames))->framing);
	put_key_shape(output, encoder->layout);
	description = output_finish(output);
	return (int64) hash_bytes_extended((const unsigned char *) description.data, description.len,
									   0);
}

int64
keyless_signature(void)
{
	return (int64) hash_bytes_extended((const unsigned char *) "", 0, 0);
}

List *
encoder_key_schemas(const Encoder *encoder)
{
	return encoder->key_frames.stored;
}

const Route *
encoder_route(const Encoder *encoder)
{
	return &encoder->layout->route;
}

int
encoder_key_columns(const Encoder *encoder, const AttrNumber **columns)
{
	*columns = encoder->layout->key.numbers;
	return encoder->layout->key.count;
}

const Bitmapset *
encoder_toast_to_read(const Encoder *encoder)
{
	return encoder->toast_to_read;
}

bool
encoder_carries_truncates(const Encoder *encoder)
{
	return encoder->options->truncate_mode == TRUNCATE_AS_RECORD;
}

bool
encoder_skips_origins(const Encoder *encoder)
{
	return encoder->options->skips_origins;
}
