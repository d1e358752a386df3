/*
 * locks.c
 *		Which of the definition locks a version needs.
 *
 * One transaction may alter a type while another makes a table use it. Neither
 * sees the other, so the first locks the type and the second all that the table
 * uses. Their commits then take turns, and the later one sees both changes.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "ddl/ancestors.h"
#include "ddl/dependents.h"
#include "ddl/locks.h"
#include "definition/history.h"

static List *
sorted_set(List *oids)
{
	list_sort(oids, list_oid_cmp);
	list_deduplicate_oid(oids);
	return oids;
}

List *
followed_dependents(const List *objects)
{
	List *relations = objects && any_table_is_followed() ? dependent_relations(objects) : NIL;
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, relations)
		tables = list_concat(tables, followed_among_ancestors(lfirst_oid(cell)));
	return sorted_set(tables);
}

static DefinitionLocks
locks_of(List *tables, const List *altered)
{
	DefinitionLocks locks = {.tables = sorted_set(tables)};
	const ListCell *cell;

	foreach (cell, locks.tables)
		locks.used = list_concat(locks.used, objects_used_by(lfirst_oid(cell)));
	foreach (cell, altered)
		locks.altered =
			lappend_oid(locks.altered, ((const ObjectAddress *) lfirst(cell))->objectId);
	locks.used = sorted_set(locks.used);
	locks.altered = sorted_set(locks.altered);
	return locks;
}

DefinitionLocks
definition_locks_for(const List *tables, const List *altered)
{
	return locks_of(list_concat(followed_dependents(altered), tables), altered);
}

/*
 * What was committed until the locks were taken may call for others. Most DDL
 * reaches no followed table, so they are searched for only under the locks.
 */
DefinitionLocks
lock_definitions(const List *tables, const List *altered)
{
	DefinitionLocks wanted = locks_of(list_copy(tables), altered);

	for (;;)
	{
		DefinitionLocks held = wanted;

		definition_locks_take(&held);
		wanted = definition_locks_for(tables, altered);
		if (equal(wanted.tables, held.tables) && equal(wanted.used, held.used))
			return held;
		definition_locks_release(&held);
		CHECK_FOR_INTERRUPTS();
	}
}
