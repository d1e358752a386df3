/*
 * stop_workers.c
 *		Gets the workers out of the way of commands that need a database to
 *		themselves, and has the launcher look at databases that commands change.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/settings.h"
#include "catalog/instance.h"
#include "catalog/sql.h"
#include "ddl/extension.h"
#include "ddl/restore.h"
#include "ddl/stop_workers.h"
#include "ipc/commit.h"
#include "ipc/directory.h"

static object_access_hook_type next_access_hook;
static ProcessUtility_hook_type next_utility_hook;

static void
warn_of_slots_left(void)
{
	ListCell *cell;

	foreach (cell, own_slots(MyDatabaseId))
	{
		const char *name = NameStr(((ReplicationSlot *) lfirst(cell))->data.name);

		ereport(
			WARNING,
			errmsg("replication slot \"%s\" stays, and holds WAL, while cdc.enabled is off", name),
			errhint("Turn it on, or commit and run SELECT pg_drop_replication_slot('%s').", name));
	}
}

/* Called after the permission checks. DROP DATABASE refuses an active slot, even with FORCE. */
static void
on_object_access(ObjectAccessType access, Oid class, Oid object, int sub_id, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, class, object, sub_id, arg);

	if (class == DatabaseRelationId && access == OAT_DROP)
		stop_workers_for_drop(object);
	else if (class == DatabaseRelationId && (access == OAT_POST_CREATE || access == OAT_POST_ALTER))
		look_at_database_at_commit(object);
	else if (class == ExtensionRelationId && access == OAT_DROP &&
			 object == get_extension_oid("cdc", true))
	{
		stop_workers_for_drop(MyDatabaseId);
		config_changed_at_commit();
		if (!cdc_enabled)
			warn_of_slots_left();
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

static Oid
owned_database(const char *name)
{
	Oid database = get_database_oid(name, true);

	return OidIsValid(database) && cdc_is_owner_of_database(database, GetUserId()) ? database :
																					 InvalidOid;
}

/* The server's have_createdb_privilege() is private in most releases of 15. */
static bool
may_create_databases(void)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
	bool has_attribute;

	if (!HeapTupleIsValid(tuple))
		return false;
	has_attribute = ((Form_pg_authid) GETSTRUCT(tuple))->rolcreatedb;
	ReleaseSysCache(tuple);
	return has_attribute || superuser();
}

static Oid
copied_database(const CreatedbStmt *command)
{
	const char *given = option_value(command->options, "template");
	const char *name = given ? given : "template1";
	Oid database = get_database_oid(name, true);
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	bool is_template;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	is_template = ((Form_pg_database) GETSTRUCT(tuple))->datistemplate;
	ReleaseSysCache(tuple);
	return is_template && may_create_databases() ? database : owned_database(name);
}

/*
 * The database whose workers would make the command fail, or InvalidOid: most
 * refuse any other connection, and DROP EXTENSION could deadlock with them over
 * its tables. The server has checked no permission yet, so we do.
 */
static Oid
database_to_clear(Node *command)
{
	if (IsA(command, CreatedbStmt))
		return copied_database((CreatedbStmt *) command);
	if (IsA(command, AlterDatabaseStmt) &&
		option_value(((AlterDatabaseStmt *) command)->options, "tablespace"))
		return owned_database(((AlterDatabaseStmt *) command)->dbname);
	if (IsA(command, RenameStmt) && ((RenameStmt *) command)->renameType == OBJECT_DATABASE)
		return owned_database(((RenameStmt *) command)->subname);
	if (drops_extension(command))
		return MyDatabaseId;
	return InvalidOid;
}

/* Capture finds what the transaction changed, configuration too, if there is a capture. */
static void
announce_prepared_commit(void)
{
	if (worker_state(my_database_state(), WORKER_CAPTURE).pid != 0)
		worker_wake(WORKER_CAPTURE);
	else if (extension_is_installed())
		config_changed_at_commit();
}

static void
on_utility(PlannedStmt *statement, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *receiver, QueryCompletion *completion)
{
	Node *command = statement->utilityStmt;
	Oid database = database_to_clear(command);
	bool commits_prepared = IsA(command, TransactionStmt) &&
							((TransactionStmt *) command)->kind == TRANS_STMT_COMMIT_PREPARED;
	int restore_level = is_restore_of_own_table(command) ? prepare_for_restore() : 0;

	if (OidIsValid(database))
		stop_workers_for_transaction(database);

	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		statement, query, read_only_tree, context, params, environment, receiver, completion);
	if (restore_level != 0)
		AtEOXact_GUC(true, restore_level);
	if (commits_prepared)
		announce_prepared_commit();
}

void
stop_workers_init(void)
{
	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
}
