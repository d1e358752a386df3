/*
 * health.h
 *		One look at this database's workers, slot, buckets and followers.
 *
 * The view status, metrics() and doctor() show it in their own ways.
 */
#ifndef CDC_HEALTH_H
#define CDC_HEALTH_H

#include "api/report.h"
#include "ipc/shared.h"

typedef enum Activity
{
	ACTIVITY_OFF, /* not running, and not needed */
	ACTIVITY_DOWN,
	ACTIVITY_IDLE,
	ACTIVITY_WORKING,
	ACTIVITY_STALLED
} Activity;

typedef struct WorkerHealth
{
	pid_t pid;
	Activity activity;
	bool is_halted; /* after repeated crashes */
	const char *waiting_on;
	TimestampTz waiting_since;
	const char *last_error;
	int64 lag_bytes;
	int64 lag_ms;
} WorkerHealth;

typedef struct SlotHealth
{
	bool exists;
	XLogRecPtr confirmed_lsn;
	int64 held_bytes;
	bool has_limit; /* max_slot_wal_keep_size applies */
	int64 headroom_bytes;
	int64 spill_bytes;
} SlotHealth;

/* A consumer or a replica. One that is paused has no fault. */
typedef struct Follower
{
	const char *kind;
	const char *name;
	const char *fault; /* or NULL */
	bool is_stopped;   /* it will not get over the fault by itself */
} Follower;

typedef struct Health
{
	const Instance *instance;
	const char *obstacle;
	WorkerHealth workers[WORKER_KINDS];
	XLogRecPtr decoded_lsn;
	XLogRecPtr handled_lsn;
	SlotHealth slot;

	List *reports;	 /* of Report */
	List *followers; /* of Follower */
	int64 bucket_bytes;
	int64 bucket_limit;	   /* bytes, or -1 */
	double bucket_percent; /* 0 with no limit */
} Health;

extern Health *health_now(void);

/* A consumer's or replica's own error, unless it "would_run" but for a halted task worker. */
extern const char *follower_error(const char *own, bool would_run);

#endif
