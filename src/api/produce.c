/*
 * produce.c
 *		cdc.produce(): a record that is published if its transaction commits.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/args.h"
#include "catalog/outbox.h"
#include "catalog/topic_ref.h"
#include "log/kind.h"
#include "parse/value.h"

enum
{
	ARG_TOPIC,
	ARG_VALUE,
	ARG_KEY,
	ARG_HEADERS
};

/* A little below a broker's default limit. */
#define KAFKA_DEFAULT_MAX_BYTES 1000000

/* Room for the position header and for Kafka's own framing. */
#define KAFKA_OVERHEAD_BYTES 1024

PG_FUNCTION_INFO_V1(cdc_produce);

static Span
to_utf8(const char *text, int len)
{
	const char *converted = pg_server_to_any(text, len, PG_UTF8);

	return converted == text ? (Span){text, len} : span_of(converted);
}

static Span
bytes_arg(FunctionCallInfo fcinfo, int n)
{
	Oid *types;
	int ntypes;
	bytea *value;

	if (PG_ARGISNULL(n))
		return (Span){0};
	(void) get_func_signature(fcinfo->flinfo->fn_oid, &types, &ntypes);
	if (types[n] == JSONBOID)
		value =
			cstring_to_text(DatumGetCString(DirectFunctionCall1(jsonb_out, PG_GETARG_DATUM(n))));
	else
		value = PG_GETARG_BYTEA_PP(n);
	if (types[n] == BYTEAOID)
		return (Span){VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value)};
	return to_utf8(VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value));
}

/* A string goes as its text, null as null, and anything else as JSON. */
static Span
header_value(JsonbValue *value)
{
	char *json;

	if (value->type == jbvNull)
		return (Span){0};
	if (value->type == jbvString)
		return to_utf8(value->val.string.val, value->val.string.len);
	json = JsonbToCString(NULL, &JsonbValueToJsonb(value)->root, 0);
	return to_utf8(json, (int) strlen(json));
}

static void
add_headers(Batch *batch, int start, Jsonb *headers)
{
	JsonbIterator *members = JsonbIteratorInit(&headers->root);
	JsonbIteratorToken token;
	JsonbValue item;
	Span name = {0};

	while ((token = JsonbIteratorNext(&members, &item, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			name = header_value(&item);
		else if (token == WJB_VALUE)
		{
			Span value = header_value(&item);

			if (span_equals(name, SPAN(POSITION_HEADER)) || span_equals(name, SPAN(VERSION_HEADER)))
				ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
						errmsg("header name \"%.*s\" is reserved", name.len, name.data),
						errhint("The extension sets it. Leave it out, or give it another name."));
			record_add_header(batch, start, name.data, name.len, value.data, value.len);
		}
	}
}

static int64
size_option(Jsonb *options, const char *name, int64 otherwise)
{
	JsonbValue *value =
		getKeyJsonValueFromContainer(&options->root, name, (int) strlen(name), NULL);
	int64 size = value && value->type != jbvNull ?
					 strtoi64(span_to_cstring(header_value(value)), NULL, 10) :
					 0;

	return size > 0 ? size : otherwise;
}

/* By what is configured here, since the broker is not asked. */
static int64
size_limit(const TopicRef *ref)
{
	int64 limit;

	if (!log_kind(ref->gateway)->has_topic_config)
		return RECORD_MAX_BYTES;
	limit = size_option(
		ref->stream->topic_config, "max.message.bytes",
		size_option(ref->gateway->options, "message.max.bytes", KAFKA_DEFAULT_MAX_BYTES));
	limit = Min(limit, size_option(ref->gateway->options, "message.max.bytes", limit));
	return Min(limit - KAFKA_OVERHEAD_BYTES, RECORD_MAX_BYTES);
}

static void
check_size(const TopicRef *ref, int64 size)
{
	int64 limit = size_limit(ref);

	if (size > limit)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("record of %lld bytes is too large for topic \"%s\", which takes %lld",
					   (long long) size, topic_ref_name(ref), (long long) limit),
				limit < RECORD_MAX_BYTES ?
					errhint("Raise \"max.message.bytes\" in the stream's topic_config, and "
							"\"message.max.bytes\" if the gateway sets it.") :
					errhint("Split the value, or send a reference to it."));
}

static TopicRef
destination_arg(FunctionCallInfo fcinfo)
{
	char *name;
	Stream *stream = address_arg(fcinfo, ARG_TOPIC, RIGHT_PRODUCE, false, &name);

	if (stream->is_changelog)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot produce to changelog stream \"%s\"", stream->name),
				errhint("Use a stream that was created with is_changelog => false."));
	if (stream->compact && PG_ARGISNULL(ARG_KEY))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a record of compacted stream \"%s\" needs a key", stream->name),
				errhint("Pass \"key\"."));
	return topic_ref_of_topic(stream, topic_ensure(stream, name));
}

Datum
cdc_produce(PG_FUNCTION_ARGS)
{
	Span key = bytes_arg(fcinfo, ARG_KEY);
	Span value = bytes_arg(fcinfo, ARG_VALUE);
	Jsonb *headers = object_arg(fcinfo, ARG_HEADERS);
	TopicRef destination;
	Batch batch;
	int start;

	require_writable(fcinfo);
	destination = destination_arg(fcinfo);
	check_size(&destination, (int64) key.len + value.len);

	initStringInfo(&batch);
	start = record_begin(&batch);
	if (key.data)
	{
		appendBinaryStringInfoNT(&batch, key.data, key.len);
		record_end_key(&batch, start);
	}
	if (value.data)
	{
		appendBinaryStringInfoNT(&batch, value.data, value.len);
		record_end_value(&batch, start);
	}
	if (headers)
		add_headers(&batch, start, headers);
	(void) record_end(&batch, start);
	if (headers)
		check_size(&destination, record_payload_size(record_at(&batch, start)));

	outbox_prepare_topic(destination.stream, destination.topic);
	outbox_send(destination.topic->id, &batch);
	PG_RETURN_VOID();
}
