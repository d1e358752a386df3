/*
 * locks.h
 *		The locks under which a definition stands still.
 *
 * DDL on a type, a schema or a partition does not lock the tables that it
 * changes. These locks are held only while a version is being added and while it
 * is being committed. Nobody waits for one while holding another, and lock_timeout
 * does not apply to them. So whoever holds them must wait for no open transaction.
 * The exception is that of cdc.attach(), which is run while the application is stopped.
 */
#ifndef CDC_DEFINITION_LOCKS_H
#define CDC_DEFINITION_LOCKS_H

#include "nodes/pg_list.h"

/* Sorted lists of OIDs. Using an object conflicts with altering it, and neither with itself. */
typedef struct DefinitionLocks
{
	List *tables; /* nobody else may add or commit a version of these */
	List *used;
	List *altered;
} DefinitionLocks;

/* These take all or none, and bring the caches up to date. */
extern void definition_locks_take(const DefinitionLocks *locks);
extern bool definition_locks_try(const DefinitionLocks *locks);
extern void definition_locks_release(const DefinitionLocks *locks);

/* A commit shows before it invalidates the caches. Both bring them up to the versions seen. */
extern void table_versions_await(Oid source);
extern void table_versions_refresh(Oid source);

/* Keeps the table's columns as they are without waiting for the table. Pass the result on. */
extern bool table_lock_definition(Oid source);
extern void table_unlock_definition(Oid source, bool is_locked);

#endif
