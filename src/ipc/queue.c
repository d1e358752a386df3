/*
 * queue.c
 *		The queue from capture to the publisher.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/memutils.h"

#include "ipc/queue.h"

#define QUEUE_BYTES (2 * 1024 * 1024)

struct Queue
{
	shm_mq_handle *handle;
};

static Queue *
open_queue(dsm_segment *segment)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Queue *queue = palloc(sizeof(Queue));

	dsm_pin_mapping(segment);
	queue->handle = shm_mq_attach(dsm_segment_address(segment), segment, NULL);
	MemoryContextSwitchTo(caller);
	return queue;
}

dsm_handle
exchange_queue_handle(WorkerKind maker, dsm_handle handle)
{
	DatabaseState *state = my_database_state();
	dsm_handle former;

	SpinLockAcquire(&state->mutex);
	former = state->workers[maker].queue;
	state->workers[maker].queue = handle;
	SpinLockRelease(&state->mutex);
	return former;
}

Queue *
queue_create(void)
{
	dsm_segment *segment = dsm_create(QUEUE_BYTES, 0);
	Queue *queue;

	shm_mq_set_sender(shm_mq_create(dsm_segment_address(segment), QUEUE_BYTES), MyProc);
	queue = open_queue(segment);
	(void) exchange_queue_handle(WORKER_CAPTURE, dsm_segment_handle(segment));
	worker_wake(WORKER_PUBLISHER);
	return queue;
}

/* Takes the handle away, since a queue can have only one receiver, ever. */
Queue *
queue_attach(void)
{
	dsm_handle handle = exchange_queue_handle(WORKER_CAPTURE, DSM_HANDLE_INVALID);
	dsm_segment *segment = handle == DSM_HANDLE_INVALID ? NULL : dsm_attach(handle);

	if (segment == NULL)
		return NULL;
	shm_mq_set_receiver(dsm_segment_address(segment), MyProc);
	return open_queue(segment);
}

shm_mq_result
queue_send(Queue *queue, const void *data, Size len)
{
	return shm_mq_send(queue->handle, len, data, false, true);
}

shm_mq_result
queue_receive(Queue *queue, Batch *message)
{
	void *data = NULL;
	Size len = 0;
	shm_mq_result result = shm_mq_receive(queue->handle, &len, &data, true);

	*message = (Batch){.data = data, .len = (int) len};
	return result;
}
