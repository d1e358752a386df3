/*
 * follow.h
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 */
#ifndef CDC_FOLLOW_H
#define CDC_FOLLOW_H

#include "catalog/definition_history.h"
#include "ddl/statement.h"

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

/*
 * Runs "body" in a subtransaction under the latest snapshot, and returns its
 * error or NULL. It may be run several times. A lock timeout, a deadlock and a
 * lasting serialization failure are raised again: the statement can be retried,
 * which costs less than a copy.
 */
extern ErrorData *try_for_ddl(void (*body)(void *), void *argument);

#endif
