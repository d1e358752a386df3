/*
 * follow.h
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 */
#ifndef CDC_FOLLOW_H
#define CDC_FOLLOW_H

#include "ddl/statement.h"
#include "definition/history.h"

/*
 * Follows the table from now on, and returns its present version: the baseline,
 * or a new one if it was altered unseen. The caller holds a lock that keeps DDL
 * and other callers out.
 */
extern TableVersion *follow_table(Oid table);

/*
 * Records what a statement did to a table and adapts its changelogs, in the
 * statement's transaction. If that fails, they are lost and the statement stands.
 */
extern void follow_ddl(Affected *affected);

/* The same for what other transactions have done to a table that this one has followed. */
extern void follow_again(Oid table);

/* That without any lock, unless it finds something. So it misses a commit that is under way. */
extern void follow_if_behind(Oid table);

/* Forgets the table. The caller holds a lock that keeps DDL on the table itself out. */
extern void unfollow_table(const FollowedTable *followed);

/*
 * Runs "body" in a subtransaction under the latest snapshot, and returns its
 * error or NULL. A lock timeout or a deadlock comes from a lock on one of the
 * extension's tables. It is raised again, since a retry costs less than a copy.
 * After any other error, "body" may be run again.
 */
extern ErrorData *try_for_ddl(void (*body)(void *), void *argument);

#endif
