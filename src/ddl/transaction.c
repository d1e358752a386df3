/*
 * transaction.c
 *		Keeping a transaction's versions true until it commits.
 *
 * A version describes the table as its statement saw it. DDL that does not lock
 * the table may commit afterwards, and then neither version has both changes. So
 * the transaction looks again before it writes rows, and at its commit. From
 * then on it keeps the versions locked, so the last to commit has seen them all.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/changelog_draft.h"
#include "ddl/ancestors.h"
#include "ddl/dependents.h"
#include "ddl/follow.h"
#include "ddl/transaction.h"

#define UNKNOWN_VERSION (-1)

typedef struct NotedTable
{
	Oid table;
	SubTransactionId subtransaction; /* that noted it first, and so took its lock */
	SubTransactionId last_subtransaction;
	int32 followed_id;
	int32 first_own; /* version, or 0 */
	int32 committed; /* the newest version that others had committed when it was last followed */
	int32 first_committed; /* and when it was first */
	bool has_users_types;
	uint64 invalidations_seen; /* when its types were last looked at */
} NotedTable;

typedef struct NotedObjects
{
	SubTransactionId subtransaction;
	SharedObjects objects;
} NotedObjects;

/* Both are in TopTransactionContext, in the order of noting. */
static List *noted_tables;
static List *noted_objects;

/* Committed DDL sends invalidations, so nothing is new while their count stands. */
static uint64 invalidations_seen;

static NotedTable *
find_table(Oid table)
{
	ListCell *cell;

	foreach (cell, noted_tables)
		if (((NotedTable *) lfirst(cell))->table == table)
			return lfirst(cell);
	return NULL;
}

VersionHeads
transaction_version_heads(const FollowedTable *followed)
{
	const NotedTable *noted = find_table(followed->source);

	return table_version_heads(followed, noted ? noted->first_own : 0);
}

bool
transaction_has_seen(const FollowedTable *followed, int32 committed)
{
	const NotedTable *noted = find_table(followed->source);

	return noted && (committed == noted->committed || committed == noted->first_committed);
}

static bool
has_users_types(const TableDefinition *definition)
{
	const ListCell *cell;

	foreach (cell, definition->columns)
		if (((const ColumnDefinition *) lfirst(cell))->types)
			return true;
	return false;
}

void
transaction_note_table(const FollowedTable *followed, const TableDefinition *definition)
{
	VersionHeads heads = transaction_version_heads(followed);
	NotedTable *noted = find_table(followed->source);

	if (noted == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		noted = palloc(sizeof(NotedTable));
		*noted = (NotedTable){.table = followed->source,
							  .subtransaction = GetCurrentSubTransactionId(),
							  .first_committed = heads.committed};
		noted_tables = lappend(noted_tables, noted);
		MemoryContextSwitchTo(caller);
	}
	noted->last_subtransaction = GetCurrentSubTransactionId();
	noted->followed_id = followed->id;
	noted->committed = heads.committed;
	noted->has_users_types = has_users_types(definition);
	if (heads.own != 0 && (noted->first_own == 0 || heads.own < noted->first_own))
		noted->first_own = heads.own;
}

bool
transaction_has_followed(void)
{
	return noted_tables != NIL;
}

void
transaction_note_objects(const Statement *statement)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	SharedObjects objects = statement_shared_objects(statement);

	if (objects.addresses)
	{
		NotedObjects *noted = palloc(sizeof(NotedObjects));

		*noted = (NotedObjects){GetCurrentSubTransactionId(), objects};
		noted_objects = lappend(noted_objects, noted);
	}
	MemoryContextSwitchTo(caller);
}

void
transaction_catch_up(void)
{
	ListCell *cell;

	if (noted_tables == NIL)
		return;
	AcceptInvalidationMessages();
	if (invalidations_seen == SharedInvalidMessageCounter || !extension_is_installed())
		return;
	invalidations_seen = SharedInvalidMessageCounter;

	foreach (cell, noted_tables)
	{
		NotedTable *noted = lfirst(cell);
		FollowedTable followed = {.id = noted->followed_id};
		int32 committed = table_version_heads(&followed, 0).committed;

		if (committed == noted->committed)
			continue;
		follow_again(noted->table, noted->followed_id);
		noted->committed = committed;
	}
}

