/*
 * source.h
 *		Checking and locking the tables that changelogs capture.
 */
#ifndef CDC_SOURCE_H
#define CDC_SOURCE_H

#include "nodes/pg_list.h"

extern bool source_is_owned(Oid table);

/*
 * Refuses a table that cannot be captured, or whose rows the current user may
 * not give away. Call it before locking, and again after.
 */
extern void source_check(Oid table);

/*
 * Keeps writers out of the tables, a list of OIDs, and of their partitions until
 * the transaction ends. A writer that was open across our commit would have the
 * first part of its changes decoded under the old configuration.
 *
 * The leaves in "altered" are locked as for ALTER TABLE.
 */
extern void sources_lock(const List *tables, const List *altered);

/* Needs that lock. */
extern void source_check_partitions(Oid table);

#endif
