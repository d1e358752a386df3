/*
 * filter.c
 *		A changelog's condition on rows.
 *
 * It is stored as text and analysed again by a superuser's worker. Analysis
 * already runs code: reading a literal as an array of a domain checks the
 * domain's constraints. So user-defined types are kept out before it, not after.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "encode/expression.h"
#include "encode/filter.h"
#include "encode/key.h"

struct Filter
{
	ExprState *condition;
	ExprContext *context;
	Bitmapset *columns;
};

/* What the raw parse tree mentions. */
typedef struct Mentions
{
	List *references; /* ColumnRef */
	List *strings;	  /* A_Const */
} Mentions;

typedef struct Analysis
{
	Relation table;
	Bitmapset *columns;
	TupleDesc row; /* the table's, but with the types that the columns are read as */
} Analysis;

static void
refuse(const char *fault)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a filter cannot use %s", fault),
			errhint("Use only the table's columns, constants, and immutable built-in functions "
					"and operators."));
}

/* An error's position is in the filter, not in the client's statement. */
static void
point_into_filter(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
}

static bool
has_clauses(const SelectStmt *select)
{
	return select->distinctClause || select->fromClause || select->whereClause ||
		   select->groupClause || select->havingClause || select->windowClause ||
		   select->sortClause || select->limitOffset || select->limitCount || select->lockingClause;
}

/* The grammar of PL/pgSQL's expressions is that of a SELECT without the word. */
static Node *
parse_condition(const char *text)
{
	RawStmt *statement = linitial(raw_parser(text, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, statement->stmt);

	if (list_length(select->targetList) != 1 || has_clauses(select) ||
		linitial_node(ResTarget, select->targetList)->name != NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("a filter must be one condition and nothing else"),
				errhint("Write what would follow WHERE, as in status <> 'draft'."));
	return linitial_node(ResTarget, select->targetList)->val;
}

static void
check_is_built_in(List *name)
{
	if (list_length(name) > 1 && strcmp(strVal(linitial(name)), "pg_catalog") != 0)
		refuse(psprintf("the user-defined \"%s\"", strVal(llast(name))));
}

/* Fills in a Mentions, and refuses what must not be analysed. */
static bool
scan_raw_tree(Node *node, void *context)
{
	Mentions *mentions = context;

	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef))
	{
		List *fields = ((ColumnRef *) node)->fields;

		if (list_length(fields) != 1 || !IsA(linitial(fields), String))
			refuse("a qualified name or * for a column");
		mentions->references = lappend(mentions->references, node);
	}
	else if (IsA(node, A_Const) && IsA(&((A_Const *) node)->val, String))
		mentions->strings = lappend(mentions->strings, node);
	else if (IsA(node, SubLink))
		refuse("a subquery");
	else if (IsA(node, TypeName))
		check_is_built_in(((TypeName *) node)->names);
	else if (IsA(node, FuncCall))
		check_is_built_in(((FuncCall *) node)->funcname);
	else if (IsA(node, A_Expr))
		check_is_built_in(((A_Expr *) node)->name);
	return raw_expression_tree_walker(node, scan_raw_tree, context);
}

static const char *
reference_name(const ColumnRef *reference)
{
	return strVal(linitial(reference->fields));
}

/* A domain is read as its base type, so that no literal is ever made one. */
static Node *
resolve_column(ParseState *parser, ColumnRef *reference)
{
	Analysis *analysis = parser->p_ref_hook_state;
	AttrNumber number = column_number(analysis->table, reference_name(reference), "filter");
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(analysis->table), number - 1);
	int32 typmod = column->atttypmod;
	Oid type = getBaseTypeAndTypmod(column->atttypid, &typmod);

	if (!type_is_trusted(type))
		refuse(psprintf("column \"%s\" of the user-defined type %s", NameStr(column->attname),
						format_type_be(type)));
	TupleDescAttr(analysis->row, number - 1)->atttypid = type;
	analysis->columns = bms_add_member(analysis->columns, number);
	return (Node *) makeVar(1, number, type, typmod, column->attcollation, 0);
}

/* Also through an array or a range. */
static bool
is_temporal(Oid type)
{
	if (type_is_array(type))
		type = get_element_type(type);
	if (type_is_multirange(type))
		type = get_multirange_range(type);
	if (type_is_range(type))
		type = get_range_subtype(type);
	return TypeCategory(type) == TYPCATEGORY_DATETIME;
}

/* A literal such as 'today' would mean something else each time that the filter is read. */
static void
refuse_moving_words(const char *literal)
{
	static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
	const char *lower = asc_tolower(literal, strlen(literal));

	for (size_t i = 0; i < lengthof(words); i++)
		if (strstr(lower, words[i]))
			refuse(psprintf("'%s', which is not immutable", words[i]));
}

