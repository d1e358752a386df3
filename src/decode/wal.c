/*
 * wal.c
 *		Reading WAL no further than the required standbys have it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogutils.h"
#include "replication/slot.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "base/pace.h"
#include "base/settings.h"
#include "decode/wal.h"
#include "ipc/shared.h"

/* Covers the WAL that no commit in this database announces. */
#define IDLE_TIMEOUT_MS 1000

/* Flushing each asynchronous commit at once would cost the application a third of its speed. */
#define FLUSH_INTERVAL_MS 10

/* Under load commits do not wake us, and we look this often during a write's delay. */
#define NAPS_PER_DELAY 10

#define MAX_STANDBY_POLL_MS 200

static void (*before_sleep_callback)(void);
static void (*sleep_callback)(Waiter *);
static XLogRecPtr safe_end;
static int64 changes_since_sleep;

static XLogRecPtr
on_synchronous_standbys(XLogRecPtr lsn)
{
	if (max_wal_senders > 0 && SyncRepStandbyNames && SyncRepStandbyNames[0] != '\0')
	{
		LWLockAcquire(SyncRepLock, LW_SHARED);
		lsn = Min(lsn, WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH]);
		LWLockRelease(SyncRepLock);
	}
	return lsn;
}

/* A standby reports what it has flushed as the restart_lsn of its slot. One that is missing has
 * nothing. */
static XLogRecPtr
on_named_standbys(XLogRecPtr lsn)
{
	static MemoryContext scratch;
	MemoryContext caller;
	ListCell *cell;

	if (*cdc_synchronized_standby_slots == '\0')
		return lsn;
	if (scratch == NULL)
		scratch =
			AllocSetContextCreate(TopMemoryContext, "cdc standby slots", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	foreach (cell, synchronized_standby_slot_names())
	{
		ReplicationSlot *slot = SearchNamedReplicationSlot(lfirst(cell), false);

		if (slot == NULL || !SlotIsPhysical(slot))
		{
			lsn = InvalidXLogRecPtr;
			break;
		}
		SpinLockAcquire(&slot->mutex);
		lsn = Min(lsn, slot->data.restart_lsn);
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(ReplicationSlotControlLock);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	return lsn;
}

/*
 * Of synchronized_standby_slots the server only says whether they have reached
 * an LSN. Under load they never have the newest, so we hold on to one until they do.
 */
XLogRecPtr
wal_safe_end(void)
{
	static XLogRecPtr awaited;
	XLogRecPtr flushed = on_named_standbys(on_synchronous_standbys(GetFlushRecPtr(NULL)));

	if (awaited <= safe_end)
		awaited = flushed;
	if (flushed > safe_end && cdc_standby_slots_caught_up(flushed))
		safe_end = flushed;
	else if (awaited > safe_end && cdc_standby_slots_caught_up(awaited))
		safe_end = awaited;
	return safe_end;
}

/* Returns whether an announced commit is still not flushed. */
static bool
flush_asynchronous_commits(Waiter *waiter)
{
	static Instant next_flush;
	XLogRecPtr commit_lsn = pg_atomic_read_u64(&my_database_state()->commit_lsn);
	Instant now;

	if (commit_lsn <= GetFlushRecPtr(NULL))
		return false;
	now = monotonic_now();
	if (now < next_flush)
	{
		waiter_wake_at(waiter, next_flush);
		return true;
	}
	XLogFlush(commit_lsn);
	next_flush = TimestampTzPlusMilliseconds(now, FLUSH_INTERVAL_MS);
	return false;
}

void
wal_count_changes(int64 changes)
{
	changes_since_sleep += changes;
}

/*
 * Lets commits gather. It ignores the latch, which the publisher sets each time
 * that it has taken a frame.
 */
static void
nap_under_load(void)
{
	static Pace pace;
	int delay_ms = pace_delay_after(&pace, changes_since_sleep, monotonic_now());

	changes_since_sleep = 0;
	if (delay_ms < NAPS_PER_DELAY)
		return;
	before_sleep_callback();
	(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, delay_ms / NAPS_PER_DELAY,
					 PG_WAIT_EXTENSION);
}

static void
await_wal(XLogRecPtr needed)
{
	pg_atomic_uint32 *sleeps = &my_database_state()->capture_sleeps;
	long standby_poll_ms = 1;

	nap_under_load();
	while (wal_safe_end() < needed)
	{
		Waiter waiter = {0};

		before_sleep_callback();

		/* Raised before the last look, so that a commit either is seen or wakes us. */
		(void) pg_atomic_exchange_u32(sleeps, 1);
		if (flush_asynchronous_commits(&waiter))
			pg_atomic_write_u32(sleeps, 0);
		if (wal_safe_end() >= needed)
			break;

		if (GetFlushRecPtr(NULL) >= needed)
		{
			worker_report_wait("standby");
			waiter_wake_in(&waiter, standby_poll_ms);
			standby_poll_ms = Min(2 * standby_poll_ms, MAX_STANDBY_POLL_MS);
		}
		else
		{
			worker_report_wait("idle");
			waiter_wake_in(&waiter, IDLE_TIMEOUT_MS);
		}
		sleep_callback(&waiter);
	}
	pg_atomic_write_u32(sleeps, 0);
	worker_report_wait("%s", "");
}

/* The server's own reader would poll each millisecond, so we call it only when it need not. */
static int
read_page(XLogReaderState *reader, XLogRecPtr page, int needed, XLogRecPtr record, char *buffer)
{
	int count;

	if (safe_end < page + XLOG_BLCKSZ && wal_safe_end() < page + needed)
		await_wal(page + needed);
	count = read_local_xlog_page(reader, page, needed, record, buffer);
	return count < 0 ? count : (int) Min((XLogRecPtr) count, safe_end - page);
}

XLogReaderRoutine *
wal_reader(void (*before_sleep)(void), void (*sleep)(Waiter *))
{
	static XLogReaderRoutine routine = {read_page, wal_segment_open, wal_segment_close};

	before_sleep_callback = before_sleep;
	sleep_callback = sleep;
	return &routine;
}
