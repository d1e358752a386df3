/*
 * instance.c
 *		This database's identity as a source of changes, and the name of its slot.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "storage/fd.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "base/position.h"
#include "base/settings.h"
#include "catalog/gateway.h"
#include "catalog/instance.h"
#include "catalog/rows.h"
#include "ipc/shared.h"

#define SLOT_SUFFIX_DIGITS 12

/* The home of the gateways between cdc.detach() and cdc.attach(). */
#define DETACHED_HOME "detached"

static char *
slot_prefix(Oid database)
{
	return psprintf("cdc_%u_", database);
}

char *
standard_slot_name(void)
{
	return psprintf("cdc_%u", MyDatabaseId);
}

static char *
new_instance_id(void)
{
	char random[SLOT_SUFFIX_DIGITS / 2];
	char suffix[SLOT_SUFFIX_DIGITS + 1] = {0};

	if (!pg_strong_random(random, sizeof(random)))
		elog(ERROR, "could not generate a random number");
	hex_encode(random, sizeof(random), suffix);
	return psprintf("%s%s", slot_prefix(MyDatabaseId), suffix);
}

static bool
is_own_slot_name(const char *name, Oid database)
{
	char *prefix = slot_prefix(database);
	size_t len = strlen(prefix);

	if (strcmp(name, psprintf("cdc_%u", database)) == 0)
		return true;
	return strncmp(name, prefix, len) == 0 && strlen(name + len) == SLOT_SUFFIX_DIGITS &&
		   strspn(name + len, "0123456789abcdef") == SLOT_SUFFIX_DIGITS;
}

static List *
slots_of(Oid database, bool own)
{
	List *slots = NIL;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];
		ReplicationSlot *copy = palloc(sizeof(ReplicationSlot));

		SpinLockAcquire(&slot->mutex);
		*copy = *slot;
		SpinLockRelease(&slot->mutex);
		if (copy->in_use && copy->data.database == database &&
			is_own_slot_name(NameStr(copy->data.name), database) == own)
			slots = lappend(slots, copy);
	}
	LWLockRelease(ReplicationSlotControlLock);
	return slots;
}

List *
own_slots(Oid database)
{
	return slots_of(database, true);
}

List *
foreign_slots(Oid database)
{
	return slots_of(database, false);
}

static ReplicationSlot *
own_slot_named(const char *name)
{
	ListCell *cell;

	foreach (cell, own_slots(MyDatabaseId))
		if (strcmp(NameStr(((ReplicationSlot *) lfirst(cell))->data.name), name) == 0)
			return lfirst(cell);
	return NULL;
}

ReplicationSlot *
instance_slot(const Instance *instance)
{
	return instance->slot_name ? own_slot_named(instance->slot_name) : NULL;
}

/* The table's OID tells a dump that was restored into the database that it came from. */
static bool
was_made_here(const Row *row)
{
	return (uint64) row_int64(row, "system_id") == GetSystemIdentifier() &&
		   row_oid(row, "database_oid") == MyDatabaseId &&
		   row_oid(row, "table_oid") == own_relation("instance");
}

/*
 * A base backup that starts without archive recovery keeps its timeline. The label
 * that the server has set aside is the only trace of it.
 */
uint32
recovered_backup(void)
{
	static uint32 hash;
	static bool is_known;
	FILE *file = is_known ? NULL : AllocateFile(BACKUP_LABEL_OLD, PG_BINARY_R);

	if (file)
	{
		unsigned char label[MAXPGPATH];

		hash = hash_bytes(label, (int) fread(label, 1, sizeof(label), file));
		FreeFile(file);
	}
	is_known = true;
	return hash;
}

char *
database_identity(void)
{
	return psprintf(UINT64_FORMAT "/%u/%u/%u/%u", GetSystemIdentifier(), MyDatabaseId,
					own_relation("instance"), GetWALInsertionTimeLine(), recovered_backup());
}

/* NULL until the publisher has found this slot. */
static Row *
state_of_slot(const char *id)
{
	Row *row = row_find("slot_state", "slot_state_pkey");

	return row && strcmp(row_text(row, "slot_name"), id) == 0 ? row : NULL;
}

Instance *
instance_get(void)
{
	const Row *row = row_find("instance", "instance_pkey");
	const Row *slot;
	Instance *instance = palloc0(sizeof(Instance));

	if (row == NULL)
		return instance;
	instance->id = row_text(row, "slot_name");
	instance->slot_name =
		max_replication_slots > 0 && SearchNamedReplicationSlot(instance->id, true) ?
			instance->id :
			standard_slot_name();
	instance->valid_from = row_int64(row, "valid_from");
	instance->lost_reason = row_text(row, "lost_reason");
	slot = state_of_slot(instance->id);
	instance->timeline = slot ? (TimeLineID) row_int64(slot, "timeline") : 0;
	instance->home = slot && row_has(slot, "home") ? row_text(slot, "home") : NULL;

	if (row_bool(row, "detached"))
		instance->status = INSTANCE_DETACHED;
	else if (!was_made_here(row))
	{
		instance->status = INSTANCE_LOST;
		instance->lost_reason = "this database is a copy: it was restored, made from a template "
								"or upgraded without cdc.detach()";
	}
	else if (slot && !row_is_null(slot, "lost_reason"))
	{
		instance->status = INSTANCE_LOST;
		instance->lost_reason = row_text(slot, "lost_reason");
	}
	else if (instance->timeline != 0 || row_bool(row, "attached"))
		instance->status = INSTANCE_READY;
	else
		instance->status = INSTANCE_STARTING;
	return instance;
}

bool
instance_may_send(const Instance *instance, int64 epoch)
{
	return (instance->status == INSTANCE_STARTING || instance->status == INSTANCE_READY) &&
		   epoch >= instance->valid_from;
}

