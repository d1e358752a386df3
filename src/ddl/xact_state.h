/*
 * xact_state.h
 *		What an open transaction remembers of its DDL.
 *
 * All of it is forgotten with the savepoint in which it was noted.
 */
#ifndef CDC_DDL_XACT_STATE_H
#define CDC_DDL_XACT_STATE_H

#include "ddl/statement.h"
#include "definition/history.h"

/* A table as it was when the transaction last followed it. */
typedef struct Look
{
	SubTransactionId subtransaction;
	int32 followed_id;
	int32 first_own; /* version, or 0 */
	int32 committed; /* the newest version of other transactions */
	List *shapes;
	uint64 surroundings;
	int64 stamp;
} Look;

typedef struct NotedTable
{
	Oid table;
	List *looks;		/* the newest last */
	List *followed_ids; /* of all of them, also of those that were rolled back */

	/* These only save work. A rollback to a savepoint puts them on the safe side. */
	SubTransactionId touched_in; /* a rollback of anything later leaves them true */
	uint64 invalidations_seen;	 /* committed DDL sends some, so nothing is new while this stands */
	uint64 renames_seen;		 /* when its drafts were last stamped under the locks */
	bool is_written;			 /* its drafts have stamps, and capture may hold back its rows */
} NotedTable;

extern const List *noted_tables(void);

/* NULL if the transaction has not followed the table. */
extern NotedTable *noted_table(Oid table);
extern const Look *last_look(Oid table);

/*
 * Call this with the definition locked, after storing anything about the table.
 * Unless "takes_in_types", they count as unseen if they have changed since the last look.
 */
extern NotedTable *note_table(const FollowedTable *followed, bool takes_in_types);

/* The table's newest versions, among them this transaction's if others have passed that. */
extern VersionHeads noted_version_heads(const FollowedTable *followed);

/*
 * Remembers the statement's types, functions and schemas: a table may yet come to use
 * them. Returns whether there were any.
 */
extern bool note_objects(const Statement *statement);
extern bool any_objects_are_noted(void);
extern SharedObjects noted_objects(void);

/* Whether one of these OIDs is among them. It may say so of one that was rolled back. */
extern bool any_is_noted(const List *objects);

/* Forgets what was noted since this subtransaction began. */
extern void noted_roll_back(SubTransactionId ended, SubTransactionId parent);
extern void noted_forget(void);

#endif
