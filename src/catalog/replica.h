/*
 * replica.h
 *		Replicas: the streams that follow a stream of this database.
 *
 * Users' transactions write the replica, and only the task worker its state.
 */
#ifndef CDC_REPLICA_H
#define CDC_REPLICA_H

#include "utils/timestamp.h"

#include "catalog/gateway.h"
#include "catalog/stream.h"

typedef struct Replica
{
	int32 id;
	int32 stream_id;
	char *stream_uid;
	char *name;		  /* of the stream that follows */
	int32 gateway_id; /* behind which that is, or 0 */
	Oid owner;		  /* with whose rights it works in this database */
	bool multimaster;
	bool paused;
	bool removed;  /* the other side has yet to be told */
	int64 epoch;   /* for instance_may_send() */
	int32 attempt; /* raising it accepts that records have expired unsent */
} Replica;

/* The removed ones too. */
extern List *replicas_all(void);

/* Locks the row until the transaction ends. NULL if there is none. */
extern Replica *replica_lock(int32 stream_id, const char *name, int32 gateway_id);

/* Sets the id. Returns false, and does nothing, if the stream has that replica. */
extern bool replica_insert(Replica *replica);
extern void replica_update(const Replica *replica);

/* Deletes a removed replica, unless another transaction has it locked. */
extern void replica_forget(int32 id);

/* Deletes the state and cursors of the replicas that are gone. */
extern void replica_states_sweep(void);

/* Why this database may not feed the replica until it is resumed, or NULL. */
extern const char *replica_lost_reason(const Replica *replica);

/* Raises an error if a replica or an upstream uses the stream. */
extern void stream_check_not_replicated(const Stream *stream);

/* Before deleting a gateway: the same, and forgets the removed replicas behind it. */
extern void gateway_release_replicas(const Gateway *gateway);

/* In order of gravity. */
typedef enum LinkState
{
	LINK_REPLICATING,
	LINK_COPYING,
	LINK_STARTING,
	LINK_BUFFERING,
	LINK_FAILED,
	LINK_LOST
} LinkState;

extern const char *link_state_name(LinkState state);

/* Of one direction. Only a multi-master replica has an inbound one. */
typedef struct LinkStatus
{
	LinkState state;
	int64 lag; /* in offsets; -1 while unknown */
	char *last_error;
	int32 attempt;		   /* the latest that was acted on */
	TimestampTz synced_at; /* the latest request of cdc.flush() that was seen through */
	char *source_uid;	   /* storing NULL keeps it */
} LinkStatus;

/* The error of a link that has failed and is not retried until the replica's attempt is raised. */
#define LINK_PARKED_ERROR \
	"the task worker died again and again while running this replica; see the server's log, " \
	"fix the cause and call cdc.replica_resume()"

static inline bool
link_was_parked(const LinkStatus *status)
{
	return status->last_error && strcmp(status->last_error, LINK_PARKED_ERROR) == 0;
}

extern LinkStatus link_status_get(int32 replica_id, bool inbound);
extern void link_status_store(int32 replica_id, bool inbound, const LinkStatus *status);

/* Both directions together: the graver state, the sum of the lags, the earlier request. */
extern LinkStatus replica_status(const Replica *replica);

#endif
