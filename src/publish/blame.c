/*
 * blame.c
 *		Finding the changelog that crashes the publisher, and parking culprits.
 *
 * A job serves many changelogs, so a crash in it names none. A careful
 * destination gives each a job of its own. Destinations need not wait for each
 * other, since a thread that faults names the job that it has.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "ipc/crashes.h"
#include "publish/blame.h"
#include "publish/sender_table.h"

/* A keyed copy goes on from where it was delivered, so it soon reaches a row that crashed us. */
#define COPY_CARE_MS 60000

/* The end of WAL when care began; invalid while no destination is careful. */
static XLogRecPtr care_lsn;
static Instant copy_care_end;

/* As sender_set_error_state(), for a publisher whose predecessor logged it but could not store it.
 */
static void
lose_quietly(Sender *sender, const char *reason)
{
	sender->error_state = sender->state.error_state = ERROR_STATE_LOST;
	sender->state.last_error = MemoryContextStrdup(sender->context, reason);
	sender->state_dirty = true;
	sender_drop_queue(sender);
}

static void
park_if_culprit(Sender *sender, WorkerKind kind)
{
	const char *reason;
	Killer killer;

	if (!is_culprit(kind, sender->topic_id, &killer))
		return;
	reason = psprintf("a worker died again and again while %s; see the server's log",
					  kind == WORKER_PUBLISHER ? "delivering or bucketing its records" :
												 "encoding one of its rows");
	if (kind == WORKER_PUBLISHER && sender->bucket.bytes > 0)
		reason = psprintf("%s. A resync sends its bucket again; to give that up, %s", reason,
						  sender->changelog && sender->changelog->kind == CHANGELOG_TABLE ?
							  "remove the changelog with force => true and add it again" :
							  "delete the topic");
	if (killer.was_announced)
		lose_quietly(sender, reason);
	else
		sender_set_error_state(sender, ERROR_STATE_LOST, reason);
	culprit_was_announced(kind, sender->topic_id);
	sender_table_store_states(false);
	culprit_forget(kind, sender->topic_id);
}

/* No culprit appears while we run: a crash ends us too, and so does an error in capture. */
void
park_culprits(void)
{
	static bool done;
	ListCell *cell;

	if (done)
		return;
	foreach (cell, all_senders)
	{
		for (int kind = 0; kind < WORKER_KINDS; kind++)
			park_if_culprit(lfirst(cell), kind);
	}
	done = true;
}

void
care_begin(void)
{
	ListCell *cell;

	if (!publisher_needs_care())
		return;
	ereport(LOG, errmsg("cdc publisher has crashed repeatedly, and writes one changelog at a time"),
			errdetail("Meanwhile a transaction may reach its topics at different times."));
	care_lsn = GetFlushRecPtr(NULL);
	copy_care_end = monotonic_after(COPY_CARE_MS);
	foreach (cell, all_destinations)
		((Destination *) lfirst(cell))->is_careful = true;
}

/* A keyless one starts from its first row. */
static bool
copy_may_yet_crash_us(const Sender *sender)
{
	return sender->copy_merge && (sender->state.keyless_begun_id == sender->changelog->copy_id ||
								  monotonic_now() < copy_care_end);
}

/* One whose topic was tried and could not be opened is not waited for. */
static bool
may_yet_crash_us(const Sender *sender)
{
	if (!sender_may_deliver(sender))
		return false;
	if (sender->stage != SENDER_OPEN)
		return sender->retry_at == 0 && (!sender->changelog->removed || sender_has_records(sender));
	return (sender->bucket.bytes > 0 && sender->bucket.first.lsn < care_lsn) ||
		   copy_may_yet_crash_us(sender);
}

static bool
needs_care(const Destination *destination)
{
	ListCell *cell;

	foreach (cell, destination->senders)
	{
		if (may_yet_crash_us(lfirst(cell)))
			return true;
	}
	return false;
}

void
care_review(void)
{
	bool any_careful = false;
	ListCell *cell;

	if (likely(XLogRecPtrIsInvalid(care_lsn)) ||
		pg_atomic_read_u64(&my_database_state()->handled_lsn) < care_lsn)
		return;
	foreach (cell, all_destinations)
	{
		Destination *destination = lfirst(cell);

		destination->is_careful = destination->is_careful && needs_care(destination);
		any_careful |= destination->is_careful;
	}
	if (any_careful)
		return;
	care_lsn = InvalidXLogRecPtr;
	publisher_is_past_crashes();
	ereport(LOG, errmsg("cdc publisher writes its changelogs together again"));
}

/*
 * This is for a kill, as when a client's thread takes all memory. Waiting for a
 * destination that is down is no work, and it gets as far as a write only if it
 * has just answered. Of several writes, none can be blamed.
 */
void
note_running_write(void)
{
	const Destination *oldest = NULL;
	int writes = 0;
	ListCell *cell;

	foreach (cell, all_destinations)
	{
		const Destination *destination = lfirst(cell);

		if (destination->job != JOB_WRITE || destination->job_overdue)
			continue;
		writes++;
		if (oldest == NULL || destination->job_start < oldest->job_start)
			oldest = destination;
	}
	trail_note_meanwhile(
		oldest ? (Suspect){writes == 1 ? oldest->suspect.id : 0, oldest->suspect.place} :
				 NO_SUSPECT);
}
