/*
 * event.c
 *		One event as a record, with its headers and tombstone.
 */
#include "postgres.h"

#include "encode/encoder_internal.h"

static void
put_truncate_key(const Encoder *encoder, Output output)
{
	if (encoder->options->schema_block)
		put_literal(output, "{\"schema\":null,\"payload\":" TRUNCATE_KEY "}");
	else
		put_literal(output, TRUNCATE_KEY);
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

static inline void
end_with_headers(const Encoder *encoder, const OutputEvent *event, const RowNotes *notes,
				 Output output, int start)
{
	Batch *out = output.out;
	Record *record;

	if (event->other)
		add_other_key_header(encoder, event, out, start);
	if (encoder->context_headers.len > 0)
	{
		put_fragment(output, encoder->context_headers);
		record_at(out, start)->headers_len += encoder->context_headers.len;
	}
	if (notes->unchanged != NIL)
		add_fields_header(out, start, UNCHANGED_HEADER, notes->unchanged);
	if (notes->json_nulls != NIL)
		add_fields_header(out, start, JSON_NULLS_HEADER, notes->json_nulls);

	record = record_end(out, start);
	record->table_version = encoder->table_version;
	record->flags = (event->op == 't' ? RECORD_ALL_PARTITIONS : 0) |
					(output.syntax == SYNTAX_AVRO ? RECORD_LOCAL_SCHEMA : 0) |
					(notes->unchanged != NIL ? RECORD_INCOMPLETE : 0) |
					(event->raw_key.data ? RECORD_PUBLISHED_KEY : 0);

	if (unlikely(record_payload_size(record) > RECORD_MAX_BYTES))
		ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
				errmsg("a record of table \"%s\" has %d bytes, and the limit is %d",
					   encoder->table_name, record_payload_size(record), RECORD_MAX_BYTES),
				errhint("Step over it with cdc.changelog_skip(), or leave out the large column."));
}

static void
emit_tombstone(const Encoder *encoder, const OutputEvent *event, Output output)
{
	const RowNotes none = {NIL, NIL};

	end_with_headers(encoder, event, &none, output, begin_with_key(encoder, event, output));
}

static inline void
emit_record(Encoder *encoder, const Change *change, const OutputEvent *event, int earlier,
			Output output)
{
	RowNotes notes = {NIL, NIL};
	int start = begin_with_key(encoder, event, output);

	put_frame_begin(output, &encoder->value_frame);
	if (encoder->envelope)
	{
		put_punctuation(output, "{\"before\":");
		put_optional_row(encoder, output, event->before, NULL);
		put_punctuation(output, ",\"after\":");
		put_optional_row(encoder, output, event->after, &notes);
		put_envelope_rest(output, encoder->envelope, change, event->op, earlier);
	}
	else
		put_row(output, encoder->layout->columns, event->after, &notes);
	put_frame_end(output, &encoder->value_frame);
	record_end_value(output.out, start);
	end_with_headers(encoder, event, &notes, output, start);
}

int
emit_event(Encoder *encoder, const Change *change, const OutputEvent *event, int earlier,
		   Batch *out)
{
	Output output = {out, encoder->layout->syntax};
	bool has_envelope = encoder->envelope != NULL;

	if ((operation_is_skipped(encoder->options, event->op) && !change->forced) ||
		(event->op == 't' && !encoder_carries_truncates(encoder)))
		return 0;

	if (has_envelope || event->op != 'd')
		emit_record(encoder, change, event, earlier, output);
	if (event->op == 'd' && (encoder->options->tombstones || !has_envelope))
		emit_tombstone(encoder, event, output);
	return 1;
}
