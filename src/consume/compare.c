/*
 * compare.c
 *		The expression that says whether a record changes its row.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "consume/compare.h"

struct Compare
{
	/* One for each row, since a result lasts only until its state is evaluated again. */
	ExprState *states[2];
	ExprContext *context;
	FmgrInfo equal;
	Oid collation;
};

/* A position in the expression is none in the caller's statement. */
static void
name_expression(void *text)
{
	errposition(0);
	errcontext("\"compare\" expression %s", (const char *) text);
}

Node *
compare_parse(const char *text)
{
	ErrorContextCallback callback = {error_context_stack, name_expression, (void *) text};
	SelectStmt *select;
	SelectStmt *bare = makeNode(SelectStmt);

	error_context_stack = &callback;
	select = castNode(SelectStmt,
					  linitial_node(RawStmt, raw_parser(text, RAW_PARSE_PLPGSQL_EXPR))->stmt);
	error_context_stack = callback.previous;

	bare->targetList = select->targetList;
	if (select->targetList == NIL || !equal(select, bare))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("\"compare\" is not an expression: %s", text),
				errhint("Write an expression on the table's columns, such as lower(name)."));

	if (list_length(select->targetList) > 1)
	{
		RowExpr *row = makeNode(RowExpr);
		ListCell *cell;

		foreach (cell, select->targetList)
			row->args = lappend(row->args, lfirst_node(ResTarget, cell)->val);
		row->location = -1;
		return (Node *) row;
	}
	return linitial_node(ResTarget, select->targetList)->val;
}

/* A generated column of a row that is not stored yet has no value. */
static void
check_columns(Node *expression, Relation table)
{
	Bitmapset *used = NULL;
	int member = -1;

	pull_varattnos(expression, 1, &used);
	while ((member = bms_next_member(used, member)) >= 0)
	{
		int number = member + FirstLowInvalidHeapAttributeNumber;

		if (number < 0 ||
			(number > 0 && TupleDescAttr(RelationGetDescr(table), number - 1)->attgenerated))
			ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("\"compare\" cannot use a generated or system column"),
					errhint("Use the columns that the records hold."));
	}
}

static Node *
bind_expression(const char *text, Relation table)
{
	ErrorContextCallback callback = {error_context_stack, name_expression, (void *) text};
	Node *expression = compare_parse(text);
	ParseState *state = make_parsestate(NULL);

	error_context_stack = &callback;
	addNSItemToQuery(
		state, addRangeTableEntryForRelation(state, table, AccessShareLock, NULL, false, true),
		false, true, true);
	expression = transformExpr(state, expression, EXPR_KIND_CHECK_CONSTRAINT);
	assign_expr_collations(state, expression);
	check_columns(expression, table);
	error_context_stack = callback.previous;
	return expression;
}

Compare *
compare_create(const char *text, Relation table)
{
	Compare *compare = palloc0(sizeof(Compare));
	Node *expression = bind_expression(text, table);
	Oid type = exprType(expression);
	TypeCacheEntry *cached = lookup_type_cache(type, TYPECACHE_EQ_OPR_FINFO);
	Expr *planned;

	if (!OidIsValid(cached->eq_opr))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("\"compare\" is of type %s, which has no equality", format_type_be(type)),
				errhint("Cast it to a type that has, such as text."));
	fmgr_info_copy(&compare->equal, &cached->eq_opr_finfo, CurrentMemoryContext);
	compare->collation = exprCollation(expression);
	compare->context = CreateStandaloneExprContext();
	planned = expression_planner((Expr *) expression);
	for (size_t i = 0; i < lengthof(compare->states); i++)
		compare->states[i] = ExecInitExpr(planned, NULL);
	return compare;
}

bool
compare_equal(Compare *compare, TupleTableSlot *a, TupleTableSlot *b)
{
	TupleTableSlot *rows[2] = {a, b};
	Datum values[2];
	bool nulls[2];

	ReScanExprContext(compare->context);
	for (int i = 0; i < 2; i++)
	{
		compare->context->ecxt_scantuple = rows[i];
		values[i] = ExecEvalExprSwitchContext(compare->states[i], compare->context, &nulls[i]);
	}
	if (nulls[0] || nulls[1])
		return nulls[0] && nulls[1];
	return DatumGetBool(
		FunctionCall2Coll(&compare->equal, compare->collation, values[0], values[1]));
}
