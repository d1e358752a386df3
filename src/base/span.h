/*
 * span.h
 *		Bytes that lie in someone else's buffer.
 */
#ifndef CDC_BASE_SPAN_H
#define CDC_BASE_SPAN_H

/* Not terminated. */
typedef struct Span
{
	const char *data;
	int len;
} Span;

#define SPAN(literal) ((Span){literal, sizeof(literal) - 1})

static inline Span
span_of(const char *text)
{
	return (Span){text, (int) strlen(text)};
}

static inline bool
span_equals(Span a, Span b)
{
	return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

static inline char *
span_to_cstring(Span span)
{
	return pnstrdup(span.data, span.len);
}

/* One field of a row as a record has it. A null has no data. */
typedef struct RawField
{
	Span name;
	Span value;
} RawField;

#endif
