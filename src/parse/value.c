/*
 * value.c
 *		Trees of decoded values.
 */
#include "postgres.h"

#include "common/base64.h"
#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "parse/value.h"

/* Enough for most records, and small enough for the allocator's free lists. */
#define POOL_STEP 64

Value *
value_new(ValuePool *pool, ValueKind kind, int depth)
{
	Value *value;

	if (unlikely(depth > DECODE_MAX_DEPTH))
		bad_record(errmsg("record is nested more than %d levels deep", DECODE_MAX_DEPTH));
	if (pool->spares == 0)
	{
		CHECK_FOR_INTERRUPTS();
		if (pool->used >= DECODE_MAX_VALUES)
			bad_record(errmsg("record holds more than %d values", DECODE_MAX_VALUES));
		pool->spare = palloc(POOL_STEP * sizeof(Value));
		pool->spares = POOL_STEP;
		pool->used += POOL_STEP;
	}
	pool->spares--;
	value = pool->spare++;
	*value = (Value){.kind = kind};
	return value;
}

Value *
value_member(const Value *object, Span name)
{
	if (!value_is(object, VALUE_OBJECT))
		return NULL;
	foreach_member (member, object)
	{
		if (span_equals(member->name, name))
			return member;
	}
	return NULL;
}

Span
value_text(const Value *value)
{
	if (!value->is_json || value->kind != VALUE_STRING)
		return value->text;
	if (value->has_escapes)
		return json_unescape(value->text);
	return (Span){value->text.data + 1, value->text.len - 2};
}

char *
value_member_text(const Value *object, Span name)
{
	const Value *member = value_member(object, name);

	if (member == NULL || member->kind == VALUE_NULL || member->kind > VALUE_STRING)
		return NULL;
	return span_to_cstring(value_text(member));
}

bool
value_to_int64(const Value *value, int64 *result)
{
	char digits[MAXINT8LEN + 1];
	char *end;
	Span text;

	if (!value_is(value, VALUE_NUMBER) && !value_is(value, VALUE_STRING))
		return false;
	text = value_text(value);
	if (text.len == 0 || text.len > MAXINT8LEN)
		return false;
	memcpy(digits, text.data, text.len);
	digits[text.len] = '\0';
	errno = 0;
	*result = strtoi64(digits, &end, 10);
	return errno == 0 && *end == '\0';
}

Span
value_bytes(const Value *value)
{
	Span text;
	char *bytes;
	int len;

	if (value->kind == VALUE_BYTES)
		return value->text;
	if (value->kind != VALUE_STRING)
		bad_record(errmsg("expected bytes, as a string in base64"));

	text = value_text(value);
	len = pg_b64_dec_len(text.len);
	bytes = palloc(len + 1);
	len = pg_b64_decode(text.data, text.len, (void *) bytes, len);
	if (len < 0)
		bad_record(errmsg("expected bytes, but the string is not in base64"),
				   errhint("If the topic has no schemas, give the options \"decimal.handling.mode\""
						   " and \"binary.handling.mode\" that it was written with."));
	return (Span){bytes, len};
}

static void
append_base64(StringInfo out, Span bytes)
{
	int len = pg_b64_enc_len(bytes.len);

	appendStringInfoChar(out, '"');
	enlargeStringInfo(out, len);
	out->len += pg_b64_encode((const void *) bytes.data, bytes.len, out->data + out->len, len);
	appendStringInfoChar(out, '"');
}

static void
append_members(StringInfo out, const Value *parent)
{
	bool is_object = parent->kind == VALUE_OBJECT;

	check_stack_depth();
	appendStringInfoChar(out, is_object ? '{' : '[');
	foreach_member (member, parent)
	{
		CHECK_FOR_INTERRUPTS();
		if (member != parent->first)
			appendStringInfoChar(out, ',');
		if (is_object)
		{
			escape_json(out, span_to_cstring(member->name));
			appendStringInfoChar(out, ':');
		}
		value_append_json(out, member);
	}
	appendStringInfoChar(out, is_object ? '}' : ']');
}

void
value_append_json(StringInfo out, const Value *value)
{
	Span text = value->text;

	if (value->is_json || value->kind == VALUE_BOOLEAN ||
		(value->kind == VALUE_NUMBER && IsValidJsonNumber(text.data, text.len)))
		appendBinaryStringInfo(out, text.data, text.len);
	else if (value->kind == VALUE_NULL)
		appendStringInfoString(out, "null");
	else if (value->kind == VALUE_BYTES)
		append_base64(out, text);
	else if (value->kind == VALUE_ARRAY || value->kind == VALUE_OBJECT)
		append_members(out, value);
	else
		escape_json(out, span_to_cstring(text));
}

Span
text_from_utf8(Span bytes)
{
	int valid = pg_encoding_verifymbstr(PG_UTF8, bytes.data, bytes.len);
	const char *converted;

	if (valid != bytes.len)
		bad_record(bytes.data[valid] == '\0' ?
					   errmsg("text holds a zero byte, at byte %d", valid + 1) :
					   errmsg("text is not in UTF-8, at byte %d", valid + 1),
				   errhint("Send text as UTF-8, not as UTF-16 or in a Windows code page."));
	if (GetDatabaseEncoding() == PG_UTF8)
		return bytes;

	converted = pg_any_to_server(bytes.data, bytes.len, PG_UTF8);
	return converted == bytes.data ? bytes : span_of(converted);
}

Span
document_from_utf8(Span bytes)
{
	const Span mark = SPAN("\xEF\xBB\xBF");

	while (bytes.len >= mark.len && memcmp(bytes.data, mark.data, mark.len) == 0)
		bytes = (Span){bytes.data + mark.len, bytes.len - mark.len};
	return text_from_utf8(bytes);
}
