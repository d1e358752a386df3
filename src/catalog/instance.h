/*
 * instance.h
 *		This database's identity as a source of changes, and the name of its slot.
 *
 * The row is made with the first stream and goes with the last. The publisher
 * drops every slot of ours that it does not name. It is dumped with the system
 * and database that it was made in, so a copy knows that it is one.
 */
#ifndef CDC_INSTANCE_H
#define CDC_INSTANCE_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"
#include "replication/slot.h"

typedef enum InstanceStatus
{
	INSTANCE_NONE,	   /* there is no stream */
	INSTANCE_STARTING, /* the slot is being made */
	INSTANCE_READY,
	INSTANCE_DETACHED,
	INSTANCE_LOST /* the slot is gone, or this is a copy of the database */
} InstanceStatus;

typedef struct Instance
{
	InstanceStatus status;
	char *id;		   /* random, and new when the slot was lost; signs what we write */
	char *slot_name;   /* standard_slot_name(), or the id while a slot of 1.0 has that name */
	int64 valid_from;  /* an older epoch belongs to a slot that was lost */
	char *lost_reason; /* why it is lost, or why the one before it was */
	TimeLineID timeline;
	char *home; /* the database_identity() in which the slot was last found sound, or NULL */
} Instance;

extern Instance *instance_get(void);

/*
 * Differs in every copy of the database that can be told from its original: one that
 * was restored, made from a template, started from a base backup or promoted.
 */
extern char *database_identity(void);

/* A hash of the label of the backup that this data directory was last started from, or 0. */
extern uint32 recovered_backup(void);

/* The one identity check: may what took this epoch send anything out of the database? */
extern bool instance_may_send(const Instance *instance, int64 epoch);

/* For stream_create and stream_delete: makes or deletes the row as the streams need. */
extern void instance_follow_streams(void);

/*
 * For add and resync: returns an epoch above "previous" that may send. If the
 * instance is lost, starts a new one, in which all older epochs stay lost.
 */
extern int64 instance_new_epoch(int64 previous);

/*
 * Waits until the slot is ready, and returns whether it is. Returns at once if
 * waiting cannot help, as in a transaction that has written. Take no lock on a
 * user's table before it.
 */
extern bool instance_await_slot(long timeout_ms);

/* For detach and attach. The slot must exist for attach. */
extern void instance_detach(void);
extern void instance_attach(void);

/* Attach makes its slot before the row names it. This lock keeps the publisher from dropping it. */
extern void instance_lock_slots(void);

/* cdc_ and the OID of the database, on the primary and on its standbys. */
extern char *standard_slot_name(void);

/* A copy of the ReplicationSlot that the instance names, or NULL. */
extern struct ReplicationSlot *instance_slot(const Instance *instance);

/* A copy of each ReplicationSlot of the database that has a name of that kind, or has not. */
extern List *own_slots(Oid database);
extern List *foreign_slots(Oid database);

/* For the publisher: what it found of the slot. The first also moves the gateways' home here. */
extern void instance_set_ready(const Instance *instance);
extern void instance_set_lost(const Instance *instance, const char *reason, bool is_home);

/* The slot is never confirmed past this, so one that is has been in other hands. */
extern XLogRecPtr instance_slot_mark(void);
extern void instance_set_slot_mark(XLogRecPtr lsn);

/* One that was copied to a standby as a file may begin before that standby's first WAL. */
extern bool slot_has_its_wal(const ReplicationSlot *slot);

#endif
