/*
 * eviction.c
 *		Gets the workers out of the way of commands that need a database to
 *		themselves, and has the launcher look at databases that commands change.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "catalog/sql.h"
#include "ipc/commit.h"
#include "workers/restore.h"
#include "workers/worker.h"

static object_access_hook_type next_access_hook;
static ProcessUtility_hook_type next_utility_hook;

/* Called after the permission checks. DROP DATABASE refuses an active slot, even with FORCE. */
static void
on_object_access(ObjectAccessType access, Oid class, Oid object, int sub_id, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, class, object, sub_id, arg);

	if (class == DatabaseRelationId && access == OAT_DROP)
		stop_workers_for_transaction(object);
	else if (class == DatabaseRelationId && (access == OAT_POST_CREATE || access == OAT_POST_ALTER))
		look_at_database_at_commit(object);
	else if (class == ExtensionRelationId && access == OAT_DROP &&
			 object == get_extension_oid("cdc", true))
	{
		stop_workers_for_transaction(MyDatabaseId);
		config_changed_at_commit();
	}
}

static const char *
option_value(List *options, const char *name)
{
	ListCell *cell;

	foreach (cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (strcmp(option->defname, name) == 0 && option->arg)
			return defGetString(option);
	}
	return NULL;
}

/* The database that the command fails on if anyone is connected to it, or NULL. */
static const char *
needs_empty_database(Node *command)
{
	if (IsA(command, CreatedbStmt))
		return option_value(((CreatedbStmt *) command)->options, "template");
	if (IsA(command, AlterDatabaseStmt) &&
		option_value(((AlterDatabaseStmt *) command)->options, "tablespace"))
		return ((AlterDatabaseStmt *) command)->dbname;
	if (IsA(command, RenameStmt) && ((RenameStmt *) command)->renameType == OBJECT_DATABASE)
		return ((RenameStmt *) command)->subname;
	return NULL;
}

static void
on_utility(PlannedStmt *statement, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *receiver, QueryCompletion *completion)
{
	Node *command = statement->utilityStmt;
	const char *name = needs_empty_database(command);
	Oid database = name ? get_database_oid(name, true) : InvalidOid;
	bool commits_prepared = IsA(command, TransactionStmt) &&
							((TransactionStmt *) command)->kind == TRANS_STMT_COMMIT_PREPARED;
	int restore_level = is_restore_of_own_table(command) ? prepare_for_restore() : 0;

	/* The server has checked no permission yet. Only an owner may run these on a live database. */
	if (OidIsValid(database) && cdc_is_owner_of_database(database, GetUserId()))
		stop_workers_for_transaction(database);

	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		statement, query, read_only_tree, context, params, environment, receiver, completion);
	if (restore_level != 0)
		AtEOXact_GUC(true, restore_level);

	/* Capture finds what it changed, configuration too, unless it made the first stream. */
	if (commits_prepared && my_database_state() == NULL && extension_is_installed())
		config_changed_at_commit();
	else if (commits_prepared)
		worker_wake(WORKER_CAPTURE);
}

void
eviction_init(void)
{
	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
}
