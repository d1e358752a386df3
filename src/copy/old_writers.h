/*
 * old_writers.h
 *		The transactions that must end before a copy begins.
 */
#ifndef CDC_OLD_WRITERS_H
#define CDC_OLD_WRITERS_H

#include "copy/table.h"

/* Start from a zeroed one. */
typedef struct OldWriters
{
	bool are_listed;
	List *open; /* in TopMemoryContext */
} OldWriters;

/*
 * Raises ERRCODE_LOCK_NOT_AVAILABLE until all who were writing to the table at
 * the first call have ended. Keeps nobody out.
 */
extern void old_writers_check(OldWriters *writers, const CopyTable *table);

extern void old_writers_forget(OldWriters *writers);

#endif
