/*
 * restore.c
 *		Letting a dump be restored in peace.
 *
 * Unlike a user's foreign keys, an extension's exist before the data does, and
 * pg_restore --jobs does not load in their order. The rows come from one
 * snapshot, so they agree once all are in. Until then no worker may see them:
 * it would take a topic without a stream for a deleted one, or compact a topic
 * of which half is loaded. So the workers stay away for as long as a session
 * that has loaded one of our tables lasts.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "storage/ipc.h"
#include "utils/guc.h"

#include "base/settings.h"
#include "ddl/restore.h"
#include "ipc/commit.h"
#include "ipc/directory.h"

static DatabaseState *held;

bool
is_restore_of_own_table(const Node *command)
{
	const CopyStmt *copy = (const CopyStmt *) command;

	return IsA(command, CopyStmt) && copy->is_from && copy->relation->schemaname &&
		   strcmp(copy->relation->schemaname, "cdc") == 0 && superuser();
}

static void
let_workers_back(int code, Datum unused)
{
	directory_unhold(held);
}

int
prepare_for_restore(void)
{
	int guc_level;

	if (held == NULL)
	{
		stop_workers_for_transaction(MyDatabaseId);
		held = directory_hold(MyDatabaseId);
		if (held)
			before_shmem_exit(let_workers_back, 0);
	}
	guc_level = NewGUCNestLevel();
	setting_override("session_replication_role", "replica");
	return guc_level;
}
