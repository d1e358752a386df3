/*
 * slot_keeper.c
 *		The publisher's care of the replication slot.
 *
 * Before the slot is confirmed up to an LSN, that LSN is stored as the mark. A
 * slot past the mark was made again or read by someone else. The mark's commit
 * also follows all our earlier writes, so once the standbys have it, they have
 * the buckets that the confirmation relies on.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "replication/walsender.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "catalog/outbox.h"
#include "catalog/sql.h"
#include "catalog/standby_mark.h"
#include "ipc/shared.h"
#include "publish/slot_keeper.h"

#define MARK_INTERVAL_MS 1000
#define FIRST_LOCK_TRY_MS 10

static XLogRecPtr mark;
static int lock_timeout_ms = FIRST_LOCK_TRY_MS;

static const char *
fault_of_slot(const Instance *instance)
{
	const ReplicationSlot *slot = instance_slot(instance);

	if (slot == NULL)
		return "the replication slot is gone: it was dropped, or this server is a restored copy "
			   "or a standby that was promoted without it";
	if (cdc_slot_is_invalidated(slot))
		return "the replication slot was invalidated, as by max_slot_wal_keep_size or idle_replication_slot_timeout";
	if (!slot_has_its_wal(slot))
		return "the replication slot needs WAL that this server does not have";
	if (strcmp(NameStr(slot->data.plugin), "cdc") != 0 || slot->data.confirmed_flush > mark)
		return "the replication slot was made again, or someone else has read from it";
	if (instance->timeline != 0 && instance->timeline != GetWALInsertionTimeLine() &&
		!was_promoted() && !cdc_slot_was_synced(slot))
		return "this server was recovered to a new timeline";
	return NULL;
}

static void
check_slot(const Instance *instance)
{
	const char *fault;

	mark = instance_slot_mark();
	fault = fault_of_slot(instance);
	if (fault)
	{
		instance_set_lost(instance, fault,
						  instance->timeline != GetWALInsertionTimeLine() && was_promoted());
		ereport(WARNING, errmsg("every changelog of this database is lost: %s", fault),
				errhint("Call cdc.changelog_repair() or cdc.changelog_resync() for each."));
	}
	else if (instance->home == NULL || strcmp(instance->home, database_identity()) != 0)
		instance_set_ready(instance);
}

/* An instance that is starting makes its own. One that is there may be that of a lost one. */
static bool
is_needed(const ReplicationSlot *slot, const Instance *instance)
{
	return instance && instance->status == INSTANCE_READY &&
		   strcmp(NameStr(slot->data.name), instance->slot_name) == 0;
}

static void
copy_to_standard_name(void *instance)
{
	(void) sql_row("SELECT pg_copy_logical_replication_slot($1::name, $2::name)",
				   arg_text(((Instance *) instance)->slot_name), arg_text(standard_slot_name()));
}

/*
 * A slot of 1.0 has the instance's id for its name. It counts until it is dropped, so a crash in
 * between does no harm, and where no slot is free for the copy it stays.
 */
static Instance *
adopt_slot(Instance *instance)
{
	if (strcmp(instance->slot_name, instance->id) == 0 &&
		transaction_try(copy_to_standard_name, instance) == NULL)
	{
		ReplicationSlotDrop(instance->id, false);
		instance->slot_name = standard_slot_name();
	}

	/* One that was made on a standby, or copied, is not yet for the server to synchronize. */
	cdc_slot_enable_failover(instance->slot_name);
	return instance;
}

Instance *
slot_keeper_inspect(void)
{
	Instance *instance = NULL;
	ListCell *cell;

	transaction_begin();
	if (extension_is_installed())
	{
		worker_report_wait("cdc.attach()");
		instance_lock_slots();
		instance = instance_get();
	}
	if (instance && instance->status == INSTANCE_READY)
	{
		check_slot(instance);
		instance = instance_get();
	}

	foreach (cell, own_slots(MyDatabaseId))
	{
		const ReplicationSlot *slot = lfirst(cell);

		worker_report_wait("replication slot %s, to drop it", NameStr(slot->data.name));
		if (!is_needed(slot, instance))
			ReplicationSlotDrop(NameStr(slot->data.name), false);
	}
	transaction_commit();
	worker_report_wait("%s", "");
	return instance && instance->status == INSTANCE_READY ? adopt_slot(instance) : instance;
}

bool
slot_keeper_is_sound(const Instance *instance)
{
	return fault_of_slot(instance) == NULL;
}

/* Only queueing for the lock gets it from senders that overlap, but they then queue behind us. */
static void
declare_ready(void *instance)
{
	(void) set_config_option("lock_timeout", psprintf("%d", lock_timeout_ms), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	outbox_lock_all();
	CHECK_FOR_INTERRUPTS();
	instance_set_slot_mark(mark);
	instance_set_ready(instance);
}

void
slot_keeper_await_slot(Instance *instance, Waiter *waiter)
{
	static Instant next_try;
	const ReplicationSlot *slot = instance_slot(instance);
	ErrorData *error;

	/* Capture wakes us when it has one. */
	if (slot == NULL || slot->data.persistency != RS_PERSISTENT)
		return;

	if (monotonic_now() >= next_try)
	{
		mark = slot->data.confirmed_flush;
		error = transaction_try(declare_ready, instance);
		if (error == NULL)
		{
			config_changed_now();
			return;
		}
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);
		lock_timeout_ms = Min(2 * lock_timeout_ms, OUTBOX_LONGEST_TRY_MS);
		next_try = monotonic_after(4L * lock_timeout_ms);
	}
	waiter_wake_at(waiter, next_try);
}

bool
slot_keeper_release(XLogRecPtr safe_lsn, XLogRecPtr wanted_lsn, Waiter *waiter)
{
	static Instant next_mark;
	DatabaseState *state = my_database_state();
	Instant now;

	if (safe_lsn <= mark || wanted_lsn <= mark)
		return false;
	now = monotonic_now();
	if (now < next_mark)
	{
		waiter_wake_at(waiter, next_mark);
		return false;
	}
	next_mark = TimestampTzPlusMilliseconds(now, MARK_INTERVAL_MS);

	transaction_begin();
	instance_set_slot_mark(safe_lsn);
	transaction_commit();
	mark = safe_lsn;

	SpinLockAcquire(&state->mutex);
	state->confirm_lsn = mark;
	state->confirm_after = XactLastCommitEnd;
	SpinLockRelease(&state->mutex);
	worker_wake(WORKER_CAPTURE);
	return true;
}
