/*
 * delimited.c
 *		CSV text to a tree.
 *
 * As in COPY, an empty field is null unless it is quoted. Unlike there, a quote
 * in the middle of a field is data, and spaces around a quoted field are not.
 */
#include "postgres.h"

#include "parse/value.h"

typedef struct DelimitedReader
{
	const char *next;
	const char *end;
	char separator;
	ValuePool pool;
} DelimitedReader;

static bool
at_end_of_field(const DelimitedReader *reader, const char *place)
{
	return place == reader->end || *place == reader->separator || *place == '\n' || *place == '\r';
}

static const char *
skip_blanks(const DelimitedReader *reader, const char *place)
{
	while (!at_end_of_field(reader, place) && (*place == ' ' || *place == '\t'))
		place++;
	return place;
}

/* From after the opening quote. */
static Span
read_quoted(DelimitedReader *reader, const char *start, int number)
{
	const char *close = start;
	char *text;
	int len = 0;

	for (;; close += 2)
	{
		close = memchr(close, '"', reader->end - close);
		if (close == NULL)
			bad_record(errmsg("field %d has no closing quote", number));
		if (close + 1 == reader->end || close[1] != '"')
			break;
	}
	reader->next = skip_blanks(reader, close + 1);
	if (!at_end_of_field(reader, reader->next))
		bad_record(errmsg("field %d goes on after its closing quote", number),
				   errhint("Double a quote inside a field, and check the option \"separator\"."));

	text = palloc(close - start + 1);
	for (const char *place = start; place < close; place += *place == '"' ? 2 : 1)
		text[len++] = *place;
	return (Span){text, len};
}

static Value *
read_field(DelimitedReader *reader, int number)
{
	Value *field = value_new(&reader->pool, VALUE_STRING, 1);
	const char *start = reader->next;
	const char *first = skip_blanks(reader, start);

	if (first < reader->end && *first == '"')
	{
		field->text = read_quoted(reader, first + 1, number);
		return field;
	}
	while (!at_end_of_field(reader, reader->next))
		reader->next++;
	field->text = (Span){start, (int) (reader->next - start)};
	if (field->text.len == 0)
		field->kind = VALUE_NULL;
	return field;
}

static Value *
read_line(DelimitedReader *reader)
{
	Value *line = value_new(&reader->pool, VALUE_ARRAY, 1);
	Value **tail = &line->first;

	for (int number = 1;; number++)
	{
		*tail = read_field(reader, number);
		tail = &(*tail)->next;
		if (reader->next == reader->end || *reader->next != reader->separator)
			return line;
		reader->next++;
	}
}

Value *
delimited_read(Span text, char separator)
{
	DelimitedReader reader = {text.data, text.data + text.len, separator, {0}};
	Value *lines = value_new(&reader.pool, VALUE_ARRAY, 1);
	Value **tail = &lines->first;

	for (;;)
	{
		const char *first = skip_blanks(&reader, reader.next);

		if (first == reader.end)
			return lines;
		if (*first == '\n' || *first == '\r')
			reader.next = first + 1;
		else
		{
			*tail = read_line(&reader);
			tail = &(*tail)->next;
		}
	}
}
