/*
 * copy_merge.c
 *		Where copied rows join a changelog's changes.
 *
 * A chunk takes the position of its mark. Transactions may have committed
 * between its snapshot and that mark, so each row is held against the latest
 * change of its key before it is let in. docs/copy.md has the rules.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "ipc/crashes.h"
#include "publish/changed_keys.h"
#include "publish/copy_merge.h"
#include "publish/copy_session.h"
#include "publish/sender_table.h"

/* One copy of one changelog, for as long as it is due. */
typedef struct CopyMerge
{
	CopyState state; /* as of the last chunk placed; but for its id, known from the first offer */
	ChangedKeys changes;
	bool was_offered;
	bool needs_reread; /* a change may have left a row in the topic without a TOAST value */
	bool contended;

	CopySession session;
	bool keeps_snapshot;

	/* Where the session's chunks end that are only in memory, oldest first. */
	Position outstanding[MAX_CHUNKS_IN_FLIGHT];
	int noutstanding;
	Position placed; /* the end of the last chunk, of whichever session */
} CopyMerge;

typedef enum Verdict
{
	ROW_IS_SENT,
	ROW_IS_SUPERSEDED,
	ROW_IS_WITHHELD,
	ROW_IS_IN_DOUBT
} Verdict;

static bool keyless_copy_has_begun;

static bool
copy_is_due(const Sender *sender)
{
	return copy_merge_is_open(sender) && !sender->changelog->removed &&
		   OidIsValid(sender->changelog->source) && sender->error_state != ERROR_STATE_LOST;
}

void
copy_merge_close(Sender *sender)
{
	CopyMerge *copy_merge = sender->copy_merge;

	if (!copy_merge)
		return;
	copy_session_close(&copy_merge->session);
	changed_keys_forget(&copy_merge->changes, InvalidXLogRecPtr);
	pfree(copy_merge);
	sender->copy_merge = NULL;
}

/* The copy merge of the copy that is due now, or NULL. */
static CopyMerge *
current_copy_merge(Sender *sender)
{
	bool is_due = copy_is_due(sender);

	if (sender->copy_merge &&
		(!is_due || sender->copy_merge->state.copy_id != sender->changelog->copy_id))
		copy_merge_close(sender);
	if (!sender->copy_merge && is_due)
	{
		sender->copy_merge = MemoryContextAllocZero(sender->context, sizeof(CopyMerge));
		sender->copy_merge->state.copy_id = sender->changelog->copy_id;
		sender->counters->copy_percent = 0;
		sender->counters->copy_expected_end = 0;
	}
	return sender->copy_merge;
}

/* Safe at any time: a chunk that would have needed them is read again, under locks. */
static void
forget_changes(XLogRecPtr lsn)
{
	ListCell *cell;

	foreach (cell, all_senders)
	{
		CopyMerge *copy_merge = ((Sender *) lfirst(cell))->copy_merge;

		if (copy_merge)
			changed_keys_forget(&copy_merge->changes, lsn);
	}
}

bool
copy_merge_note_change(Sender *sender, const Record *record)
{
	CopyMerge *copy_merge = current_copy_merge(sender);
	int64 copy_id = record->offset;
	KeyChangeKind kind = KEY_COMPLETE;

	if (!copy_merge || (record->flags & RECORD_ALL_PARTITIONS))
		return true;
	if (record->flags & RECORD_KEYLESS)
		return copy_id <= Max(sender->state.copied_id, sender->state.keyless_begun_id);
	if (!has_row_key(record))
		return true;

	if (record->flags & RECORD_INCOMPLETE)
	{
		kind = KEY_INCOMPLETE;
		copy_merge->needs_reread |= copy_merge->was_offered;
	}
	changed_keys_note(&copy_merge->changes, record,
					  copy_id == copy_merge->state.copy_id ? kind : KEY_OUTDATED);
	if (changed_keys_overflow())
		forget_changes(record->position.lsn);
	return true;
}

