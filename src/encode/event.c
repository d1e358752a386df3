/*
 * event.c
 *		One event as a record, with its headers and tombstone.
 */
#include "postgres.h"

#include "encode/encoder_internal.h"

static void
put_truncate_key(const Encoder *encoder, Output output)
{
	if (encoder->options->key_schema_block)
		put_literal(output, "{\"schema\":null,\"payload\":" TRUNCATE_KEY "}");
	else
		put_literal(output, TRUNCATE_KEY);
}

/* As Java writes a Struct, which leaves out nulls. */
static void
put_plain_struct(const Layout *layout, const RowView *row, StringInfo out)
{
	const char *separator = "";
	const ListCell *cell;

	appendStringInfoString(out, "Struct{");
	foreach (cell, layout->key_columns)
	{
		LayoutColumn *column = lfirst(cell);

		if (row->image->nulls[column->number - 1])
			continue;
		appendStringInfo(out, "%s%s=", separator, column->field);
		(void) put_plain(out, column, row);
		separator = ",";
	}
	if (layout->route.key_field)
		appendStringInfo(out, "%s%s=%s", separator, utf8_copy(layout->route.key_field),
						 layout->route.key_value);
	appendStringInfoChar(out, '}');
}

static void
put_shaped_key(const Layout *layout, const RowView *row, Output output)
{
	if (layout->options->key_field && layout->options->key_is_plain)
		(void) put_plain(output.out, linitial(layout->key_columns), row);
	else if (layout->options->key_field)
		put_column(output, linitial(layout->key_columns), row);
	else if (layout->options->key_is_plain)
		put_plain_struct(layout, row, output.out);
	else
	{
		put_punctuation(output, "{");
		(void) put_fields(output, layout->key_columns, row, NULL);
		put_field_name(output, layout->route.key_field, false);
		put_server_string(output, layout->route.key_value, (int) strlen(layout->route.key_value));
		put_punctuation(output, "}");
	}
}

/* The key stays null if the table has none, or if WAL does not hold it. */
static inline int
begin_with_key(const Encoder *encoder, const OutputEvent *event, Output output)
{
	const List *columns = encoder->layout->key_columns;
	const RowView *row = event->after ? event->after : event->before;
	int start = record_begin(output.out);

	if (unlikely(event->raw_key.data != NULL))
	{
		put_raw(output, event->raw_key.data, event->raw_key.len);
		record_end_key(output.out, start);
	}
	else if (columns != NIL && row != NULL && row_has_columns(row, columns))
	{
		const Framing *frame = key_frame_for(&encoder->key_frames, encoder->layout, row->image);

		put_frame_begin(output, frame);
		if (unlikely(encoder->options->key_field || encoder->options->key_is_plain ||
					 encoder->layout->route.key_field))
			put_shaped_key(encoder->layout, row, output);
		else
			put_row(output, columns, row, NULL);
		put_frame_end(output, frame);
		record_end_key(output.out, start);
	}
	else if (event->op == 't' && encoder->compact)
	{
		put_truncate_key(encoder, output);
		record_end_key(output.out, start);
	}
	return start;
}

static inline void
put_optional_row(const Encoder *encoder, Output output, const RowView *row, RowNotes *notes)
{
	if (row == NULL)
		put_null(output, false);
	else
	{
		put_present(output, false);
		put_row(output, encoder->layout->columns, row, notes);
	}
}

static void
add_header(Batch *out, int start, const char *name, Output value)
{
	record_add_header(out, start, name, (int) strlen(name), value.out->data, value.out->len);
}

static void
add_fields_header(Batch *out, int start, const char *name, const List *columns)
{
	Output fields = output_create(SYNTAX_JSON);
	const ListCell *cell;

	foreach (cell, columns)
	{
		put_char(fields, foreach_current_index(cell) == 0 ? '[' : ',');
		put_cstring(fields, ((LayoutColumn *) lfirst(cell))->field);
	}
	put_char(fields, ']');
	add_header(out, start, name, fields);
}

static void
add_other_key_header(const Encoder *encoder, const OutputEvent *event, Batch *out, int start)
{
	const Layout *layout = encoder->layout;
	Output key =
		output_create(encoder->options->has_schemas ? SYNTAX_CONNECT_HEADER : layout->syntax);

	put_row(key, layout->key_columns, event->other, NULL);
	add_header(out, start, event->op == 'd' ? NEW_KEY_HEADER : OLD_KEY_HEADER, key);
}

/* One record of an event. */
typedef struct Emission
{
	const Encoder *encoder;
	const Change *change;
	const OutputEvent *event;
	int earlier; /* the events that the change has given before */
	Output output;
} Emission;

