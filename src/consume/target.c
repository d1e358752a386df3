/*
 * target.c
 *		Writing a consumer's table through the executor.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "consume/target.h"
#include "definition/partition_tree.h"

static bool
needs_no_statement(Relation relation)
{
	const AclMode needed = ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE;
	const TupleConstr *constraints = RelationGetDescr(relation)->constr;
	Oid table = RelationGetRelid(relation);

	return relation->rd_rel->relkind == RELKIND_RELATION && !relation->rd_rel->relhassubclass &&
		   relation->rd_rules == NULL && !(constraints && constraints->has_generated_stored) &&
		   check_enable_rls(table, InvalidOid, true) != RLS_ENABLED &&
		   pg_class_aclmask(table, GetUserId(), needed, ACLMASK_ALL) == needed;
}

static List *
primary_key_columns(Relation relation)
{
	Oid oid = cdc_primary_key_index(relation);
	List *columns = NIL;
	Relation index;

	if (!OidIsValid(oid))
		return NIL;
	index = index_open(oid, AccessShareLock);
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
		columns = lappend_int(columns, index->rd_index->indkey.values[i] - 1);
	index_close(index, NoLock);
	return columns;
}

static void
start_executor(Target *target)
{
	target->estate = CreateExecutorState();
	target->estate->es_snapshot = GetActiveSnapshot();
	target->result = makeNode(ResultRelInfo);
	InitResultRelInfo(target->result, target->relation, 0, NULL, 0);
	target->result->ri_TrigDesc = NULL;
	ExecOpenIndices(target->result, false);
	target->can_buffer = true;
	target->defaults = palloc0(target->desc->natts * sizeof(ExprState *));
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);
		Node *expression;

		if (attribute->attisdropped || attribute->attgenerated)
			continue;
		expression = build_column_default(target->relation, i + 1);

		/* A domain has its say on the null, too. */
		if (expression == NULL)
			expression = coerce_to_domain(
				(Node *) makeNullConst(attribute->atttypid, -1, InvalidOid), InvalidOid, -1,
				attribute->atttypid, COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1, false);

		/* A volatile default may read the table, and would miss the rows that wait. */
		target->can_buffer &= !contain_volatile_functions_not_nextval(expression);
		target->defaults[i] = ExecInitExpr(expression_planner((Expr *) expression), NULL);
	}
}

Target *
target_open(Oid table, bool as_replica)
{
	Target *target = palloc0(sizeof(Target));
	Relation relation = table_open(table, NoLock);

	target->context = CurrentMemoryContext;
	target->relation = relation;
	target->desc = RelationGetDescr(relation);
	target->name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
											  RelationGetRelationName(relation));
	target->primary_key = primary_key_columns(relation);
	target->as_replica = as_replica;
	target->direct = !target_survey_triggers(target) && needs_no_statement(relation);
	target->slot = MakeSingleTupleTableSlot(target->desc, &TTSOpsVirtual);
	target->stored = target->found_by_sql = MakeSingleTupleTableSlot(target->desc, &TTSOpsVirtual);
	if (target->direct)
	{
		target->found_by_index = table_slot_create(relation, NULL);
		start_executor(target);
	}
	SPI_connect();
	MemoryContextSwitchTo(target->context);
	return target;
}

static void
finish_write(Target *target)
{
	ResetPerTupleExprContext(target->estate);
	CommandCounterIncrement();
}

static void
flush_buffer(Target *target)
{
	if (target->buffered == 0)
		return;
	table_multi_insert(target->relation, target->buffer, target->buffered,
					   GetCurrentCommandId(true), 0, NULL);
	for (int i = 0; i < target->buffered; i++)
	{
		if (target->result->ri_NumIndices > 0)
			(void) cdc_insert_index_tuples(target->result, target->buffer[i], target->estate);
		ExecClearTuple(target->buffer[i]);
	}
	target->buffered = 0;
	finish_write(target);
}

void
target_close(Target *target)
{
	MemoryContext caller = CurrentMemoryContext;

	flush_buffer(target);
	target_check_deferred(target);
	SPI_finish();
	MemoryContextSwitchTo(caller);
	if (target->routing)
		ExecCleanupTupleRouting(target->router, target->routing);
	if (target->direct)
	{
		ExecCloseIndices(target->result);
		ExecDropSingleTupleTableSlot(target->found_by_index);
	}
	if (target->estate)
	{
		ExecResetTupleTable(target->estate->es_tupleTable, false);
		FreeExecutorState(target->estate);
	}
	ExecDropSingleTupleTableSlot(target->slot);
	ExecDropSingleTupleTableSlot(target->found_by_sql);
	table_close(target->relation, NoLock);
}

TargetRow
target_new_row(const Target *target)
{
	int count = target->desc->natts;
	Datum *values = palloc0(count * (sizeof(Datum) + 2 * sizeof(bool)));
	bool *flags = (bool *) (values + count);

	return (TargetRow){values, flags, flags + count};
}

