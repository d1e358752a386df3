/*
 * copy_link.h
 *		What the publisher and the copy say to each other.
 *
 * The publisher leads. It offers a session for each copy that may run, with the
 * state to go on from. The task worker sends each chunk in pieces, then commits
 * a mark for it, which reaches the publisher among the changes. Whatever goes
 * wrong, the session ends, and another is offered from the last chunk placed.
 */
#ifndef CDC_COPY_LINK_H
#define CDC_COPY_LINK_H

#include "storage/shm_mq.h"

#include "base/record.h"

/* Enough for a full write under way, and another in the making. */
#define MAX_CHUNKS_IN_FLIGHT 8

/* The value of a RECORD_COPY_STATE. Destinations store it, so it holds no row data. */
typedef struct CopyState
{
	int64 copy_id;
	bool complete;
	bool begun;			  /* a chunk has been placed */
	int64 cursor;		  /* the chunk whose cursor to go on from, or 0 */
	XLogRecPtr reset_lsn; /* of the truncate that started the copy, if any */
} CopyState;

typedef enum CopyNoticeKind
{
	COPY_OFFERED,
	COPY_DELIVERED, /* the session's oldest outstanding chunk has left the publisher's memory */
	COPY_WITHDRAWN
} CopyNoticeKind;

/* From the publisher. */
typedef struct CopyNotice
{
	CopyNoticeKind kind;
	int32 topic_id;
	int64 session;
	Oid source;
	bool contended; /* the last session ended because changes overtook a chunk */
	CopyState state;
} CopyNotice;

/* From the task worker: this head, then records. */
typedef struct PieceHead
{
	int64 session;
	int64 chunk;	/* the full id of the transaction that reads it */
	int64 previous; /* the session's last chunk that was marked */
} PieceHead;

#define CHUNK_EXACT 0x01		/* locks kept its rows as they are until the mark */
#define CHUNK_UNIQUE_KEYS 0x02	/* no two rows share a key */
#define CHUNK_REREADABLE 0x04	/* the second pass would find a row that is withheld */
#define CHUNK_ENDS_SCAN 0x08	/* the copy is complete, unless rows must be read again */
#define CHUNK_RESETS 0x10		/* it starts with a truncate */
#define CHUNK_ONE_SNAPSHOT 0x20 /* the copy cannot go on in another session */
#define CHUNK_GIVES_UP 0x40		/* it holds a gap that says why, and ends the session */
#define CHUNK_DIFFERENCES 0x80	/* it fixes the topic as that was at window_start */

/* The value of a RECORD_COPY_MARK. */
typedef struct ChunkMark
{
	int64 session;
	int64 chunk;
	uint32 flags;
	XLogRecPtr window_start; /* the chunk's snapshot saw every commit before it */
	CopyState state;		 /* after the chunk */
} ChunkMark;

typedef struct CopyLink CopyLink;

/* For the publisher. The link lasts until either side closes it or exits. */
extern CopyLink *copy_link_create(void);

/* For the task worker: NULL if the publisher has made no new link. */
extern CopyLink *copy_link_attach(void);

extern bool copy_link_is_attached(const CopyLink *link);
extern void copy_link_close(CopyLink *link);

/* Never waits. After SHM_MQ_WOULD_BLOCK, send the same message again. "body" may be NULL. */
extern shm_mq_result copy_link_send(CopyLink *link, const void *head, Size head_len,
									const Batch *body);

/* Never waits. "body", if given, is a read-only view that holds until the next call. */
extern shm_mq_result copy_link_receive(CopyLink *link, void *head, Size head_len, Batch *body);

#endif
