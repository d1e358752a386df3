/*
 * queue.h
 *		The queue from capture to the publisher.
 *
 * Capture makes it and leaves the handle in its WorkerState. It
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

extern Queue *queue_create(void);

/* For the publisher: the queue, or NULL if capture has made no new one. */
extern Queue *queue_attach(void);

/* Waits while the queue is full. */
extern shm_mq_result queue_send(Queue *queue, const void *data, Size len);

/* Never waits. "message" is a read-only view that holds until the next call. */
extern shm_mq_result queue_receive(Queue *queue, Batch *message);

/* Puts a handle in a worker's state, and returns the one that was there. */
extern dsm_handle exchange_queue_handle(WorkerKind maker, dsm_handle handle);

#endif
