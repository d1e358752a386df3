/*
 * type_use.c
 *		The user-defined types that a table uses, and the locks on them.
 */
#include "postgres.h"

#include "access/attnum.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lockdefs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "definition/type_use.h"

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

bool
type_contains_any(Oid type, const List *types)
{
	const List *within = add_types_within(NIL, type);
	const ListCell *cell;

	foreach (cell, within)
		if (list_member_oid(types, lfirst_oid(cell)))
			return true;
	return false;
}

/* The server takes the same lock to alter an enum. */
void
lock_altered_type(Oid type)
{
	LockDatabaseObject(TypeRelationId, type, 0, ExclusiveLock);
}

static bool
definition_has_type(const TableDefinition *definition, Oid type)
{
	const char *name = format_type_be_qualified(type);
	ListCell *cell;

	foreach (cell, definition->columns)
		if (column_type_named(lfirst(cell), name))
			return true;
	return false;
}

/*
 * A type that the table already uses is not locked: whoever alters it finds the
 * table. Waiting for one type can bring others to light, so this repeats.
 */
void
lock_new_types(Oid table, const TableDefinition *previous)
{
	List *seen = list_make1_oid(get_rel_type_id(table));
	List *unseen;
	ListCell *cell;

	while ((unseen = list_difference_oid(add_types_within(NIL, linitial_oid(seen)), seen)) != NIL)
	{
		foreach (cell, unseen)
		{
			Oid type = lfirst_oid(cell);
			char kind = get_typtype(type);

			CHECK_FOR_INTERRUPTS();
			if ((kind == TYPTYPE_ENUM || kind == TYPTYPE_DOMAIN || kind == TYPTYPE_COMPOSITE) &&
				!(previous && definition_has_type(previous, type)))
				LockDatabaseObject(TypeRelationId, type, 0, RowShareLock);
		}
		seen = list_concat(seen, unseen);
	}
}
