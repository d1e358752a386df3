/*
 * position.c
 *		The text form of positions, and new epochs.
 */
#include "postgres.h"

#include "base/position.h"
#include "base/record.h"

static char *
write_hex(char *out, uint64 value, int digits)
{
	for (int i = digits - 1; i >= 0; i--, value >>= 4)
		out[i] = "0123456789ABCDEF"[value & 0xF];
	return out + digits;
}

void
position_write(Position position, char *out)
{
	out = write_hex(out, position.epoch, 12);
	*out++ = '-';
	out = write_hex(out, position.lsn, 16);
	*out++ = '-';
	write_hex(out, position.ordinal, 10);
}

char *
position_to_text(Position position)
{
	char *result = palloc0(POSITION_TEXT_LEN + 1);

	position_write(position, result);
	return result;
}

Position
position_from_text(const char *text)
{
	Position position = {0};

	if (text == NULL)
		return position;
	if (strlen(text) != POSITION_TEXT_LEN || text[12] != '-' || text[29] != '-')
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("invalid position \"%s\"", text));

	position.epoch = strtoi64(text, NULL, 16);
	position.lsn = strtou64(text + 13, NULL, 16);
	position.ordinal = strtou64(text + 30, NULL, 16);
	return position;
}

int64
epoch_after(int64 previous)
{
	int64 now = record_time(GetCurrentTimestamp());

	return Max(previous + 1, now);
}
