/*
 * follow.c
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 *
 * Locks are taken in this order, and held until commit: the table, its new types,
 * its entry in cdc.followed_table, and the rows of its changelogs. The entry's lock
 * puts the versions of a table in one order, also those that come of DDL on a type,
 * a schema or a partition.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "storage/lockdefs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"

#include "catalog/sql.h"
#include "ddl/adapt.h"
#include "ddl/follow.h"
#include "ddl/partition_deletes.h"
#include "ddl/replica_identity.h"
#include "definition/definition.h"
#include "definition/history.h"
#include "definition/partition_tree.h"
#include "definition/type_use.h"

typedef struct Attempt
{
	void (*body)(void *);
	void *argument;
} Attempt;

static void
run_under_latest_snapshot(void *argument)
{
	const Attempt *attempt = argument;

	PushActiveSnapshot(GetLatestSnapshot());
	attempt->body(attempt->argument);
	PopActiveSnapshot();
}

ErrorData *
try_for_ddl(void (*body)(void *), void *argument)
{
	ErrorData *error = transaction_try(run_under_latest_snapshot, &(Attempt){body, argument});

	if (error && (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
				  ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK))
		ReThrowError(error);
	return error;
}

/* Adds a version if the table no longer matches its newest. */
static void
record_alteration(TableEvent *event, const TableVersion *newest)
{
	const Affected *affected = event->affected;
	TableDefinition *definition = definition_of_table(affected->table);
	DefinitionDiff diff;

	/* A partition's own primary key is not in the definition. */
	if (definitions_equal(event->before, definition))
	{
		event->keys_changed = affected->lost_index && definition->partitions != NIL;
		return;
	}
	diff = definition_diff(event->before, definition);

	/* A restore loads this catalog before it builds keys, which then seem to have gone. */
	if (diff.only_lacks_keys && !affected->may_lose_key)
		return;

	if (affected->renamed_from)
		diff.summary = psprintf("rename column %s to %s", quote_identifier(affected->renamed_from),
								quote_identifier(affected->renamed_to));
	event->version = table_version_add(event->followed, newest, diff.summary, definition)->version;
	event->after = definition;
	event->keys_changed = diff.affects_keys;
}

static void
record_drop(TableEvent *event, const TableVersion *newest)
{
	followed_table_set_dropped(event->followed, event->affected->owner);
	event->version =
		table_version_add(event->followed, newest, "drop table", newest->definition)->version;
}

/* Takes a time that does not depend on how many partitions there are. */
static void
record_partitions(TableEvent *event)
{
	const Affected *affected = event->affected;

	if (affected->attached || affected->removed_names)
		event->version = table_version_add_partitions(event->followed, affected->attached,
													  affected->removed_names);
	event->keys_changed = affected->attached != NIL;
}

static void
record_version(TableEvent *event)
{
	const TableVersion *newest;

	if (event->affected->only_partitions)
	{
		record_partitions(event);
		return;
	}
	newest = table_version_get(event->followed, event->version);
	event->before = event->after = newest->definition;
	if (event->affected->dropped)
		record_drop(event, newest);
	else
		record_alteration(event, newest);
}

/*
 * NULL if the table is gone. If its values are to read otherwise, its writers are
 * locked out: the rows of an open one would be encoded as the type was, and would
 * be the last word on their keys if they were committed behind the copy.
 */
static Relation
open_table(const Affected *affected)
{
	bool is_reshaped =
		affected->reshaped_types &&
		type_contains_any(get_rel_type_id(affected->table), affected->reshaped_types) &&
		!list_member_oid(affected->reshaped_types, get_rel_type_id(affected->table));

	if (is_reshaped)
		lock_out_writers(affected->table);
	return try_table_open(affected->table, AccessShareLock);
}

typedef struct IdentityRequest
{
	const Changelog *changelog;
	const List *members;
} IdentityRequest;

static void
set_identities_for(void *argument)
{
	const IdentityRequest *request = argument;

	set_replica_identities(request->changelog, request->members);
}

/* Where this fails, adapting the changelog warns of what is missing. */
static void
set_identities(Oid table, const List *members)
{
	ListCell *cell;

	foreach (cell, members ? changelogs_of_table(table) : NIL)
	{
		const Changelog *changelog = lfirst(cell);

		if (!changelog->removed && !awaits_resync(changelog))
			(void) try_for_ddl(set_identities_for, &(IdentityRequest){changelog, members});
	}
}

/* Another transaction may have dropped or unregistered the table, which leaves nothing to do. */
static void
record_and_adapt(void *argument)
{
	const Affected *affected = argument;
	TableEvent event = {.affected = affected,
						.table = affected->dropped ? NULL : open_table(affected)};
	const FollowedTable *followed = followed_table_by_source(affected->table);
	int32 newest;

	if (event.table && followed && !affected->only_partitions)
	{
		const TableVersion *version = table_version_get(followed, 0);

		lock_new_types(affected->table, version ? version->definition : NULL);
	}
	if (event.table || affected->dropped)
		event.followed = followed_table_lock(affected->table);

	/* There is none while a restore has yet to load them. */
	newest = event.version = event.followed ? table_version_newest(event.followed) : 0;
	if (newest != 0)
	{
		record_version(&event);
		event.is_new_version = event.version != newest;
		adapt_changelogs(&event);
	}
	if (event.table)
		table_close(event.table, NoLock);
	if (event.has_new_key)
	{
		set_identities(affected->table, partition_tree(affected->table));
		record_and_adapt(&(Affected){.table = affected->table, .may_lose_key = true});
	}
}

void
follow_ddl(Affected *affected)
{
	const ErrorData *error;
	ListCell *cell;

	foreach (cell, affected->attached)
		set_identities(affected->table, partition_tree(lfirst_oid(cell)));
	if (affected->detached)
		partition_deletes_after_detach(affected);
	error = try_for_ddl(record_and_adapt, affected);
	if (error)
		abandon_changelogs(affected, error);
}

int32
follow_table(Oid table)
{
	const FollowedTable *followed = followed_table_by_source(table);

	if (followed && table_version_newest(followed) != 0)
	{
		record_and_adapt(&(Affected){.table = table, .may_lose_key = true});
		return table_version_newest(followed);
	}
	lock_new_types(table, NULL);
	return table_version_add(followed ? followed : followed_table_insert(table), NULL, "baseline",
							 definition_of_table(table))
		->version;
}
