/*
 * json.c
 *		JSON text to a tree.
 *
 * The server's lexer finds the tokens. Its parser is not used, as that copies
 * every name and scalar, and most of those in an envelope are never looked at.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "base/compat.h"
#include "parse/value.h"

typedef struct JsonReader
{
	JsonLexContext *lex;
	ValuePool pool;
} JsonReader;

static Value *read_value(JsonReader *reader, int depth);

static JsonLexContext *
start_lexer(Span text, bool unescape)
{
	return cdc_json_lexer((char *) text.data, text.len, GetDatabaseEncoding(), unescape);
}

static inline JsonTokenType
next_token(JsonReader *reader)
{
	return json_lex(reader->lex) == JSON_SUCCESS ? reader->lex->token_type : JSON_TOKEN_INVALID;
}

static inline Span
token_text(const JsonLexContext *lex)
{
	return (Span){lex->token_start, (int) (lex->token_terminator - lex->token_start)};
}

static inline bool
has_escapes(Span literal)
{
	return memchr(literal.data, '\\', literal.len) != NULL;
}

Span
json_unescape(Span literal)
{
	JsonLexContext *lex = start_lexer(literal, true);

	if (json_lex(lex) != JSON_SUCCESS)
		bad_record(errmsg("JSON string holds \\u0000 or half of a surrogate pair"));
	return (Span){lex->strval->data, lex->strval->len};
}

/* From the first token of a member or element to its last. */
static Value *
read_member(JsonReader *reader, bool has_name, int depth)
{
	Span name = {0};
	Value *member;

	if (has_name)
	{
		if (reader->lex->token_type != JSON_TOKEN_STRING)
			return NULL;
		name = token_text(reader->lex);
		if (next_token(reader) != JSON_TOKEN_COLON || next_token(reader) == JSON_TOKEN_INVALID)
			return NULL;
	}
	member = read_value(reader, depth);
	if (member && has_name)
	{
		/* A name that text cannot hold matches no column, and so may stay as it is. */
		bool is_text = has_escapes(name) && strstr(span_to_cstring(name), "\\u0000") == NULL;

		member->name = is_text ? json_unescape(name) : (Span){name.data + 1, name.len - 2};
	}
	return member;
}

static Value *
read_container(JsonReader *reader, ValueKind kind, JsonTokenType closer, int depth)
{
	Value *parent = value_new(&reader->pool, kind, depth);
	Value **tail = &parent->first;
	JsonTokenType token;

	check_stack_depth();
	parent->is_json = true;
	parent->text.data = reader->lex->token_start;
	token = next_token(reader);
	while (token != closer)
	{
		if (parent->first)
			token = token == JSON_TOKEN_COMMA ? next_token(reader) : JSON_TOKEN_INVALID;
		if (token == JSON_TOKEN_INVALID)
			return NULL;
		*tail = read_member(reader, kind == VALUE_OBJECT, depth + 1);
		if (*tail == NULL)
			return NULL;
		tail = &(*tail)->next;
		token = next_token(reader);
	}
	parent->text.len = (int) (reader->lex->token_terminator - parent->text.data);
	return parent;
}

static inline Value *
read_scalar(JsonReader *reader, ValueKind kind, int depth)
{
	Value *value = value_new(&reader->pool, kind, depth);

	value->is_json = true;
	value->text = token_text(reader->lex);
	value->has_escapes = kind == VALUE_STRING && has_escapes(value->text);
	return value;
}

/* From the first token of a value to its last. NULL if it is malformed. */
static Value *
read_value(JsonReader *reader, int depth)
{
	switch (reader->lex->token_type)
	{
		case JSON_TOKEN_OBJECT_START:
			return read_container(reader, VALUE_OBJECT, JSON_TOKEN_OBJECT_END, depth);
		case JSON_TOKEN_ARRAY_START:
			return read_container(reader, VALUE_ARRAY, JSON_TOKEN_ARRAY_END, depth);
		case JSON_TOKEN_STRING:
			return read_scalar(reader, VALUE_STRING, depth);
		case JSON_TOKEN_NUMBER:
			return read_scalar(reader, VALUE_NUMBER, depth);
		case JSON_TOKEN_TRUE:
		case JSON_TOKEN_FALSE:
			return read_scalar(reader, VALUE_BOOLEAN, depth);
		case JSON_TOKEN_NULL:
			return read_scalar(reader, VALUE_NULL, depth);
		default:
			return NULL;
	}
}

/* The server's own words quote the token, which is the user's data. */
static const char *
cause_of(JsonParseErrorType error)
{
	switch (error)
	{
		case JSON_ESCAPING_INVALID:
		case JSON_UNICODE_ESCAPE_FORMAT:
			return "a string has an invalid escape sequence";
		case JSON_ESCAPING_REQUIRED:
			return "a string has a line break or another control character that is not escaped";
		case JSON_EXPECTED_ARRAY_FIRST:
		case JSON_EXPECTED_JSON:
			return "a value is missing";
		case JSON_EXPECTED_ARRAY_NEXT:
			return "\",\" or \"]\" is missing";
		case JSON_EXPECTED_COLON:
			return "\":\" is missing";
		case JSON_EXPECTED_OBJECT_FIRST:
		case JSON_EXPECTED_STRING:
			return "the name of a field is missing";
		case JSON_EXPECTED_OBJECT_NEXT:
			return "\",\" or \"}\" is missing";
		case JSON_EXPECTED_MORE:
			return "it ends too early";
		default:
			return NULL;
	}
}

static const char *
cause_of_token(const char *token)
{
	if (*token == '"')
		return "a string has no closing quote";
	if (*token == '\'')
		return "a string is in single quotes";
	if (*token == '-' || isdigit((unsigned char) *token))
		return "a number is malformed";
	return "a word is not in double quotes, and is not true, false or null";
}

/* The server's parser tells what is wrong. Ours has kept to the limit of nesting up to there. */
static void
refuse_json(Span text)
{
	JsonLexContext *lex = start_lexer(text, false);
	const char *cause = cause_of(pg_parse_json(lex, &(JsonSemAction){0}));
	const char *place = lex->token_start ? lex->token_start : text.data + text.len;

	bad_record(errmsg("record is not valid JSON at byte %d: %s", (int) (place - text.data) + 1,
					  cause ? cause : cause_of_token(place < text.data + text.len ? place : "")),
			   *span_to_cstring(text) == '{' ?
				   0 :
				   errhint("If it is in another format, name that with \"format\"."));
}

Value *
json_read(Span text, bool missing_ok)
{
	JsonReader reader = {.lex = start_lexer(text, false)};
	Value *value = next_token(&reader) == JSON_TOKEN_INVALID ? NULL : read_value(&reader, 1);

	if (value && next_token(&reader) == JSON_TOKEN_END)
		return value;
	if (!missing_ok && value)
		bad_record(errmsg("record goes on after its JSON value, at byte %d",
						  (int) (value->text.data - text.data) + value->text.len + 1),
				   errhint("Send one object a record."));
	if (!missing_ok)
		refuse_json(text);
	return NULL;
}
