/*
 * copy_session.c
 *		The publisher's end of its sessions with the task worker's copies.
 *
 * The link exists only while a session is open, so that the task worker is free
 * to exit. Nothing here waits for that worker.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/shared.h"
#include "publish/copy_session.h"

/* A task worker that was just leaving may have missed our request. */
#define REQUEST_INTERVAL_MS 500

static CopyLink *task;
static List *sessions;
static List *notices; /* not sent yet */
static Instant next_request;

static void
queue_notice(const CopyNotice *notice)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	notices = lappend(notices, memcpy(palloc(sizeof(CopyNotice)), notice, sizeof(CopyNotice)));
	MemoryContextSwitchTo(caller);
}

void
copy_session_open(CopySession *session, const CopyNotice *offer)
{
	/* From the clock, so that the replayed marks of an earlier publisher match none. */
	static int64 latest_id;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	CopyNotice notice = *offer;

	latest_id = Max(latest_id + 1, GetCurrentTimestamp());
	*session = (CopySession){.id = latest_id};
	sessions = lappend(sessions, session);
	MemoryContextSwitchTo(caller);

	notice.kind = COPY_OFFERED;
	notice.session = session->id;
	queue_notice(&notice);
}

void
copy_session_close(CopySession *session)
{
	if (session->id == 0)
		return;
	queue_notice(&(CopyNotice){.kind = COPY_WITHDRAWN, .session = session->id});
	list_free_deep(session->pieces);
	*session = (CopySession){0};
	sessions = list_delete_ptr(sessions, session);
}

void
copy_session_report_delivery(const CopySession *session, const CopyState *state)
{
	queue_notice(&(CopyNotice){.kind = COPY_DELIVERED, .session = session->id, .state = *state});
}

List *
copy_session_take_chunk(CopySession *session, int64 chunk)
{
	List *pieces = NIL;

	while (session->pieces != NIL)
	{
		ChunkPiece *piece = linitial(session->pieces);

		if (piece->chunk != chunk)
			break;
		pieces = lappend(pieces, piece);
		session->pieces = list_delete_first(session->pieces);
	}
	return pieces;
}

static void
hang_up(void)
{
	while (sessions != NIL)
		copy_session_close(llast(sessions));
	list_free_deep(notices);
	notices = NIL;
	if (task)
		copy_link_close(task);
	task = NULL;
}

static void
drop_pieces_of(CopySession *session, int64 chunk)
{
	while (session->pieces != NIL && ((ChunkPiece *) llast(session->pieces))->chunk == chunk)
	{
		pfree(llast(session->pieces));
		session->pieces = list_delete_last(session->pieces);
	}
}

static void
keep_piece(CopySession *session, const PieceHead *head, const Batch *records)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	ChunkPiece *piece = palloc(MAXALIGN(sizeof(ChunkPiece)) + records->len);
	int64 last = session->pieces ? ((ChunkPiece *) llast(session->pieces))->chunk : head->chunk;

	/* A chunk that is neither this one nor the last one marked has failed half way. */
	if (last != head->chunk && last != head->previous)
		drop_pieces_of(session, last);

	piece->chunk = head->chunk;
	piece->records =
		(Batch){.data = (char *) piece + MAXALIGN(sizeof(ChunkPiece)), .len = records->len};
	memcpy(piece->records.data, records->data, records->len);
	session->pieces = lappend(session->pieces, piece);
	MemoryContextSwitchTo(caller);
}

void
copy_sessions_receive(void)
{
	while (task)
	{
		PieceHead head;
		Batch records;
		shm_mq_result result = copy_link_receive(task, &head, sizeof(head), &records);
		ListCell *cell;

		if (result == SHM_MQ_DETACHED)
			hang_up();
		if (result != SHM_MQ_SUCCESS)
			return;
		foreach (cell, sessions)
			if (((CopySession *) lfirst(cell))->id == head.session)
				keep_piece(lfirst(cell), &head, &records);
	}
}

static void
summon_task_worker(Waiter *waiter)
{
	Instant now = monotonic_now();

	if (!task)
	{
		task = copy_link_create();
		next_request = now;
	}
	if (copy_link_is_attached(task))
		return;
	if (now >= next_request)
	{
		worker_request(WORKER_TASK, now);
		worker_wake(WORKER_TASK);
		next_request = TimestampTzPlusMilliseconds(now, REQUEST_INTERVAL_MS);
	}
	waiter_wake_at(waiter, next_request);
}

void
copy_sessions_send(Waiter *waiter)
{
	if (sessions == NIL)
	{
		hang_up();
		return;
	}
	summon_task_worker(waiter);
	while (notices != NIL)
	{
		shm_mq_result result = copy_link_send(task, linitial(notices), sizeof(CopyNotice), NULL);

		if (result == SHM_MQ_DETACHED)
		{
			hang_up();
			waiter_wake_in(waiter, 0);
		}
		if (result != SHM_MQ_SUCCESS)
			return;
		pfree(linitial(notices));
		notices = list_delete_first(notices);
	}
}
