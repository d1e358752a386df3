/*
 * row.c
 *		Writing and comparing some columns of a row.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/datum.h"

#include "encode/row.h"

const char *column_in_hand = NULL;

static inline bool
is_logged(const RowView *row, const LayoutColumn *column)
{
	return row->logged == NULL || bms_is_member(column->number, row->logged);
}

static inline bool
is_unavailable(const RowView *row, const LayoutColumn *column)
{
	return column->length == -1 && !row->is_copied &&
		   is_unchanged_toast(row->image, column->number);
}

static inline void
put_label(Output output, const LayoutColumn *column, bool is_first)
{
	if (output.syntax == SYNTAX_CSV)
		put_raw(output, ",", !is_first);
	else if (output.syntax != SYNTAX_AVRO)
		put_raw(output, column->label.data + is_first, column->label.len - is_first);
}

static void
put_null_value(Output output, const LayoutColumn *column)
{
	/* A NOT NULL constraint that is NOT VALID lets old rows keep theirs. */
	if (column->required)
		codec_refuse(column->codec, "NULL", "optional.columns", "true");
	put_null(output, column->has_default);
}

/* Of all the JSON texts, only null starts with an n. */
static inline bool
is_json_null(const char *text)
{
	while (*text == ' ' || *text == '\t')
		text++;
	return *text == 'n';
}

static inline void
put_value(Output output, LayoutColumn *column, const RowView *row, RowNotes *notes)
{
	Datum value = row->image->values[column->number - 1];
	Codec *codec = column->codec;

	if (row->image->nulls[column->number - 1])
	{
		put_null_value(output, column);
		return;
	}
	if (column->is_union)
		put_present(output, column->has_default);

	if (unlikely(is_unavailable(row, column)))
	{
		put_fragment(output, column->placeholder);
		if (notes)
			notes->unchanged = lappend(notes->unchanged, column);
		return;
	}

	column_in_hand = codec->column;
	if (column->may_be_json_null && notes && output.syntax == SYNTAX_JSON)
	{
		int start = output.out->len;

		codec->write(codec, value, output);
		if (is_json_null(output.out->data + start))
			notes->json_nulls = lappend(notes->json_nulls, column);
	}
	else
		codec->write(codec, value, output);
}

/* Returns false if there is no value for the column. */
static bool
put_raw_field(Output output, const LayoutColumn *column, const List *fields, bool is_first)
{
	const ListCell *cell;

	foreach (cell, fields)
	{
		const RawField *field = lfirst(cell);

		if (field->value.data == NULL || !span_equals(field->name, span_of(column->field)))
			continue;
		put_label(output, column, is_first);
		if (column->is_union)
			put_present(output, column->has_default);
		put_raw(output, field->value.data, field->value.len);
		return true;
	}
	return false;
}

bool
put_fields(Output output, const List *columns, const RowView *row, RowNotes *notes)
{
	bool is_first = true;
	const ListCell *cell;

	foreach (cell, columns)
	{
		LayoutColumn *column = lfirst(cell);
		bool logged = row->image && is_logged(row, column);

		if (unlikely(row->raw != NIL) && put_raw_field(output, column, row->raw, is_first))
		{
			is_first = false;
			continue;
		}

		/* Without a schema, what is not known can simply be left out. */
		if (!logged && column->filler.data == NULL)
			continue;
		put_label(output, column, is_first);
		is_first = false;
		if (logged)
			put_value(output, column, row, notes);
		else
			put_fragment(output, column->filler);
	}
	column_in_hand = NULL;
	return is_first;
}

void
put_row(Output output, const List *columns, const RowView *row, RowNotes *notes)
{
	bool is_object = output.syntax != SYNTAX_AVRO && output.syntax != SYNTAX_CSV;

	if (is_object)
		put_char(output, '{');
	(void) put_fields(output, columns, row, notes);
	if (is_object)
		put_char(output, '}');
}

void
put_field_name(Output output, const char *name, bool is_first)
{
	if (output.syntax == SYNTAX_AVRO)
		return;
	put_raw(output, ",", !is_first);
	put_server_string(output, name, (int) strlen(name));
	put_char(output, ':');
}

void
put_column(Output output, LayoutColumn *column, const RowView *row)
{
	put_value(output, column, row, NULL);
	column_in_hand = NULL;
}

bool
put_plain(StringInfo out, LayoutColumn *column, const RowView *row)
{
	Datum value = row->image->values[column->number - 1];
	Codec *codec = column->codec;
	bool is_string = codec->schema->type == CONNECT_STRING;
	Output written;
	const char *text;
	int len;

	if (row->image->nulls[column->number - 1])
		return false;

	/* Without schemas, some codecs write only JSON. */
	if (is_string && !column->is_masked && column->filler.data == NULL)
	{
		text = codec_text(codec, value, &len);
		appendBinaryStringInfo(out, text, len);
		return true;
	}

	/* In Avro, strings and bytes are as they are, behind their length. */
	written = output_create(
		is_string || codec->schema->type == CONNECT_BYTES ? SYNTAX_AVRO : SYNTAX_CONNECT_HEADER);
	codec->write(codec, value, written);
	text = written.out->data;
	while (written.syntax == SYNTAX_AVRO && IS_HIGHBIT_SET(*text++))
		;
	appendBinaryStringInfo(out, text, (int) (written.out->data + written.out->len - text));
	return true;
}

bool
row_has_columns(const RowView *row, const List *columns)
{
	const ListCell *cell;

	if (row->image == NULL)
		return false;
	foreach (cell, columns)
		if (!is_logged(row, lfirst(cell)) || is_unavailable(row, lfirst(cell)))
			return false;
	return true;
}

static bool
values_are_identical(const List *columns, const RowImage *a, const RowImage *b)
{
	const ListCell *cell;

	foreach (cell, columns)
	{
		const LayoutColumn *column = lfirst(cell);
		int i = column->number - 1;

		if (a->nulls[i] != b->nulls[i] ||
			(!a->nulls[i] &&
			 !datumIsEqual(a->values[i], b->values[i], column->by_value, column->length)))
			return false;
	}
	return true;
}

static StringInfo
written_row(const List *columns, Syntax syntax, const RowView *row)
{
	Output output = output_create(syntax);

	put_row(output, columns, row, NULL);
	return output.out;
}

bool
rows_look_alike(const List *columns, Syntax syntax, const RowView *a, const RowView *b)
{
	StringInfo left;
	StringInfo right;

	if (values_are_identical(columns, a->image, b->image))
		return true;
	left = written_row(columns, syntax, a);
	right = written_row(columns, syntax, b);
	return left->len == right->len && memcmp(left->data, right->data, left->len) == 0;
}

uint64
row_hash(const List *columns, Syntax syntax, const RowView *row, uint64 seed)
{
	StringInfo text = written_row(columns, syntax, row);

	return hash_bytes_extended((unsigned char *) text->data, text->len, seed);
}
