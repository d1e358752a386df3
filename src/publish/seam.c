/*
 * seam.c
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
#include "publish/copy_session.h"
#include "publish/roster.h"
#include "publish/seam.h"

/* One copy of one changelog, for as long as it is due. */
typedef struct Seam
{
	CopyState state; /* as of the last chunk placed; but for its id, known from the first offer */
	ChangedKeys changes;
	bool was_offered;
	bool needs_repair; /* a change may have left a row in the topic without a TOAST value */
	bool contended;

	CopySession session;
	bool keeps_snapshot;

	/* Where the session's chunks end that are only in memory, oldest first. */
	Position outstanding[MAX_CHUNKS_IN_FLIGHT];
	int noutstanding;
	Position placed; /* the end of the last chunk, of whichever session */
} Seam;

typedef enum Verdict
{
	ROW_IS_SENT,
	ROW_IS_SUPERSEDED,
	ROW_IS_WITHHELD,
	ROW_IS_IN_DOUBT
} Verdict;

static bool keyless_copy_has_begun;

static bool
copy_is_due(const Feed *feed)
{
	return seam_is_open(feed) && !feed->changelog->removed && OidIsValid(feed->changelog->source) &&
		   feed->trouble != TROUBLE_LOST;
}

void
seam_close(Feed *feed)
{
	Seam *seam = feed->seam;

	if (!seam)
		return;
	copy_session_close(&seam->session);
	changed_keys_forget(&seam->changes, InvalidXLogRecPtr);
	pfree(seam);
	feed->seam = NULL;
}

/* The seam of the copy that is due now, or NULL. */
static Seam *
current_seam(Feed *feed)
{
	bool is_due = copy_is_due(feed);

	if (feed->seam && (!is_due || feed->seam->state.copy_id != feed->changelog->copy_id))
		seam_close(feed);
	if (!feed->seam && is_due)
	{
		feed->seam = MemoryContextAllocZero(feed->context, sizeof(Seam));
		feed->seam->state.copy_id = feed->changelog->copy_id;
		feed->counters->copy_percent = 0;
		feed->counters->copy_expected_end = 0;
	}
	return feed->seam;
}

/* Safe at any time: a chunk that would have needed them is read again, under locks. */
static void
forget_changes(XLogRecPtr lsn)
{
	ListCell *cell;

	foreach (cell, all_feeds)
	{
		Seam *seam = ((Feed *) lfirst(cell))->seam;

		if (seam)
			changed_keys_forget(&seam->changes, lsn);
	}
}

bool
seam_note_change(Feed *feed, const Record *record)
{
	Seam *seam = current_seam(feed);
	int64 copy_id = record->offset;
	KeyChangeKind kind = KEY_COMPLETE;

	if (!seam || (record->flags & RECORD_ALL_PARTITIONS))
		return true;
	if (record->flags & RECORD_KEYLESS)
		return copy_id <= Max(feed->state.copied_id, feed->state.keyless_begun_id);
	if (record->key_len < 0)
		return true;

	if (record->flags & RECORD_INCOMPLETE)
	{
		kind = KEY_INCOMPLETE;
		seam->needs_repair |= seam->was_offered;
	}
	changed_keys_note(&seam->changes, record, copy_id == seam->state.copy_id ? kind : KEY_OUTDATED);
	if (changed_keys_overflow())
		forget_changes(record->position.lsn);
	return true;
}

static Verdict
judge_row(const Seam *seam, const ChunkMark *mark, const Record *row)
{
	bool unique = (mark->flags & CHUNK_UNIQUE_KEYS) != 0;
	const KeyChange *change;

	if (row->kind != RECORD_DATA || row->key_len < 0 || (row->flags & RECORD_ALL_PARTITIONS))
		return ROW_IS_SENT;
	change = changed_keys_find(&seam->changes, row);

	/* What came before the copy's truncate is gone from the topic, and the snapshot saw it. */
	if (!change || change->lsn < seam->state.reset_lsn)
		return ROW_IS_SENT;
	if (unique && change->kind == KEY_COMPLETE)
		return ROW_IS_SUPERSEDED;
	if (change->lsn < mark->window_start || (mark->flags & CHUNK_EXACT))
		return ROW_IS_SENT;
	if (unique && change->kind == KEY_INCOMPLETE && (mark->flags & CHUNK_REPAIRABLE))
		return ROW_IS_WITHHELD;
	return ROW_IS_IN_DOUBT;
}

