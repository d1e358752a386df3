/*
 * extension.c
 *		Hooks around the extension's own update.
 *
 * From an upgrade's restart until ALTER EXTENSION UPDATE, this library runs on
 * the tables and function signatures of an older release. Our SQL functions are
 * refused here, in one place, so that none reads an argument or a column that
 * is not there yet.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"

#include "catalog/sql.h"
#include "ddl/extension.h"
#include "ipc/commit.h"
#include "ipc/shared.h"

static object_access_hook_type next_access_hook;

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
	if (function >= FirstNormalObjectId &&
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
}

void
extension_hooks_init(void)
{
	/* If a call is loading the library just now, the hook comes too late for it. */
	if (ActivePortal && extension_is_installed())
		require_extension_updated();

	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
}
