/*
 * key_frames.c
 *		Keeping the bytes of each key through DDL that changes only the key's schema.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "encode/key_frames.h"

/* A larger schema is not stored, so a change of it counts as a change of the key. */
#define MAX_STORED_SCHEMA 1500

void
put_key_shape(Output output, const Layout *layout)
{
	const ListCell *cell;

	foreach (cell, layout->key_columns)
	{
		const LayoutColumn *column = lfirst(cell);

		if (layout->syntax != SYNTAX_CSV)
			put_fragment(output, column->label);
		for (const Codec *codec = column->codec; codec != NULL; codec = codec->inner)
			appendStringInfo(output.out, "%s %d;", codec->form, codec->scale);
	}
	if (layout->route.key_field && layout->key.count > 0)
		appendStringInfo(output.out, "%s %s;", layout->route.key_field, layout->route.key_value);
	if (layout->options->key_field || layout->options->key_is_plain)
		appendStringInfo(output.out, "%d %d;", layout->options->key_field != NULL,
						 layout->options->key_is_plain);
}

static char *
shape_hash(const Layout *layout)
{
	Output output = output_create(SYNTAX_JSON);
	const ListCell *cell;

	put_key_shape(output, layout);
	appendStringInfo(output.out, "%d %d %s", layout->syntax, layout->options->key_schema_block,
					 layout->route.schema_name);
	foreach (cell, layout->key_columns)
	{
		const LayoutColumn *column = lfirst(cell);

		/* In a union, a default changes the order of the branches. */
		put_int(output, column->is_union ? 1 + column->has_default : 0);
		put_bool(output, column->required);
	}
	return psprintf(UINT64_FORMAT, DatumGetUInt64(hash_any_extended(
									   (unsigned char *) output.out->data, output.out->len, 0)));
}

static char *
integer_sizes(const Layout *layout)
{
	char *sizes = palloc0(list_length(layout->key_columns) + 1);
	const ListCell *cell;

	foreach (cell, layout->key_columns)
	{
		const LayoutColumn *column = lfirst(cell);
		bool is_narrow = strcmp(column->codec->form, "integer") == 0 &&
						 column->codec->schema->type != CONNECT_INT64;

		sizes[foreach_current_index(cell)] = (char) (is_narrow ? '0' + column->length : '-');
	}
	return sizes;
}

static void
add_frame(KeyFrames *keys, const Layout *layout, const char *sizes, Fragment schema)
{
	KeyFrame *frame = palloc(sizeof(KeyFrame));

	*frame = (KeyFrame){framing_of_text(layout->options, schema), pstrdup(sizes)};
	keys->frames = lappend(keys->frames, frame);
	if (schema.len > 0 && schema.len <= MAX_STORED_SCHEMA)
		keys->stored = list_concat(
			keys->stored, list_make2(pstrdup(sizes),
									 pstrdup(pg_any_to_server(schema.data, schema.len, PG_UTF8))));
}

static ConnectSchema *
key_schema(const Layout *layout)
{
	ConnectSchema *schema = columns_schema(layout->key_columns, layout->route.schema_name, "Key");

	if (layout->options->key_field)
		return linitial(schema->fields);
	if (layout->route.key_field)
		schema_add_plain(schema, utf8_copy(layout->route.key_field), CONNECT_STRING, false);
	return schema;
}

KeyFrames
key_frames_create(const Layout *layout, const Changelog *changelog)
{
	const List *stored = changelog->key_schemas;
	const char *sizes = integer_sizes(layout);
	char *shape = shape_hash(layout);
	Fragment present = {0};
	KeyFrames keys = {0};

	for (int i = 1; i < list_length(stored) && strcmp(linitial(stored), shape) == 0; i += 2)
	{
		const char *schema = utf8_copy(list_nth(stored, i + 1));

		add_frame(&keys, layout, list_nth(stored, i), (Fragment){schema, (int) strlen(schema)});
	}
	if (layout->options->has_schemas && layout->key.count > 0)
		present = framing_schema_text(layout->options, true, key_schema(layout));
	if (present.len == 0)
		keys.frames = list_make1(palloc0(sizeof(KeyFrame)));
	else if (keys.frames == NIL || strcmp(((KeyFrame *) llast(keys.frames))->sizes, sizes) != 0)
		add_frame(&keys, layout, sizes, present);
	if (keys.stored)
		keys.stored = lcons(shape, keys.stored);
	return keys;
}

static bool
frame_fits(const KeyFrame *frame, const Layout *layout, const RowImage *row)
{
	const ListCell *cell;

	foreach (cell, layout->key_columns)
	{
		const LayoutColumn *column = lfirst(cell);
		char size = frame->sizes[foreach_current_index(cell)];
		Datum datum = row->values[column->number - 1];
		int64 value;

		if (size == '-' || row->nulls[column->number - 1])
			continue;
		value = column->length == 8 ? DatumGetInt64(datum) :
				column->length == 4 ? DatumGetInt32(datum) :
									  DatumGetInt16(datum);
		if (value != (size == '2' ? (int16) value : (int32) value))
			return false;
	}
	return true;
}

const Framing *
key_frames_search(const KeyFrames *keys, const Layout *layout, const RowImage *row)
{
	int i = 0;

	while (i < list_length(keys->frames) - 1 && !frame_fits(list_nth(keys->frames, i), layout, row))
		i++;
	return &((const KeyFrame *) list_nth(keys->frames, i))->framing;
}
