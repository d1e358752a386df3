/*
 * capture.c
 *		The capture worker: reads WAL through the database's slot.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "catalog/instance.h"
#include "catalog/sql.h"
#include "decode/bulk.h"
#include "decode/capture.h"
#include "decode/frame.h"
#include "decode/rollback.h"
#include "decode/slot.h"
#include "decode/wal.h"
#include "workers/worker.h"

/* How much of a backlog is read between two looks at the slot and the settings. */
#define UPKEEP_WAL_BYTES (UINT64CONST(1024) * 1024)

/* The end of the last record that was decoded; invalid while the slot is being made. */
static XLogRecPtr decoded_lsn;

static void
before_sleep(void)
{
	if (XLogRecPtrIsInvalid(decoded_lsn))
		return;
	slot_keep_up(decoded_lsn);
	worker_runs_well();
	frame_flush();
}

static void
decode_for_ever(LogicalDecodingContext *decoding)
{
	XLogRecPtr next_upkeep = InvalidXLogRecPtr;

	XLogBeginRead(decoding->reader, MyReplicationSlot->data.restart_lsn);
	for (;;)
	{
		char *error = NULL;

		if (XLogReadRecord(decoding->reader, &error) == NULL)
			elog(ERROR, "could not read WAL for logical decoding: %s", error ? error : "");
		rollback_note_record(decoding);
		bulk_decode_or_skip(decoding);
		decoded_lsn = decoding->reader->EndRecPtr;
		slot_note_record(decoding->reader);
		frame_advance(decoded_lsn);

		if (decoded_lsn >= next_upkeep)
		{
			slot_keep_up(decoded_lsn);
			worker_reload_settings();
			next_upkeep = decoded_lsn + UPKEEP_WAL_BYTES;
		}
		CHECK_FOR_INTERRUPTS();
	}
}

static void
run_capture(void)
{
	XLogReaderRoutine *reader = wal_reader(before_sleep, worker_sleep);
	LogicalDecodingContext *decoding;
	Instance *instance;
	XLogRecPtr start_lsn;

	worker_accept_request();
	transaction_begin();
	instance = instance_get();
	start_lsn = instance->status == INSTANCE_READY ? instance_slot_mark() : InvalidXLogRecPtr;
	capture_prepare();
	transaction_commit();
	if (instance->status != INSTANCE_STARTING && instance->status != INSTANCE_READY)
		return;

	/* From here on vacuum ignores this process, so it reads only under historic snapshots. */
	if (instance->status == INSTANCE_STARTING &&
		!SearchNamedReplicationSlot(instance->slot_name, true))
	{
		worker_report_wait("open transactions, to create the replication slot");
		(void) slot_create(instance->slot_name, reader);
	}

	CheckLogicalDecodingRequirements();
	cdc_slot_acquire(instance->slot_name);

	/* All before the mark is delivered, though a crash may have set the slot further back. */
	start_lsn = Max(start_lsn, MyReplicationSlot->data.confirmed_flush);
	decoding = CreateDecodingContext(start_lsn, NIL, false, reader, NULL, NULL, NULL);
	InvalidateSystemCaches();
	frame_open(start_lsn);
	decode_for_ever(decoding);
}

void
cdc_capture_main(Datum database)
{
	worker_run(WORKER_CAPTURE, DatumGetObjectId(database), run_capture);
}