/* An object lock, which unlike one on the table stays out of the way of vacuum. */
static void
lock_instance(LOCKMODE mode)
{
	LockDatabaseObject(own_relation("instance"), InvalidOid, 0, mode);
}

static void
store_identity(const char *id, int64 valid_from, const char *lost_reason, bool attached)
{
	sql_execute("DELETE FROM cdc.instance");
	sql_execute("INSERT INTO cdc.instance (slot_name, system_id, database_oid, table_oid, "
				"valid_from, lost_reason, attached) VALUES ($1, $2, $3, $4, $5, $6, $7)",
				arg_text(id), arg_int64((int64) GetSystemIdentifier()), arg_oid(MyDatabaseId),
				arg_oid(own_relation("instance")), arg_int64(valid_from), arg_text(lost_reason),
				arg_bool(attached));
}

/* The lock puts a first stream_create and a last stream_delete in one order. */
void
instance_follow_streams(void)
{
	lock_instance(ExclusiveLock);
	if (sql_row("SELECT FROM cdc.stream LIMIT 1") == NULL)
		sql_execute("DELETE FROM cdc.instance");
	else if (instance_get()->status == INSTANCE_NONE)
		store_identity(new_instance_id(), 0, NULL, false);
}

/* An epoch above that of every changelog. */
static int64
epoch_after_all(const Instance *instance)
{
	Row *row = sql_row("SELECT max(epoch) AS epoch FROM cdc.changelog");
	int64 highest = row_int64(row, "epoch");

	return epoch_after(Max(highest, instance->valid_from));
}

int64
instance_new_epoch(int64 previous)
{
	Instance *instance = instance_get();
	int64 epoch = epoch_after(previous);

	if (instance->status == INSTANCE_LOST)
	{
		lock_instance(ExclusiveLock);
		instance = instance_get();
	}
	if (instance->status == INSTANCE_LOST)
	{
		instance->valid_from = epoch_after_all(instance);
		store_identity(new_instance_id(), instance->valid_from, instance->lost_reason, false);
	}
	return Max(epoch, instance->valid_from);
}

bool
instance_await_slot(long timeout_ms)
{
	Instant deadline = monotonic_after(timeout_ms);

	/* Making a slot waits for every transaction that has written, so it would wait for us. */
	bool can_wait = !TransactionIdIsValid(GetTopTransactionIdIfAny()) && shared_is_loaded() &&
					cdc_enabled && XLogLogicalInfoActive();

	for (;;)
	{
		InstanceStatus status = instance_get()->status;

		if (status != INSTANCE_STARTING || !can_wait || !wait_for_progress(deadline))
			return status == INSTANCE_READY;
	}
}

void
instance_detach(void)
{
	lock_instance(ExclusiveLock);
	sql_execute("UPDATE cdc.instance SET detached = true");
	gateways_move_home(database_identity(), DETACHED_HOME);
}

void
instance_lock_slots(void)
{
	LockDatabaseObject(own_relation("slot_state"), InvalidOid, 0, ExclusiveLock);
}

/* Changelogs take a new epoch, since the progress at their destinations names the old server. */
void
instance_attach(void)
{
	Instance *instance;

	lock_instance(ExclusiveLock);
	instance = instance_get();
	store_identity(new_instance_id(), instance->valid_from, instance->lost_reason, true);
	gateways_move_home(DETACHED_HOME, database_identity());
	sql_execute("UPDATE cdc.changelog c SET epoch = $1 WHERE epoch >= $2 AND NOT EXISTS "
				"(SELECT FROM cdc.topic_state s WHERE s.topic_id = c.topic_id "
				"AND s.epoch = c.epoch AND s.trouble = 'l')",
				arg_int64(epoch_after_all(instance)), arg_int64(instance->valid_from));
}

static void
store_slot_state(const Instance *instance, const char *lost_reason)
{
	sql_execute("DELETE FROM cdc.slot_state");
	sql_execute("INSERT INTO cdc.slot_state VALUES (true, $1, $2, $3, $4)", arg_text(instance->id),
				arg_int64(GetWALInsertionTimeLine()), arg_text(lost_reason),
				arg_text(database_identity()));
}

/* A slot that is sound in another home has been carried over by a failover. */
void
instance_set_ready(const Instance *instance)
{
	if (instance->home)
		gateways_move_home(instance->home, database_identity());
	store_slot_state(instance, NULL);
}

void
instance_set_lost(const Instance *instance, const char *reason, bool is_home)
{
	if (is_home && instance->home)
		gateways_move_home(instance->home, database_identity());
	store_slot_state(instance, reason);
}

XLogRecPtr
instance_slot_mark(void)
{
	return row_int64(sql_row("SELECT last_value FROM cdc.slot_mark"), "last_value");
}

void
instance_set_slot_mark(XLogRecPtr lsn)
{
	sql_execute("SELECT setval('cdc.slot_mark', $1)", arg_int64((int64) lsn));
}

bool
slot_has_its_wal(const ReplicationSlot *slot)
{
	DIR *directory = AllocateDir(XLOGDIR);
	const struct dirent *file;
	XLogSegNo needed;
	bool found = false;

	XLByteToSeg(slot->data.restart_lsn, needed, wal_segment_size);
	while (!found && (file = ReadDir(directory, XLOGDIR)) != NULL)
	{
		TimeLineID timeline;
		XLogSegNo segment;

		if (!IsXLogFileName(file->d_name))
			continue;
		XLogFromFileName(file->d_name, &timeline, &segment, wal_segment_size);
		found = segment <= needed;
	}
	FreeDir(directory);
	return found;
}
