/*
 * follow.c
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 *
 * Locks are taken in this order: the table, its row in cdc.followed_table, the
 * rows of its changelogs. They last until the transaction ends, so DDL that
 * changes neither the definition nor a changelog does without them.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "ddl/adapt.h"
#include "ddl/departure.h"
#include "ddl/follow.h"

#define MAX_TRIES 10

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
	ErrorData *error;
	int tries = 0;

	/* Under REPEATABLE READ, waiting for one of our rows ends in an error. A new snapshot helps. */
	do
		error = transaction_try(run_under_latest_snapshot, &attempt);
	while (error && error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE && ++tries < MAX_TRIES);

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

/* False if the table was unregistered meanwhile, or a restore has not loaded its versions yet. */
static bool
read_newest_version(const FollowedTable *followed, TableEvent *event)
{
	event->version = followed ? table_version_get(followed, 0) : NULL;
	event->before = event->version ? event->version->definition : NULL;
	return event->version != NULL;
}

/* Returns false, having done nothing, if there is anything to store. */
static bool
follow_without_locks(TableEvent *event)
{
	Oid table = event->affected->table;

	return read_newest_version(followed_table_by_source(table), event) &&
		   definitions_equal(event->before, definition_of_table(table)) &&
		   leave_changelogs_as_they_are(event);
}

static void
follow_under_locks(TableEvent *event)
{
	FollowedTable *followed = followed_table_lock(event->affected->table);

	if (!read_newest_version(followed, event))
		return;
	if (event->affected->dropped)
		record_drop(followed, event);
	else
		record_alteration(followed, event);
	adapt_changelogs(event);
}

static void
record_and_adapt(void *argument)
{
	Affected *affected = argument;
	TableEvent event = {.affected = affected};

	if (affected->dropped)
	{
		follow_under_locks(&event);
		return;
	}

	/* Another transaction may have dropped it meanwhile. */
	event.table = try_table_open(affected->table, AccessShareLock);
	if (event.table == NULL)
		return;
	if (!follow_without_locks(&event))
		follow_under_locks(&event);
	table_close(event.table, AccessShareLock);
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
