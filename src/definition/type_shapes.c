/*
 * type_shapes.c
 *		What decides how the values of users' types read: labels and attributes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_enum.h"
#include "common/hashfn.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "definition/composite.h"
#include "definition/type_shapes.h"

typedef struct Member
{
	uint64 id;		/* the OID of an enum's value, or the number of an attribute */
	uint64 reading; /* a hash of its label, or its type, which is none once it is dropped */
} Member;

typedef struct Shape
{
	Oid type;
	bool is_enum;
	int count;
	Member members[FLEXIBLE_ARRAY_MEMBER]; /* in order of id */
} Shape;

#define SHAPE_SIZE(count) (offsetof(Shape, members) + (count) * sizeof(Member))

static int
count_attributes(Oid relation)
{
	int count = 0;

	while (SearchSysCacheExists2(ATTNUM, ObjectIdGetDatum(relation), Int16GetDatum(count + 1)))
		count++;
	return count;
}

static Shape *
make_shape(Oid type, int count)
{
	Shape *shape = palloc0(SHAPE_SIZE(count));

	shape->type = type;
	shape->count = count;
	return shape;
}

/* What is read without a lock may be gone, and then has no name. */
static uint64
hash_name(const char *name)
{
	return name ? hash_bytes_extended((const unsigned char *) name, (int) strlen(name), 0) : 0;
}

static int
compare_members(const void *a, const void *b)
{
	uint64 left = ((const Member *) a)->id;
	uint64 right = ((const Member *) b)->id;

	return (left > right) - (left < right);
}

static Shape *
shape_of_enum(Oid type)
{
	CatCList *values = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	Shape *shape = make_shape(type, values->n_members);

	shape->is_enum = true;
	for (int i = 0; i < shape->count; i++)
	{
		Form_pg_enum value = (Form_pg_enum) GETSTRUCT(&values->members[i]->tuple);

		shape->members[i] = (Member){value->oid, hash_name(NameStr(value->enumlabel))};
	}
	ReleaseSysCacheList(values);
	qsort(shape->members, shape->count, sizeof(Member), compare_members);
	return shape;
}

/* A type that is not composite has no relation, and so no members. */
static Shape *
shape_of_other(Oid type)
{
	Oid relation = get_typ_typrelid(type);
	Shape *shape = make_shape(type, count_attributes(relation));

	for (int i = 0; i < shape->count; i++)
		shape->members[i] = (Member){i + 1, get_atttype(relation, (AttrNumber) (i + 1))};
	return shape;
}

List *
table_shapes(Oid table)
{
	List *types = add_types_within(NIL, get_rel_type_id(table));
	List *shapes = NIL;
	ListCell *cell;

	/* The first is the table's own row type. */
	for_each_from (cell, types, 1)
	{
		Oid type = lfirst_oid(cell);

		shapes = lappend(shapes, type_is_enum(type) ? shape_of_enum(type) : shape_of_other(type));
	}
	return shapes;
}

List *
shapes_copy(const List *shapes)
{
	List *copies = NIL;
	const ListCell *cell;

	foreach (cell, shapes)
	{
		const Shape *shape = lfirst(cell);
		Size size = SHAPE_SIZE(shape->count);

		copies = lappend(copies, memcpy(palloc(size), shape, size));
	}
	return copies;
}

/* A new label is in no stored value, but a new attribute is in all of them. */
static bool
is_reshaped(const Shape *before, const Shape *after)
{
	if (!before->is_enum && before->count != after->count)
		return true;
	for (int i = 0; i < before->count; i++)
	{
		const Member *now = bsearch(&before->members[i], after->members, after->count,
									sizeof(Member), compare_members);

		if (now == NULL || now->reading != before->members[i].reading)
			return true;
	}
	return false;
}

List *
reshaped_types(const List *before, const List *after)
{
	List *types = NIL;
	const ListCell *old;
	const ListCell *new;

	foreach (old, before)
	{
		const Shape *shape = lfirst(old);

		foreach (new, after)
			if (((const Shape *) lfirst(new))->type == shape->type &&
				is_reshaped(shape, lfirst(new)))
				types = lappend_oid(types, shape->type);
	}
	return types;
}

uint64
hash_surroundings(Oid table, const List *shapes)
{
	uint64 hash = hash_name(get_namespace_name(get_rel_namespace(table)));
	const ListCell *cell;

	foreach (cell, shapes)
	{
		const Shape *shape = lfirst(cell);

		hash = hash_bytes_extended((const unsigned char *) shape, (int) SHAPE_SIZE(shape->count),
								   hash);
	}
	return hash;
}

int64
table_stamp(Oid table, const List *shapes)
{
	uint64 stamp = hash_combine64(hash_surroundings(table, shapes), hash_name(get_rel_name(table)));
	int count = count_attributes(table);

	for (int number = 1; number <= count; number++)
	{
		Oid type = get_atttype(table, (AttrNumber) number);

		if (OidIsValid(type))
			stamp = hash_combine64(stamp,
								   type ^ hash_name(get_attname(table, (AttrNumber) number, true)));
	}
	return (int64) (stamp | 1);
}