void
transaction_catch_up_with_types(Oid written)
{
	const List *tables = noted_tables ? followed_in_lineage(written) : NIL;
	const ListCell *cell;

	foreach (cell, tables)
	{
		NotedTable *noted = find_table(lfirst_oid(cell));

		if (noted == NULL || !noted->has_users_types ||
			noted->invalidations_seen == SharedInvalidMessageCounter)
			continue;
		noted->invalidations_seen = SharedInvalidMessageCounter;
		follow_ddl(&(Affected){.table = noted->table});
	}
}

/* For the tables that other transactions have made use those objects, or begun to follow. */
static void
follow_new_dependents(void)
{
	List *addresses = NIL;
	List *types = NIL;
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, noted_objects)
	{
		const NotedObjects *noted = lfirst(cell);

		addresses = list_concat(addresses, noted->objects.addresses);
		types = list_concat(types, noted->objects.reshaped_types);
	}
	foreach (cell, dependent_relations(addresses))
		tables = list_concat_unique_oid(tables, followed_in_lineage(lfirst_oid(cell)));
	foreach (cell, tables)
	{
		Affected affected = {.table = lfirst_oid(cell), .reshaped_types = types};

		if (find_table(affected.table) == NULL)
			follow_ddl(&affected);
	}
}

static int
compare_tables(const ListCell *a, const ListCell *b)
{
	Oid left = ((NotedTable *) lfirst(a))->table;
	Oid right = ((NotedTable *) lfirst(b))->table;

	return (left > right) - (left < right);
}

/*
 * All commits lock in one order, so they cannot deadlock, and need no timeout. The
 * rows come first: a call that has locked one goes on to lock the versions.
 */
static void
settle_tables(void)
{
	List *tables = list_copy(noted_tables);
	int guc_level = NewGUCNestLevel();
	ListCell *cell;

	(void) set_config_option("lock_timeout", "0", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
							 0, false);
	list_sort(tables, compare_tables);
	drafts_lock_changelogs();
	foreach (cell, tables)
		table_versions_lock(((NotedTable *) lfirst(cell))->table);
	foreach (cell, tables)
		follow_again(((NotedTable *) lfirst(cell))->table,
					 ((NotedTable *) lfirst(cell))->followed_id);
	drafts_settle();
	AtEOXact_GUC(false, guc_level);
}

static void
before_commit(void)
{
	bool is_read_only = XactReadOnly;
	MemoryContext caller;

	if ((noted_tables == NIL && noted_objects == NIL && !drafts_may_exist()) ||
		!extension_is_installed())
		return;

	/* A transaction may turn read-only after its DDL. */
	XactReadOnly = false;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	if (noted_objects && any_table_is_followed())
		follow_new_dependents();
	settle_tables();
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
		noted_tables = noted_objects = NIL;
		drafts_forget();
	}
}

/* A subtransaction's number is below those of all that began inside it. */
static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *argument)
{
	ListCell *cell;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	while (noted_objects && ((NotedObjects *) llast(noted_objects))->subtransaction >= ended)
		noted_objects = list_delete_last(noted_objects);
	while (noted_tables && ((NotedTable *) llast(noted_tables))->subtransaction >= ended)
		noted_tables = list_delete_last(noted_tables);

	/* The versions that caught up with others may have been rolled back. */
	foreach (cell, noted_tables)
	{
		NotedTable *noted = lfirst(cell);

		if (noted->last_subtransaction >= ended)
		{
			noted->committed = UNKNOWN_VERSION;
			noted->has_users_types = true;
			noted->invalidations_seen = invalidations_seen = 0;
		}
	}
}

void
transaction_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
