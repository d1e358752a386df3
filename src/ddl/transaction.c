/*
 * transaction.c
 *		Keeping a transaction's versions true until it commits.
 *
 * A version describes the table as its statement saw it. DDL that does not lock
 * the table may commit afterwards, and then neither version has both changes. So
 * the transaction looks again before it writes rows, and at its commit. From
 * then on it keeps the definition locked, so the last to commit has seen them all.
 *
 * It cannot look between the rows of one statement, or before those that a
 * subscription applies. For those it leaves a stamp, and capture holds back the rows
 * that are written once the table no longer has that stamp, until the next look
 * (decode/held_rows.c).
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "storage/lock.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "catalog/changelog_draft.h"
#include "catalog/outbox.h"
#include "ddl/dependents.h"
#include "ddl/follow.h"
#include "ddl/locks.h"
#include "ddl/transaction.h"
#include "definition/partition_tree.h"
#include "definition/type_shapes.h"

/* A table that a statement writes to. */
typedef struct Target
{
	Oid relation;
	List *followed; /* OIDs of the tables that may get its rows */
} Target;

/* In TopTransactionContext. They are good until the next DDL, anybody's. */
static List *targets;
static uint64 targets_as_of;

/* Counts the changes of labels and schemas, which can bring a stamp back and leave no version. */
static uint64 renames;

bool
transaction_has_altered(void)
{
	return noted_tables() != NIL || any_objects_are_noted();
}

/* Any stamp releases what capture holds, so one that is not due is given for that alone. */
static void
stamp_changelogs(NotedTable *noted, bool to_release)
{
	const Look *look = llast(noted->looks);
	List *changelogs = changelogs_of_table(noted->table);
	ListCell *cell;

	foreach (cell, changelogs)
	{
		const Changelog *changelog = lfirst(cell);

		if (changelog->removed || (changelog->stamp == look->stamp && !to_release))
			continue;
		noted->touched_in = GetCurrentSubTransactionId();
		draft_stamp(changelog, look->stamp);
	}
}

/* The tables that rows can be routed to from this one, and those that it is a partition of. */
static List *
family_of(Oid table)
{
	return list_concat(table_and_ancestors(table), list_delete_first(partition_tree(table)));
}

static bool
is_locked_for_writing(Oid relation)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
	return cdc_lock_is_held(&tag, RowExclusiveLock);
}

/* The executor keeps open what it writes to. Only what we have locked is sure to exist. */
static bool
is_open_for_writing(Oid relation)
{
	Relation opened = is_locked_for_writing(relation) ? RelationIdGetRelation(relation) : NULL;
	bool is_open;

	if (opened == NULL)
		return false;
	is_open = opened->rd_refcnt > 1;
	RelationClose(opened);
	return is_open;
}

/* Whether the DDL runs in a function that a statement or a subscription calls between rows. */
static bool
is_being_written(Oid table)
{
	List *family = family_of(table);
	ListCell *cell;

	foreach (cell, family)
		if (is_open_for_writing(lfirst_oid(cell)))
			return true;
	return IsLogicalWorker();
}

static void
forget_targets(void)
{
	ListCell *cell;

	foreach (cell, targets)
		list_free(((Target *) lfirst(cell))->followed);
	list_free_deep(targets);
	targets = NIL;
}

void
transaction_note_statement(const Statement *statement)
{
	forget_targets();

	/* A subscription cannot look whether a table has come to use them before it writes to that. */
	if (note_objects(statement) && IsLogicalWorker() && extension_is_installed())
		outbox_ask(HOLD_UNSTAMPED_ROWS);
}

void
transaction_note_table(const FollowedTable *followed, bool takes_in_types)
{
	NotedTable *noted = note_table(followed, takes_in_types);

	forget_targets();
	if (!takes_in_types)
		return;
	noted->is_written = noted->is_written || is_being_written(noted->table);
	noted->renames_seen = renames;

	/* Not left to the first write, which may be rolled back to a savepoint again and again. */
	stamp_changelogs(noted, noted->is_written);
}

/* Returns whether it had to look. */
static bool
catch_up_with_noted(NotedTable *noted)
{
	if (noted->invalidations_seen == SharedInvalidMessageCounter)
		return false;
	noted->invalidations_seen = SharedInvalidMessageCounter;
	follow_if_behind(noted->table);
	return true;
}

/* Another transaction may have made the table use what this one has altered. */
static void
catch_up_with_new_use(Oid table)
{
	if (any_objects_are_noted() && any_is_noted(objects_used_by(table)))
		follow_ddl(&(Affected){.table = table});
}

void
transaction_catch_up(Oid table)
{
	AcceptInvalidationMessages();
	if (noted_table(table))
		(void) catch_up_with_noted(noted_table(table));
	else
		catch_up_with_new_use(table);
}

static const Target *
find_target(Oid relation)
{
	ListCell *cell;

	AcceptInvalidationMessages();
	if (targets_as_of != SharedInvalidMessageCounter)
		forget_targets();
	targets_as_of = SharedInvalidMessageCounter;
	foreach (cell, targets)
		if (((Target *) lfirst(cell))->relation == relation)
			return lfirst(cell);
	return NULL;
}