static inline void
end_with_headers(const Emission *emission, const RowNotes *notes, int start)
{
	const Encoder *encoder = emission->encoder;
	const OutputEvent *event = emission->event;
	Output output = emission->output;
	Batch *out = output.out;
	Record *record;

	if (unlikely(encoder->layout->route.topic != NULL))
		route_header_add(out, start, (RouteHeader){.topic = encoder->layout->route.topic});
	if (event->other)
		add_other_key_header(encoder, event, out, start);
	if (encoder->context_headers.len > 0)
	{
		put_fragment(output, encoder->context_headers);
		record_at(out, start)->headers_len += encoder->context_headers.len;
	}
	if (unlikely(encoder->added_headers != NIL))
		add_flat_headers(out, start, encoder, emission->change, event->op, emission->earlier);
	if (notes->unchanged != NIL)
		add_fields_header(out, start, UNCHANGED_HEADER, notes->unchanged);
	if (notes->json_nulls != NIL)
		add_fields_header(out, start, JSON_NULLS_HEADER, notes->json_nulls);

	record = record_end(out, start);
	record->table_version = encoder->table_version;
	record->flags = (event->op == 't' ? RECORD_ALL_PARTITIONS : 0) |
					(output.syntax == SYNTAX_AVRO ? RECORD_LOCAL_SCHEMA : 0) |
					(notes->unchanged != NIL ? RECORD_INCOMPLETE : 0) |
					(event->raw_key.data ? RECORD_PUBLISHED_KEY : 0) |
					(encoder->layout->route.topic || encoder->outbox ? RECORD_ROUTED : 0);

	if (unlikely(record_payload_size(record) > RECORD_MAX_BYTES))
		ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
				errmsg("a record of table \"%s\" has %d bytes, and the limit is %d",
					   encoder->table_name, record_payload_size(record), RECORD_MAX_BYTES),
				errhint("Step over it with cdc.changelog_skip(), or leave out the large column."));
}

static void
emit_tombstone(const Emission *emission)
{
	end_with_headers(emission, &(RowNotes){0},
					 begin_with_key(emission->encoder, emission->event, emission->output));
}

/* What Connect's JsonConverter makes of a null that has a schema. */
static void
emit_null(const Emission *emission)
{
	Output output = emission->output;
	int start = begin_with_key(emission->encoder, emission->event, output);

	put_frame_begin(output, &emission->encoder->null_frame);
	put_null(output, false);
	put_frame_end(output, &emission->encoder->null_frame);
	record_end_value(output.out, start);
	end_with_headers(emission, &(RowNotes){0}, start);
}

static inline void
emit_record(const Emission *emission)
{
	const Encoder *encoder = emission->encoder;
	const OutputEvent *event = emission->event;
	Output output = emission->output;
	RowNotes notes = {NIL, NIL};
	int start = begin_with_key(encoder, event, output);

	put_frame_begin(output, &encoder->value_frame);
	if (encoder->options->has_envelope)
	{
		put_punctuation(output, "{\"before\":");
		put_optional_row(encoder, output, event->before, NULL);
		put_punctuation(output, ",\"after\":");
		put_optional_row(encoder, output, event->after, &notes);
		put_envelope_rest(output, encoder->envelope, emission->change, event->op,
						  emission->earlier);
	}
	else
		put_flat_row(output, encoder, emission->change, event, emission->earlier, &notes);
	put_frame_end(output, &encoder->value_frame);
	record_end_value(output.out, start);
	end_with_headers(emission, &notes, start);
}

/* Returns whether it is sent. */
static bool
emit_flat_delete(const Emission *emission)
{
	const ChangelogOptions *options = emission->encoder->options;

	if (options->flat_deletes == FLAT_DELETE_TO_NULL && emission->output.syntax != SYNTAX_AVRO)
		emit_null(emission);
	else if (options->flat_deletes == FLAT_DELETE_TO_TOMBSTONE ||
			 options->flat_deletes == FLAT_DELETE_TO_NULL)
		emit_tombstone(emission);
	else if (options->flat_deletes != FLAT_DELETE_DROP)
		emit_record(emission);
	if (options->flat_deletes == FLAT_DELETE_REWRITE_WITH_TOMBSTONE)
		emit_tombstone(emission);
	return options->flat_deletes != FLAT_DELETE_DROP;
}

int
emit_event(Encoder *encoder, const Change *change, const OutputEvent *event, int earlier,
		   Batch *out)
{
	Emission emission = {encoder, change, event, earlier, {out, encoder->layout->syntax}};

	if ((operation_is_skipped(encoder->options, event->op) && !change->forced) ||
		(event->op == 't' && !encoder_carries_truncates(encoder)))
		return 0;

	if (unlikely(encoder->outbox != NULL))
		end_with_headers(&emission, &(RowNotes){0},
						 event_router_begin_record(encoder, event->after, emission.output));
	else if (event->op == 'd' && !encoder->options->has_envelope)
		return emit_flat_delete(&emission);
	else
		emit_record(&emission);
	if (event->op == 'd' && encoder->options->tombstones)
		emit_tombstone(&emission);
	return 1;
}
