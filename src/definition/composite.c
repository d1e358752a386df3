/*
 * composite.c
 *		Spelling expressions over composite types without those types' locks.
 *
 * The server locks a composite type only to fetch its attributes into the type
 * cache. A backend that has them there goes on using them while another alters
 * the type, until that one's commit invalidates them. Fetching them without the
 * lock leaves this backend in just that state, so there is nothing to undo.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/settings.h"
#include "catalog/sql.h"
#include "definition/composite.h"

#define IMPATIENT_TRIES 10

typedef struct Attempt
{
	void (*body)(void *);
	void *argument;
} Attempt;

typedef struct Deparsing
{
	Node *expression;
	const List *types;
	char *text;
} Deparsing;

/* Unlike getBaseType(), this skips no domain in between. */
static Oid
type_under_domain(Oid domain)
{
	return GetSysCacheOid1(TYPEOID, Anum_pg_type_typbasetype, ObjectIdGetDatum(domain));
}

List *
add_types_within(List *found, Oid type)
{
	Oid relation;

	check_stack_depth();
	if (type < FirstNormalObjectId || list_member_oid(found, type))
		return found;
	found = lappend_oid(found, type);

	switch (get_typtype(type))
	{
		case TYPTYPE_DOMAIN:
			return add_types_within(found, type_under_domain(type));
		case TYPTYPE_RANGE:
			return add_types_within(found, get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return add_types_within(found, get_multirange_range(type));
		case TYPTYPE_COMPOSITE:
			relation = get_typ_typrelid(type);
			for (AttrNumber number = 1; get_attname(relation, number, true); number++)
				found = add_types_within(found, get_atttype(relation, number));
			return found;
		default:
			return add_types_within(found, get_element_type(type));
	}
}

static bool
collect_types(Node *node, void *context)
{
	List **found = context;

	if (node == NULL)
		return false;
	if (IsA(node, Const) || IsA(node, RowExpr))
		*found = add_types_within(*found, exprType(node));
	else if (IsA(node, FieldSelect))
		*found = add_types_within(*found, exprType((Node *) ((FieldSelect *) node)->arg));
	return expression_tree_walker(node, collect_types, context);
}

List *
add_types_of_expression(List *found, Node *expression)
{
	(void) collect_types(expression, &found);
	return found;
}

static void
preload(Oid type, Oid relation_id)
{
	Relation relation = RelationIdGetRelation(relation_id);
	TypeCacheEntry *entry;

	if (relation == NULL)
		return;

	/* No catalog is read after this, so no invalidation can slip by before the entry is filled. */
	entry = lookup_type_cache(type, 0);
	if (entry->tupDesc == NULL)
	{
		/* The reference is the cache's, which outlives any resource owner. */
		entry->tupDesc = RelationGetDescr(relation);
		entry->tupDesc->tdrefcount++;

		/* An anonymous record draws a new number from the cache's own counter. */
		entry->tupDesc_identifier = assign_record_type_identifier(RECORDOID, -1);
	}
	RelationClose(relation);
}

void
composites_preload(const List *types)
{
	const ListCell *cell;

	foreach (cell, types)
	{
		Oid relation = get_typ_typrelid(lfirst_oid(cell));

		if (OidIsValid(relation))
			preload(lfirst_oid(cell), relation);
	}
}

static void
run_impatiently(void *argument)
{
	const Attempt *attempt = argument;
	int guc_level = NewGUCNestLevel();

	setting_override("lock_timeout", "1");
	attempt->body(attempt->argument);

	/* A timeout that came along with its lock must not hit the caller. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, guc_level);
}

/*
 * An invalidation can empty the cache again at any moment, and the server then
 * asks for the lock. A commit in mid-read can also make a lookup fail. Both call
 * for another try. What outlasts them all, such as a lock on a system catalog,
 * is waited for or raised by the last.
 */
void
run_with_preloading(void (*body)(void *), void *argument)
{
	Attempt attempt = {body, argument};

	for (int tries = 0; tries < IMPATIENT_TRIES; tries++)
	{
		ErrorData *error = transaction_try(run_impatiently, &attempt);

		if (error == NULL)
			return;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
			error->sqlerrcode != ERRCODE_INTERNAL_ERROR)
			ReThrowError(error);
	}
	body(argument);
}

static void
preload_and_deparse(void *argument)
{
	Deparsing *deparsing = argument;

	composites_preload(deparsing->types);
	deparsing->text = deparse_expression(deparsing->expression, NIL, false, false);
}

char *
deparse_without_type_locks(Node *expression)
{
	Deparsing deparsing = {expression, add_types_of_expression(NIL, expression), NULL};

	if (deparsing.types == NIL)
		return deparse_expression(expression, NIL, false, false);
	run_with_preloading(preload_and_deparse, &deparsing);
	return deparsing.text;
}