static Verdict
judge_row(const CopyMerge *copy_merge, const ChunkMark *mark, const Record *row)
{
	bool unique = (mark->flags & CHUNK_UNIQUE_KEYS) != 0;
	const KeyChange *change;

	if (row->kind != RECORD_DATA || !has_row_key(row) || (row->flags & RECORD_ALL_PARTITIONS))
		return ROW_IS_SENT;
	change = changed_keys_find(&copy_merge->changes, row);

	if (mark->flags & CHUNK_DIFFERENCES)
		return change && change->lsn >= mark->window_start ? ROW_IS_SUPERSEDED : ROW_IS_SENT;

	/* What came before the copy's truncate is gone from the topic, and the snapshot saw it. */
	if (!change || change->lsn < copy_merge->state.reset_lsn)
		return ROW_IS_SENT;
	if (unique && change->kind == KEY_COMPLETE)
		return ROW_IS_SUPERSEDED;
	if (change->lsn < mark->window_start || (mark->flags & CHUNK_EXACT))
		return ROW_IS_SENT;
	if (unique && change->kind == KEY_INCOMPLETE && (mark->flags & CHUNK_REREADABLE))
		return ROW_IS_WITHHELD;
	return ROW_IS_IN_DOUBT;
}

/* Turns the rows that are not to be sent into marks. Returns false if any is in doubt. */
static bool
sift_chunk(CopyMerge *copy_merge, const ChunkMark *mark, const List *pieces)
{
	ListCell *cell;

	if (!(mark->flags & CHUNK_EXACT) && copy_merge->changes.forgotten_lsn >= mark->window_start)
		return false;
	if (!copy_merge->changes.table)
		return true;
	foreach (cell, pieces)
	{
		foreach_record (row, &((ChunkPiece *) lfirst(cell))->records)
		{
			Verdict verdict = judge_row(copy_merge, mark, row);

			if (verdict == ROW_IS_IN_DOUBT)
				return false;
			if (verdict != ROW_IS_SENT)
				row->kind = RECORD_COPY_MARK;
			copy_merge->needs_reread |= verdict == ROW_IS_WITHHELD;
		}
	}
	return true;
}

static void
accept_records(Sender *sender, const Batch *records, const Record *mark)
{
	foreach_record (record, records)
	{
		if (record->kind == RECORD_COPY_MARK)
			continue;
		sender->copy_merge->placed.ordinal++;
		record->topic_id = sender->topic_id;
		record->timestamp = mark->timestamp;
		record->position = sender->copy_merge->placed;
		if (record->kind != RECORD_SCHEMA)
			record->offset = sender->copy_merge->state.copy_id;
		sender_accept(sender, record);
	}
}

/* Field by field, so that no stale byte of padding leaves the server. */
static void
advance_state(CopyMerge *copy_merge, const ChunkMark *mark, XLogRecPtr lsn)
{
	copy_merge->state.begun = mark->state.begun;
	copy_merge->state.cursor = mark->state.cursor;
	copy_merge->state.complete =
		mark->state.complete || ((mark->flags & CHUNK_ENDS_SCAN) && !copy_merge->needs_reread);
	if (mark->flags & CHUNK_RESETS)
		copy_merge->state.reset_lsn = lsn;
}

/*
 * After a restart, changes come before the destination can be asked, and must
 * not be dropped if this chunk has arrived. So the fact is stored here first.
 */
static void
note_keyless_start(Sender *sender, int64 copy_id)
{
	if (sender->state.keyless_begun_id == copy_id)
		return;
	sender->state.keyless_begun_id = copy_id;
	sender->state_dirty = true;
	keyless_copy_has_begun = true;
}

static void
accept_chunk(Sender *sender, const ChunkMark *mark, const List *pieces, const Record *record)
{
	CopyMerge *copy_merge = sender->copy_merge;
	Batch state;
	ListCell *cell;

	copy_merge->placed = record->position;
	foreach (cell, pieces)
		accept_records(sender, &((ChunkPiece *) lfirst(cell))->records, record);

	advance_state(copy_merge, mark, record->position.lsn);
	initStringInfo(&state);
	record_append(&state, RECORD_COPY_STATE, NULL, 0, (char *) &copy_merge->state,
				  sizeof(CopyState));
	accept_records(sender, &state, record);
	copy_merge->outstanding[copy_merge->noutstanding++] = copy_merge->placed;

	copy_merge->keeps_snapshot = (mark->flags & CHUNK_ONE_SNAPSHOT) != 0;
	if (copy_merge->keeps_snapshot)
		crash_window_restart();
	if (copy_merge->keeps_snapshot || !copy_merge->state.begun)
		note_keyless_start(sender, copy_merge->state.begun ? copy_merge->state.copy_id : 0);
}

/* A keyless copy would lose all that it has sent, so it goes on past a record that fails. */
static bool
session_may_go_on(const Sender *sender)
{
	if (sender->changelog->paused || sender->error_state == ERROR_STATE_BUFFERING)
		return false;
	return sender->copy_merge->keeps_snapshot ||
		   (sender->error_state == ERROR_STATE_NONE && sender->bucket.bytes == 0);
}

