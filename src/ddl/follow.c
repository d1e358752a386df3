/*
 * follow.c
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 *
 * The table is not locked for this. DDL on a type, a schema or a partition does
 * not lock it either, and a wait of our making could end in a deadlock or a
 * timeout. The definition locks keep it as still, and nobody holds them long.
 */
#include "postgres.h"

#include "storage/sinval.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "ddl/adapt.h"
#include "ddl/follow.h"
#include "ddl/locks.h"
#include "ddl/partition_deletes.h"
#include "ddl/transaction.h"
#include "definition/type_shapes.h"

#define DROP_TABLE "drop table"
#define MAX_TRIES 3

typedef struct Attempt
{
	void (*body)(void *);
	void *argument;
} Attempt;

/* Returns whether it has done all that there is to do. */
typedef bool (*Step)(const FollowedTable *followed, TableEvent *event);

static void
run_under_latest_snapshot(void *argument)
{
	const Attempt *attempt = argument;

	PushActiveSnapshot(GetLatestSnapshot());
	attempt->body(attempt->argument);
	PopActiveSnapshot();
}

static bool
is_for_the_caller(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;
}

/* What is read without a lock, such as an index, can go meanwhile. That sends an invalidation. */
ErrorData *
try_for_ddl(void (*body)(void *), void *argument)
{
	Attempt attempt = {body, argument};

	for (int tries = 1;; tries++)
	{
		uint64 invalidations = SharedInvalidMessageCounter;
		ErrorData *error = transaction_try(run_under_latest_snapshot, &attempt);

		if (error == NULL)
			return NULL;
		if (is_for_the_caller(error))
			ReThrowError(error);
		AcceptInvalidationMessages();
		if (tries == MAX_TRIES || invalidations == SharedInvalidMessageCounter)
			return error;
	}
}

static bool
needs_version(const TableEvent *event, const TableDefinition *present)
{
	return event->is_overtaken || !definitions_equal(event->before, present);
}

/* Adds a version if the table no longer matches the one to build on. */
static void
record_alteration(const FollowedTable *followed, TableEvent *event)
{
	const Affected *affected = event->affected;
	TableDefinition *definition = definition_of_table(affected->table);
	DefinitionDiff diff;

	/* A partition's own primary key is not in the definition. */
	if (!needs_version(event, definition))
	{
		event->keys_changed = affected->lost_index && definition->partitions != NIL;
		return;
	}
	diff = definition_diff(event->before, definition);

	/* A restore loads this catalog before it builds keys, which then seem to have gone. */
	if (diff.only_lacks_keys && !affected->may_lose_key && event->may_be_restoring)
		return;

	if (affected->renamed_from)
		diff.summary = psprintf("rename column %s to %s", quote_identifier(affected->renamed_from),
								quote_identifier(affected->renamed_to));
	event->version = table_version_add(followed, event->version, diff.summary, definition);
	event->is_new_version = true;
	event->keys_changed = diff.affects_keys;
}

static void
record_drop(const FollowedTable *followed, TableEvent *event)
{
	followed_table_set_dropped(followed, event->affected->owner);
	event->version = table_version_add(followed, event->version, DROP_TABLE, event->before);
	event->is_new_version = true;
}

/*
 * Chooses between this transaction's newest version and the newest committed.
 * Only one transaction at a time can change the columns, and consumers trace
 * them from version to version, so the one with the later columns it must be.
 * Returns false if a restore has not loaded the versions yet.
 */
static bool
choose_base(const FollowedTable *followed, TableEvent *event)
{
	VersionHeads heads = noted_version_heads(followed);
	TableVersion *own = heads.own ? table_version_get(followed, heads.own) : NULL;
	TableVersion *committed = heads.committed ? table_version_get(followed, heads.committed) : NULL;

	event->version = own;
	if (own == NULL || (committed && committed->columns_from > own->columns_from))
		event->version = committed;
	event->may_be_restoring = own == NULL || committed == NULL;
	event->is_overtaken = own && (event->version != own || heads.committed > heads.own);
	event->committed = heads.committed;
	event->before = event->version ? event->version->definition : NULL;
	return event->version != NULL;
}

/*
 * Finds what other transactions have done since this one last followed the table.
 * One that has altered a type could not see that the other made the table use it,
 * or changed what a changelog sends. So the types of both count again.
 */
static void
take_in_others(const FollowedTable *followed, TableEvent *event)
{
	const Look *look = last_look(followed->source);

	event->is_first_look = look == NULL;
	event->is_behind = look && (look->followed_id != followed->id ||
								look->committed != event->committed || changelogs_lag(event));
	if (event->is_first_look || event->is_behind)
		event->reshaped_types = noted_objects().reshaped_types;
	if (look)
	{
		List *shapes = table_shapes(followed->source);

		event->is_behind |= hash_surroundings(followed->source, shapes) != look->surroundings;
		event->reshaped_types =
			list_concat(event->reshaped_types, reshaped_types(look->shapes, shapes));
	}
}

static bool
follow_without_storing(const FollowedTable *followed, TableEvent *event)
{
	take_in_others(followed, event);
	return !event->is_behind && !needs_version(event, definition_of_table(followed->source)) &&
		   leave_changelogs_as_they_are(event);
}

