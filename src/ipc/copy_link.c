/*
 * copy_link.c
 *		A queue each way between the publisher and the task worker.
 *
 * The publisher leaves the segment's handle in its WorkerState, and the task
 * worker takes it from there, so that no link is attached twice.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/memutils.h"

#include "ipc/copy_link.h"
#include "ipc/queue.h"

#define NOTICE_QUEUE_BYTES ((Size) 128 * 1024)
#define PIECE_QUEUE_BYTES ((Size) 4 * 1024 * 1024)

struct CopyLink
{
	dsm_segment *segment;
	shm_mq_handle *out;
	shm_mq_handle *in;
};

static void *
notice_queue(dsm_segment *segment)
{
	return dsm_segment_address(segment);
}

static void *
piece_queue(dsm_segment *segment)
{
	return (char *) dsm_segment_address(segment) + NOTICE_QUEUE_BYTES;
}

static CopyLink *
open_link(dsm_segment *segment, shm_mq *out, shm_mq *in)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	CopyLink *link = palloc(sizeof(CopyLink));

	dsm_pin_mapping(segment);
	shm_mq_set_sender(out, MyProc);
	shm_mq_set_receiver(in, MyProc);
	link->segment = segment;
	link->out = shm_mq_attach(out, segment, NULL);
	link->in = shm_mq_attach(in, segment, NULL);
	MemoryContextSwitchTo(caller);
	return link;
}

CopyLink *
copy_link_create(void)
{
	dsm_segment *segment = dsm_create(NOTICE_QUEUE_BYTES + PIECE_QUEUE_BYTES, 0);
	CopyLink *link = open_link(segment, shm_mq_create(notice_queue(segment), NOTICE_QUEUE_BYTES),
							   shm_mq_create(piece_queue(segment), PIECE_QUEUE_BYTES));

	exchange_queue_handle(WORKER_PUBLISHER, dsm_segment_handle(segment));
	return link;
}

CopyLink *
copy_link_attach(void)
{
	dsm_handle handle = exchange_queue_handle(WORKER_PUBLISHER, DSM_HANDLE_INVALID);
	dsm_segment *segment = handle == DSM_HANDLE_INVALID ? NULL : dsm_attach(handle);

	return segment ? open_link(segment, piece_queue(segment), notice_queue(segment)) : NULL;
}

bool
copy_link_is_attached(const CopyLink *link)
{
	return shm_mq_get_sender(shm_mq_get_queue(link->in)) != NULL;
}

void
copy_link_close(CopyLink *link)
{
	shm_mq_detach(link->out);
	shm_mq_detach(link->in);
	dsm_detach(link->segment);
	pfree(link);
}

shm_mq_result
copy_link_send(CopyLink *link, const void *head, Size head_len, const Batch *body)
{
	shm_mq_iovec parts[2] = {{head, head_len}, {body ? body->data : NULL, body ? body->len : 0}};

	/* The records behind the head are used in place. */
	Assert(head_len == MAXALIGN(head_len));
	return shm_mq_sendv(link->out, parts, parts[1].len > 0 ? 2 : 1, true, true);
}

shm_mq_result
copy_link_receive(CopyLink *link, void *head, Size head_len, Batch *body)
{
	Size len;
	void *message;
	shm_mq_result result = shm_mq_receive(link->in, &len, &message, true);

	if (result != SHM_MQ_SUCCESS)
		return result;
	memcpy(head, message, head_len);
	if (body)
		*body = (Batch){.data = (char *) message + head_len, .len = (int) (len - head_len)};
	return result;
}
