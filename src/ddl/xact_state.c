/*
 * xact_state.c
 *		What an open transaction remembers of its DDL.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "ddl/xact_state.h"
#include "definition/type_shapes.h"

typedef struct NotedObjects
{
	SubTransactionId subtransaction;
	SharedObjects objects;
} NotedObjects;

/* All are in TopTransactionContext, and the lists in the order of noting. */
static List *tables;
static List *statements;
static HTAB *object_ids;

const List *
noted_tables(void)
{
	return tables;
}

NotedTable *
noted_table(Oid table)
{
	ListCell *cell;

	foreach (cell, tables)
		if (((NotedTable *) lfirst(cell))->table == table)
			return lfirst(cell);
	return NULL;
}

const Look *
last_look(Oid table)
{
	const NotedTable *noted = noted_table(table);

	return noted ? llast(noted->looks) : NULL;
}

/* A table that was unregistered and is followed again has other versions. */
static int32
first_own_version(const FollowedTable *followed)
{
	const Look *look = last_look(followed->source);

	return look && look->followed_id == followed->id ? look->first_own : 0;
}

VersionHeads
noted_version_heads(const FollowedTable *followed)
{
	return table_version_heads(followed, first_own_version(followed));
}

static bool
looks_alike(const Look *a, const Look *b)
{
	return a->followed_id == b->followed_id && a->first_own == b->first_own &&
		   a->committed == b->committed && a->stamp == b->stamp;
}

static void
add_look(Oid table, const Look *look)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	NotedTable *noted = noted_table(table);
	Look *kept = palloc(sizeof(Look));

	if (noted == NULL)
	{
		noted = palloc0(sizeof(NotedTable));
		noted->table = table;
	}
	*kept = *look;
	kept->shapes = shapes_copy(look->shapes);
	noted->looks = lappend(noted->looks, kept);
	noted->followed_ids = list_append_unique_int(noted->followed_ids, look->followed_id);
	tables = list_append_unique_ptr(tables, noted);
	MemoryContextSwitchTo(caller);
}

NotedTable *
note_table(const FollowedTable *followed, bool takes_in_types)
{
	const Look *last = last_look(followed->source);
	VersionHeads heads = noted_version_heads(followed);
	int32 first_own = first_own_version(followed);
	Look look = last ? *last : (Look){0};
	NotedTable *noted;

	look.subtransaction = GetCurrentSubTransactionId();
	look.followed_id = followed->id;
	look.first_own = first_own ? first_own : heads.own;
	if (last == NULL || takes_in_types)
	{
		look.committed = heads.committed;
		look.shapes = table_shapes(followed->source);
		look.surroundings = hash_surroundings(followed->source, look.shapes);
		look.stamp = table_stamp(followed->source, look.shapes);
	}
	if (last == NULL || !looks_alike(last, &look))
		add_look(followed->source, &look);

	noted = noted_table(followed->source);
	noted->touched_in = look.subtransaction;
	return noted;
}

static void
add_object_ids(const List *addresses)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Oid), .hcxt = TopTransactionContext};
	const ListCell *cell;

	if (object_ids == NULL)
		object_ids =
			hash_create("cdc altered objects", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	foreach (cell, addresses)
		(void) hash_search(object_ids, &((ObjectAddress *) lfirst(cell))->objectId, HASH_ENTER,
						   NULL);
}

bool
any_is_noted(const List *objects)
{
	const ListCell *cell;

	foreach (cell, objects)
		if (object_ids && hash_search(object_ids, &lfirst_oid(cell), HASH_FIND, NULL))
			return true;
	return false;
}

bool
note_objects(const Statement *statement)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	SharedObjects objects = statement_shared_objects(statement);

	if (objects.addresses)
	{
		NotedObjects *noted = palloc(sizeof(NotedObjects));

		*noted = (NotedObjects){GetCurrentSubTransactionId(), objects};
		statements = lappend(statements, noted);
		add_object_ids(objects.addresses);
	}
	MemoryContextSwitchTo(caller);
	return objects.addresses != NIL;
}

bool
any_objects_are_noted(void)
{
	return statements != NIL;
}

SharedObjects
noted_objects(void)
{
	SharedObjects all = {0};
	ListCell *cell;

	foreach (cell, statements)
	{
		const NotedObjects *noted = lfirst(cell);

		all.addresses = list_concat(all.addresses, noted->objects.addresses);
		all.reshaped_types = list_concat(all.reshaped_types, noted->objects.reshaped_types);
	}
	return all;
}

/* A subtransaction's number is below those of all that began inside it. */
void
noted_roll_back(SubTransactionId ended, SubTransactionId parent)
{
	ListCell *cell;

	while (statements && ((NotedObjects *) llast(statements))->subtransaction >= ended)
		statements = list_delete_last(statements);

	foreach (cell, tables)
	{
		NotedTable *noted = lfirst(cell);

		if (noted->touched_in < ended)
			continue;
		noted->touched_in = parent;
		noted->invalidations_seen = noted->renames_seen = PG_UINT64_MAX;
		noted->is_written = true;
		while (noted->looks && ((Look *) llast(noted->looks))->subtransaction >= ended)
			noted->looks = list_delete_last(noted->looks);
		if (noted->looks == NIL)
			tables = foreach_delete_current(tables, cell);
	}
}

void
noted_forget(void)
{
	tables = statements = NIL;
	object_ids = NULL;
}
