/*
 * adapt.h
 *		What DDL on a table means for its changelogs.
 */
#ifndef CDC_ADAPT_H
#define CDC_ADAPT_H

#include "utils/rel.h"

#include "ddl/statement.h"
#include "definition/history.h"

/* What one statement has done to one followed table, once its version is recorded. */
typedef struct TableEvent
{
	const Affected *affected;
	const FollowedTable *followed;
	Relation table; /* NULL if it was dropped */
	int32 version;	/* in force from now on */
	bool is_new_version;
	bool keys_changed; /* the replica identities must be checked again */

	bool has_new_key; /* set by adapting: a changelog has gone over to another key */

	/* NULL if only partitions came or went. */
	const TableDefinition *before;
	const TableDefinition *after;
} TableEvent;

/* Updates the changelogs, asks for the copies that are due, and tells the user. */
extern void adapt_changelogs(TableEvent *event);

/*
 * The same for one changelog, some time after rows have left its table with no
 * hook to see it. "copy_id" is the changelog's as of that moment.
 */
extern void adapt_to_unseen_truncate(int32 topic_id, int64 copy_id, bool is_whole);

/*
 * Whether only a resync, which checks and copies the table, can make it send
 * again. So it is during a restore, whose own DDL is then left in peace.
 */
extern bool awaits_resync(const Changelog *changelog);

/* Makes the changelogs lost, when that has failed. */
extern void abandon_changelogs(const Affected *affected, const ErrorData *error);

#endif
