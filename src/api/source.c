/*
 * source.c
 *		Checking and locking the tables that changelogs capture.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "catalog/catalog.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "api/source.h"
#include "base/compat.h"
#include "base/settings.h"
#include "base/waiter.h"
#include "catalog/sql.h"
#include "ddl/inheritance.h"
#include "definition/partition_tree.h"

/* Writers queue behind a try, so it is short, and they get as long again after it. */
#define FIRST_TRY_MS 50
#define LONGEST_TRY_MS 400
#define GIVE_UP_MS 60000

typedef struct LockTry
{
	const List *tables;

	const List *altered; /* leaves that are locked against readers too */
	Instant deadline;
	Oid waiting_for;
	int locked;
} LockTry;

bool
source_is_owned(Oid table)
{
	return get_rel_relkind(table) != '\0' && cdc_is_owner_of_relation(table, GetUserId());
}

static void
refuse_table(Oid table, const char *reason, const char *remedy)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot capture %s: %s", qualified_relation_name(table), reason),
			errhint("%s", remedy));
}

static void
check_kind(Oid table)
{
	char kind = get_rel_relkind(table);

	if (kind == RELKIND_VIEW || kind == RELKIND_MATVIEW)
		refuse_table(table, "it is a view", "Capture the tables that it reads.");
	if (kind == RELKIND_FOREIGN_TABLE)
		refuse_table(table, "it is a foreign table", "Capture it on the server that holds it.");
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		refuse_table(table, "it is not a table", "Give an ordinary or a partitioned table.");
	if (table < FirstNormalObjectId)
		refuse_table(table, "it is a system table", "Give a table of your own.");
	if (get_rel_namespace(table) == get_rel_namespace(own_relation("instance")))
		refuse_table(table, "it is in the extension's schema", "Give a table of another schema.");
	if (table_is_hypertable(table))
		refuse_table(table, HYPERTABLE_REASON, "Capture an ordinary or a partitioned table.");
	if (get_rel_persistence(table) == RELPERSISTENCE_TEMP)
		refuse_table(table, "it is temporary", "Only a permanent table's changes are in WAL.");
	if (get_rel_persistence(table) == RELPERSISTENCE_UNLOGGED)
		refuse_table(table, "it is unlogged", "Run ALTER TABLE ... SET LOGGED.");
}

void
source_check(Oid table)
{
	const char *name = qualified_relation_name(table);

	if (!source_is_owned(table))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of table %s", name),
				errhint("Only a table's owner decides where its rows are sent."));
	check_kind(table);
	if (check_enable_rls(table, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot capture %s: row-level security would hide rows from you", name),
				errhint("Use a role with BYPASSRLS, or ALTER TABLE ... NO FORCE ROW LEVEL "
						"SECURITY."));
}

/* The children of plain inheritance are tables of their own, and are not captured. */
static List *
partitions_of(Oid table)
{
	return get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE ?
			   find_inheritance_children(table, NoLock) :
			   NIL;
}

static void
set_timeout(const char *setting, long ms)
{
	setting_override(setting, psprintf("%ld", Max(ms, 1)));
}

static void
lock_one(LockTry *try, Oid table)
{
	LOCKMODE mode =
		list_member_oid(try->altered, table) ? AccessExclusiveLock : ShareRowExclusiveLock;

	if (!ConditionalLockRelationOid(table, mode))
	{
		long ms = TimestampDifferenceMilliseconds(monotonic_now(), try->deadline);

		/* It is the deadlock check that makes autovacuum give way. */
		set_timeout("deadlock_timeout", ms / 2);
		set_timeout("lock_timeout", ms);
		try->waiting_for = table;
		LockRelationOid(table, mode);

		/* A timeout that came together with the lock must strike inside the try. */
		CHECK_FOR_INTERRUPTS();
	}
	try->locked++;
}

static void
lock_tree(LockTry *try, Oid table)
{
	ListCell *cell;

	check_stack_depth();
	lock_one(try, table);
	foreach (cell, partitions_of(table))
		lock_tree(try, lfirst_oid(cell));
}

/* In a subtransaction, so that a failed try lets go of all that it got. */
static void
try_locks(void *arg)
{
	LockTry *try = arg;
	int guc_level = NewGUCNestLevel();
	ListCell *cell;

	foreach (cell, try->tables)
	{
		CHECK_FOR_INTERRUPTS();
		lock_tree(try, lfirst_oid(cell));
	}
	AtEOXact_GUC(true, guc_level);
}

/* A deadlock before the try had locked anything is over locks that we cannot let go of. */
static bool
is_worth_retrying(const LockTry *try, const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED && try->locked > 0);
}

void
sources_lock(const List *tables, const List *altered)
{
	int timeout_ms = LockTimeout > 0 ? LockTimeout : GIVE_UP_MS;
	Instant give_up = monotonic_after(timeout_ms);

	for (int ms = FIRST_TRY_MS;; ms = Min(2 * ms, LONGEST_TRY_MS))
	{
		LockTry try = {.tables = tables, .altered = altered, .deadline = monotonic_after(ms)};
		ErrorData *error = transaction_try(try_locks, &try);
		Waiter waiter = {0};

		if (error == NULL)
			return;
		if (!is_worth_retrying(&try, error))
			ReThrowError(error);
		if (monotonic_now() >= give_up)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("could not lock table %s within %d ms",
						   qualified_relation_name(try.waiting_for), timeout_ms),
					errdetail("A transaction that has written to it or altered it is still open."),
					errhint("Find it in pg_locks and let it end, or raise lock_timeout."));

		/* The timeout that ended the try has left the latch set. */
		ResetLatch(MyLatch);
		waiter_wake_in(&waiter, ms);
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	}
}

void
source_check_partitions(Oid table)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, partitions_of(table))
	{
		check_kind(lfirst_oid(cell));
		source_check_partitions(lfirst_oid(cell));
	}
}
