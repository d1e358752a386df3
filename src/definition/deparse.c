/*
 * deparse.c
 *		The parts of a definition that the server spells only under a table's lock.
 *
 * DDL on a type or a partition must not wait for whoever has locked the table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_am.h"
#include "catalog/pg_partitioned_table.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/plannodes.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "definition/definition.h"

/* As EXPLAIN's, from a list of names. NIL if the table is gone. */
static List *
deparse_context_of(Oid table)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	PlannedStmt *plan = makeNode(PlannedStmt);
	char *table_name = get_rel_name(table);
	List *names = NIL;
	List *context;
	char *name;

	if (table_name == NULL)
		return NIL;
	for (AttrNumber number = 1; (name = get_attname(table, number, true)) != NULL; number++)
		names = lappend(names, makeString(name));
	entry->rtekind = RTE_VALUES;
	entry->eref = makeAlias(table_name, names);
	plan->rtable = list_make1(entry);
	context = deparse_context_for_plan_tree(plan, list_make1(table_name));

	/* Only now, or it would have been opened. The name of tableoid is found this way. */
	entry->rtekind = RTE_RELATION;
	entry->relid = table;
	return context;
}

char *
generation_text(Oid table, Node *expression)
{
	List *context = deparse_context_of(table);

	return context ? deparse_expression(expression, context, false, false) : NULL;
}

/* Of a row of pg_partitioned_table. NULL for a null. */
static Pointer
key_field(HeapTuple key, AttrNumber field)
{
	bool isnull;
	Datum value = SysCacheGetAttr(PARTRELID, key, field, &isnull);

	return isnull ? NULL : DatumGetPointer(value);
}

static Node *
column_as_expression(Oid table, AttrNumber number)
{
	int32 typmod;
	Oid collation;
	Oid type;

	get_atttypetypmodcoll(table, number, &type, &typmod, &collation);
	return (Node *) makeVar(1, number, type, typmod, collation, 0);
}

static void
append_key_part(StringInfo out, HeapTuple key, int place, Node *part, List *context)
{
	Oid collation =
		((oidvector *) key_field(key, Anum_pg_partitioned_table_partcollation))->values[place];
	Oid class = ((oidvector *) key_field(key, Anum_pg_partitioned_table_partclass))->values[place];
	Oid method =
		((Form_pg_partitioned_table) GETSTRUCT(key))->partstrat == PARTITION_STRATEGY_HASH ?
			HASH_AM_OID :
			BTREE_AM_OID;
	bool stands_alone =
		(IsA(part, Var) && ((Var *) part)->varattno != InvalidAttrNumber) ||
		(IsA(part, FuncExpr) && ((FuncExpr *) part)->funcformat == COERCE_EXPLICIT_CALL);

	appendStringInfo(out, stands_alone ? "%s%s" : "%s(%s)", place > 0 ? ", " : "",
					 deparse_expression(part, context, false, false));
	if (OidIsValid(collation) && collation != exprCollation(part))
		appendStringInfo(out, " COLLATE %s", generate_collation_name(collation));
	if (class != GetDefaultOpClass(exprType(part), method))
		appendStringInfo(out, " %s", generate_opclass_name(class));
}

static const char *
strategy_name(char strategy)
{
	if (strategy == PARTITION_STRATEGY_HASH)
		return "HASH";
	return strategy == PARTITION_STRATEGY_LIST ? "LIST" : "RANGE";
}

char *
partition_key_text(Oid table)
{
	HeapTuple key = SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(table));
	List *context = deparse_context_of(table);
	Form_pg_partitioned_table form;
	List *expressions = NIL;
	StringInfoData out;
	const text *stored;
	int next = 0;

	if (!HeapTupleIsValid(key) || context == NIL)
		return NULL;
	form = (Form_pg_partitioned_table) GETSTRUCT(key);
	stored = (text *) key_field(key, Anum_pg_partitioned_table_partexprs);
	if (stored)
		expressions = stringToNode(text_to_cstring(stored));

	initStringInfo(&out);
	appendStringInfo(&out, "%s (", strategy_name(form->partstrat));
	for (int i = 0; i < form->partnatts; i++)
	{
		AttrNumber number = form->partattrs.values[i];
		Node *part;

		if (number == InvalidAttrNumber && next >= list_length(expressions))
			elog(ERROR, "too few expressions in the partition key of relation %u", table);
		part = number ? column_as_expression(table, number) : list_nth(expressions, next++);
		append_key_part(&out, key, i, part, context);
	}
	appendStringInfoChar(&out, ')');
	return out.data;
}
