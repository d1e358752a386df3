/*
 * expression.c
 *		Expressions that a superuser's worker may evaluate for a table's owner.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "encode/expression.h"

bool
type_is_trusted(Oid type)
{
	return type < FirstNormalObjectId || type_is_enum(type) || type_is_enum(get_element_type(type));
}

static bool
function_is_faulty(Oid function, void *context)
{
	const char **fault = context;

	if (function >= FirstNormalObjectId)
		*fault = psprintf("the user-defined function %s", get_func_name(function));
	else if (func_volatile(function) != PROVOLATILE_IMMUTABLE)
		*fault = psprintf("the function %s, which is not immutable", get_func_name(function));
	return *fault != NULL;
}

/* The kinds of node that call nothing but what check_functions_in_node() shows. */
static bool
is_plain_node(const Node *node)
{
	switch (nodeTag(node))
	{
		case T_ArrayCoerceExpr:
		case T_ArrayExpr:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
		case T_CoerceViaIO:
		case T_CollateExpr:
		case T_Const:
		case T_DistinctExpr:
		case T_FuncExpr:
		case T_MinMaxExpr:
		case T_NamedArgExpr:
		case T_NullIfExpr:
		case T_NullTest:
		case T_OpExpr:
		case T_RelabelType:
		case T_RowCompareExpr:
		case T_RowExpr:
		case T_ScalarArrayOpExpr:
		case T_SubscriptingRef:
		case T_Var:
			return true;
		default:
			return false;
	}
}

static bool
find_fault(Node *node, void *context)
{
	const char **fault = context;

	if (node == NULL)
		return false;
	if (!IsA(node, List))
	{
		if (IsA(node, SQLValueFunction))
			*fault = "a value that is not immutable";
		else if (!is_plain_node(node))
			*fault = "more than columns, constants, functions and operators";
		else if (!type_is_trusted(exprType(node)))
			*fault = psprintf("the user-defined type %s", format_type_be(exprType(node)));
		if (*fault != NULL || check_functions_in_node(node, function_is_faulty, context))
			return true;
	}
	return expression_tree_walker(node, find_fault, context);
}

const char *
expression_fault(Node *expression)
{
	const char *fault = NULL;

	find_fault(expression, &fault);
	return fault;
}
