/*
 * copy_session.h
 *		The publisher's end of its sessions with the task worker's copies.
 */
#ifndef CDC_COPY_SESSION_H
#define CDC_COPY_SESSION_H

#include "base/waiter.h"
#include "ipc/copy_link.h"

/* Start from a zeroed one. It must stay where it is while it is open. */
typedef struct CopySession
{
	int64 id;	  /* 0 while it is closed */
	List *pieces; /* received, and waiting for their marks */
} CopySession;

typedef struct ChunkPiece
{
	int64 chunk;
	Batch records;
} ChunkPiece;

/* Offers the copy to the task worker, which is started if need be. */
extern void copy_session_open(CopySession *session, const CopyNotice *offer);

/* Does nothing if it is closed. Sessions also close by themselves, when the task worker exits. */
extern void copy_session_close(CopySession *session);

extern void copy_session_report_delivery(const CopySession *session, const CopyState *state);

/* The pieces of a chunk whose mark has come. The caller frees them with list_free_deep(). */
extern List *copy_session_take_chunk(CopySession *session, int64 chunk);

/* Takes in the pieces that have arrived. */
extern void copy_sessions_receive(void);

/* Sends the notices so far. Call it before each sleep. */
extern void copy_sessions_send(Waiter *waiter);

#endif
