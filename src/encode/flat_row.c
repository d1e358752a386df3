/*
 * flat_row.c
 *		Rows without an envelope, with what Debezium's ExtractNewRecordState adds to them.
 */
#include "postgres.h"

#include "catalog/names.h"
#include "encode/encoder_internal.h"

typedef struct FlatField
{
	const char *name;
	const EnvelopeField *source;
} FlatField;

static bool
marks_deletes(const ChangelogOptions *options)
{
	return options->flat_deletes == FLAT_DELETE_REWRITE ||
		   options->flat_deletes == FLAT_DELETE_REWRITE_WITH_TOMBSTONE;
}

/* As in Debezium, a field that the envelope does not have is left out. */
static List *
find_fields(const List *wanted)
{
	List *fields = NIL;
	const ListCell *cell;

	foreach (cell, wanted)
	{
		const AddedField *added = lfirst(cell);
		FlatField *field = palloc(sizeof(FlatField));

		*field = (FlatField){added->name, envelope_field(added->source)};
		if (field->source)
			fields = lappend(fields, field);
	}
	return fields;
}

static void
add_to_schema(const Encoder *encoder, ConnectSchema *row, const char *name, ConnectSchema *schema)
{
	name = utf8_copy(name);
	if (encoder->layout->syntax == SYNTAX_AVRO)
		name = avro_field_name(name);
	if (has_name(row->field_names, name))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("the records of table \"%s\" would have two fields \"%s\"",
					   encoder->table_name, name),
				errhint("Give the added field an alias, or another prefix."));
	schema_add_field(row, name, schema);
}

ConnectSchema *
flat_row_prepare(Encoder *encoder, ConnectSchema *row)
{
	ListCell *cell;

	encoder->added_fields = find_fields(encoder->options->added_fields);
	encoder->added_headers = find_fields(encoder->options->added_headers);
	if (marks_deletes(encoder->options))
		add_to_schema(encoder, row, DELETED_FIELD, schema_optional(schema_plain(CONNECT_STRING)));
	foreach (cell, encoder->added_fields)
		add_to_schema(encoder, row, ((FlatField *) lfirst(cell))->name,
					  ((FlatField *) lfirst(cell))->source->schema);
	return row;
}

static void
put_added(Output output, const ConnectSchema *schema, const char *text)
{
	if (text == NULL)
	{
		put_null(output, schema->default_json != NULL);
		return;
	}
	put_present(output, schema->default_json != NULL);
	if (schema->type == CONNECT_STRING)
		put_cstring(output, text);
	else
		put_int(output, strtoi64(text, NULL, 10));
}

void
put_flat_row(Output output, const Encoder *encoder, const Change *change, const OutputEvent *event,
			 int earlier, RowNotes *notes)
{
	const RowView *row = event->after ? event->after : event->before;
	bool is_first;
	ListCell *cell;

	if (encoder->added_fields == NIL && !marks_deletes(encoder->options))
	{
		put_row(output, encoder->layout->columns, row, notes);
		return;
	}
	put_punctuation(output, "{");
	is_first = put_fields(output, encoder->layout->columns, row ? row : &(RowView){0}, notes);
	if (marks_deletes(encoder->options))
	{
		put_field_name(output, DELETED_FIELD, is_first);
		put_present(output, false);
		put_cstring(output, event->after ? "false" : "true");
		is_first = false;
	}
	foreach (cell, encoder->added_fields)
	{
		const FlatField *field = lfirst(cell);

		put_field_name(output, field->name, is_first && foreach_current_index(cell) == 0);
		put_added(output, field->source->schema,
				  envelope_text(encoder->envelope, field->source, change, event->op, earlier));
	}
	put_punctuation(output, "}");
}

void
add_flat_headers(Batch *out, int start, const Encoder *encoder, const Change *change, char op,
				 int earlier)
{
	ListCell *cell;

	foreach (cell, encoder->added_headers)
	{
		const FlatField *field = lfirst(cell);
		const char *name = utf8_copy(field->name);
		const char *text = envelope_text(encoder->envelope, field->source, change, op, earlier);

		record_add_header(out, start, name, (int) strlen(name), text,
						  text ? (int) strlen(text) : -1);
	}
}
