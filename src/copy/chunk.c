/*
 * chunk.c
 *		Reading, sending and marking the next chunk of a copy.
 *
 * A chunk is one transaction: lock the table, take a snapshot, send the rows to
 * the publisher, and commit a mark. The job changes only after that commit, so
 * a chunk that fails is simply read again. docs/copy.md tells the whole story.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/settings.h"
#include "catalog/outbox.h"
#include "copy/chunk.h"
#include "copy/repair.h"
#include "copy/rows.h"
#include "format/options.h"
#include "ipc/counters.h"
#include "ipc/crashes.h"
#include "ipc/shared.h"

/* Writers wait while the first chunk of a keyless table is read. */
#define MAX_ROWS_WITHOUT_WRITERS 1000

/* A throttled copy sends this many chunks a second, so that it does not come in bursts. */
#define THROTTLED_CHUNKS_PER_SECOND 10

#define MIN_RETRY_MS 10
#define MAX_RETRY_MS 1000

/* What one try has in hand besides its chunk. */
typedef struct ChunkAttempt
{
	CopyChunk chunk;
	bool is_obsolete; /* the table or its changelog has changed; a notice will follow */
	bool took_snapshot;
	bool is_silent; /* it has only compared, and has nothing to mark */
	double estimated_rows;
	const char *give_up_reason;
} ChunkAttempt;

static int
retry_delay_ms(const CopyJob *job)
{
	return Min(MIN_RETRY_MS << Min(job->failures, 10), MAX_RETRY_MS);
}

