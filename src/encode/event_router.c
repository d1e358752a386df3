/*
 * event_router.c
 *		An outbox table's rows as the events that they hold, like Debezium's EventRouter.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "utils/builtins.h"

#include "base/pattern.h"
#include "catalog/names.h"
#include "encode/encoder_internal.h"
#include "encode/json_text.h"

typedef struct Outbox
{
	LayoutColumn *id;
	LayoutColumn *key;
	LayoutColumn *payload;
	LayoutColumn *route_by;
	LayoutColumn *timestamp; /* or NULL */
	List *headers;			 /* of LayoutColumn, in step with the options */
	List *envelope;
	Framing key_frame;
} Outbox;

static List *
columns_named(const Layout *layout, const List *fields)
{
	List *columns = NIL;
	const ListCell *cell;

	foreach (cell, fields)
		columns = lappend(columns,
						  layout_column_named(layout, ((const AddedField *) lfirst(cell))->source));
	return columns;
}

void
event_router_prepare(Encoder *encoder)
{
	const OutboxOptions *options = encoder->options->outbox;
	const Layout *layout = encoder->layout;
	Outbox *outbox = palloc0(sizeof(Outbox));

	outbox->id = layout_column_named(layout, options->id);
	outbox->key = layout_column_named(layout, options->key);
	outbox->payload = layout_column_named(layout, options->payload);
	outbox->route_by = layout_column_named(layout, options->route_by);
	outbox->timestamp = options->timestamp ? layout_column_named(layout, options->timestamp) : NULL;
	outbox->headers = columns_named(layout, options->headers);
	outbox->envelope = columns_named(layout, options->envelope);
	if (outbox->timestamp && outbox->timestamp->codec->type != INT8OID &&
		outbox->timestamp->codec->type != TIMESTAMPOID &&
		outbox->timestamp->codec->type != TIMESTAMPTZOID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" cannot give the time of a record", options->timestamp),
				errhint("It must be a timestamp, or a bigint of milliseconds."));
	if (encoder->options->has_schemas)
	{
		outbox->key_frame = framing_create(encoder->options, true, outbox->key->codec->schema);
		encoder->value_frame =
			framing_create(encoder->options, false, outbox->payload->codec->schema);
	}
	encoder->outbox = outbox;
}

void
event_router_append_schemas(const Encoder *encoder, Batch *out)
{
	framing_append_schema(&encoder->outbox->key_frame, true, out);
}

/* NULL for a null. */
static StringInfo
plain_text(LayoutColumn *column, const RowView *row)
{
	StringInfo text = makeStringInfo();

	return put_plain(text, column, row) ? text : NULL;
}

/* Returns false if the text is no JSON object or array. As in Debezium, null fields go. */
static bool
put_expanded(Output output, StringInfo text)
{
	char first = text->data[strspn(text->data, " \t\r\n")];
	Datum document;

	if ((first != '{' && first != '[') ||
		pg_parse_json(cdc_json_lexer(text->data, text->len, PG_UTF8, false), &(JsonSemAction){0}) !=
			JSON_SUCCESS)
		return false;
	document = DirectFunctionCall1(
		jsonb_in, CStringGetDatum(pg_any_to_server(text->data, text->len, PG_UTF8)));
	append_jsonb_text(output.out,
					  (struct varlena *) DatumGetPointer(cdc_jsonb_strip_nulls(document)), false);
	return true;
}

static void
put_payload(Output output, const Encoder *encoder, const RowView *row)
{
	const OutboxOptions *options = encoder->options->outbox;
	const Outbox *outbox = encoder->outbox;
	StringInfo text = options->expands_json ? plain_text(outbox->payload, row) : NULL;
	ListCell *column;
	ListCell *field;

	if (outbox->envelope)
		put_literal(output, "{\"payload\":");
	if (text == NULL || !put_expanded(output, text))
		put_column(output, outbox->payload, row);
	forboth (column, outbox->envelope, field, options->envelope)
	{
		put_field_name(output, ((AddedField *) lfirst(field))->name, false);
		put_column(output, lfirst(column), row);
	}
	if (outbox->envelope)
		put_char(output, '}');
}

static void
put_value(Output output, const Encoder *encoder, const RowView *row, int start)
{
	LayoutColumn *payload = encoder->outbox->payload;
	bool is_null = row->image->nulls[payload->number - 1];

	if (encoder->options->outbox->tombstone_on_empty)
	{
		StringInfo text = plain_text(payload, row);

		if (text == NULL || strspn(text->data, " \t\r\n") == (size_t) text->len)
			return;
	}
	if (is_null && (encoder->options->value_is_plain || output.syntax == SYNTAX_AVRO))
		return;
	if (encoder->options->value_is_plain)
		(void) put_plain(output.out, payload, row);
	else
	{
		put_frame_begin(output, &encoder->value_frame);
		put_payload(output, encoder, row);
		put_frame_end(output, &encoder->value_frame);
	}
	record_end_value(output.out, start);
}

static const char *
topic_of(const Encoder *encoder, const RowView *row)
{
	const OutboxOptions *options = encoder->options->outbox;
	StringInfo value = plain_text(encoder->outbox->route_by, row);
	const char *topic = value ?
							pattern_replace(options->regex, options->replacement,
											pg_any_to_server(value->data, value->len, PG_UTF8)) :
							NULL;

	if (value && topic == NULL)
		topic = value->data;
	if (topic == NULL || !is_valid_name(topic, MAX_TOPIC_NAME_LEN))
		ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
				errmsg("column \"%s\" of an outbox row gives no valid name of a topic",
					   options->route_by),
				errhint("Step over the row with cdc.changelog_skip()."));
	return topic;
}

static int64
time_of(const LayoutColumn *column, const RowView *row)
{
	int64 value;

	if (column == NULL || column->is_masked || row->image->nulls[column->number - 1])
		return 0;
	value = DatumGetInt64(row->image->values[column->number - 1]);
	return Max(column->codec->type == INT8OID ? value :
			   TIMESTAMP_NOT_FINITE(value)	  ? 0 :
												record_time(value),
			   0);
}

static void
add_column_header(Batch *out, int start, const char *name, LayoutColumn *column, const RowView *row)
{
	StringInfo text = plain_text(column, row);

	name = utf8_copy(name);
	record_add_header(out, start, name, (int) strlen(name), text ? text->data : NULL,
					  text ? text->len : -1);
}

int
event_router_begin_record(const Encoder *encoder, const RowView *row, Output output)
{
	const Outbox *outbox = encoder->outbox;
	const List *row_key = encoder->layout->key_columns;
	Output written_key = output_create(SYNTAX_JSON);
	int start = record_begin(output.out);
	ListCell *column;
	ListCell *field;

	if (!row->image->nulls[outbox->key->number - 1])
	{
		put_frame_begin(output, &outbox->key_frame);
		if (encoder->options->key_is_plain)
			(void) put_plain(output.out, outbox->key, row);
		else
			put_column(output, outbox->key, row);
		put_frame_end(output, &outbox->key_frame);
		record_end_key(output.out, start);
	}
	put_value(output, encoder, row, start);

	put_row(written_key, row_key, row, NULL);
	route_header_add(output.out, start,
					 (RouteHeader){topic_of(encoder, row),
								   time_of(outbox->timestamp, row),
								   {written_key.out->data, written_key.out->len}});
	add_column_header(output.out, start, "id", outbox->id, row);
	forboth (column, outbox->headers, field, encoder->options->outbox->headers)
		add_column_header(output.out, start, ((AddedField *) lfirst(field))->name, lfirst(column),
						  row);
	return start;
}
