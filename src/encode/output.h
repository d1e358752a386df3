/*
 * output.h
 *		Writing values in JSON, Avro or CSV through one set of calls.
 *
 * Nothing here terminates the buffer. Text is UTF-8 unless said otherwise.
 */
#ifndef CDC_ENCODE_OUTPUT_H
#define CDC_ENCODE_OUTPUT_H

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "base/compat.h"

typedef enum Syntax
{
	SYNTAX_JSON,		   /* escaped as the server does it */
	SYNTAX_CONNECT_JSON,   /* escaped as Kafka Connect does it */
	SYNTAX_CONNECT_HEADER, /* Connect's JSON-like text, with decimals as numbers */
	SYNTAX_AVRO_DEFAULT,   /* JSON inside an Avro schema, with a character for each byte */
	SYNTAX_AVRO,
	SYNTAX_CSV
} Syntax;

typedef struct Output
{
	StringInfo out;
	Syntax syntax;
} Output;

/* Bytes that were written once to be copied often. */
typedef struct Fragment
{
	const char *data;
	int len;
} Fragment;

#define MAX_INT64_CHARS 20

/* Room for "size" more bytes. Write there, then pass the end to buffer_advance(). */
static inline char *
buffer_reserve(StringInfo out, int size)
{
	if (unlikely(out->maxlen - out->len <= size))
		enlargeStringInfo(out, size);
	return out->data + out->len;
}

static inline void
buffer_advance(StringInfo out, const char *end)
{
	out->len = (int) (end - out->data);
}

static inline void
put_raw(Output output, const char *data, int len)
{
	memcpy(buffer_reserve(output.out, len), data, len);
	output.out->len += len;
}

static inline void
put_char(Output output, char c)
{
	*buffer_reserve(output.out, 1) = c;
	output.out->len++;
}

static inline void
put_fragment(Output output, Fragment fragment)
{
	put_raw(output, fragment.data, fragment.len);
}

#define put_literal(output, text) put_raw(output, "" text, sizeof(text) - 1)

/* Brackets, commas and field names, none of which Avro has. */
#define put_punctuation(output, text) \
	((output).syntax == SYNTAX_AVRO ? (void) 0 : put_literal(output, text))

/* These write without a terminator, and return the end. */
extern char *write_uint(char *to, uint64 value);
extern char *write_digits(char *to, uint32 value, int width);

extern void put_bool(Output output, bool value);
extern void put_int(Output output, int64 value);
extern void put_float(Output output, float4 value);
extern void put_double(Output output, float8 value);
extern void put_string(Output output, const char *text, int len);
extern void put_bytes(Output output, const char *bytes, int len);
extern void put_base64(Output output, const char *bytes, int len, bool url_safe);

/* A string of at most 63 ASCII characters that no syntax escapes. */
extern void put_word(Output output, const char *text, int len);

static inline void
put_cstring(Output output, const char *text)
{
	put_string(output, text, (int) strlen(text));
}

/*
 * An optional value is put_null(), or put_present() and the value. In Avro,
 * null is the first branch of the union unless the value has a default.
 */
static inline void
put_null(Output output, bool has_default)
{
	if (output.syntax == SYNTAX_AVRO)
		put_char(output, has_default ? 2 : 0);
	else if (output.syntax != SYNTAX_CSV)
		put_literal(output, "null");
}

static inline void
put_present(Output output, bool has_default)
{
	if (output.syntax == SYNTAX_AVRO)
		put_char(output, has_default ? 0 : 2);
}

extern void put_array_begin(Output output, int count);
extern void put_array_end(Output output);

/* A output buffer with a buffer of its own, and its terminated contents, after which it is gone. */
extern Output output_create(Syntax syntax);
extern Fragment output_finish(Output output);

/* Text in the database's encoding as UTF-8. Returns "text" itself if it is that already. */
extern const char *convert_to_utf8(const char *text, int *len);
extern char *utf8_copy(const char *text);

static inline void
put_server_string(Output output, const char *text, int len)
{
	text = convert_to_utf8(text, &len);
	put_string(output, text, len);
}

#endif
