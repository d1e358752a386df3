/*
 * decimal.c
 *		The stored form of numeric as text, and that text as an unscaled integer.
 *
 * The server keeps the layout of numeric to itself, but pg_upgrade relies on it,
 * so it does not change. Reading it here spares two allocations a value.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "encode/decimal.h"

/* A header word, a weight unless the header is short, and digits in base 10000. */
#define KIND_MASK 0xC000
#define KIND_NEGATIVE 0x4000
#define KIND_SHORT 0x8000
#define KIND_SPECIAL 0xC000
#define POSITIVE_INFINITY 0xD000
#define NEGATIVE_INFINITY 0xF000
#define LONG_SCALE_MASK 0x3FFF
#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE(header) (((header) >> 7) & 0x3F)
#define SHORT_WEIGHT(header) (((header) &0x3F) - ((header) &0x40))
#define GROUP_DIGITS 4

typedef struct StoredNumeric
{
	bool negative;
	int scale;
	int weight; /* the power of 10000 of the first group */
	const char *groups;
	int count;
} StoredNumeric;

static inline int16
word_at(const char *words, int index)
{
	int16 word;

	memcpy(&word, words + index * sizeof(word), sizeof(word));
	return word;
}

static inline uint32
group_at(const StoredNumeric *number, int index)
{
	return index >= 0 && index < number->count ? word_at(number->groups, index) : 0;
}

static void
append_finite(StringInfo out, const StoredNumeric *number)
{
	int most = (Max(number->weight, 0) + 2) * GROUP_DIGITS + number->scale + 2;
	char *to = buffer_reserve(out, most);

	if (number->negative)
		*to++ = '-';
	to = write_uint(to, number->weight < 0 ? 0 : group_at(number, 0));
	for (int i = 1; i <= number->weight; i++)
		to = write_digits(to, group_at(number, i), GROUP_DIGITS);

	if (number->scale > 0)
	{
		char *end = to + 1 + number->scale;

		*to++ = '.';
		for (int i = number->weight + 1; to < end; i++)
			to = write_digits(to, group_at(number, i), GROUP_DIGITS);
		to = end;
	}
	buffer_advance(out, to);
}

bool
append_numeric_text(StringInfo out, const char *stored, int len)
{
	uint16 header = (uint16) word_at(stored, 0);
	bool is_short = (header & KIND_MASK) == KIND_SHORT;
	int header_size = is_short ? 2 : 4;
	StoredNumeric number;

	if ((header & KIND_MASK) == KIND_SPECIAL)
	{
		appendStringInfoString(out, header == POSITIVE_INFINITY ? "Infinity" :
									header == NEGATIVE_INFINITY ? "-Infinity" :
																  "NaN");
		return false;
	}

	number.negative = (header & (is_short ? SHORT_NEGATIVE : KIND_NEGATIVE)) != 0;
	number.scale = is_short ? SHORT_SCALE(header) : header & LONG_SCALE_MASK;
	number.weight = is_short ? SHORT_WEIGHT(header) : word_at(stored, 1);
	number.groups = stored + header_size;
	number.count = (len - header_size) / 2;
	append_finite(out, &number);
	return true;
}

/* Sets the big-endian number in bytes[*first .. size) to itself * factor + addend. */
static void
multiply_add(uint8 *bytes, int size, int *first, uint64 factor, uint64 addend)
{
	for (int i = size - 1; i >= *first; i--, addend >>= 8)
	{
		addend += bytes[i] * factor;
		bytes[i] = (uint8) addend;
	}
	for (; addend != 0; addend >>= 8)
		bytes[--*first] = (uint8) addend;
}

void
put_unscaled(Output output, const char *text, int len)
{
	/* The most that leaves a byte free in 64 bits. */
	const uint64 max_factor = UINT64CONST(10000000000000000);
	uint8 small[64];
	int size = len / 2 + 2;
	uint8 *bytes = size <= (int) sizeof(small) ? small : palloc(size);
	int first = size;
	uint64 factor = 1;
	uint64 addend = 0;

	for (int i = 0; i < len; i++)
	{
		if (text[i] >= '0')
		{
			factor *= 10;
			addend = addend * 10 + (text[i] - '0');
		}
		if (factor == max_factor || i == len - 1)
		{
			CHECK_FOR_INTERRUPTS();
			multiply_add(bytes, size, &first, factor, addend);
			factor = 1;
			addend = 0;
		}
	}

	bytes[--first] = 0;
	if (text[0] == '-')
		for (int i = size - 1, carry = 1; i >= first; i--, carry >>= 8)
		{
			carry += (uint8) ~bytes[i];
			bytes[i] = (uint8) carry;
		}

	/* The byte for the sign goes if the next one shows the same. */
	if (first + 1 < size && (bytes[first] ^ bytes[first + 1]) < 0x80)
		first++;
	put_bytes(output, (char *) bytes + first, size - first);
}
