/*
 * repair.h
 *		The part of a copy that reads the topic, and sends what differs from the table.
 *
 * It takes the place of a truncate record where the format has none, and is all that
 * cdc.changelog_repair() sends. It keeps nothing across sessions: another compares afresh.
 */
#ifndef CDC_COPY_REPAIR_H
#define CDC_COPY_REPAIR_H

#include "copy/rows.h"

/* Whether the copy starts with this. */
extern bool repair_is_needed(const CopyChunk *chunk);

/*
 * Does a chunk's share. Returns false if that has given nothing to send. Sets
 * "objection" if the copy must fail behind what the chunk holds.
 */
extern bool repair_fill_chunk(CopyChunk *chunk, Oid index, const char **objection);

/* Also after an error, which may have left it half way through a step. */
extern void repair_forget(CopyJob *job);

#endif
