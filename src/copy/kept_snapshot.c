/*
 * kept_snapshot.c
 *		A snapshot that outlives its transaction.
 *
 * The task worker commits after each chunk, and runs other jobs in between. So
 * it is a temporary physical slot that keeps vacuum from the rows of the kept
 * snapshots, as for a standby's queries. It holds no WAL, and goes with the
 * last snapshot or with the process.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/slot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "copy/kept_snapshot.h"

struct KeptSnapshot
{
	dlist_node node;
	TransactionId xmin;
	char serialized[FLEXIBLE_ARRAY_MEMBER];
};

/* In the order in which they were taken, which is that of their xmin. */
static dlist_head kept_snapshots = DLIST_STATIC_INIT(kept_snapshots);
static ReplicationSlot *slot;

static void
create_slot(void)
{
	cdc_temporary_slot_create(psprintf("cdc_copy_%d", MyProcPid));
	slot = MyReplicationSlot;

	/* A temporary slot stays its maker's. */
	ReplicationSlotRelease();
}

static void
hold_oldest_xmin(void)
{
	TransactionId xmin = dlist_head_element(KeptSnapshot, node, &kept_snapshots)->xmin;

	SpinLockAcquire(&slot->mutex);
	slot->data.xmin = xmin;
	slot->effective_xmin = xmin;
	SpinLockRelease(&slot->mutex);
	ReplicationSlotsComputeRequiredXmin(false);
}

KeptSnapshot *
snapshot_keep(Snapshot snapshot)
{
	KeptSnapshot *kept;

	if (!slot)
		create_slot();
	kept = MemoryContextAlloc(TopMemoryContext,
							  offsetof(KeptSnapshot, serialized) + EstimateSnapshotSpace(snapshot));
	kept->xmin = snapshot->xmin;
	SerializeSnapshot(snapshot, kept->serialized);
	dlist_push_tail(&kept_snapshots, &kept->node);

	/* Until the transaction ends, its own xmin protects the rows. */
	hold_oldest_xmin();
	return kept;
}

Snapshot
snapshot_resume(const KeptSnapshot *kept)
{
	/* Visibility checks follow subtransactions to their parents only back to here. */
	if (TransactionIdPrecedes(kept->xmin, TransactionXmin))
		TransactionXmin = kept->xmin;
	return RegisterSnapshot(RestoreSnapshot((char *) kept->serialized));
}

void
snapshot_released(KeptSnapshot *kept)
{
	dlist_delete(&kept->node);
	pfree(kept);
	if (!dlist_is_empty(&kept_snapshots))
	{
		hold_oldest_xmin();
		return;
	}
	ReplicationSlotDrop(pstrdup(NameStr(slot->data.name)), true);
	slot = NULL;
}
