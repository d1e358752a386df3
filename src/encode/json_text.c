/*
 * json_text.c
 *		JSON strings, and the text of jsonb.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/jsonb.h"

#include "encode/decimal.h"
#include "encode/json_text.h"

#define EACH_BYTE(byte) (UINT64CONST(0x0101010101010101) * (byte))

/* The first byte of a character above U+FFFF, which Connect writes as two escapes. */
#define IS_ASTRAL_LEAD(byte) ((byte) >= 0xF0)

/* Whether any of eight bytes may need an escape. */
static inline bool
word_needs_care(uint64 word)
{
	uint64 control = word - EACH_BYTE(0x20);
	uint64 quote = (word ^ EACH_BYTE('"')) - EACH_BYTE(1);
	uint64 backslash = (word ^ EACH_BYTE('\\')) - EACH_BYTE(1);
	uint64 astral = word & word << 1 & word << 2 & word << 3;

	return ((((control | quote | backslash) & ~word) | astral) & EACH_BYTE(0x80)) != 0;
}

/* Copies the bytes at the start that every syntax takes as they are, and returns how many. */
static inline int
copy_plain(char *to, const uint8 *text, int len)
{
	uint64 word;
	const int last_word = len - (int) sizeof(word);
	int done = 0;

	while (last_word >= 0 && done < len)
	{
		/* The last word overlaps the one before it. */
		int start = Min(done, last_word);

		memcpy(&word, text + start, sizeof(word));
		if (word_needs_care(word))
			break;
		memcpy(to + start, &word, sizeof(word));
		done = start + (int) sizeof(word);
	}
	for (; done < len; done++)
	{
		uint8 byte = text[done];

		if (byte < 0x20 || byte == '"' || byte == '\\' || IS_ASTRAL_LEAD(byte))
			break;
		to[done] = (char) byte;
	}
	return done;
}

/* Writes the character that copy_plain() stopped at, and returns its length. */
static int
put_special(Output output, const uint8 *text)
{
	static const char shorthands[] = {
		['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', [0x1F] = 0};
	char c = (char) text[0];

	if (IS_ASTRAL_LEAD(text[0]))
	{
		pg_wchar code = utf8_to_unicode(text) - 0x10000;

		if (output.syntax == SYNTAX_CONNECT_JSON)
			appendStringInfo(output.out, "\\u%04X\\u%04X", 0xD800 + (code >> 10),
							 0xDC00 + (code & 0x3FF));
		else
			put_raw(output, (const char *) text, 4);
		return 4;
	}

	if (c == '"' || c == '\\')
		put_raw(output, (char[]){'\\', c}, 2);
	else if (output.syntax == SYNTAX_CONNECT_HEADER)
		put_char(output, c);
	else if (shorthands[text[0]])
		put_raw(output, (char[]){'\\', shorthands[text[0]]}, 2);
	else
		appendStringInfo(output.out, output.syntax == SYNTAX_JSON ? "\\u%04x" : "\\u%04X", c);
	return 1;
}

void
put_json_string(Output output, const char *text, int len)
{
	const uint8 *next = (const uint8 *) text;
	const uint8 *end = next + len;

	put_char(output, '"');
	while (next < end)
	{
		int rest = (int) (end - next);
		int plain = copy_plain(buffer_reserve(output.out, rest), next, rest);

		output.out->len += plain;
		next += plain;
		if (next < end)
			next += put_special(output, next);
	}
	put_char(output, '"');
}

/*
 * A place among the children of a jsonb container. The server's iterator
 * allocates for each container and wants it aligned, so the stored form, which
 * utils/jsonb.h describes, is read here.
 */
typedef struct ChildCursor
{
	const char *entry;
	const char *data; /* of the first child */
	uint32 offset;
} ChildCursor;

static void put_container(Output output, const char *container, bool spaced);

static inline JEntry
next_child(ChildCursor *cursor)
{
	JEntry entry;

	memcpy(&entry, cursor->entry, sizeof(entry));
	cursor->entry += sizeof(entry);
	JBE_ADVANCE_OFFSET(cursor->offset, entry);
	return entry;
}

static void
put_child(Output output, ChildCursor *cursor, bool spaced)
{
	uint32 start = cursor->offset;
	JEntry entry = next_child(cursor);
	const char *padded = cursor->data + INTALIGN(start);

	if (JBE_ISSTRING(entry))
	{
		int len = (int) (cursor->offset - start);
		const char *text = convert_to_utf8(cursor->data + start, &len);

		put_json_string(output, text, len);
	}
	else if (JBE_ISNUMERIC(entry))
	{
		const char *number = padded + (VARATT_IS_1B(padded) ? VARHDRSZ_SHORT : VARHDRSZ);

		append_numeric_text(output.out, number, (int) (cursor->data + cursor->offset - number));
	}
	else if (JBE_ISCONTAINER(entry))
	{
		check_stack_depth();
		put_container(output, padded, spaced);
	}
	else if (JBE_ISNULL(entry))
		put_null(output, false);
	else
		put_bool(output, JBE_ISBOOL_TRUE(entry));
}

static void
put_container(Output output, const char *container, bool spaced)
{
	uint32 header;
	size_t count;
	bool is_object;
	ChildCursor keys = {.entry = container + sizeof(header)};
	ChildCursor values;

	memcpy(&header, container, sizeof(header));
	count = header & JB_CMASK;
	is_object = (header & JB_FOBJECT) != 0;
	keys.data = keys.entry + count * sizeof(JEntry) * (is_object ? 2 : 1);

	/* An object stores all its keys before its values. */
	values = keys;
	for (size_t i = 0; is_object && i < count; i++)
		next_child(&values);

	if (header & JB_FSCALAR)
	{
		put_child(output, &values, spaced);
		return;
	}

	put_char(output, is_object ? '{' : '[');
	for (size_t i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i > 0)
			spaced ? put_literal(output, ", ") : put_char(output, ',');
		if (is_object)
		{
			put_child(output, &keys, spaced);
			spaced ? put_literal(output, ": ") : put_char(output, ':');
		}
		put_child(output, &values, spaced);
	}
	put_char(output, is_object ? '}' : ']');
}

void
append_jsonb_text(StringInfo out, const struct varlena *jsonb, bool spaced)
{
	put_container((Output){out, SYNTAX_JSON}, VARDATA_ANY(jsonb), spaced);
}
