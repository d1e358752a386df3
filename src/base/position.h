/*
 * position.h
 *		Where a record stands in its changelog. The same on every replay.
 */
#ifndef CDC_POSITION_H
#define CDC_POSITION_H

#include "access/xlogdefs.h"

typedef struct Position
{
	int64 epoch;	/* raised by add and resync; 0 in a record that has no position */
	XLogRecPtr lsn; /* start of the source transaction's commit record */
	uint64 ordinal; /* among the changelog's records in that transaction, from 1 */
} Position;

/* The text form is three fixed-width hexadecimal fields, so that it sorts in order. */
#define POSITION_TEXT_LEN (12 + 1 + 16 + 1 + 10)
#define POSITION_MAX_ORDINAL UINT64CONST(0xFFFFFFFFFF)

static inline int
position_cmp(Position a, Position b)
{
	if (a.epoch != b.epoch)
		return a.epoch < b.epoch ? -1 : 1;
	if (a.lsn != b.lsn)
		return a.lsn < b.lsn ? -1 : 1;
	if (a.ordinal != b.ordinal)
		return a.ordinal < b.ordinal ? -1 : 1;
	return 0;
}

static inline bool
position_is_zero(Position position)
{
	return position_cmp(position, (Position){0}) == 0;
}

static inline Position
position_max(Position a, Position b)
{
	return position_cmp(a, b) >= 0 ? a : b;
}

/* Writes POSITION_TEXT_LEN characters and no terminator. Safe on any thread. */
extern void position_write(Position position, char *out);
extern char *position_to_text(Position position);

/* NULL gives the zero position. */
extern Position position_from_text(const char *text);

/* A new epoch or copy id. Taken from the clock, so it also exceeds those that a restore undid. */
extern int64 epoch_after(int64 previous);

#endif
