/*
 * follow.h
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 */
#ifndef CDC_DDL_FOLLOW_H
#define CDC_DDL_FOLLOW_H

#include "ddl/statement.h"

/*
 * Follows the table from now on, and returns the number of its present version:
 * the baseline, or a new one if it was altered unseen. The caller holds a lock on
 * the table that keeps ALTER TABLE and other callers out.
 */
extern int32 follow_table(Oid table);

/*
 * Records what a statement did to a table and adapts its changelogs, in the
 * statement's transaction. If that fails, they are lost and the statement stands.
 */
extern void follow_ddl(Affected *affected);

/*
 * Runs "body" in a subtransaction under the latest snapshot, and returns its error
 * or NULL. A lock timeout or a deadlock is raised again, as for any lock of DDL.
 */
extern ErrorData *try_for_ddl(void (*body)(void *), void *argument);

#endif
