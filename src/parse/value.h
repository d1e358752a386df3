/*
 * value.h
 *		What a record's key or value holds, whichever syntax it came in.
 *
 * A tree points into the bytes that it was read from. All text is in the
 * database's encoding. Errors name the cause, and never quote the data.
 */
#ifndef CDC_PARSE_VALUE_H
#define CDC_PARSE_VALUE_H

#include "lib/stringinfo.h"

#include "base/span.h"

/* The most that one key or value may nest, and hold. */
#define DECODE_MAX_DEPTH 1000
#define DECODE_MAX_VALUES 4000000

/* The SQLSTATE of a record that cannot be decoded or applied. Its message holds no row data. */
#define ERRCODE_CDC_BAD_RECORD MAKE_SQLSTATE('2', '2', 'C', '0', '2')

#define bad_record(...) ereport(ERROR, errcode(ERRCODE_CDC_BAD_RECORD), __VA_ARGS__)

typedef enum ValueKind
{
	VALUE_NULL,
	VALUE_BOOLEAN,
	VALUE_NUMBER,
	VALUE_STRING,
	VALUE_BYTES,
	VALUE_ARRAY,
	VALUE_OBJECT
} ValueKind;

typedef struct Value
{
	ValueKind kind;
	bool is_json; /* then "text" is the JSON that it was read from, quotes and all */
	bool has_escapes;
	Span text; /* otherwise that of a scalar, or the bytes */
	Span name; /* of an object's member */
	struct Value *first;
	struct Value *next;
} Value;

#define foreach_member(member, parent) \
	for (Value *member = (parent)->first; member; member = member->next)

#define value_is(value, wanted) ((value) != NULL && (value)->kind == (wanted))

/* Hands out the nodes of one tree, and enforces the limits. Start from a zeroed one. */
typedef struct ValuePool
{
	Value *spare;
	int spares;
	int used;
} ValuePool;

extern Value *value_new(ValuePool *pool, ValueKind kind, int depth);

/* The member with this name, or NULL, also if "object" is NULL or no object. */
extern Value *value_member(const Value *object, Span name);

/* The text of a scalar. */
extern Span value_text(const Value *value);

/* The text of a member that is a scalar, or NULL. */
extern char *value_member_text(const Value *object, Span name);

/* Whether the value is an integer that fits, or a string that holds one. */
extern bool value_to_int64(const Value *value, int64 *result);

/* The bytes of a value, which as a string is in base64. */
extern Span value_bytes(const Value *value);

extern void value_append_json(StringInfo out, const Value *value);

/* Checks that bytes are UTF-8, and gives them in the database's encoding. */
extern Span text_from_utf8(Span bytes);

/* The same for a whole key or value, which may start with a byte order mark. */
extern Span document_from_utf8(Span bytes);

/* The tree of a JSON text. If it is none: NULL with "missing_ok", else an error. */
extern Value *json_read(Span text, bool missing_ok);

/* What a JSON string with escapes stands for. */
extern Span json_unescape(Span literal);

/* An array of lines, each an array of strings and nulls. Blank lines are left out. */
extern Value *delimited_read(Span text, char separator);

#endif
