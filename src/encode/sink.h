/*
 * sink.h
 *		Writing values in JSON, Avro or CSV through one set of calls.
 *
 * Nothing here terminates the buffer. Text is UTF-8 unless said otherwise.
 */
#ifndef CDC_SINK_H
#define CDC_SINK_H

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

typedef struct Sink
{
	StringInfo out;
	Syntax syntax;
} Sink;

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
put_raw(Sink sink, const char *data, int len)
{
	memcpy(buffer_reserve(sink.out, len), data, len);
	sink.out->len += len;
}

static inline void
put_char(Sink sink, char c)
{
	*buffer_reserve(sink.out, 1) = c;
	sink.out->len++;
}

static inline void
put_fragment(Sink sink, Fragment fragment)
{
	put_raw(sink, fragment.data, fragment.len);
}

#define put_literal(sink, text) put_raw(sink, "" text, sizeof(text) - 1)

/* Brackets, commas and field names, none of which Avro has. */
#define put_punctuation(sink, text) \
	((sink).syntax == SYNTAX_AVRO ? (void) 0 : put_literal(sink, text))

/* These write without a terminator, and return the end. */
extern char *write_uint(char *to, uint64 value);
extern char *write_digits(char *to, uint32 value, int width);

extern void put_bool(Sink sink, bool value);
extern void put_int(Sink sink, int64 value);
extern void put_float(Sink sink, float4 value);
extern void put_double(Sink sink, float8 value);
extern void put_string(Sink sink, const char *text, int len);
extern void put_bytes(Sink sink, const char *bytes, int len);
extern void put_base64(Sink sink, const char *bytes, int len, bool url_safe);

/* A string of at most 63 ASCII characters that no syntax escapes. */
extern void put_word(Sink sink, const char *text, int len);

static inline void
put_cstring(Sink sink, const char *text)
{
	put_string(sink, text, (int) strlen(text));
}

/*
 * An optional value is put_null(), or put_present() and the value. In Avro,
 * null is the first branch of the union unless the value has a default.
 */
static inline void
put_null(Sink sink, bool has_default)
{
	if (sink.syntax == SYNTAX_AVRO)
		put_char(sink, has_default ? 2 : 0);
	else if (sink.syntax != SYNTAX_CSV)
		put_literal(sink, "null");
}

static inline void
put_present(Sink sink, bool has_default)
{
	if (sink.syntax == SYNTAX_AVRO)
		put_char(sink, has_default ? 0 : 2);
}

extern void put_array_begin(Sink sink, int count);
extern void put_array_end(Sink sink);

/* A sink with a buffer of its own, and its terminated contents, after which it is gone. */
extern Sink sink_create(Syntax syntax);
extern Fragment sink_finish(Sink sink);

/* Text in the database's encoding as UTF-8. Returns "text" itself if it is that already. */
extern const char *convert_to_utf8(const char *text, int *len);
extern char *utf8_copy(const char *text);

static inline void
put_server_string(Sink sink, const char *text, int len)
{
	text = convert_to_utf8(text, &len);
	put_string(sink, text, len);
}

#endif
