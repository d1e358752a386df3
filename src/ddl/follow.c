/*
 * follow.c
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 *
 * Locks are taken in this order: the table, its row in cdc.followed_table, the
 * rows of its changelogs.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "ddl/adapt.h"
#include "ddl/departure.h"
#include "ddl/follow.h"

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
	Attempt attempt = {body, argument};
	ErrorData *error = transaction_try(run_under_latest_snapshot, &attempt);

	if (error && (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
				  ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK))
		ReThrowError(error);
	return error;
}

/* Adds a version if the table no longer matches the newest. */
static void
record_alteration(const FollowedTable *followed, TableEvent *event)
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
	event->version = table_version_add(followed, diff.summary, definition);
	event->is_new_version = true;
	event->keys_changed = diff.affects_keys;
}

static void
record_drop(const FollowedTable *followed, TableEvent *event)
{
	followed_table_set_dropped(followed, event->affected->owner);
	event->version = table_version_add(followed, "drop table", event->before);
	event->is_new_version = true;
}

static void
record_and_adapt(void *argument)
{
	Affected *affected = argument;
	Relation table = affected->dropped ? NULL : try_table_open(affected->table, AccessShareLock);
	FollowedTable *followed = followed_table_lock(affected->table);
	TableEvent event = {.affected = affected, .table = table};

	/* Meanwhile it may have been dropped or unregistered, and a restore may be loading it. */
	if (followed && (table || affected->dropped))
		event.version = table_version_get(followed, 0);
	if (event.version)
	{
		event.before = event.version->definition;
		if (affected->dropped)
			record_drop(followed, &event);
		else
			record_alteration(followed, &event);
		adapt_changelogs(&event);
	}
	if (table)
		table_close(table, NoLock);
}

void
follow_ddl(Affected *affected)
{
	ErrorData *error;

	if (affected->detached)
		departure_after_detach(affected);
	error = try_for_ddl(record_and_adapt, affected);
	if (error)
		abandon_changelogs(affected, error);
}

TableVersion *
follow_table(Oid table)
{
	FollowedTable *followed = followed_table_lock(table);
	Affected affected = {.table = table, .may_lose_key = true};

	if (followed == NULL)
		followed = followed_table_insert(table);
	if (table_version_get(followed, 0) == NULL)
		return table_version_add(followed, "baseline", definition_of_table(table));

	record_and_adapt(&affected);
	return table_version_get(followed, 0);
}
