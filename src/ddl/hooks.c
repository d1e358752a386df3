/*
 * hooks.c
 *		Noticing DDL.
 *
 * Event triggers would miss TRUNCATE, could be switched off, and come too late
 * to read the rows of a partition that is being dropped.
 *
 * Users' triggers and functions run inside the statement and may write to its
 * tables, so calls of triggers and writes are hooked too.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "commands/event_trigger.h"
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
#include "ddl/ancestors.h"
#include "ddl/follow.h"
#include "ddl/hooks.h"
#include "ddl/partition_deletes.h"
#include "ddl/transaction.h"
#include "definition/history.h"

static ProcessUtility_hook_type run_utility;
static object_access_hook_type next_access_hook;
static needs_fmgr_hook_type next_needs_call_hook;
static fmgr_hook_type next_call_hook;
static ExecutorCheckPerms_hook_type next_permissions_hook;

/* The innermost statement that is running, or NULL if that one cannot matter. */
static Statement *current;

/* What call_trigger() is about to be called in place of. */
static PGFunction trigger_function;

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
			partition_deletes_before_drop(current);
	}
	if (access == OAT_TRUNCATE)
		partition_deletes_check_triggers(current, object_id);
	statement_note(current, access, class_id, object_id, sub_id, argument);
}

/* The log level of these three is that of the statement in them, which it takes work to find. */
static bool
is_ddl(const Node *tree)
{
	if (IsA(tree, PrepareStmt) || IsA(tree, ExecuteStmt) || IsA(tree, ExplainStmt))
		return false;
	return IsA(tree, TruncateStmt) || GetCommandLogLevel(unconstify(Node *, tree)) == LOGSTMT_DDL;
}

/* Its records name a version too. */
static void
before_truncate(Statement *statement)
{
	List *tables = transaction_has_altered() ? tables_named_by(statement->tree) : NIL;
	ListCell *cell;

	foreach (cell, tables)
		if (table_is_followed(lfirst_oid(cell)))
			transaction_catch_up(lfirst_oid(cell));
	partition_deletes_before_truncate(statement);
}

static void
before_work(const Statement *statement)
{
	if (transaction_has_altered() && !XactReadOnly && is_ddl(statement->tree))
		transaction_before_ddl();
}

static void
before_statement(Statement *statement)
{
	if (XactReadOnly || IsInParallelMode())
		return;
	before_work(statement);
	if (IsA(statement->tree, AlterTableStmt))
		statement->search_path =
			MemoryContextStrdup(statement_context(statement), namespace_search_path);
	if (IsA(statement->tree, TruncateStmt))
		before_truncate(statement);
}

static void
follow_statement(Statement *statement)
{
	MemoryContext caller;
	List *affected;
	ListCell *cell;

	if (!statement_has_news(statement))
		return;

	CommandCounterIncrement();
	transaction_note_statement(statement);

	/* Asked only now: the statement may have waited for the first changelog_add. */
	if (!any_table_is_followed())
		return;

	caller = MemoryContextSwitchTo(statement_context(statement));
	affected = statement_trace(statement);
	foreach (cell, affected)
		follow_ddl(lfirst(cell));
	MemoryContextSwitchTo(caller);
}

/* The function's SECURITY DEFINER and SET clauses are in force already. */
static void
follow_before_event_trigger(Statement *statement)
{
	SavedUser saved = {.guc_level = NewGUCNestLevel()};

	GetUserIdAndSecContext(&saved.user, &saved.security_context);
	SetUserIdAndSecContext(statement->user, saved.security_context | SECURITY_LOCAL_USERID_CHANGE);
	if (statement->search_path)
		setting_override("search_path", statement->search_path);
	if (client_min_messages > statement->min_messages)
		setting_override("client_min_messages",
						 statement->min_messages > NOTICE ? "warning" : "notice");
	follow_statement(statement);
	restore_user(saved);
}