static bool
refuse_moving_literals(Node *node, void *strings)
{
	ListCell *cell;

	if (node == NULL)
		return false;
	if (IsA(node, Const) && is_temporal(exprType(node)))
		foreach (cell, (List *) strings)
			if (lfirst_node(A_Const, cell)->location == exprLocation(node))
				refuse_moving_words(strVal(&lfirst_node(A_Const, cell)->val));
	return expression_tree_walker(node, refuse_moving_literals, strings);
}

static Node *
analyse(const char *text, Analysis *analysis)
{
	ErrorContextCallback position = {error_context_stack, point_into_filter, (void *) text};
	ParseState *parser = make_parsestate(NULL);
	Mentions mentions = {0};
	Node *condition;

	parser->p_sourcetext = text;
	parser->p_pre_columnref_hook = resolve_column;
	parser->p_ref_hook_state = analysis;

	error_context_stack = &position;
	condition = parse_condition(text);
	scan_raw_tree(condition, &mentions);
	condition = transformExpr(parser, condition, EXPR_KIND_WHERE);
	condition = coerce_to_boolean(parser, condition, "filter");
	assign_expr_collations(parser, condition);
	refuse_moving_literals(condition, mentions.strings);
	error_context_stack = position.previous;

	free_parsestate(parser);
	return condition;
}

Filter *
filter_compile(const char *text, Relation table)
{
	Filter *filter = palloc(sizeof(Filter));
	Analysis analysis = {table, NULL, CreateTupleDescCopy(RelationGetDescr(table))};
	Node *condition = analyse(text, &analysis);
	const char *fault = expression_fault(condition);

	if (fault)
		refuse(fault);

	filter->columns = analysis.columns;
	filter->condition = ExecInitExpr(expression_planner((Expr *) condition), NULL);
	filter->context = makeNode(ExprContext);
	filter->context->ecxt_per_query_memory = CurrentMemoryContext;
	filter->context->ecxt_scantuple = MakeSingleTupleTableSlot(analysis.row, &TTSOpsVirtual);
	ExecStoreAllNullTuple(filter->context->ecxt_scantuple);
	return filter;
}

const Bitmapset *
filter_column_numbers(const Filter *filter)
{
	return filter->columns;
}

bool
filter_passes(Filter *filter, const RowImage *row)
{
	TupleTableSlot *slot = filter->context->ecxt_scantuple;
	Datum result;
	bool isnull;

	for (int number = 0; (number = bms_next_member(filter->columns, number)) > 0;)
	{
		slot->tts_values[number - 1] = row->values[number - 1];
		slot->tts_isnull[number - 1] = row->nulls[number - 1];
	}
	filter->context->ecxt_per_tuple_memory = CurrentMemoryContext;
	result = ExecEvalExpr(filter->condition, filter->context, &isnull);
	return !isnull && DatumGetBool(result);
}

static int
compare_locations(const ListCell *a, const ListCell *b)
{
	return lfirst_node(ColumnRef, a)->location - lfirst_node(ColumnRef, b)->location;
}

/* The ColumnRefs in the order of the text. */
static List *
column_references(const char *text)
{
	int guc_level = encoder_pin_settings(false);
	Mentions mentions = {0};

	scan_raw_tree(parse_condition(text), &mentions);
	AtEOXact_GUC(true, guc_level);
	list_sort(mentions.references, compare_locations);
	return mentions.references;
}

List *
filter_columns(const char *text)
{
	List *references = column_references(text);
	List *seen = NIL;
	List *names = NIL;
	ListCell *cell;

	foreach (cell, references)
		seen = list_append_unique(seen, linitial(lfirst_node(ColumnRef, cell)->fields));
	foreach (cell, seen)
		names = lappend(names, strVal(lfirst(cell)));
	return names;
}

/* The scanner ends each token with a zero in its own copy of the text. */
static int
first_token_length(const char *text)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE location;
	int length;

	core_yylex(&value, &location, scanner);
	length = (int) strlen(extra.scanbuf);
	scanner_finish(scanner);
	return length;
}

static const char *
quote_always(const char *name)
{
	const char *quoted = quote_identifier(name);

	return quoted[0] == '"' ? quoted : psprintf("\"%s\"", name);
}

char *
filter_rename_column(const char *text, const char *old_name, const char *new_name)
{
	List *references = column_references(text);
	StringInfoData renamed;
	int copied = 0;
	ListCell *cell;

	initStringInfo(&renamed);
	foreach (cell, references)
	{
		const ColumnRef *reference = lfirst(cell);

		if (reference->location < copied || strcmp(reference_name(reference), old_name) != 0)
			continue;
		appendBinaryStringInfo(&renamed, text + copied, reference->location - copied);

		/* After a closing quote, the next word may follow with no space. */
		appendStringInfoString(&renamed, text[reference->location] == '"' ?
											 quote_always(new_name) :
											 quote_identifier(new_name));
		copied = reference->location + first_token_length(text + reference->location);
	}
	appendStringInfoString(&renamed, text + copied);
	return renamed.data;
}
