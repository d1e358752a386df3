/*
 * target_sql.c
 *		Writing a consumer's table with statements.
 *
 * They run under the search_path of the consumer's creator, for the sake of
 * triggers, so they qualify every name. Values are parameters.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type_d.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "catalog/sql.h"
#include "consume/target.h"

typedef struct TargetStatement
{
	StringInfoData text;
	int count;
	Oid *types;
	Datum *values;
	char *nulls;
} TargetStatement;

typedef struct KeptStatement
{
	char *text;
	SPIPlanPtr plan;
} KeptStatement;

static TargetStatement
begin_statement(const Target *target)
{
	int most = 2 * target->desc->natts + 2;
	TargetStatement statement = {.types = palloc(most * sizeof(Oid)),
								 .values = palloc(most * sizeof(Datum)),
								 .nulls = palloc(most)};

	initStringInfo(&statement.text);
	return statement;
}

/* Returns its name in the text. */
static char *
add_parameter(TargetStatement *statement, Oid type, Datum value, bool isnull)
{
	statement->types[statement->count] = type;
	statement->values[statement->count] = value;
	statement->nulls[statement->count] = isnull ? 'n' : ' ';
	return psprintf("$%d", ++statement->count);
}

static char *
add_column_value(TargetStatement *statement, const Target *target, const TargetRow *row, int column)
{
	return add_parameter(statement, TupleDescAttr(target->desc, column)->atttypid,
						 row->values[column], row->nulls[column]);
}

static const char *
column_name(const Target *target, int column)
{
	return quote_identifier(NameStr(TupleDescAttr(target->desc, column)->attname));
}

static SPIPlanPtr
plan_of(Target *target, const TargetStatement *statement)
{
	KeptStatement *kept;
	SPIPlanPtr plan;
	ListCell *cell;

	foreach (cell, target->plans)
	{
		kept = lfirst(cell);
		if (strcmp(kept->text, statement->text.data) == 0)
			return kept->plan;
	}
	plan = SPI_prepare_cursor(statement->text.data, statement->count, statement->types,
							  CURSOR_OPT_GENERIC_PLAN);
	if (plan == NULL)
		elog(ERROR, "could not prepare a statement: %s", SPI_result_code_string(SPI_result));

	MemoryContextSwitchTo(target->context);
	kept = palloc(sizeof(KeptStatement));
	*kept = (KeptStatement){pstrdup(statement->text.data), plan};
	target->plans = lappend(target->plans, kept);
	return plan;
}

/* Returns a copy of the first row of the result, if there is one. */
static Row
execute(Target *target, const TargetStatement *statement)
{
	MemoryContext caller = CurrentMemoryContext;
	int result =
		SPI_execute_plan(plan_of(target, statement), statement->values, statement->nulls, false, 0);
	Row row = {0};

	if (result < 0)
		elog(ERROR, "could not run a statement: %s", SPI_result_code_string(result));
	MemoryContextSwitchTo(caller);
	if (SPI_tuptable && SPI_processed > 0)
		row = (Row){heap_copytuple(SPI_tuptable->vals[0]),
					CreateTupleDescCopy(SPI_tuptable->tupdesc)};
	SPI_freetuptable(SPI_tuptable);
	return row;
}

static void
execute_write(Target *target, const TargetStatement *statement)
{
	MemoryContext caller = CurrentMemoryContext;
	ParamListInfo parameters;
	SPIPlanPtr plan;

	if (!target->adjusts_triggers && !target->defers)
	{
		(void) execute(target, statement);
		return;
	}
	plan = plan_of(target, statement);
	MemoryContextSwitchTo(caller);
	parameters = makeParamList(statement->count);
	for (int i = 0; i < statement->count; i++)
		parameters->params[i] = (ParamExternData){statement->values[i], statement->nulls[i] == 'n',
												  PARAM_FLAG_CONST, statement->types[i]};
	target_run_write(target, linitial(SPI_plan_get_plan_sources(plan)), parameters);
}

static void
append_match(TargetStatement *statement, const Target *target, const TargetRow *row, int column,
			 bool by_image)
{
	Oid type = TupleDescAttr(target->desc, column)->atttypid;
	Oid equality = by_image ? InvalidOid : lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
	const char *name = psprintf("t.%s", column_name(target, column));

	if (OidIsValid(equality) && !row->nulls[column])
		generate_operator_clause(&statement->text, name, type, equality,
								 add_column_value(statement, target, row, column), type);
	else
		appendStringInfo(&statement->text, "pg_catalog.record_image_eq(ROW(%s), ROW(%s))", name,
						 add_column_value(statement, target, row, column));
}

