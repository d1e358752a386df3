/*
 * slot.c
 *		Making the replication slot, and confirming it.
 *
 * The publisher writes a mark before each confirmation, which is new WAL to
 * confirm. So that an idle server comes to rest, we ask for one only while the
 * slot is behind someone else's work.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/origin.h"
#include "replication/walsender_private.h"
#include "storage/standby.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "decode/frame.h"
#include "decode/slot.h"
#include "decode/wal.h"

/* So much WAL is worth releasing, whoever wrote it. */
#define CONFIRM_BYTES (UINT64CONST(1024) * 1024)

/* For so long after a standby connects, and so often, it is helped to a slot. */
#define STANDBY_HELP_MS 30000
#define STANDBY_HELP_INTERVAL_MS 1000

/* The end of the latest transaction, in any database, that was not the extension's. */
static XLogRecPtr foreign_end;

XLogRecPtr
slot_create(const char *name, XLogReaderRoutine *reader)
{
	LogicalDecodingContext *decoding;
	XLogRecPtr start_lsn;

	CheckSlotRequirements();
	CheckLogicalDecodingRequirements();
	cdc_slot_create(name);
	decoding =
		CreateInitDecodingContext("cdc", NIL, false, InvalidXLogRecPtr, reader, NULL, NULL, NULL);
	DecodingContextFindStartpoint(decoding);
	FreeDecodingContext(decoding);
	ReplicationSlotPersist();
	start_lsn = MyReplicationSlot->data.confirmed_flush;
	ReplicationSlotRelease();
	return start_lsn;
}

void
slot_note_record(XLogReaderState *reader)
{
	if (XLogRecGetRmid(reader) == RM_XACT_ID && XLogRecGetOrigin(reader) != DoNotReplicateId)
		foreign_end = reader->EndRecPtr;
}

static void
confirm(XLogRecPtr lsn)
{
	MemoryContext caller = CurrentMemoryContext;

	Assert(lsn > MyReplicationSlot->data.confirmed_flush && !HistoricSnapshotActive());
	LogicalConfirmReceivedLocation(lsn);
	ReplicationSlotMarkDirty();

	/* Nothing else renews RecentXmin here, which TransactionIdIsInProgress() goes by. */
	StartTransactionCommand();
	(void) GetTransactionSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

/* Changes whenever a standby connects. */
static int64
standbys_signature(void)
{
	int64 sum = 0;

	for (int i = 0; i < max_wal_senders; i++)
	{
		WalSnd *sender = &WalSndCtl->walsnds[i];

		SpinLockAcquire(&sender->mutex);
		sum += sender->state == WALSNDSTATE_STREAMING && cdc_sender_is_physical(sender) ?
				   sender->pid :
				   0;
		SpinLockRelease(&sender->mutex);
	}
	return sum;
}

/*
 * A standby's slot can start only at a record of the running transactions, and the mark must
 * then pass that. A server that is idle would write no such record, and leave the mark alone.
 */
static void
help_new_standbys(void)
{
	static int64 known;
	static Instant help_until;
	static Instant next_help;
	Instant now = monotonic_now();
	int64 signature;

	if (now < next_help || !CDC_DECODES_ON_STANDBY)
		return;
	next_help = TimestampTzPlusMilliseconds(now, STANDBY_HELP_INTERVAL_MS);
	signature = standbys_signature();
	if (signature != known && signature != 0)
		help_until = TimestampTzPlusMilliseconds(now, STANDBY_HELP_MS);
	known = signature;
	if (now < help_until)
		foreign_end = LogStandbySnapshot();
}

/* We own the slot, so we read it without its mutex. */
void
slot_keep_up(XLogRecPtr decoded_lsn)
{
	DatabaseState *state = my_database_state();
	ReplicationSlot *slot = MyReplicationSlot;
	XLogRecPtr allowed;
	XLogRecPtr after;

	help_new_standbys();
	SpinLockAcquire(&state->mutex);
	allowed = state->confirm_lsn;
	after = state->confirm_after;
	SpinLockRelease(&state->mutex);
	if (allowed > slot->data.confirmed_flush && allowed <= decoded_lsn && after <= wal_safe_end())
		confirm(allowed);

	allowed = Max(allowed, slot->data.confirmed_flush);
	if (allowed < foreign_end || allowed + CONFIRM_BYTES < decoded_lsn ||
		(Max(slot->candidate_restart_valid, slot->candidate_xmin_lsn) > allowed &&
		 (slot->data.restart_lsn < foreign_end ||
		  slot->data.restart_lsn + CONFIRM_BYTES < allowed)))
		frame_want_confirm();
}