/* Turns the rows that are not to be sent into marks. Returns false if any is in doubt. */
static bool
sift_chunk(Seam *seam, const ChunkMark *mark, const List *pieces)
{
	ListCell *cell;

	if (!(mark->flags & CHUNK_EXACT) && seam->changes.forgotten_lsn >= mark->window_start)
		return false;
	if (!seam->changes.table)
		return true;
	foreach (cell, pieces)
	{
		foreach_record (row, &((Piece *) lfirst(cell))->records)
		{
			Verdict verdict = judge_row(seam, mark, row);

			if (verdict == ROW_IS_IN_DOUBT)
				return false;
			if (verdict != ROW_IS_SENT)
				row->kind = RECORD_COPY_MARK;
			seam->needs_repair |= verdict == ROW_IS_WITHHELD;
		}
	}
	return true;
}

static void
accept_records(Feed *feed, const Batch *records, const Record *mark)
{
	foreach_record (record, records)
	{
		if (record->kind == RECORD_COPY_MARK)
			continue;
		feed->seam->placed.ordinal++;
		record->topic_id = feed->topic_id;
		record->timestamp = mark->timestamp;
		record->position = feed->seam->placed;
		if (record->kind != RECORD_SCHEMA)
			record->offset = feed->seam->state.copy_id;
		feed_accept(feed, record);
	}
}

/* Field by field, so that no stale byte of padding leaves the server. */
static void
advance_state(Seam *seam, const ChunkMark *mark, XLogRecPtr lsn)
{
	seam->state.begun = mark->state.begun;
	seam->state.cursor = mark->state.cursor;
	seam->state.complete =
		mark->state.complete || ((mark->flags & CHUNK_ENDS_SCAN) && !seam->needs_repair);
	if (mark->flags & CHUNK_RESETS)
		seam->state.reset_lsn = lsn;
}

/*
 * After a restart, changes come before the destination can be asked, and must
 * not be dropped if this chunk has arrived. So the fact is stored here first.
 */
static void
note_keyless_start(Feed *feed, int64 copy_id)
{
	if (feed->state.keyless_begun_id == copy_id)
		return;
	feed->state.keyless_begun_id = copy_id;
	feed->state_dirty = true;
	keyless_copy_has_begun = true;
}

static void
accept_chunk(Feed *feed, const ChunkMark *mark, const List *pieces, const Record *record)
{
	Seam *seam = feed->seam;
	Batch state;
	ListCell *cell;

	seam->placed = record->position;
	foreach (cell, pieces)
		accept_records(feed, &((Piece *) lfirst(cell))->records, record);

	advance_state(seam, mark, record->position.lsn);
	initStringInfo(&state);
	record_append(&state, RECORD_COPY_STATE, NULL, 0, (char *) &seam->state, sizeof(CopyState));
	accept_records(feed, &state, record);
	seam->outstanding[seam->noutstanding++] = seam->placed;

	seam->keeps_snapshot = (mark->flags & CHUNK_ONE_SNAPSHOT) != 0;
	if (seam->keeps_snapshot)
		crashes_note_repeating();
	if (seam->keeps_snapshot || !seam->state.begun)
		note_keyless_start(feed, seam->state.begun ? seam->state.copy_id : 0);
}

/* A keyless copy would lose all that it has sent, so it goes on past a record that fails. */
static bool
session_may_go_on(const Feed *feed)
{
	if (feed->changelog->paused || feed->trouble == TROUBLE_BUFFERING)
		return false;
	return feed->seam->keeps_snapshot || (feed->trouble == TROUBLE_NONE && feed->bucket.bytes == 0);
}

