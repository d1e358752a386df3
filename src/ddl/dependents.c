/*
 * dependents.c
 *		The tables whose definitions mention an object, and the reverse.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "ddl/dependents.h"
#include "definition/composite.h"
#include "definition/partition_tree.h"

typedef struct Walk
{
	HTAB *seen;
	List *queue; /* ObjectAddress */
} Walk;

ObjectAddress
holder_of(Oid class_id, Oid object_id)
{
	ObjectAddress holder = {class_id, object_id, 0};

	if (class_id == AttrDefaultRelationId)
		ObjectAddressSet(holder, RelationRelationId,
						 GetAttrDefaultColumnAddress(object_id).objectId);
	else if (class_id == ConstraintRelationId)
	{
		HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(object_id));
		Form_pg_constraint constraint;

		if (!HeapTupleIsValid(tuple))
			return InvalidObjectAddress;
		constraint = (Form_pg_constraint) GETSTRUCT(tuple);
		if (OidIsValid(constraint->contypid))
			ObjectAddressSet(holder, TypeRelationId, constraint->contypid);
		else
			ObjectAddressSet(holder, RelationRelationId, constraint->conrelid);
		ReleaseSysCache(tuple);
	}
	return holder;
}

static Walk
begin_walk(void)
{
	HASHCTL control = {.keysize = sizeof(ObjectAddress),
					   .entrysize = sizeof(ObjectAddress),
					   .hcxt = CurrentMemoryContext};

	return (Walk){
		.seen = hash_create("cdc dependents", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
}

static void
reach_as_it_is(Walk *walk, Oid class_id, Oid object_id)
{
	ObjectAddress address = {class_id, object_id, 0};
	bool found;
	ObjectAddress *entry = hash_search(walk->seen, &address, HASH_ENTER, &found);

	if (!found)
		walk->queue = lappend(walk->queue, entry);
}

static void
reach(Walk *walk, Oid class_id, Oid object_id)
{
	ObjectAddress holder = holder_of(class_id, object_id);

	if (OidIsValid(holder.objectId))
		reach_as_it_is(walk, holder.classId, holder.objectId);
}

/* Those on the object, or else its own on others. */
static SysScanDesc
scan_dependencies(Relation pg_depend, const ObjectAddress *object, bool on_it)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], on_it ? Anum_pg_depend_refclassid : Anum_pg_depend_classid,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object->classId));
	ScanKeyInit(&keys[1], on_it ? Anum_pg_depend_refobjid : Anum_pg_depend_objid,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object->objectId));
	return systable_beginscan(pg_depend, on_it ? DependReferenceIndexId : DependDependerIndexId,
							  true, NULL, 2, keys);
}

static void
reach_dependents(Walk *walk, Relation pg_depend, const ObjectAddress *object)
{
	SysScanDesc scan = scan_dependencies(pg_depend, object, true);
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		/* Of what depends on a relation, only a default can bring its name into a definition. */
		if (object->classId != RelationRelationId || dependency->classid == AttrDefaultRelationId)
			reach(walk, dependency->classid, dependency->objid);
	}
	systable_endscan(scan);
}

List *
dependent_relations(const List *addresses)
{
	Walk walk = begin_walk();
	Relation pg_depend = table_open(DependRelationId, AccessShareLock);
	List *relations = NIL;
	const ListCell *cell;

	foreach (cell, addresses)
	{
		const ObjectAddress *address = lfirst(cell);

		reach(&walk, address->classId, address->objectId);
	}
	for (int i = 0; i < list_length(walk.queue); i++)
	{
		const ObjectAddress *object = list_nth(walk.queue, i);

		CHECK_FOR_INTERRUPTS();
		if (object->classId == RelationRelationId)
		{
			relations = lappend_oid(relations, object->objectId);
			reach(&walk, TypeRelationId, get_rel_type_id(object->objectId));
		}
		reach_dependents(&walk, pg_depend, object);
	}
	table_close(pg_depend, AccessShareLock);
	hash_destroy(walk.seen);
	return relations;
}

static void
reach_referenced(Walk *walk, Relation pg_depend, const ObjectAddress *object)
{
	SysScanDesc scan = scan_dependencies(pg_depend, object, false);
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		reach_as_it_is(walk, dependency->refclassid, dependency->refobjid);
	}
	systable_endscan(scan);
}

/* A relation's defaults, or a domain's constraints. */
static void
reach_parts(Walk *walk, Relation pg_depend, const ObjectAddress *object)
{
	Oid class_id =
		object->classId == RelationRelationId ? AttrDefaultRelationId : ConstraintRelationId;
	SysScanDesc scan = scan_dependencies(pg_depend, object, true);
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		if (dependency->classid == class_id && dependency->deptype != DEPENDENCY_NORMAL)
			reach_as_it_is(walk, class_id, dependency->objid);
	}
	systable_endscan(scan);
}

/* Partitions need no lock of their own: DDL on one locks the versions of its table. */
List *
objects_used_by(Oid table)
{
	Walk walk = begin_walk();
	Relation pg_depend = table_open(DependRelationId, AccessShareLock);
	List *objects = NIL;
	ListCell *cell;

	reach_as_it_is(&walk, RelationRelationId, table);
	foreach (cell, partition_tree(table))
		reach_as_it_is(&walk, NamespaceRelationId, get_rel_namespace(lfirst_oid(cell)));
	for (int i = 0; i < list_length(walk.queue); i++)
	{
		const ObjectAddress *object = list_nth(walk.queue, i);
		Oid class_id = object->classId;

		CHECK_FOR_INTERRUPTS();
		if (!OidIsValid(object->objectId))
			continue;
		reach_referenced(&walk, pg_depend, object);
		if (class_id == RelationRelationId || class_id == TypeRelationId)
			reach_parts(&walk, pg_depend, object);
		if (class_id == TypeRelationId)
			reach_as_it_is(&walk, RelationRelationId, get_typ_typrelid(object->objectId));
		if (i > 0 && class_id != AttrDefaultRelationId && class_id != ConstraintRelationId)
			objects = lappend_oid(objects, object->objectId);
	}
	table_close(pg_depend, AccessShareLock);
	hash_destroy(walk.seen);
	return objects;
}

bool
type_holds_any(Oid type, const List *types)
{
	const List *within = add_types_within(NIL, type);
	const ListCell *cell;

	foreach (cell, within)
		if (list_member_oid(types, lfirst_oid(cell)))
			return true;
	return false;
}
