/*
 * hooks.c
 *		Noticing DDL.
 *
 * Event triggers would miss TRUNCATE, could be switched off, and come too late
 * to read the rows of a partition that is being dropped.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/memutils.h"

#include "catalog/definition_history.h"
#include "catalog/sql.h"
#include "ddl/ancestors.h"
#include "ddl/departure.h"
#include "ddl/follow.h"
#include "ddl/hooks.h"

static ProcessUtility_hook_type run_utility;
static object_access_hook_type next_access_hook;

/* The innermost statement that is running, or NULL if that one cannot matter. */
static Statement *current;

static bool
can_matter(const Node *tree)
{
	switch (nodeTag(tree))
	{
		/* These replace files or indexes, and leave definitions and rows as they are. */
		case T_ClusterStmt:
		case T_ReindexStmt:
		case T_RefreshMatViewStmt:
		case T_VacuumStmt:
			return false;
		case T_IndexStmt:
			return ((const IndexStmt *) tree)->unique && !IsBinaryUpgrade;
		default:
			return !IsBinaryUpgrade;
	}
}

static void
on_object_access(ObjectAccessType access, Oid class_id, Oid object_id, int sub_id, void *argument)
{
	if (next_access_hook)
		next_access_hook(access, class_id, object_id, sub_id, argument);

	if (current == NULL || access == OAT_NAMESPACE_SEARCH || access == OAT_FUNCTION_EXECUTE)
		return;

	if (access == OAT_DROP && !current->has_dropped)
	{
		current->has_dropped = true;
		if (IsA(current->tree, DropStmt))
			departure_before_drop(current);
	}
	statement_note(current, access, class_id, object_id, sub_id, argument);
}

/* Returns the tables that it has locked for the length of the statement. */
static List *
before_statement(Statement *statement)
{
	List *locked;

	if (XactReadOnly || IsInParallelMode())
		return NIL;
	locked = lock_ancestors(statement->tree);
	if (locked && IsA(statement->tree, TruncateStmt))
		departure_before_truncate(statement);
	return locked;
}

static void
after_statement(Statement *statement)
{
	MemoryContext caller;
	ListCell *cell;

	if (statement->notes == NIL && statement->affected == NIL &&
		!IsA(statement->tree, AlterTableStmt))
		return;

	/* Asked only now: the statement may have waited for the first changelog_add. */
	CommandCounterIncrement();
	if (!any_table_is_followed())
		return;

	caller = MemoryContextSwitchTo(statement_context(statement));
	statement_trace(statement);
	foreach (cell, statement->affected)
		follow_ddl(lfirst(cell));
	MemoryContextSwitchTo(caller);
}

/* Capture finds our tables by name, also as of the past, and would miss changes. */
static void
refuse_to_rename_own_schema(const Node *tree)
{
	const RenameStmt *rename = (const RenameStmt *) tree;

	if (IsA(tree, RenameStmt) && rename->renameType == OBJECT_SCHEMA &&
		strcmp(rename->subname, "cdc") == 0 && extension_is_installed())
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot rename schema \"cdc\", because extension \"cdc\" needs that name"),
				errhint("Move your own objects to another schema instead."));
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *receiver, QueryCompletion *completion)
{
	Statement *outer = current;
	Statement statement = {.tree = planned->utilityStmt};

	/* A part of another statement may leave a table half altered. */
	if (context == PROCESS_UTILITY_SUBCOMMAND)
	{
		run_utility(planned, query, read_only_tree, context, params, environment, receiver,
					completion);
		return;
	}

	refuse_to_rename_own_schema(statement.tree);
	current = can_matter(statement.tree) ? &statement : NULL;
	PG_TRY();
	{
		List *locked = current ? before_statement(current) : NIL;

		run_utility(planned, query, read_only_tree, context, params, environment, receiver,
					completion);
		if (current)
			after_statement(current);
		unlock_ancestors(locked);
	}
	PG_CATCH();
	{
		/* ReThrowError() leaves pointers into the context, so it lasts as long as the error. */
		MemoryContextSwitchTo(ErrorContext);
		if (current && current->context)
			MemoryContextSetParent(current->context, ErrorContext);
		current = outer;
		PG_RE_THROW();
	}
	PG_END_TRY();
	if (current && current->context)
		MemoryContextDelete(current->context);
	current = outer;
}

void
ddl_init(void)
{
	run_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = on_utility;
	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
}
