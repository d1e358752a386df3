/*
 * dependents.c
 *		The tables whose definitions mention an object.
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

static void
reach(Walk *walk, Oid class_id, Oid object_id)
{
	ObjectAddress holder = holder_of(class_id, object_id);
	ObjectAddress *entry;
	bool found;

	if (!OidIsValid(holder.objectId))
		return;
	entry = hash_search(walk->seen, &holder, HASH_ENTER, &found);
	if (!found)
		walk->queue = lappend(walk->queue, entry);
}

static void
reach_dependents(Walk *walk, Relation pg_depend, const ObjectAddress *object)
{
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(object->classId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(object->objectId));
	scan = systable_beginscan(pg_depend, DependReferenceIndexId, true, NULL, 2, keys);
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
	HASHCTL control = {.keysize = sizeof(ObjectAddress),
					   .entrysize = sizeof(ObjectAddress),
					   .hcxt = CurrentMemoryContext};
	Walk walk = {
		.seen = hash_create("cdc dependents", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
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