static bool
is_called_for(FunctionCallInfo fcinfo, const char *event)
{
	return CALLED_AS_EVENT_TRIGGER(fcinfo) &&
		   strcmp(((EventTriggerData *) fcinfo->context)->event, event) == 0;
}

static bool
comes_before_truncate(const TriggerData *trigger)
{
	return TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event) && TRIGGER_FIRED_BEFORE(trigger->tg_event);
}

static Datum
call_trigger(PG_FUNCTION_ARGS)
{
	Datum result;

	fcinfo->flinfo->fn_addr = trigger_function;

	/* The other events come while the table is unaltered or half altered. */
	if (is_called_for(fcinfo, "sql_drop") || is_called_for(fcinfo, "ddl_command_end"))
		follow_before_event_trigger(current);
	result = FunctionCallInvoke(fcinfo);
	if (is_called_for(fcinfo, "ddl_command_start"))
		before_work(current);
	if (CALLED_AS_TRIGGER(fcinfo) && comes_before_truncate((TriggerData *) fcinfo->context))
		partition_deletes_after_trigger(current);
	return result;
}

static bool
is_watched_trigger(Oid function)
{
	Oid result_type;

	if (current == NULL)
		return false;

	/* No error if it has been dropped: the server goes on calling it. */
	result_type = GetSysCacheOid1(PROCOID, Anum_pg_proc_prorettype, ObjectIdGetDatum(function));
	if (IsA(current->tree, TruncateStmt))
		return result_type == TRIGGEROID && statement_has_news(current);
	return result_type == EVENT_TRIGGEROID;
}

static bool
needs_call_hook(Oid function)
{
	return (next_needs_call_hook && next_needs_call_hook(function)) || is_watched_trigger(function);
}

/*
 * One function may serve several events, and only its arguments say which has
 * fired. This hook is not shown them, so it diverts the call that follows it.
 */
static void
on_call(FmgrHookEventType event, FmgrInfo *function, Datum *argument)
{
	if (next_call_hook)
		next_call_hook(event, function, argument);

	if (event == FHET_START && is_watched_trigger(function->fn_oid))
	{
		trigger_function = function->fn_addr;
		function->fn_addr = call_trigger;
	}
}

/* A row that is written to a half altered table, as during a rewrite, needs a version too. */
static void
follow_unfinished(const Statement *statement)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "cdc DDL so far", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	MemoryContextSwitchTo(scratch);
	foreach (cell, statement_trace_so_far(statement))
		follow_ddl(lfirst(cell));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

static void
before_write(Oid table)
{
	for (const Statement *statement = current; statement; statement = statement->outer)
		if (statement->notes && followed_among_ancestors(table))
			follow_unfinished(statement);
	transaction_before_write(table);
}

/* Every query and COPY comes by here, with its tables locked. So do our own writes. */
static bool
on_permissions_check(CDC_CHECK_PERMS_PARAMETERS)
{
	ListCell *cell;

	if (next_permissions_hook && !next_permissions_hook(CDC_CHECK_PERMS_ARGUMENTS))
		return false;
	if ((current == NULL && !transaction_has_altered()) || XactReadOnly || IsInParallelMode())
		return true;

	foreach (cell, range_table)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->rellockmode == RowExclusiveLock &&
			get_rel_namespace(entry->relid) != get_namespace_oid("cdc", true))
			before_write(entry->relid);
	}
	return true;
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
	Statement statement = {.outer = outer,
						   .tree = planned->utilityStmt,
						   .user = GetUserId(),
						   .min_messages = client_min_messages};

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
		if (current)
			before_statement(current);
		run_utility(planned, query, read_only_tree, context, params, environment, receiver,
					completion);
		if (current)
			follow_statement(current);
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
	next_needs_call_hook = needs_fmgr_hook;
	needs_fmgr_hook = needs_call_hook;
	next_call_hook = fmgr_hook;
	fmgr_hook = on_call;
	next_permissions_hook = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = on_permissions_check;
	transaction_init();
}
