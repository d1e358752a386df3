/*
 * follow.c
 *		Keeping the catalog of definitions and the changelogs in step with tables.
 *
 * The table is not locked for this. DDL on a type, a schema or a partition does
 * not lock it either, and a wait of our making could end in a deadlock or a
 * timeout. Locking its versions keeps it as still, and nobody holds them long.
 */
#include "postgres.h"

#include "storage/sinval.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "ddl/adapt.h"
#include "ddl/departure.h"
#include "ddl/follow.h"
#include "ddl/transaction.h"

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
	VersionHeads heads = transaction_version_heads(followed);
	TableVersion *own = heads.own ? table_version_get(followed, heads.own) : NULL;
	TableVersion *committed = heads.committed ? table_version_get(followed, heads.committed) : NULL;

	event->version = own;
	if (own == NULL || (committed && committed->columns_from > own->columns_from))
		event->version = committed;
	event->may_be_restoring = own == NULL || committed == NULL;
	event->is_overtaken = own && (event->version != own || heads.committed > heads.own);
	if (own)
		event->overlapping = list_make1(own->definition);
	if (own && committed && !transaction_has_seen(followed, heads.committed))
		event->overlapping = lappend(event->overlapping, committed->definition);
	event->before = event->version ? event->version->definition : NULL;
	return event->version != NULL;
}

static bool
follow_without_storing(const FollowedTable *followed, TableEvent *event)
{
	return !needs_version(event, definition_of_table(followed->source)) &&
		   leave_changelogs_as_they_are(event);
}

static bool
record_and_adapt(const FollowedTable *followed, TableEvent *event)
{
	if (event->affected->dropped)
		record_drop(followed, event);
	else
		record_alteration(followed, event);
	adapt_changelogs(event);
	transaction_note_table(followed, event->version->definition);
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
	return is_done;
}

static void
record_under_lock(const Affected *affected)
{
	table_versions_lock(affected->table);
	(void) take_step(record_and_adapt, affected);
	table_versions_unlock(affected->table);
}

/* DDL that leaves nothing to store waits neither for calls nor for other DDL's commit. */
static void
follow_statement(void *argument)
{
	const Affected *affected = argument;

	if (!affected->dropped)
	{
		bool is_locked = table_hold_still(affected->table);
		bool is_done = take_step(follow_without_storing, affected);

		table_let_go(affected->table, is_locked);
		if (is_done)
			return;
	}
	followed_table_lock_for_ddl(affected->table);
	record_under_lock(affected);
}

void
follow_ddl(Affected *affected)
{
	ErrorData *error;

	if (affected->detached)
		departure_after_detach(affected);
	error = try_for_ddl(follow_statement, affected);
	if (error == NULL)
		return;
	followed_table_lock_for_ddl(affected->table);
	abandon_changelogs(affected, error);
}

/* Of two transactions, one has dropped it. That must be its last version, if it keeps any. */
static void
end_history(Oid table, int32 followed_id)
{
	const FollowedTable *followed;
	const TableVersion *newest;

	table_versions_lock(table);
	followed = followed_table_by_id(followed_id);
	newest = table_version_get(&(FollowedTable){.id = followed_id}, 0);
	if (newest && followed == NULL)
		followed_table_delete(&(FollowedTable){.id = followed_id});
	else if (newest && strcmp(newest->change, DROP_TABLE) != 0)
		(void) table_version_add(followed, newest, DROP_TABLE, newest->definition);
	table_versions_unlock(table);
}

typedef struct Recheck
{
	Affected affected;
	int32 followed_id;
} Recheck;

static void
recheck(void *argument)
{
	const Recheck *check = argument;

	if (followed_table_by_source(check->affected.table))
		record_under_lock(&check->affected);
	else
		end_history(check->affected.table, check->followed_id);
}

void
follow_again(Oid table, int32 followed_id)
{
	Recheck check = {{.table = table}, followed_id};
	ErrorData *error = try_for_ddl(recheck, &check);

	if (error)
		abandon_changelogs(&check.affected, error);
}

TableVersion *
follow_table(Oid table)
{
	Affected affected = {.table = table, .may_lose_key = true};
	FollowedTable *followed;

	followed_table_lock_for_call(table, AccessShareLock);
	followed = followed_table_by_source(table);
	if (followed == NULL)
		followed = followed_table_insert(table);

	table_versions_lock(table);
	if (table_version_get(followed, 0) == NULL)
	{
		TableDefinition *definition = definition_of_table(table);

		(void) table_version_add(followed, NULL, "baseline", definition);
		transaction_note_table(followed, definition);
	}
	else
		(void) take_step(record_and_adapt, &affected);
	table_versions_unlock(table);
	return table_version_get(followed, 0);
}
