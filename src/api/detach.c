/*
 * detach.c
 *		Letting go of the replication slot for pg_upgrade, and going on with a new one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlogutils.h"
#include "miscadmin.h"

#include "api/args.h"
#include "api/consumer.h"
#include "api/flush.h"
#include "catalog/instance.h"
#include "catalog/outbox.h"
#include "decode/slot.h"
#include "ipc/directory.h"

PG_FUNCTION_INFO_V1(cdc_detach);
PG_FUNCTION_INFO_V1(cdc_attach);

static void
require_superuser(const char *function)
{
	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for cdc.%s()", function),
				errhint("It affects every changelog of the database, so run it as a superuser."));
}

/* The publisher drops the slot once this commits. */
Datum
cdc_detach(PG_FUNCTION_ARGS)
{
	InstanceStatus status;

	require_writable(fcinfo);
	require_superuser("detach");
	status = instance_get()->status;
	if (status == INSTANCE_NONE || status == INSTANCE_DETACHED)
		PG_RETURN_VOID();
	if (status == INSTANCE_LOST)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot detach, because the changelogs are lost: %s",
				   instance_get()->lost_reason),
			errhint("There is no slot to let go of. Upgrade, then call cdc.changelog_resync()."));

	if (captured_consumer_count() > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot detach while a consumer writes to a table that is captured"),
				errdetail("What it wrote before cdc.attach() would be missed."),
				errhint("Run cdc.consumer_pause() for it, and resume it after cdc.attach()."));

	flush_everything(milliseconds_arg(fcinfo, 0));
	instance_detach();
	PG_RETURN_VOID();
}

/*
 * The slot is made here rather than by a worker, since the application may
 * write as soon as we return. After a rollback the publisher drops it.
 */
Datum
cdc_attach(PG_FUNCTION_ARGS)
{
	char *slot_name = standard_slot_name();
	InstanceStatus status;
	XLogRecPtr start_lsn;

	require_writable(fcinfo);
	require_superuser("attach");
	instance_lock_slots();
	status = instance_get()->status;
	if (status == INSTANCE_LOST)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot attach a database that was not detached"),
				errdetail("Its changelogs are lost: %s.", instance_get()->lost_reason),
				errhint("Call cdc.changelog_resync() for each."));
	if (status != INSTANCE_DETACHED)
		PG_RETURN_VOID();
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot attach in a transaction that has written"),
				errhint("Commit first."));

	/* It waits for our lock, and then keeps or drops the slot. */
	if (shared_is_loaded())
		(void) directory_request(MyDatabaseId);
	if (SearchNamedReplicationSlot(slot_name, true))
		ReplicationSlotDrop(slot_name, false);
	start_lsn = slot_create(slot_name, XL_ROUTINE(.page_read = read_local_xlog_page,
												  .segment_open = wal_segment_open,
												  .segment_close = wal_segment_close));
	outbox_lock_all();
	instance_set_slot_mark(start_lsn);
	instance_attach();
	PG_RETURN_VOID();
}
