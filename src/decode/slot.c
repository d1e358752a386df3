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
#include "replication/origin.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "decode/frame.h"
#include "decode/slot.h"
#include "decode/wal.h"

/* So much WAL is worth releasing, whoever wrote it. */
#define CONFIRM_BYTES (UINT64CONST(1024) * 1024)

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

	LogicalConfirmReceivedLocation(lsn);
	ReplicationSlotMarkDirty();

	/* Nothing else renews RecentXmin here, which TransactionIdIsInProgress() goes by. */
	StartTransactionCommand();
	(void) GetTransactionSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

/* We own the slot, so we read it without its mutex. */
void
slot_keep_up(XLogRecPtr decoded_lsn)
{
	DatabaseState *state = my_database_state();
	ReplicationSlot *slot = MyReplicationSlot;
	XLogRecPtr allowed;
	XLogRecPtr after;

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
