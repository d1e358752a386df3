/*
 * queue.h
 *		The queues from capture and from the task worker to the publisher.
 *
 * The sender makes its queue and leaves the handle in its WorkerState. A queue
 * lasts until either side exits.
 */
#ifndef CDC_QUEUE_H
#define CDC_QUEUE_H

#include "storage/shm_mq.h"

#include "base/record.h"
#include "ipc/shared.h"

typedef struct Queue Queue;

/* Capture's messages are this head and then a batch, for any topics, in commit order. */
typedef struct FrameHead
{
	XLogRecPtr decoded_lsn; /* every commit that starts before it has been sent in full */
	bool mid_transaction;	/* the next frame goes on with the same transaction */
	bool wants_confirm;		/* confirming the slot now would free something */
} FrameHead;

extern Queue *queue_create(WorkerKind sender);

/* For the publisher: the sender's queue, or NULL if it has made no new one. */
extern Queue *queue_attach(WorkerKind sender);
extern void queue_close(Queue *queue);

/* After SHM_MQ_WOULD_BLOCK, wait on the latch and send the same message again. */
extern shm_mq_result queue_send(Queue *queue, const void *data, Size len, bool nowait);

/* Never waits. "message" is a read-only view that holds until the next call. */
extern shm_mq_result queue_receive(Queue *queue, Batch *message);

#endif
