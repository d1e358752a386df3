/*
 * cursor.h
 *		How far a reader has got in each partition of a topic.
 *
 * A cursor moves with its transaction. Moving costs the same beside a long
 * transaction, because it replaces the row by one with a higher key, and only
 * the highest is ever looked up. Calls see what has committed by then. Two
 * transactions must not move one partition's cursor at a time: see cursor_lock().
 */
#ifndef CDC_CURSOR_H
#define CDC_CURSOR_H

#include "utils/timestamp.h"

#include "base/position.h"

/* Whose cursors they are. A name that is not needed is "". */
typedef struct CursorName
{
	int32 owner_id;	   /* from cdc.object_id: a topic, gateway, consumer or replica */
	const char *topic; /* if the owner has several */
	const char *group;
} CursorName;

typedef struct Cursor
{
	int64 next_offset; /* -1 if there is no cursor */
	Position position; /* of the latest record taken, for a reader that needs it */
	TimestampTz moved_at;

	/* A consumer's: see Lane and RecordOrder. */
	int64 source_time;
	int32 source_hash;
	Position unbroken_from;
	bool repeating;
} Cursor;

extern Cursor cursor_get(const CursorName *name, int32 partition);
extern void cursor_set(const CursorName *name, int32 partition, int64 next_offset,
					   Position position);

/* The same with all of a cursor, as for a move that was made elsewhere. */
extern void cursor_adopt(const CursorName *name, int32 partition, Cursor cursor);

/* Takes a partition until the transaction ends. Without "wait", false if another has it. */
extern bool cursor_lock(const CursorName *name, int32 partition, bool wait);

/* Deletes an owner's cursors; a NULL topic or group stands for all. Returns how many. */
extern uint64 cursors_delete(const CursorName *name);

#endif