void
seam_place_chunk(Feed *feed, const Record *record)
{
	Seam *seam = current_seam(feed);
	ChunkMark mark;
	List *pieces;

	copy_sessions_receive();
	if (!seam || record->value_len != sizeof(mark))
		return;
	memcpy(&mark, record_value(record), sizeof(mark));
	if (mark.session != seam->session.id)
		return;

	pieces = copy_session_take_chunk(&seam->session, mark.chunk);
	seam->contended = !sift_chunk(seam, &mark, pieces);
	if (!seam->contended && session_may_go_on(feed))
		accept_chunk(feed, &mark, pieces, record);
	if (seam->contended || !session_may_go_on(feed) || (mark.flags & CHUNK_GIVES_UP))
		copy_session_close(&seam->session);
	list_free_deep(pieces);
}

void
seams_before_writes(void)
{
	copy_sessions_receive();
	if (keyless_copy_has_begun)
		roster_store_states(false);
	keyless_copy_has_begun = false;
}

/* The state that the destination holds for the copy that is due. */
static CopyState
delivered_state(const Feed *feed)
{
	const bytea *stored = feed->delivered.copy_state;
	CopyState state = {0};

	if (stored && VARSIZE(stored) == VARHDRSZ + sizeof(state))
		memcpy(&state, VARDATA(stored), sizeof(state));
	if (state.copy_id != feed->changelog->copy_id)
		state = (CopyState){.copy_id = feed->changelog->copy_id};
	return state;
}

static bool
is_only_in_memory(const Feed *feed, Position position)
{
	const Parcel *oldest = feed_oldest_unsafe(feed);

	return oldest && position_cmp(oldest->first, position) <= 0;
}

static void
offer_session(Feed *feed)
{
	Seam *seam = feed->seam;
	CopyNotice offer = {
		.topic_id = feed->topic_id,
		.source = feed->changelog->source,
		.contended = seam->contended,
		.state = delivered_state(feed),
	};

	offer.state.begun |= feed->state.keyless_begun_id == offer.state.copy_id;

	/* What an earlier publisher saw of the changes is not known. */
	seam->needs_repair |= !seam->was_offered && offer.state.cursor != 0;
	seam->was_offered = true;
	seam->state.reset_lsn = offer.state.reset_lsn;
	seam->keeps_snapshot = false;
	seam->noutstanding = 0;
	copy_session_open(&seam->session, &offer);
}

static void
report_deliveries(const Feed *feed)
{
	Seam *seam = feed->seam;

	while (seam->noutstanding > 0 && !is_only_in_memory(feed, seam->outstanding[0]))
	{
		seam->noutstanding--;
		memmove(seam->outstanding, seam->outstanding + 1, sizeof(Position) * seam->noutstanding);
		copy_session_report_delivery(&seam->session, &seam->state);
	}
}

static void
tend_session(Feed *feed)
{
	Seam *seam = feed->seam;

	if (seam->session.id != 0 && !session_may_go_on(feed))
		copy_session_close(&seam->session);
	else if (seam->session.id != 0)
		report_deliveries(feed);

	/* With nothing of the copy on its way, the destination's state is the latest. */
	else if (publisher_instance->status == INSTANCE_READY && feed_is_direct(feed) &&
			 !is_only_in_memory(feed, seam->placed))
		offer_session(feed);
}

bool
seams_turn(Waiter *waiter)
{
	bool completed = false;
	ListCell *cell;

	foreach (cell, all_feeds)
	{
		Feed *feed = lfirst(cell);

		if (!current_seam(feed))
			continue;
		if (delivered_state(feed).complete)
		{
			feed->state.copied_id = feed->changelog->copy_id;
			feed->state_dirty = completed = true;
			seam_close(feed);
		}
		else
			tend_session(feed);
	}

	/* The task worker deletes the cursors of a finished copy once it hears of the end. */
	if (completed)
		roster_store_states(false);
	copy_sessions_send(waiter);
	return completed;
}
