/*
 * hooks.c
 *		Noticing DDL.
 *
 * Event triggers would miss TRUNCATE, could be switched off, and come too late
 * to read the rows of a partition that is being dropped.
 *
 * Users' triggers and functions run inside the statement and may write to its
 * tables or alter them. So before each write and each nested statement, what the
 * unfinished statements have done so far is followed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/settings.h"
#include "catalog/sql.h"
#include "catalog/stream_consumer.h"
#include "ddl/ancestors.h"
#include "ddl/follow.h"
#include "ddl/hooks.h"
#include "ddl/inheritance.h"
#include "ddl/partition_deletes.h"
#include "definition/history.h"

static ProcessUtility_hook_type run_utility;
static RuleApplier apply_rules;
static object_access_hook_type next_access_hook;
static ExecutorCheckPerms_hook_type next_permissions_hook;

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

	if (class_id == InheritsRelationId && access == OAT_POST_ALTER && !IsBinaryUpgrade &&
		!(current && statement_has_command(current, AT_DropInherit)))
		inheritance_note_child(((const ObjectAccessPostAlter *) argument)->auxiliary_id);
	if (current == NULL || access == OAT_NAMESPACE_SEARCH || access == OAT_FUNCTION_EXECUTE)
		return;

	if (access == OAT_DROP && !current->has_dropped)
	{
		current->has_dropped = true;
		if (IsA(current->tree, DropStmt))
			partition_deletes_before_drop(current);
	}

	statement_note(current, access, class_id, object_id, sub_id, argument);
}

/* What following does to tables, such as setting a replica identity, is not itself noted. */
static void
follow_statement(Statement *statement, bool is_finished)
{
	Statement *innermost = current;
	MemoryContext caller;
	ListCell *cell;

	if ((!statement_has_news(statement) && statement->relations == NIL) ||
		!extension_is_installed())
		return;

	CommandCounterIncrement();
	caller = MemoryContextSwitchTo(statement_context(statement));
	current = NULL;
	PG_TRY();
	{
		foreach (cell, is_finished || !statement_may_rewrite(statement) ?
						   statement_trace(statement) :
						   statement_trace_so_far(statement))
			follow_ddl(lfirst(cell));
		if (is_finished && statement->relations && !creating_extension)
			apply_rules(statement->rules, statement->relations);
	}
	PG_FINALLY();
	{
		current = innermost;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}

/* "written" is the table that a trigger is about to write to, or InvalidOid for a statement. */
static void
follow_unfinished(Oid written)
{
	if (XactReadOnly || IsInParallelMode())
		return;
	for (Statement *statement = current; statement; statement = statement->outer)
	{
		if (IsA(statement->tree, TruncateStmt))
			partition_deletes_note_write(statement, written);
		else if (statement->notes && (!statement_may_rewrite(statement) || !OidIsValid(written) ||
									  followed_among_ancestors(written)))
			follow_statement(statement, false);
	}
}

/* Every query and COPY comes by here, with its tables locked. So do our own writes. */
static bool
on_permissions_check(CDC_CHECK_PERMS_PARAMETERS)
{
	ListCell *cell;

	if (next_permissions_hook && !next_permissions_hook(CDC_CHECK_PERMS_ARGUMENTS))
		return false;
	if (current == NULL)
		return true;

	foreach (cell, range_table)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->rellockmode == RowExclusiveLock &&
			get_rel_namespace(entry->relid) != get_namespace_oid("cdc", true))
			follow_unfinished(entry->relid);
	}
	return true;
}

/* Capture finds our tables by name, also as of the past, so our own schema must keep its name. */
static void
before_schema_rename(const Node *tree)
{
	const RenameStmt *rename = (const RenameStmt *) tree;

	if (!IsA(tree, RenameStmt) || rename->renameType != OBJECT_SCHEMA || XactReadOnly)
		return;
	if (strcmp(rename->subname, "cdc") == 0 && extension_is_installed())
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot rename schema \"cdc\", because extension \"cdc\" needs that name"),
				errhint("Move your own objects to another schema instead."));
	stream_consumers_follow_rename(rename->subname, rename->newname);
}

static void
after_schema_drop(const Node *tree)
{
	if (!IsA(tree, DropOwnedStmt) &&
		!(IsA(tree, DropStmt) && ((const DropStmt *) tree)->removeType == OBJECT_SCHEMA))
		return;
	CommandCounterIncrement();
	stream_consumers_follow_drop();
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *receiver, QueryCompletion *completion)
{
	Statement *outer = current;
	Statement statement = {.outer = outer, .tree = planned->utilityStmt};

	/* A part of another statement may leave a table half altered. */
	if (context == PROCESS_UTILITY_SUBCOMMAND)
	{
		run_utility(planned, query, read_only_tree, context, params, environment, receiver,
					completion);
		return;
	}

	before_schema_rename(statement.tree);
	follow_unfinished(InvalidOid);
	current = can_matter(statement.tree) ? &statement : NULL;
	PG_TRY();
	{
		if (current && IsA(current->tree, TruncateStmt) && !XactReadOnly)
			partition_deletes_before_truncate(current);
		run_utility(planned, query, read_only_tree, context, params, environment, receiver,
					completion);
		if (current)
			follow_statement(current, true);
		after_schema_drop(statement.tree);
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
ddl_init(RuleApplier applier)
{
	apply_rules = applier;
	run_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = on_utility;
	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	next_permissions_hook = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = on_permissions_check;
}