static void
set_for_transaction(const char *name, const char *value)
{
	set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

static void
begin_chunk(CopyChunk *chunk)
{
	/* A mark that a crash undoes was never decoded, so its commit waits for no disk. */
	set_for_transaction("synchronous_commit", "off");
	set_for_transaction("lock_timeout", psprintf("%d", 40 + retry_delay_ms(chunk->job) / 4));

	chunk->mark.session = chunk->job->session;
	chunk->mark.chunk = (int64) U64FromFullTransactionId(GetTopFullTransactionId());
	initStringInfo(&chunk->piece);
}

/* The publisher has the whole chunk before the mark can reach it. */
static void
mark_chunk(CopyChunk *chunk)
{
	Batch mark;

	chunk_send_piece(chunk);
	initStringInfo(&mark);
	record_append(&mark, RECORD_COPY_MARK, NULL, 0, (char *) &chunk->mark, sizeof(chunk->mark));
	outbox_send(chunk->job->topic_id, &mark);
}

static void
give_up(CopyChunk *chunk, const char *reason)
{
	chunk_add_gap(chunk, reason);
	chunk->mark.flags = (chunk->mark.flags & CHUNK_DIFFERENCES) | CHUNK_GIVES_UP | CHUNK_EXACT;
	chunk->next_phase = PHASE_OVER;
}

static void
prepare_encoder(CopyChunk *chunk)
{
	const ChangelogOptions *options = changelog_options(chunk->changelog);
	TimestampTz now = GetCurrentTimestamp();

	chunk->encoder = encoder_create(chunk->table->root, chunk->changelog);
	if (encoder_key_signature(chunk->encoder) != chunk->changelog->key_signature)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the table's key has changed; call cdc.changelog_resync()"));
	encoder_append_schemas(chunk->encoder, &chunk->piece);
	chunk->source = (ChangeSource){
		.serial = chunk->mark.chunk,
		.xid = GetTopTransactionId(),
		.commit_lsn = GetXLogInsertRecPtr(),
		.commit_time = now,
		.now = now,
	};

	if (chunk->changelog->copy_condition)
		chunk->condition = filter_compile(chunk->changelog->copy_condition, chunk->table->root);
	chunk->hides_updates = options->skip_unchanged || operation_is_skipped(options, 'u');
	chunk->rows_per_second = options->copy_max_rows_per_second;
	chunk->max_rows = cdc_copy_chunk_rows;
	if (chunk->rows_per_second > 0)
		chunk->max_rows =
			Min(chunk->max_rows, Max(chunk->rows_per_second / THROTTLED_CHUNKS_PER_SECOND, 1));
}

static void
add_truncate(CopyChunk *chunk)
{
	Change change = {
		.op = 't',
		.source = &chunk->source,
		.lsn = chunk->source.commit_lsn,
		.forced = true,
	};

	encoder_encode(chunk->encoder, &change, &chunk->piece);
	chunk->mark.flags |= CHUNK_RESETS | CHUNK_EXACT;
}

/* Capture lets a commit pass only once it is visible, so the order of these steps matters. */
static void
take_snapshots(CopyChunk *chunk)
{
	chunk->mark.window_start = pg_atomic_read_u64(&my_database_state()->decoded_lsn);
	pg_memory_barrier();
	chunk->latest = RegisterSnapshot(GetLatestSnapshot());
	chunk->snapshot = chunk->job->snapshot ? snapshot_resume(chunk->job->snapshot) :
											 RegisterSnapshot(chunk->latest);
	if (XLogRecPtrIsInvalid(chunk->cursor.start_lsn))
	{
		chunk->cursor.oldest_xid = chunk->latest->xmin;
		chunk->cursor.start_lsn = GetXLogInsertRecPtr();
	}
}

static void
release_snapshots(const CopyChunk *chunk)
{
	UnregisterSnapshot(chunk->snapshot);
	UnregisterSnapshot(chunk->latest);
}

/* A chunk of a pass over the whole table under one snapshot, whose end completes the copy. */
static void
read_under_one_snapshot(ChunkAttempt *attempt)
{
	CopyChunk *chunk = &attempt->chunk;

	if (!chunk->job->snapshot)
		cursor_rewind(&chunk->cursor);
	take_snapshots(chunk);
	chunk_read_rows(chunk, block_scan_begin(chunk->table, chunk->snapshot, &chunk->cursor));
	if (!chunk->at_end && !chunk->job->snapshot)
	{
		chunk->job->snapshot = snapshot_keep(chunk->snapshot);
		attempt->took_snapshot = true;
	}
	release_snapshots(chunk);

	chunk->mark.flags |= CHUNK_EXACT;
	chunk->mark.state.complete = chunk->at_end;
}

/*
 * With writers kept out from the snapshot to the first mark, the snapshot holds
 * exactly the changes before that mark, which the publisher drops.
 */
static void
read_keyless(ChunkAttempt *attempt)
{
	CopyChunk *chunk = &attempt->chunk;
	CopyJob *job = chunk->job;

	if (!job->snapshot)
	{
		if (job->state.begun && !encoder_carries_truncates(chunk->encoder))
		{
			chunk->mark.state.begun = false;
			give_up(chunk, "the copy of a table without a key was interrupted, and the format "
						   "cannot say that it starts again; cdc.changelog_skip() sends every "
						   "row once more");
			return;
		}
		copy_table_exclude_writers(chunk->table, &job->blockers);
		chunk->max_rows = Min(chunk->max_rows, MAX_ROWS_WITHOUT_WRITERS);
		if (job->state.begun || chunk->changelog->copy_reset)
			add_truncate(chunk);
	}
	chunk->mark.flags |= CHUNK_ONE_SNAPSHOT;
	read_under_one_snapshot(attempt);
}

static void
read_keyed(CopyChunk *chunk, Oid index)
{
	CopyJob *job = chunk->job;

	if (!job->cursor_is_loaded && job->state.cursor != 0)
		chunk->cursor = cursor_load(job->topic_id, job->state.cursor);
	chunk->locks_rows = job->chunks_to_lock > 0;

	take_snapshots(chunk);
	chunk_read_rows(chunk,
					OidIsValid(index) ?
						key_scan_begin(chunk->table, index, chunk->snapshot, &chunk->cursor) :
						block_scan_begin(chunk->table, chunk->snapshot, &chunk->cursor));
	release_snapshots(chunk);

	if (chunk->locks_rows)
		chunk->mark.flags |= CHUNK_EXACT;
	if (chunk->mark.window_start >= chunk->cursor.start_lsn)
		chunk->mark.flags |= CHUNK_REREADABLE;

	if (chunk->at_end && !chunk->loses_updated_rows && !copy_table_has_toasted_values(chunk->table))
	{
		chunk->mark.state.complete = true;
		return;
	}
	if (chunk->at_end)
		chunk->next_phase = PHASE_REREAD;
	if (chunk->at_end && !chunk->loses_updated_rows)
		chunk->mark.flags |= CHUNK_ENDS_SCAN;
	cursor_store(job->topic_id, chunk->mark.chunk, &chunk->cursor);
	chunk->mark.state.cursor = chunk->mark.chunk;
}

static void
compare_with_topic(ChunkAttempt *attempt, int nkey, Oid index)
{
	CopyChunk *chunk = &attempt->chunk;
	const char *objection = NULL;

	/* A physical scan can miss an updated row, and only its record would keep it from a delete. */
	if (nkey == 0 || chunk->loses_updated_rows)
	{
		chunk->mark.state.begun = false;
		objection =
			"rows must leave the topic, and without a unique key no delete can be sent for them; "
			"set option \"truncate.handling.mode\" to \"record\", or use a new topic";
	}
	else
		attempt->is_silent = !repair_fill_chunk(chunk, index, &objection);
	if (objection)
		give_up(chunk, objection);

	/* The rows that were compared count as progress, until a copy of its own begins. */
	if (chunk->mark.state.begun)
		chunk->cursor = (CopyCursor){0};
}

static void
fill_chunk(ChunkAttempt *attempt)
{
	CopyChunk *chunk = &attempt->chunk;
	CopyJob *job = chunk->job;
	const AttrNumber *key;
	int nkey = encoder_key_columns(chunk->encoder, &key);
	Oid index = key_scan_choose_index(chunk->table, key, nkey);

	if (job->snapshot && !block_scan_can_resume(chunk->table, &job->cursor))
		copy_release_snapshot(job);
	if (OidIsValid(index))
		chunk->mark.flags |= CHUNK_UNIQUE_KEYS;
	else
		chunk->loses_updated_rows = chunk->hides_updates;
	chunk->mark.state.begun = true;

	if (repair_is_needed(chunk))
		compare_with_topic(attempt, nkey, index);
	else if (nkey == 0)
		read_keyless(attempt);
	else if (!job->state.begun && chunk->changelog->copy_reset)
		add_truncate(chunk);
	else if (job->phase == PHASE_SCAN)
		read_keyed(chunk, index);
	else
	{
		chunk->rereads = chunk->locks_rows = true;
		read_under_one_snapshot(attempt);
	}
}

/* Adding an enum label does not wait for our lock on the table, and the rows may have it. */
static void
check_version_stands(const CopyChunk *chunk)
{
	const Changelog *now = changelog_by_topic(chunk->job->topic_id);

	if (now && now->table_version != chunk->changelog->table_version)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the table was altered while a chunk was read"));
}

static void
send_chunk(void *arg)
{
	ChunkAttempt *attempt = arg;
	CopyChunk *chunk = &attempt->chunk;
	CopyJob *job = chunk->job;

	chunk->table = copy_table_open(job->source, RowExclusiveLock);
	chunk->changelog = changelog_by_topic(job->topic_id);
	attempt->is_obsolete = !chunk->table || !chunk->changelog || chunk->changelog->removed ||
						   chunk->changelog->source != job->source ||
						   chunk->changelog->copy_id != job->state.copy_id;
	if (!attempt->is_obsolete)
	{
		begin_chunk(chunk);
		prepare_encoder(chunk);
		fill_chunk(attempt);
		attempt->estimated_rows = copy_table_estimate_rows(chunk->table);
	}
	if (!attempt->is_obsolete && !attempt->is_silent)
	{
		check_version_stands(chunk);
		mark_chunk(chunk);
	}
	if (chunk->table)
		copy_table_close(chunk->table);
}

static void
send_failure(void *arg)
{
	ChunkAttempt *attempt = arg;

	begin_chunk(&attempt->chunk);
	give_up(&attempt->chunk, attempt->give_up_reason);
	mark_chunk(&attempt->chunk);
}

static void
show_progress(const CopyJob *job, double estimated_rows, Instant now)
{
	TopicCounters *counters = topic_counters(job->topic_id, false);
	double done = (double) job->cursor.rows;
	double left = job->phase == PHASE_SCAN ? Max(estimated_rows - done, 0) : 0;

	if (!counters)
		return;

	/* The estimate may be too low, and only delivery ends a copy. */
	counters->copy_percent = left > 0 ? Min(100 * done / (done + left), 99) : 99;
	if (job->phase == PHASE_SCAN && done == 0)
		counters->copy_percent = 0;
	if (job->rows_read > 0)
	{
		double per_row =
			(double) (Max(now, job->not_before) - job->started_at) / (double) job->rows_read;

		counters->copy_expected_end = GetCurrentTimestamp() + (int64) Min(left * per_row, 1e17);
	}
}

static void
note_mark(CopyJob *job, const CopyChunk *chunk)
{
	CopyPhase phase = chunk->mark.state.complete ? PHASE_OVER : chunk->next_phase;

	/*
	 * A snapshot must see all that a truncate wiped from the topic, which its
	 * delivery proves. The delivery of the scan says whether a second pass is needed.
	 */
	job->awaits_delivery = phase != job->phase || (chunk->mark.flags & CHUNK_RESETS);
	job->in_flight[job->chunks_in_flight++] = chunk->bytes;
	job->last_chunk = chunk->mark.chunk;
	job->phase = phase;
	job->state = chunk->mark.state;
	job->cursor_is_loaded = true;
	cursor_assign(&job->cursor, &chunk->cursor, TopMemoryContext);
	if (phase == PHASE_OVER)
		copy_release_snapshot(job);
}

static void
advance_job(CopyJob *job, const ChunkAttempt *attempt, Instant began)
{
	const CopyChunk *chunk = &attempt->chunk;

	if (attempt->is_silent)
		job->cursor.rows = Max(job->cursor.rows, chunk->cursor.rows);
	else
		note_mark(job, chunk);

	job->chunks_to_lock = Max(job->chunks_to_lock - 1, 0);
	job->bad_row.leaf = InvalidOid;
	job->failures = 0;
	job->rows_read += chunk->rows;

	/* A chunk that is a little late does not put off those after it. */
	if (chunk->rows_per_second > 0)
		job->not_before = Max(job->not_before, began - USECS_PER_SEC / 100) +
						  chunk->rows * USECS_PER_SEC / chunk->rows_per_second;
	show_progress(job, attempt->estimated_rows, monotonic_now());
}

static bool
passes_by_itself(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   error->sqlerrcode == ERRCODE_OBJECT_IN_USE || category == ERRCODE_TRANSACTION_ROLLBACK ||
		   category == ERRCODE_INSUFFICIENT_RESOURCES || category == ERRCODE_OPERATOR_INTERVENTION;
}

static void
try_later(CopyJob *job, const char *reason)
{
	job->not_before = monotonic_after(retry_delay_ms(job));
	job->failures++;
	strlcpy(job->obstacle, reason, sizeof(job->obstacle));
}

static ErrorData *
try_chunk(CopyJob *job, CopyLink *link, void (*body)(void *), ChunkAttempt *attempt)
{
	Instant began = monotonic_now();
	ErrorData *error;

	attempt->chunk = (CopyChunk){
		.job = job,
		.link = link,
		.mark.state = job->state,
		.cursor = job->cursor,
		.next_phase = job->phase,
	};
	error = transaction_try(body, attempt);
	work_end();

	/* A copy under one snapshot starts over after a crash, however far it had got. */
	if (attempt->chunk.mark.flags & CHUNK_ONE_SNAPSHOT)
		crash_window_restart();
	if (error && (attempt->chunk.encoder || error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE))
		repair_forget(job);
	if (error && attempt->took_snapshot)
		copy_release_snapshot(job);
	else if (!error && attempt->is_obsolete)
		try_later(job, "its changelog has changed");
	else if (!error)
		advance_job(job, attempt, began);
	return error;
}

bool
copy_next_chunk(CopyJob *job, CopyLink *link)
{
	ChunkAttempt attempt = {0};
	ErrorData *error = try_chunk(job, link, send_chunk, &attempt);

	if (error && error->sqlerrcode != ERRCODE_CONNECTION_FAILURE && !passes_by_itself(error))
	{
		if (attempt.chunk.was_encoding)
		{
			job->bad_row = attempt.chunk.last_row;
			strlcpy(job->bad_row.reason, encoder_describe_error(error),
					sizeof(job->bad_row.reason));
			return true;
		}
		attempt = (ChunkAttempt){
			.give_up_reason = psprintf("could not copy the table: %s", error->message),
		};
		error = try_chunk(job, link, send_failure, &attempt);
	}
	if (error)
		try_later(job, error->message);
	return !error || error->sqlerrcode != ERRCODE_CONNECTION_FAILURE;
}

void
copy_release_snapshot(CopyJob *job)
{
	if (job->snapshot)
		snapshot_released(job->snapshot);
	job->snapshot = NULL;
}