bool
target_sql_find(Target *target, const TargetRow *row, TargetKey key)
{
	TargetStatement statement = begin_statement(target);
	TupleTableSlot *slot = ExecClearTuple(target->stored);
	int number = 3;
	ListCell *cell;
	bool isnull;
	Row found;

	appendStringInfo(&statement.text, "SELECT t.tableoid, t.ctid, t.* FROM %s t WHERE true",
					 target->name);
	foreach (cell, key.columns)
	{
		appendStringInfoString(&statement.text, " AND ");
		append_match(&statement, target, row, lfirst_int(cell), key.by_image);
	}
	appendStringInfoString(&statement.text, " LIMIT 1 FOR NO KEY UPDATE");
	found = execute(target, &statement);
	if (found.tuple == NULL)
		return false;

	target->found_table = DatumGetObjectId(SPI_getbinval(found.tuple, found.desc, 1, &isnull));
	target->found_tid =
		*(ItemPointer) DatumGetPointer(SPI_getbinval(found.tuple, found.desc, 2, &isnull));
	for (int i = 0; i < target->desc->natts; i++)
	{
		slot->tts_isnull[i] = true;
		if (!TupleDescAttr(target->desc, i)->attisdropped)
			slot->tts_values[i] =
				heap_getattr(found.tuple, number++, found.desc, &slot->tts_isnull[i]);
	}
	ExecStoreVirtualTuple(slot);
	return true;
}

void
target_sql_insert(Target *target, const TargetRow *row)
{
	TargetStatement statement = begin_statement(target);
	StringInfoData values;

	initStringInfo(&values);

	/* The server would pick the partition only as the statement runs, too late for its triggers. */
	appendStringInfo(&statement.text, "INSERT INTO %s ",
					 target->adjusts_triggers &&
							 target->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
						 target_partition_for(target, row) :
						 target->name);
	for (int i = 0; i < target->desc->natts; i++)
	{
		char before = statement.count == 0 ? '(' : ',';

		if (!row->given[i])
			continue;
		appendStringInfo(&statement.text, "%c%s", before, column_name(target, i));
		appendStringInfo(&values, "%c%s", before, add_column_value(&statement, target, row, i));
	}
	if (statement.count == 0)
		appendStringInfoString(&statement.text, "DEFAULT VALUES");
	else
		appendStringInfo(&statement.text, ") OVERRIDING SYSTEM VALUE VALUES %s)", values.data);
	execute_write(target, &statement);
}

static void
execute_on_found_row(Target *target, TargetStatement *statement)
{
	appendStringInfo(
		&statement->text, " WHERE tableoid OPERATOR(pg_catalog.=) %s",
		add_parameter(statement, OIDOID, ObjectIdGetDatum(target->found_table), false));
	appendStringInfo(&statement->text, " AND ctid OPERATOR(pg_catalog.=) %s",
					 add_parameter(statement, TIDOID, PointerGetDatum(&target->found_tid), false));
	execute_write(target, statement);
}

void
target_sql_update(Target *target, const TargetRow *row)
{
	TargetStatement statement = begin_statement(target);

	appendStringInfo(&statement.text, "UPDATE %s SET", target->name);
	for (int i = 0; i < target->desc->natts; i++)
	{
		const char *comma = statement.count == 0 ? "" : ",";

		/* UPDATE has no OVERRIDING clause. */
		if (row->given[i] &&
			TupleDescAttr(target->desc, i)->attidentity != ATTRIBUTE_IDENTITY_ALWAYS)
			appendStringInfo(&statement.text, "%s %s = %s", comma, column_name(target, i),
							 add_column_value(&statement, target, row, i));
	}
	if (statement.count > 0)
		execute_on_found_row(target, &statement);
}

void
target_sql_delete(Target *target)
{
	TargetStatement statement = begin_statement(target);

	appendStringInfo(&statement.text, "DELETE FROM %s", target->name);
	execute_on_found_row(target, &statement);
}

void
target_sql_delete_all(Target *target)
{
	TargetStatement statement = begin_statement(target);

	appendStringInfo(&statement.text, "DELETE FROM %s", target->name);
	execute_write(target, &statement);
}

void
run_statement(const char *text)
{
	int result;

	SPI_connect();
	result = SPI_execute(text, false, 0);
	if (result < 0)
		elog(ERROR, "could not run a statement: %s", SPI_result_code_string(result));
	SPI_finish();
}
