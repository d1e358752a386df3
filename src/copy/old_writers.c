/*
 * old_writers.c
 *		The transactions that must end before a copy begins.
 *
 * ALTER TYPE does not wait for the writers of a table. The rows that they have
 * written are encoded as the type was, and would be the last word on their keys
 * if they were committed behind the copy.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "copy/old_writers.h"

/*
 * GetLockConflicts() cannot tell a writer from a vacuum, which may run for hours.
 *
 * One that has just ended still has its locks, but no virtual transaction ID. That
 * is what its idle session has too, so it would seem to be open for ever.
 */
static bool
is_writer_of(const LockInstanceData *lock, const CopyTable *table)
{
	return lock->locktag.locktag_type == LOCKTAG_RELATION &&
		   lock->locktag.locktag_field1 == MyDatabaseId && lock->pid != MyProcPid &&
		   (lock->holdMask & LOCKBIT_ON(RowExclusiveLock)) != 0 &&
		   VirtualTransactionIdIsValid(cdc_lock_holder(lock)) &&
		   list_member_oid(table->relations, lock->locktag.locktag_field2);
}

static void
list_writers(OldWriters *writers, const CopyTable *table)
{
	const LockData *locks = GetLockStatusData();
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (is_writer_of(lock, table))
			writers->open =
				lappend(writers->open, memcpy(palloc(sizeof(*lock)), lock, sizeof(*lock)));
	}
	writers->are_listed = true;
	MemoryContextSwitchTo(caller);
}

void
old_writers_check(OldWriters *writers, const CopyTable *table)
{
	if (!writers->are_listed)
		list_writers(writers, table);

	while (writers->open != NIL)
	{
		LockInstanceData *lock = llast(writers->open);

		CHECK_FOR_INTERRUPTS();
		if (!VirtualXactLock(cdc_lock_holder(lock), false))
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("a transaction that wrote to \"%s\" before ALTER TYPE is still open",
						   RelationGetRelationName(table->root)));
		writers->open = list_delete_last(writers->open);
		pfree(lock);
	}
}

void
old_writers_forget(OldWriters *writers)
{
	list_free_deep(writers->open);
	*writers = (OldWriters){0};
}
