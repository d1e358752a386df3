/*
 * transaction.c
 *		Keeping a transaction's versions true until it commits.
 *
 * A version describes the table as its statement saw it. DDL that does not lock
 * the table may commit afterwards, and then neither version has both changes. So
 * the transaction looks again before it writes rows, and at its commit. From
 * then on it keeps the definition locked, so the last to commit has seen them all.
 *
 * It cannot look between the rows of one statement. For those it leaves a stamp,
 * and capture holds back the rows that are written once the table no longer has
 * that stamp, until the next look (decode/held_rows.c).
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "catalog/changelog_draft.h"
#include "catalog/lineage.h"
#include "ddl/ancestors.h"
#include "ddl/follow.h"
#include "ddl/locks.h"
#include "ddl/transaction.h"

/*
 * The tables that others may have made use this transaction's objects, and that it
 * has not checked. In TopTransactionContext, and good for this count of invalidations.
 */
static List *unchecked_tables;
static uint64 unchecked_as_of;

bool
transaction_has_altered(void)
{
	return noted_tables() != NIL || any_objects_are_noted();
}

static void
stamp_changelogs(const NotedTable *noted, bool even_if_stamped)
{
	const Look *look = llast(noted->looks);
	List *changelogs = changelogs_of_table(noted->table);
	ListCell *cell;

	foreach (cell, changelogs)
	{
		const Changelog *changelog = lfirst(cell);

		if (!changelog->removed && (even_if_stamped || changelog->stamp != look->stamp))
			draft_stamp(changelog, look->stamp);
	}
}

/* The executor keeps open what it writes to. Only what we have locked is sure to exist. */
static bool
is_open_for_writing(Oid relation)
{
	Relation opened;
	LOCKTAG tag;
	bool is_open;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
	opened = cdc_lock_is_held(&tag, RowExclusiveLock) ? RelationIdGetRelation(relation) : NULL;
	if (opened == NULL)
		return false;
	is_open = opened->rd_refcnt > 1;
	RelationClose(opened);
	return is_open;
}

/* Whether the DDL runs in a function that a statement calls between its rows. */
static bool
is_being_written(Oid table)
{
	List *tree = partition_tree(table);
	ListCell *cell;

	foreach (cell, tree)
		if (is_open_for_writing(lfirst_oid(cell)))
			return true;
	return false;
}

void
transaction_note_table(const FollowedTable *followed, bool takes_in_types)
{
	NotedTable *noted = note_table(followed, takes_in_types);

	if (!takes_in_types)
		return;
	noted->is_written = noted->is_written || is_being_written(noted->table);
	if (noted->is_written)
		stamp_changelogs(noted, true);
}

static void
catch_up_with_new_use(Oid table)
{
	if (unchecked_as_of != SharedInvalidMessageCounter)
	{
		uint64 as_of = SharedInvalidMessageCounter;
		List *tables = followed_dependents(noted_objects().addresses);
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		list_free(unchecked_tables);
		unchecked_tables = list_copy(tables);
		unchecked_as_of = as_of;
		MemoryContextSwitchTo(caller);
	}
	if (!list_member_oid(unchecked_tables, table))
		return;
	unchecked_tables = list_delete_oid(unchecked_tables, table);
	follow_ddl(&(Affected){.table = table});
}

/* Returns whether it had to look. */
static bool
catch_up(Oid table)
{
	NotedTable *noted = noted_table(table);

	AcceptInvalidationMessages();
	if (noted == NULL)
	{
		if (any_objects_are_noted())
			catch_up_with_new_use(table);
		return true;
	}
	if (noted->invalidations_seen == SharedInvalidMessageCounter)
		return false;
	noted->invalidations_seen = SharedInvalidMessageCounter;
	noted->touched_in = GetCurrentSubTransactionId();
	follow_if_behind(table);
	return true;
}

void
transaction_catch_up(Oid table)
{
	(void) catch_up(table);
}

void
transaction_before_write(Oid written)
{
	List *tables = transaction_has_altered() ? followed_in_lineage(written) : NIL;
	ListCell *cell;

	foreach (cell, tables)
	{
		bool has_looked = catch_up(lfirst_oid(cell));
		NotedTable *noted = noted_table(lfirst_oid(cell));

		if (noted == NULL || (noted->is_written && !has_looked))
			continue;
		noted->is_written = true;
		noted->touched_in = GetCurrentSubTransactionId();
		stamp_changelogs(noted, false);
	}
}

/* Only under the locks: capture goes by commits in WAL, which others see a little later. */
void
transaction_before_ddl(void)
{
	const ListCell *cell;

	if (noted_tables() == NIL || !extension_is_installed())
		return;
	foreach (cell, noted_tables())
	{
		NotedTable *noted = lfirst(cell);

		if (!noted->is_written)
			continue;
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
		(void) catch_up(lfirst_oid(cell));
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
	List *dependents = followed_dependents(objects);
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
		unchecked_tables = NIL;
		unchecked_as_of = 0;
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
	unchecked_as_of = 0;
	noted_roll_back(ended, parent);
}

void
transaction_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
