/*
 * event.c
 *		One event as a record, with its headers and tombstone.
 */
#include "postgres.h"

#include "encode/encoder_internal.h"

static void
put_truncate_key(const Encoder *encoder, Sink sink)
{
	if (encoder->options->schema_block)
		put_literal(sink, "{\"schema\":null,\"payload\":" TRUNCATE_KEY "}");
	else
		put_literal(sink, TRUNCATE_KEY);
}

/* The key stays null if the table has none, or if WAL does not hold it. */
static inline int
begin_with_key(const Encoder *encoder, const Event *event, Sink sink)
{
	const List *columns = encoder->layout->key_columns;
	const RowView *row = event->after ? event->after : event->before;
	int start = record_begin(sink.out);

	if (columns != NIL && row != NULL && row_has_columns(row, columns))
	{
		put_frame_begin(sink, &encoder->key_frame);
		put_row(sink, columns, row, NULL);
		put_frame_end(sink, &encoder->key_frame);
		record_end_key(sink.out, start);
	}
	else if (event->op == 't' && encoder->compact)
	{
		put_truncate_key(encoder, sink);
		record_end_key(sink.out, start);
	}
	return start;
}

static inline void
put_optional_row(const Encoder *encoder, Sink sink, const RowView *row, RowNotes *notes)
{
	if (row == NULL)
		put_null(sink, false);
	else
	{
		put_present(sink, false);
		put_row(sink, encoder->layout->columns, row, notes);
	}
}

static void
add_header(Batch *out, int start, const char *name, Sink value)
{
	record_add_header(out, start, name, (int) strlen(name), value.out->data, value.out->len);
}

static void
add_fields_header(Batch *out, int start, const char *name, const List *columns)
{
	Sink fields = sink_create(SYNTAX_JSON);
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
add_other_key_header(const Encoder *encoder, const Event *event, Batch *out, int start)
{
	const Layout *layout = encoder->layout;
	Sink key = sink_create(encoder->options->has_schemas ? SYNTAX_CONNECT_HEADER : layout->syntax);

	put_row(key, layout->key_columns, event->other, NULL);
	add_header(out, start, event->op == 'd' ? NEW_KEY_HEADER : OLD_KEY_HEADER, key);
}

static inline void
end_with_headers(const Encoder *encoder, const Event *event, const RowNotes *notes, Sink sink,
				 int start)
{
	Batch *out = sink.out;
	Record *record;

	if (event->other)
		add_other_key_header(encoder, event, out, start);
	if (encoder->context_headers.len > 0)
	{
		put_fragment(sink, encoder->context_headers);
		record_at(out, start)->headers_len += encoder->context_headers.len;
	}
	if (notes->unchanged != NIL)
		add_fields_header(out, start, UNCHANGED_HEADER, notes->unchanged);
	if (notes->json_nulls != NIL)
		add_fields_header(out, start, JSON_NULLS_HEADER, notes->json_nulls);

	record = record_end(out, start);
	record->table_version = encoder->table_version;
	record->flags = (event->op == 't' ? RECORD_ALL_PARTITIONS : 0) |
					(sink.syntax == SYNTAX_AVRO ? RECORD_LOCAL_SCHEMA : 0) |
					(notes->unchanged != NIL ? RECORD_INCOMPLETE : 0);

	if (unlikely(record_payload_size(record) > RECORD_MAX_BYTES))
		ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
				errmsg("a record of table \"%s\" has %d bytes, and the limit is %d",
					   encoder->table_name, record_payload_size(record), RECORD_MAX_BYTES),
				errhint("Step over it with cdc.changelog_skip(), or leave out the large column."));
}

static void
emit_tombstone(const Encoder *encoder, const Event *event, Sink sink)
{
	const RowNotes none = {NIL, NIL};

	end_with_headers(encoder, event, &none, sink, begin_with_key(encoder, event, sink));
}

static inline void
emit_record(Encoder *encoder, const Change *change, const Event *event, int earlier, Sink sink)
{
	RowNotes notes = {NIL, NIL};
	int start = begin_with_key(encoder, event, sink);

	put_frame_begin(sink, &encoder->value_frame);
	if (encoder->envelope)
	{
		put_punctuation(sink, "{\"before\":");
		put_optional_row(encoder, sink, event->before, NULL);
		put_punctuation(sink, ",\"after\":");
		put_optional_row(encoder, sink, event->after, &notes);
		put_envelope_rest(sink, encoder->envelope, change, event->op, earlier);
	}
	else
		put_row(sink, encoder->layout->columns, event->after, &notes);
	put_frame_end(sink, &encoder->value_frame);
	record_end_value(sink.out, start);
	end_with_headers(encoder, event, &notes, sink, start);
}

int
emit_event(Encoder *encoder, const Change *change, const Event *event, int earlier, Batch *out)
{
	Sink sink = {out, encoder->layout->syntax};
	bool has_envelope = encoder->envelope != NULL;

	if ((operation_is_skipped(encoder->options, event->op) && !change->forced) ||
		(event->op == 't' && !has_envelope))
		return 0;

	if (has_envelope || event->op != 'd')
		emit_record(encoder, change, event, earlier, sink);
	if (event->op == 'd' && (encoder->options->tombstones || !has_envelope))
		emit_tombstone(encoder, event, sink);
	return 1;
}
