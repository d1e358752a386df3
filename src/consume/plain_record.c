/*
 * plain_record.c
 *		What a record without Debezium's envelope may be, besides a row.
 *
 * A table that has a column of the name in question is taken to want the field as it is.
 */
#include "postgres.h"

#include "consume/plain_record.h"
#include "consume/shape.h"
#include "encode/encoder.h"

#define has_member(value, name) (value_member(value, SPAN(name)) != NULL)

void
refuse_foreign_envelope(const Value *value)
{
	const char *connector =
		value_member_text(value_member(value, SPAN("source")), SPAN("connector"));
	const char *format = NULL;

	if (has_member(value, "isDdl") && has_member(value, "type"))
		format = "Canal";
	else if (has_member(value, "database") && has_member(value, "table") &&
			 has_member(value, "type") && has_member(value, "ts") &&
			 (has_member(value, "data") || has_member(value, "sql")))
		format = "Maxwell";
	else if (connector && strcmp(connector, "mongodb") == 0)
		format = "Debezium's connector for MongoDB";
	if (format)
		bad_record(
			errmsg("record is in the format of %s, which cannot be applied to a table", format),
			errhint("cdc.consume_raw() gives it as JSON."));
}

/* It was taken for text because it is not valid as JSON. Reading it as that says why. */
static void
refuse_non_object(const Value *value)
{
	Span text = value->text;
	bool is_raw = !value->is_json && (value->kind == VALUE_STRING || value->kind == VALUE_BYTES);
	const char *start = is_raw ? span_to_cstring(text) : "";

	start += strspn(start, " \t\r\n");
	if (strncmp(start, "\xFF\xFE", 2) == 0 || strncmp(start, "\xFE\xFF", 2) == 0)
		bad_record(errmsg("record is in UTF-16"), errhint("Send it in UTF-8."));
	if (*start == '{' || *start == '[')
		(void) json_read(value->kind == VALUE_BYTES ? text_from_utf8(text) : text, false);
	bad_record(errmsg("record is not %s", value->is_json ?
											  "a JSON object" :
											  "an object in JSON, or in Avro with a known schema"),
			   value->is_json ? errhint("Send one object a record.") :
								errhint("For CSV, pass format => 'delimited'."));
}

static bool
has_column(const Target *target, const char *name)
{
	return find_column(target->desc, name) >= 0;
}

Event
plain_record_event(const Event *event, const Target *target)
{
	Event plain = *event;
	const Value *mark;

	if (event->value.value && event->value.value->kind != VALUE_OBJECT)
		refuse_non_object(event->value.value);
	if ((without_wrapping(event->value).value != event->value.value ||
		 without_wrapping(event->key).value != event->key.value) &&
		target->desc->natts > 0 && !has_column(target, "payload"))
	{
		plain.key = without_wrapping(event->key);
		plain.value = without_wrapping(event->value);
	}
	if (has_member(plain.value.value, "type") && !has_column(target, "data"))
		refuse_foreign_envelope(plain.value.value);

	mark = value_member(plain.value.value, SPAN(DELETED_FIELD));
	if (mark && mark->first == NULL && span_equals(value_text(mark), SPAN("true")) &&
		!has_column(target, DELETED_FIELD))
	{
		plain.op = 'd';
		plain.before = plain.value;
	}
	return plain;
}
