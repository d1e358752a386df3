/*
 * adapt.h
 *		What DDL on a table means for its changelogs.
 */
#ifndef CDC_ADAPT_H
#define CDC_ADAPT_H

#include "utils/rel.h"

#include "ddl/statement.h"
#include "definition/history.h"

typedef struct TableEvent
{
	const Affected *affected;
	Relation table; /* NULL if it was dropped */
	TableDefinition *before;
	TableVersion *version; /* in force from now on */
	List *reshaped_types;  /* OIDs: as in Affected, but by others, or before the statement */
	bool is_first_look;	   /* so that cannot matter to a column that the statement has made */
	bool may_be_restoring; /* its versions are all committed, or all this transaction's */
	int32 committed;	   /* the newest version of other transactions */
	bool is_behind;		   /* they have done something since this one last followed it */
	bool is_overtaken;	   /* by a version that another transaction has committed */
	bool is_recorded;	   /* it was followed under the locks */
	bool is_new_version;
	bool keys_changed; /* the replica identities must be checked again */
} TableEvent;

/* Whether one of the table's changelogs was added or set anew beside the DDL of another. */
extern bool changelogs_lag(const TableEvent *event);

/* Drafts the changelogs anew, asks for the copies that are due, and tells the user. */
extern void adapt_changelogs(const TableEvent *event);

/*
 * Instead of that, for a table whose definition has not changed.
 * Returns false, having done nothing, if a changelog would have to be updated.
 */
extern bool leave_changelogs_as_they_are(const TableEvent *event);

/*
 * The same for one changelog, some time after rows have left its table with no
 * hook to see it. "copy_id" is the changelog's as of that moment.
 */
extern void adapt_to_unseen_truncate(int32 topic_id, int64 copy_id);

/*
 * Whether only a resync, which checks and copies the table, can make it send
 * again. So it is during a restore, whose own DDL is then left in peace.
 */
extern bool awaits_resync(const Changelog *changelog);

/* Makes the changelogs lost, when that has failed. */
extern void abandon_changelogs(const Affected *affected, const ErrorData *error);

#endif
