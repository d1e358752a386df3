/*
 * extension.c
 *		Hooks around the extension's own update, its drop, and DDL on its tables.
 *
 * From an upgrade's restart until ALTER EXTENSION UPDATE, this library runs on
 * the tables and function signatures of an older release. Our SQL functions are
 * refused here, in one place, so that none reads an argument or a column that
 * is not there yet.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"

#include "catalog/secret.h"
#include "catalog/sql.h"
#include "ddl/extension.h"
#include "ddl/other_slots.h"
#include "ipc/commit.h"
#include "ipc/shared.h"

static object_access_hook_type next_access_hook;
static ProcessUtility_hook_type run_utility;

/* What the application, its DDL and pg_dump call, and the function that names the remedy. */
static bool
works_before_update(const char *function)
{
	static const char *const names[] = {"produce", "generation_text", "partition_key_text",
										"check_dump", "doctor"};

	for (size_t i = 0; i < lengthof(names); i++)
	{
		if (strcmp(function, names[i]) == 0)
			return true;
	}
	return false;
}

/* Runs for each function of each statement, so the cheapest tests come first. */
static void
check_call(Oid function)
{
	if (function >= FirstNormalObjectId && !creating_extension &&
		get_func_namespace(function) == get_namespace_oid("cdc", true) &&
		!works_before_update(get_func_name(function)))
		require_extension_updated();
}

static void
on_object_access(ObjectAccessType access, Oid class, Oid object, int sub_id, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, class, object, sub_id, arg);

	if (access == OAT_FUNCTION_EXECUTE)
		check_call(object);
	else if (access == OAT_POST_ALTER && class == ExtensionRelationId &&
			 object == get_extension_oid("cdc", true))
		config_changed_at_commit();
	else if (access == OAT_DROP && class == RelationRelationId && sub_id == 0 &&
			 (object == own_relation("changelog") || object == own_relation("changelog_draft")))
		other_slots_check_drop(object);
}

bool
drops_extension(const Node *command)
{
	const DropStmt *drop = (const DropStmt *) command;

	return IsA(command, DropStmt) && drop->removeType == OBJECT_EXTENSION &&
		   list_member(drop->objects, makeString("cdc")) && superuser() &&
		   OidIsValid(get_extension_oid("cdc", true));
}

/* A tool that copies a table and follows it by a trigger would miss our writes, which fire none. */
static void
refuse_trigger_on_own_table(const CreateTrigStmt *command)
{
	Oid table = RangeVarGetRelid(command->relation, NoLock, true);
	Oid extension = get_extension_oid("cdc", true);

	if (OidIsValid(extension) && getExtensionOfObject(RelationRelationId, table) == extension)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot create a trigger on table cdc.%s", get_rel_name(table)),
				errdetail("The extension writes its tables without firing triggers."),
				errhint("Leave schema cdc out, as with pg_repack --exclude-extension=cdc."));
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *receiver, QueryCompletion *completion)
{
	const Node *command = planned->utilityStmt;

	if (IsA(command, CreateTrigStmt) && !creating_extension && !IsBinaryUpgrade)
		refuse_trigger_on_own_table((const CreateTrigStmt *) command);
	if (drops_extension(command) && !XactReadOnly && OidIsValid(own_relation("instance")))
		secrets_delete_all();
	run_utility(planned, query, read_only_tree, context, params, environment, receiver, completion);
}

void
extension_hooks_init(void)
{
	/* If a call is loading the library just now, the hook comes too late for it. */
	if (ActivePortal && !creating_extension && extension_is_installed())
		require_extension_updated();

	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	run_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = on_utility;
}