/* Others add no version for a type that only this transaction has made the table use. */
static bool
is_up_to_date(const FollowedTable *followed, TableEvent *event)
{
	take_in_others(followed, event);
	return !event->is_behind && (last_look(followed->source)->shapes == NIL ||
								 !needs_version(event, definition_of_table(followed->source)));
}

static bool
record_and_adapt(const FollowedTable *followed, TableEvent *event)
{
	if (event->affected->dropped)
		record_drop(followed, event);
	else
	{
		take_in_others(followed, event);
		record_alteration(followed, event);
	}
	adapt_changelogs(event);
	event->is_recorded = true;
	return true;
}

/* The call is about to replace the changelog, and a copy that was asked for now would be lost. */
static bool
record_for_call(const FollowedTable *followed, TableEvent *event)
{
	record_alteration(followed, event);
	adapt_changelogs(event);
	event->is_recorded = true;
	return true;
}

/* Another transaction may have dropped or unregistered the table, which leaves nothing to do. */
static bool
take_step(Step step, const Affected *affected)
{
	TableEvent event = {.affected = affected};
	const FollowedTable *followed = followed_table_by_source(affected->table);
	bool is_done = true;

	if (followed && !affected->dropped)
		event.table = RelationIdGetRelation(affected->table);
	if (followed && (event.table || affected->dropped) && choose_base(followed, &event))
		is_done = step(followed, &event);
	if (event.table)
		RelationClose(event.table);
	if (event.is_recorded)
		transaction_note_table(followed, step != record_for_call);
	return is_done;
}

/*
 * Of two transactions, one may have dropped the table, which must be its last
 * version, or unregistered it, which must leave none.
 */
static void
end_history(int32 followed_id)
{
	FollowedTable former = {.id = followed_id};
	const FollowedTable *followed = followed_table_by_id(followed_id);
	const TableVersion *newest;

	if (followed && OidIsValid(followed->source))
		return;
	newest = table_version_get(&former, 0);
	if (newest && followed == NULL)
		followed_table_delete(&former);
	else if (newest && strcmp(newest->change, DROP_TABLE) != 0)
		(void) table_version_add(followed, newest, DROP_TABLE, newest->definition);
}

/* The transaction may have known it under several ids, if it was unregistered in between. */
static void
end_former_histories(Oid table)
{
	const NotedTable *noted = noted_table(table);
	const List *ids = noted ? noted->followed_ids : NIL;
	const ListCell *cell;

	foreach (cell, ids)
		end_history(lfirst_int(cell));
}

static void
record_under_lock(void *argument)
{
	const Affected *affected = argument;
	DefinitionLocks locks = lock_definitions(list_make1_oid(affected->table), NIL);

	end_former_histories(affected->table);
	(void) take_step(record_and_adapt, affected);
	definition_locks_release(&locks);
}

/* DDL that leaves nothing to store does not wait for other DDL's commit. */
static void
record_unless(Step is_needless, Affected *affected)
{
	bool is_locked = table_lock_definition(affected->table);
	bool is_done = take_step(is_needless, affected);

	table_unlock_definition(affected->table, is_locked);
	if (!is_done)
		record_under_lock(affected);
}

static void
record_if_altered(void *affected)
{
	record_unless(follow_without_storing, affected);
}

static void
record_if_behind(void *affected)
{
	record_unless(is_up_to_date, affected);
}

static void
follow_or_abandon(void (*record)(void *), Affected *affected)
{
	const ErrorData *error = try_for_ddl(record, affected);

	if (error)
		abandon_changelogs(affected, error);
}

void
follow_ddl(Affected *affected)
{
	if (affected->detached)
		partition_deletes_after_detach(affected);
	follow_or_abandon(affected->dropped ? record_under_lock : record_if_altered, affected);
}

void
follow_again(Oid table)
{
	follow_or_abandon(record_under_lock, &(Affected){.table = table});
}

void
follow_if_behind(Oid table)
{
	follow_or_abandon(record_if_behind, &(Affected){.table = table});
}

TableVersion *
follow_table(Oid table)
{
	DefinitionLocks locks = lock_definitions(list_make1_oid(table), NIL);
	FollowedTable *followed = followed_table_by_source(table);
	TableVersion *version;

	if (followed == NULL)
		followed = followed_table_insert(table);
	if (table_version_get(followed, 0) == NULL)
	{
		(void) table_version_add(followed, NULL, "baseline", definition_of_table(table));
		transaction_note_table(followed, false);
	}
	else
		(void) take_step(record_for_call, &(Affected){.table = table, .may_lose_key = true});
	version = table_version_get(followed, 0);
	definition_locks_release(&locks);
	return version;
}

/*
 * A table is noted, so that the commit deletes the versions that DDL on its types
 * adds until then. A dropped one has no lock to take turns by, but gets no new DDL.
 */
void
unfollow_table(const FollowedTable *followed)
{
	if (OidIsValid(followed->source))
		transaction_note_table(followed, false);
	else if (table_version_heads(followed, 1).any_open)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("another transaction has altered the table, and is still open"),
				errhint("Try again when it has ended."));
	followed_table_delete(followed);
}
