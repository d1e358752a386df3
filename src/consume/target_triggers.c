/*
 * target_triggers.c
 *		Which triggers fire on applied rows, and when.
 *
 * A foreign key between two live tables has acted and been checked at the source, so its
 * triggers are left out. session_replication_role would leave out those of all keys, and of
 * whatever a trigger writes, which is more than a table's owner may ask. Each statement has
 * its own copy of the triggers' descriptions, and the choice is made in that.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "catalog/consumer.h"
#include "catalog/sql.h"
#include "consume/target.h"
#include "definition/partition_tree.h"

static bool
is_live_table(Target *target, Oid table)
{
	if (!list_member_oid(target->live_tables, table) &&
		!list_member_oid(target->other_tables, table))
	{
		List **known = table_is_live(table) ? &target->live_tables : &target->other_tables;
		MemoryContext caller = MemoryContextSwitchTo(target->context);

		*known = lappend_oid(*known, table);
		MemoryContextSwitchTo(caller);
	}
	return list_member_oid(target->live_tables, table);
}

static bool
fires_for_anyone(const Trigger *trigger)
{
	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
		   trigger->tgenabled == TRIGGER_FIRES_ON_ORIGIN;
}

static bool
fires(Target *target, const Trigger *trigger)
{
	if (RI_FKey_trigger_type(trigger->tgfoid) != RI_TRIGGER_NONE && target->is_live &&
		is_live_table(target, trigger->tgconstrrelid))
		return false;
	if (!target->as_replica || trigger->tgisinternal)
		return fires_for_anyone(trigger);

	/* Logical replication fires no trigger for a statement. */
	return TRIGGER_FOR_ROW(trigger->tgtype) && (trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
												trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA);
}

bool
target_survey_triggers(Target *target)
{
	const TriggerDesc *triggers = target->relation->trigdesc;
	bool any = false;

	target->is_live = triggers && table_is_live(RelationGetRelid(target->relation));
	target->adjusts_triggers = target->as_replica;
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		bool is_wanted = fires(target, trigger);

		any |= is_wanted;
		target->defers |= is_wanted && trigger->tgdeferrable;
		target->adjusts_triggers |= is_wanted != fires_for_anyone(trigger);
	}

	/* A partitioned table has a deferrable unique constraint's trigger only on its partitions. */
	if (target->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		target->defers |=
			sql_row(
				"SELECT FROM pg_constraint WHERE conrelid = $1 AND condeferrable AND contype <> 'f' LIMIT 1",
				arg_oid(RelationGetRelid(target->relation))) != NULL;
	return any;
}

const char *
target_altering_trigger(Target *target)
{
	const TriggerDesc *triggers = target->relation->trigdesc;

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype) &&
			(TRIGGER_FOR_INSERT(trigger->tgtype) || TRIGGER_FOR_UPDATE(trigger->tgtype)) &&
			fires(target, trigger))
			return trigger->tgname;
	}
	return NULL;
}

static void
adjust_triggers(Target *target, const ResultRelInfo *result)
{
	TriggerDesc *triggers = result->ri_TrigDesc;

	/* A rule may write to other tables too. */
	if (triggers == NULL ||
		!list_member_oid(table_and_ancestors(RelationGetRelid(result->ri_RelationDesc)),
						 RelationGetRelid(target->relation)))
		return;
	Assert(triggers != result->ri_RelationDesc->trigdesc);
	for (int i = 0; i < triggers->numtriggers; i++)
		triggers->triggers[i].tgenabled =
			fires(target, &triggers->triggers[i]) ? TRIGGER_FIRES_ALWAYS : TRIGGER_DISABLED;
}

static void
run_plan(Target *target, PlannedStmt *plan, const char *text, ParamListInfo parameters)
{
	QueryDesc *query = CreateQueryDesc(plan, text, GetActiveSnapshot(), InvalidSnapshot,
									   None_Receiver, parameters, NULL, 0);
	ListCell *cell;

	ExecutorStart(query, target->defers ? EXEC_FLAG_SKIP_TRIGGERS : 0);
	foreach (cell, query->estate->es_opened_result_relations)
		adjust_triggers(target, lfirst(cell));
	cdc_executor_run(query);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

/*
 * The server refuses to defer a trigger in a security-restricted operation, so all statements
 * of a source transaction share one level of the queue of AFTER triggers instead.
 */
void
target_run_write(Target *target, CachedPlanSource *source, ParamListInfo parameters)
{
	CachedPlan *plan = GetCachedPlan(source, parameters, NULL, NULL);
	ListCell *cell;

	if (target->defers && !target->has_deferred)
		AfterTriggerBeginQuery();
	target->has_deferred = target->defers;

	PushCopiedSnapshot(GetTransactionSnapshot());
	foreach (cell, plan->stmt_list)
	{
		PlannedStmt *statement = lfirst_node(PlannedStmt, cell);

		UpdateActiveSnapshotCommandId();
		if (statement->utilityStmt)
			ProcessUtility(statement, source->query_string, true, PROCESS_UTILITY_QUERY, parameters,
						   NULL, None_Receiver, NULL);
		else
			run_plan(target, statement, source->query_string, parameters);
		CommandCounterIncrement();
	}
	PopActiveSnapshot();
	ReleaseCachedPlan(plan, NULL);
}

void
target_check_deferred(Target *target)
{
	EState *estate;

	if (!target->has_deferred)
		return;
	target->has_deferred = false;
	estate = CreateExecutorState();
	AfterTriggerEndQuery(estate);
	ExecCloseResultRelations(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);
}
