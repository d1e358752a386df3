/*
 * standby_slot.c
 *		A standby's own replication slot, for the day of its promotion.
 *
 * From release 16 on a standby can have a logical slot. We make one, and advance it to the
 * mark that is replicated from the primary, so it is never past what that has handled. It is
 * of use once the mark has passed its start.
 *
 * On 15 we only advance one that is there, such as that of a former primary, which would
 * otherwise hold WAL for ever.
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "replication/walreceiver.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/wait_event.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/waiter.h"
#include "catalog/instance.h"
#include "catalog/sql.h"
#include "catalog/standby_mark.h"
#include "decode/slot.h"
#include "ipc/shared.h"
#include "workers/standby_slot.h"
#include "workers/worker.h"

/* Each advance reads the WAL since the slot's restart_lsn. */
#define ADVANCE_INTERVAL_MS 10000
#define REPLAY_POLL_MS 100

static void
leave_if_promoted(void)
{
	if (RecoveryInProgress())
		return;
	worker_request(WORKER_PUBLISHER, monotonic_now());
	worker_finish();
}

/* The server's own reader would poll each millisecond, and go on after a promotion. */
static int
read_page(XLogReaderState *reader, XLogRecPtr page, int needed, XLogRecPtr record, char *buffer)
{
	while (GetXLogReplayRecPtr(NULL) < page + needed)
	{
		Waiter waiter = {0};

		leave_if_promoted();
		waiter_wake_in(&waiter, REPLAY_POLL_MS);
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	}
	return read_local_xlog_page(reader, page, needed, record, buffer);
}

/* A slot that is merely taken and let go of counts as used, for idle_replication_slot_timeout. */
static void
advance(void *name)
{
	XLogRecPtr mark = instance_slot_mark();
	bool is_behind;

	cdc_slot_acquire(name);
	is_behind = MyReplicationSlot->data.confirmed_flush < mark;
	ReplicationSlotRelease();
	if (is_behind)
		(void) sql_row("SELECT pg_replication_slot_advance($1::name, $2)", arg_text(name),
					   (SqlArg){LSNOID, LSNGetDatum(mark), false});
}

/* The server will not synchronize a slot in the place of one of ours. */
static bool
is_to_be_dropped(const ReplicationSlot *slot, const Instance *instance)
{
	if (cdc_slot_was_synced(slot) || slot->active_pid != 0)
		return false;
	return instance == NULL || instance->status != INSTANCE_READY ||
		   cdc_slot_is_invalidated(slot) || !slot_has_its_wal(slot) || cdc_server_syncs_slots;
}

/* Returns whether there is, or will be, a slot to keep. */
static bool
keep_slot(void)
{
	const Instance *instance;
	const ReplicationSlot *slot;
	ListCell *cell;

	transaction_begin();
	instance = extension_is_installed() ? instance_get() : NULL;
	foreach (cell, own_slots(MyDatabaseId))
		if (is_to_be_dropped(lfirst(cell), instance))
			ReplicationSlotDrop(NameStr(((ReplicationSlot *) lfirst(cell))->data.name), false);
	transaction_commit();
	if (instance == NULL || instance->status != INSTANCE_READY)
		return instance && instance->status == INSTANCE_STARTING;

	/* Another tool may be advancing it too, and then there is nothing to do. */
	slot = instance_slot(instance);
	if (slot && !cdc_slot_was_synced(slot) && transaction_try(advance, instance->slot_name) &&
		MyReplicationSlot)
		ReplicationSlotRelease();
	if (slot == NULL && !CDC_DECODES_ON_STANDBY)
		return false;
	if (slot == NULL && hot_standby_feedback && !cdc_server_syncs_slots && is_streaming_standby())
	{
		worker_report_wait("the primary, to create the replication slot");
		(void) slot_create(instance->slot_name,
						   XL_ROUTINE(.page_read = read_page, .segment_open = wal_segment_open,
									  .segment_close = wal_segment_close));

		/* Vacuum ignores a process that has decoded outside a transaction. */
		worker_request(WORKER_PUBLISHER, monotonic_now());
		worker_finish();
	}
	return true;
}

void
standby_slot_follow(void)
{
	MemoryContext round =
		AllocSetContextCreate(TopMemoryContext, "cdc round", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(round);
	while (keep_slot())
	{
		Instant next = monotonic_after(ADVANCE_INTERVAL_MS);

		worker_runs_well();
		worker_report_wait("idle");
		while (monotonic_now() < next && RecoveryInProgress() &&
			   worker_state(my_database_state(), WORKER_PUBLISHER).due == 0)
			worker_sleep(&(Waiter){0});
		leave_if_promoted();
		worker_accept_request();
		MemoryContextReset(round);
	}
}