void
copy_merge_place_chunk(Sender *sender, const Record *record)
{
	CopyMerge *copy_merge = current_copy_merge(sender);
	ChunkMark mark;
	List *pieces;

	copy_sessions_receive();
	if (!copy_merge || record->value_len != sizeof(mark))
		return;
	memcpy(&mark, record_value(record), sizeof(mark));
	if (mark.session != copy_merge->session.id)
		return;

	pieces = copy_session_take_chunk(&copy_merge->session, mark.chunk);
	copy_merge->contended = !sift_chunk(copy_merge, &mark, pieces);
	if (!copy_merge->contended && session_may_go_on(sender))
		accept_chunk(sender, &mark, pieces, record);
	if (copy_merge->contended || !session_may_go_on(sender) || (mark.flags & CHUNK_GIVES_UP))
		copy_session_close(&copy_merge->session);
	list_free_deep(pieces);
}

void
copy_merges_before_writes(void)
{
	copy_sessions_receive();
	if (keyless_copy_has_begun)
		sender_table_store_states(false);
	keyless_copy_has_begun = false;
}

/* The state that the destination holds for the copy that is due. */
static CopyState
delivered_state(const Sender *sender)
{
	const bytea *stored = sender->delivered.copy_state;
	CopyState state = {0};

	if (stored && VARSIZE(stored) == VARHDRSZ + sizeof(state))
		memcpy(&state, VARDATA(stored), sizeof(state));
	if (state.copy_id != sender->changelog->copy_id)
		state = (CopyState){.copy_id = sender->changelog->copy_id};
	return state;
}

static bool
is_only_in_memory(const Sender *sender, Position position)
{
	const QueuedBatch *oldest = sender_oldest_unsafe(sender);

	return oldest && position_cmp(oldest->first, position) <= 0;
}

static void
offer_session(Sender *sender)
{
	CopyMerge *copy_merge = sender->copy_merge;
	CopyNotice offer = {
		.topic_id = sender->topic_id,
		.source = sender->changelog->source,
		.contended = copy_merge->contended,
		.state = delivered_state(sender),
	};

	offer.state.begun |= sender->state.keyless_begun_id == offer.state.copy_id;

	/* What an earlier publisher saw of the changes is not known. */
	copy_merge->needs_reread |= !copy_merge->was_offered && offer.state.cursor != 0;
	copy_merge->was_offered = true;
	copy_merge->state.reset_lsn = offer.state.reset_lsn;
	copy_merge->keeps_snapshot = false;
	copy_merge->noutstanding = 0;
	copy_session_open(&copy_merge->session, &offer);
}

static void
report_deliveries(const Sender *sender)
{
	CopyMerge *copy_merge = sender->copy_merge;

	while (copy_merge->noutstanding > 0 && !is_only_in_memory(sender, copy_merge->outstanding[0]))
	{
		copy_merge->noutstanding--;
		memmove(copy_merge->outstanding, copy_merge->outstanding + 1,
				sizeof(Position) * copy_merge->noutstanding);
		copy_session_report_delivery(&copy_merge->session, &copy_merge->state);
	}
}

static void
tend_session(Sender *sender)
{
	CopyMerge *copy_merge = sender->copy_merge;

	if (copy_merge->session.id != 0 && !session_may_go_on(sender))
		copy_session_close(&copy_merge->session);
	else if (copy_merge->session.id != 0)
		report_deliveries(sender);

	/* With nothing of the copy on its way, the destination's state is the latest. */
	else if (publisher_instance->status == INSTANCE_READY && sender_is_direct(sender) &&
			 !is_only_in_memory(sender, copy_merge->placed))
		offer_session(sender);
}

bool
copy_merges_turn(Waiter *waiter)
{
	bool completed = false;
	ListCell *cell;

	foreach (cell, all_senders)
	{
		Sender *sender = lfirst(cell);

		if (!current_copy_merge(sender))
			continue;
		if (delivered_state(sender).complete)
		{
			sender->state.copied_id = sender->changelog->copy_id;
			sender->state_dirty = completed = true;
			copy_merge_close(sender);
		}
		else
			tend_session(sender);
	}

	/* The task worker deletes the cursors of a finished copy once it hears of the end. */
	if (completed)
		sender_table_store_states(false);
	copy_sessions_send(waiter);
	return completed;
}