/* The values that are not given come from "rest", or without it are null. */
static TupleTableSlot *
fill_slot(Target *target, const TargetRow *row, TupleTableSlot *rest)
{
	TupleTableSlot *slot = ExecClearTuple(target->slot);

	if (rest)
		slot_getallattrs(rest);
	for (int i = 0; i < target->desc->natts; i++)
	{
		slot->tts_values[i] = row->given[i] || !rest ? row->values[i] : rest->tts_values[i];
		slot->tts_isnull[i] = row->given[i] ? row->nulls[i] : !rest || rest->tts_isnull[i];
	}
	return ExecStoreVirtualTuple(slot);
}

/* As COPY finds it. */
char *
target_partition_for(Target *target, const TargetRow *row)
{
	ResultRelInfo *leaf;

	if (target->routing == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(target->context);

		target->estate = CreateExecutorState();
		target->result = makeNode(ResultRelInfo);
		InitResultRelInfo(target->result, target->relation, 0, NULL, 0);
		target->router = makeNode(ModifyTableState);
		target->router->ps.state = target->estate;
		target->router->operation = CMD_INSERT;
		target->router->resultRelInfo = target->router->rootResultRelInfo = target->result;
		target->routing = ExecSetupPartitionTupleRouting(target->estate, target->relation);
		MemoryContextSwitchTo(caller);
	}
	leaf = ExecFindPartition(target->router, target->result, target->routing,
							 fill_slot(target, row, NULL), target->estate);
	ResetPerTupleExprContext(target->estate);
	return qualified_relation_name(RelationGetRelid(leaf->ri_RelationDesc));
}

bool
target_is_primary_key(const Target *target, const List *columns)
{
	ListCell *cell;

	foreach (cell, columns)
	{
		if (!list_member_int(target->primary_key, lfirst_int(cell)))
			return false;
	}
	return list_length(columns) == list_length(target->primary_key);
}

bool
target_find(Target *target, const TargetRow *row, TargetKey key)
{
	bool by_index = target->direct && !key.by_image && target_is_primary_key(target, key.columns);

	flush_buffer(target);
	target->stored = by_index ? target->found_by_index : target->found_by_sql;
	if (!by_index)
		return target_sql_find(target, row, key);
	return RelationFindReplTupleByIndex(target->relation, cdc_primary_key_index(target->relation),
										LockTupleExclusive, fill_slot(target, row, NULL),
										target->stored);
}

static TupleTableSlot *
with_defaults(Target *target, const TargetRow *row)
{
	TupleTableSlot *slot = fill_slot(target, row, NULL);

	for (int i = 0; i < target->desc->natts; i++)
	{
		if (!row->given[i] && target->defaults[i])
			slot->tts_values[i] = ExecEvalExpr(
				target->defaults[i], GetPerTupleExprContext(target->estate), &slot->tts_isnull[i]);
	}
	slot->tts_tableOid = RelationGetRelid(target->relation);
	return slot;
}

void
target_insert(Target *target, const TargetRow *row)
{
	if (!target->direct)
	{
		target_sql_insert(target, row);
		return;
	}
	flush_buffer(target);
	ExecSimpleRelationInsert(target->result, target->estate, with_defaults(target, row));
	finish_write(target);
}

void
target_insert_later(Target *target, const TargetRow *row)
{
	TupleTableSlot **spare = &target->buffer[target->buffered];
	TupleTableSlot *slot = with_defaults(target, row);

	if (target->desc->constr)
		ExecConstraints(target->result, slot, target->estate);
	if (target->relation->rd_rel->relispartition)
		(void) ExecPartitionCheck(target->result, slot, target->estate, true);

	if (*spare == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(target->estate->es_query_cxt);

		*spare = table_slot_create(target->relation, &target->estate->es_tupleTable);
		MemoryContextSwitchTo(caller);
	}
	ExecCopySlot(*spare, slot);
	if (++target->buffered == TARGET_BUFFERED_ROWS)
		flush_buffer(target);
}

TupleTableSlot *
target_merge(Target *target, const TargetRow *row)
{
	return fill_slot(target, row, target->stored);
}

/* Only triggers would use the executor's state for rechecks, and there are none. */
void
target_update(Target *target, const TargetRow *row)
{
	if (target->stored == target->found_by_sql)
	{
		target_sql_update(target, row);
		return;
	}
	target->rewrites += TransactionIdIsCurrentTransactionId(DatumGetTransactionId(
		slot_getsysattr(target->stored, MinTransactionIdAttributeNumber, &(bool){false})));
	ExecSimpleRelationUpdate(target->result, target->estate, NULL, target->stored,
							 target_merge(target, row));
	finish_write(target);
}

void
target_delete(Target *target)
{
	if (target->stored == target->found_by_sql)
	{
		target_sql_delete(target);
		return;
	}
	ExecSimpleRelationDelete(target->result, target->estate, NULL, target->stored);
	finish_write(target);
}

/* TRUNCATE would wait for every reader, and empty the table under older snapshots. */
void
target_delete_all(Target *target)
{
	flush_buffer(target);
	target_sql_delete_all(target);
}