/* Returns its followed tables. Those that are not noted are checked only now. */
static List *
add_target(Oid relation)
{
	List *followed = family_of(relation);
	MemoryContext caller;
	Target *target;
	ListCell *cell;

	foreach (cell, followed)
	{
		if (!table_is_followed(lfirst_oid(cell)))
			followed = foreach_delete_current(followed, cell);
		else if (noted_table(lfirst_oid(cell)) == NULL)
			catch_up_with_new_use(lfirst_oid(cell));
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	target = palloc(sizeof(Target));
	*target = (Target){relation, list_copy(followed)};
	targets = lappend(targets, target);
	MemoryContextSwitchTo(caller);
	return followed;
}

static void
prepare_for_rows(NotedTable *noted)
{
	if (!catch_up_with_noted(noted) && noted->is_written)
		return;
	if (!noted->is_written)
		noted->touched_in = GetCurrentSubTransactionId();
	noted->is_written = true;
	stamp_changelogs(noted, false);
}

void
transaction_before_write(Oid written)
{
	const Target *target;
	List *tables;
	ListCell *cell;

	if (!transaction_has_altered())
		return;
	target = find_target(written);
	tables = target ? list_copy(target->followed) : add_target(written);
	foreach (cell, tables)
		if (noted_table(lfirst_oid(cell)))
			prepare_for_rows(noted_table(lfirst_oid(cell)));
}

/* Under the locks, since capture goes by commits in WAL, which others see a little later. */
static bool
may_have_held_rows(const NotedTable *noted)
{
	DefinitionLocks locks = lock_definitions(list_make1_oid(noted->table), NIL);
	const Look *look = llast(noted->looks);
	const FollowedTable *followed = followed_table_by_source(noted->table);
	bool has_changed = table_stamp(noted->table, table_shapes(noted->table)) != look->stamp ||
					   (followed && noted_version_heads(followed).committed != look->committed);

	definition_locks_release(&locks);
	return has_changed || noted->renames_seen != renames;
}

static bool
may_have_been_written(Oid table)
{
	List *tree = partition_tree(table);
	ListCell *cell;

	foreach (cell, tree)
		if (is_locked_for_writing(lfirst_oid(cell)))
			return true;
	return false;
}

/* A table that the DDL does not concern is not followed, or a prepare would keep it locked. */
static void
release_rows_of_subscription(void)
{
	List *tables = followed_tables_all();
	ListCell *cell;

	foreach (cell, tables)
	{
		Oid table = ((const FollowedTable *) lfirst(cell))->source;

		CHECK_FOR_INTERRUPTS();
		if (OidIsValid(table) && may_have_been_written(table) &&
			(noted_table(table) || any_is_noted(objects_used_by(table))))
			follow_again(table);
	}
	outbox_ask(RELEASE_HELD_ROWS);
}

void
transaction_before_ddl(void)
{
	const ListCell *cell;

	if (!transaction_has_altered() || !extension_is_installed())
		return;
	if (IsLogicalWorker() && any_objects_are_noted())
		release_rows_of_subscription();
	foreach (cell, noted_tables())
	{
		NotedTable *noted = lfirst(cell);

		if (!noted->is_written)
			continue;
		if (may_have_held_rows(noted))
			follow_again(noted->table);
		noted->is_written = is_being_written(noted->table);
		noted->touched_in = GetCurrentSubTransactionId();
	}
}

void
transaction_before_call(const List *tables)
{
	const ListCell *cell;

	transaction_before_ddl();
	foreach (cell, tables)
		transaction_catch_up(lfirst_oid(cell));
}

static List *
tables_to_settle(void)
{
	List *tables = drafted_tables();
	const ListCell *cell;

	foreach (cell, noted_tables())
		tables = lappend_oid(tables, ((const NotedTable *) lfirst(cell))->table);
	return tables;
}

static void
settle(void)
{
	List *objects = noted_objects().addresses;
	DefinitionLocks locks = lock_definitions(tables_to_settle(), objects);
	List *dependents = locks.tables ? followed_dependents(objects) : NIL;
	ListCell *cell;

	foreach (cell, locks.tables)
	{
		Oid table = lfirst_oid(cell);

		if (noted_table(table))
			follow_again(table);
		else if (list_member_oid(dependents, table))
			follow_ddl(&(Affected){.table = table});
	}
	drafts_settle();
}

static void
before_commit(void)
{
	bool is_read_only = XactReadOnly;
	MemoryContext caller;

	if ((!transaction_has_altered() && !drafts_may_exist()) || !extension_is_installed())
		return;

	/* A transaction may turn read-only after its DDL. */
	XactReadOnly = false;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	settle();
	PopActiveSnapshot();
	CommandCounterIncrement();
	MemoryContextSwitchTo(caller);
	XactReadOnly = is_read_only;
}

static void
at_transaction_end(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		before_commit();
	else if (event != XACT_EVENT_PARALLEL_PRE_COMMIT)
	{
		targets = NIL;
		noted_forget();
		drafts_forget();
	}
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *argument)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	forget_targets();
	noted_roll_back(ended, parent);
}

static void
on_rename(Datum argument, int cache, uint32 hash)
{
	renames++;
}

void
transaction_init(void)
{
	CacheRegisterSyscacheCallback(ENUMOID, on_rename, 0);
	CacheRegisterSyscacheCallback(NAMESPACEOID, on_rename, 0);
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
