/*
 * kept_snapshot.h
 *		A snapshot that outlives its transaction.
 */
#ifndef CDC_KEPT_SNAPSHOT_H
#define CDC_KEPT_SNAPSHOT_H

#include "utils/snapshot.h"

typedef struct KeptSnapshot KeptSnapshot;

/* Raises an error if keeping one would need a replication slot and none is free. */
extern KeptSnapshot *snapshot_keep(Snapshot snapshot);

/* The snapshot, registered, for the current transaction. */
extern Snapshot snapshot_resume(const KeptSnapshot *kept);

extern void snapshot_released(KeptSnapshot *kept);

#endif
