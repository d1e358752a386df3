/*
 * repair.c
 *		The part of a copy that reads the topic, and sends what differs from the table.
 *
 * The table is read in chunks, with no snapshot or lock between them, and the topic after
 * it. A key that changes meanwhile has a recent record, and is left alone. One that changes
 * after the topic was read is known to the publisher, which drops our record for it.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/waiter.h"
#include "catalog/gateway.h"
#include "catalog/route_topic.h"
#include "catalog/stream.h"
#include "catalog/topic.h"
#include "copy/repair.h"
#include "ipc/shared.h"
#include "log/local/bucket.h"
#include "log/log.h"
#include "log/reader.h"

/* The topic is read again, up to its new end, until that brings fewer records than this. */
#define CAUGHT_UP_RECORDS 10000
#define MAX_ROUNDS 5

#define POLL_MS 2

typedef enum RepairStep
{
	STEP_DRAIN,
	STEP_SETTLE,
	STEP_ROWS,
	STEP_CATCH_UP,
	STEP_DESCRIBE,
	STEP_RECORDS,
	STEP_SEND
} RepairStep;

struct Repair
{
	MemoryContext context;
	RepairStep step;
	XLogRecPtr awaited; /* the topic is read once it has every commit before this */
	Comparison *comparison;
	CopyCursor cursor;
	CopyCursor files; /* tells whether the rows are still where they were */

	LogReader *reader;
	int partitions;
	int64 *next_offsets;
	int64 *ends;
	Batch records; /* read, and waiting for a schema from "read_pos" on */
	int read_pos;
	int rounds;
	int64 round_records;
	bool has_expired; /* some records of the topic */
};

bool
repair_is_needed(const CopyChunk *chunk)
{
	const Changelog *changelog = chunk->changelog;

	return !chunk->job->state.begun &&
		   (changelog->copy_differences ||
			(changelog->copy_reset && !encoder_carries_truncates(chunk->encoder)));
}

void
repair_forget(CopyJob *job)
{
	Repair *repair = job->repair;

	job->repair = NULL;
	if (repair && repair->comparison)
		comparison_end(repair->comparison);
	if (repair)
		MemoryContextDelete(repair->context);
}

static void
look_again_soon(const CopyChunk *chunk)
{
	chunk->job->not_before = monotonic_after(POLL_MS);
}

static bool
is_delivered(const CopyChunk *chunk, XLogRecPtr lsn)
{
	if (pg_atomic_read_u64(&my_database_state()->handled_lsn) >= lsn &&
		bucket_summary(chunk->job->topic_id).bytes == 0)
		return true;
	look_again_soon(chunk);
	return false;
}

static void
begin_rows(Repair *repair, CopyChunk *chunk)
{
	MemoryContext caller = MemoryContextSwitchTo(repair->context);
	RowScan *scan;

	repair->comparison = comparison_begin(chunk->changelog, chunk->encoder, repair->awaited,
										  chunk->changelog->copy_reset);
	MemoryContextSwitchTo(caller);
	scan = block_scan_begin(chunk->table, GetActiveSnapshot(), &repair->files);
	scan->close(scan);
	repair->step = STEP_ROWS;
}

static void
read_rows(Repair *repair, CopyChunk *chunk, Oid index)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	chunk->comparison = repair->comparison;
	chunk->cursor = repair->cursor;
	chunk_read_rows(chunk, OidIsValid(index) ?
							   key_scan_begin(chunk->table, index, snapshot, &chunk->cursor) :
							   block_scan_begin(chunk->table, snapshot, &chunk->cursor));
	UnregisterSnapshot(snapshot);
	cursor_assign(&repair->cursor, &chunk->cursor, repair->context);
	if (!chunk->at_end)
		return;
	repair->awaited = request_flush();
	repair->step = STEP_CATCH_UP;
}

/* Returns whether the call has succeeded. The error makes the copy try again later. */
static bool
reader_has_answered(const Repair *repair, const CopyChunk *chunk, LogStatus status)
{
	if (status == LOG_PENDING)
		look_again_soon(chunk);
	else if (status != LOG_OK)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("could not read the topic: %s", repair->reader->error));
	return status == LOG_OK;
}

static void
open_reader(Repair *repair, int32 topic_id)
{
	MemoryContext caller = MemoryContextSwitchTo(repair->context);
	const Topic *topic = topic_by_id(topic_id);
	const Stream *stream = stream_by_id(topic->stream_id);

	repair->reader = log_reader_create(gateway_by_id(stream->gateway_id), stream, topic);
	initStringInfo(&repair->records);
	MemoryContextSwitchTo(caller);
}

static void
describe_topic(Repair *repair, const CopyChunk *chunk)
{
	Waiter waiter = {0};
	LogExtent *extents;
	int partitions;

	if (repair->reader == NULL)
		open_reader(repair, records_topic_id(chunk->changelog));
	if (!reader_has_answered(
			repair, chunk,
			repair->reader->methods->describe(repair->reader, &waiter, &extents, &partitions)))
		return;
	if (repair->partitions == 0)
	{
		repair->partitions = partitions;
		repair->next_offsets = MemoryContextAlloc(repair->context, sizeof(int64) * partitions);
		repair->ends = MemoryContextAllocZero(repair->context, sizeof(int64) * partitions);
		for (int i = 0; i < partitions; i++)
		{
			repair->has_expired |= extents[i].first_offset > 0;
			repair->next_offsets[i] = extents[i].first_offset;
			repair->reader->methods->seek(repair->reader, i, extents[i].first_offset);
		}
	}
	for (int i = 0; i < Min(partitions, repair->partitions); i++)
		repair->ends[i] = extents[i].next_offset;
	repair->round_records = 0;
	repair->step = STEP_RECORDS;
}

/* Returns false if a record must wait for its schema. */
static bool
take_records(Repair *repair, CopyChunk *chunk)
{
	Digester *digester = comparison_digester(repair->comparison);

	foreach_record_from (record, &repair->records, repair->read_pos)
	{
		Waiter waiter = {0};
		char *schema;
		int32 id;

		if (record->kind == RECORD_GAP)
			ereport(
				ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("could not read the topic: %.*s", record->value_len, record_value(record)));
		while (digester_lacks_schema(digester, record, &id))
		{
			if (!reader_has_answered(
					repair, chunk,
					repair->reader->methods->schema(repair->reader, &waiter, id, &schema)))
				return false;
			digester_add_schema(digester, id, span_of(schema));
		}
		comparison_add_record(repair->comparison, record);
		repair->read_pos += (int) record->size;
		repair->round_records++;
		chunk->rows++;
	}
	repair->records.len = repair->read_pos = 0;
	return true;
}

static bool
has_read_all(const Repair *repair)
{
	for (int i = 0; i < repair->partitions; i++)
		if (repair->next_offsets[i] < repair->ends[i])
			return false;
	return true;
}

static void
read_records(Repair *repair, CopyChunk *chunk)
{
	while (take_records(repair, chunk))
	{
		Waiter waiter = {0};
		int32 partition;
		int64 next_offset;

		CHECK_FOR_INTERRUPTS();
		if (has_read_all(repair))
		{
			bool is_caught_up =
				repair->round_records < CAUGHT_UP_RECORDS || ++repair->rounds == MAX_ROUNDS;

			repair->step = is_caught_up ? STEP_SEND : STEP_CATCH_UP;
			repair->awaited = is_caught_up ? repair->awaited : request_flush();
			return;
		}
		if (chunk->rows >= chunk->max_rows ||
			!reader_has_answered(repair, chunk,
								 repair->reader->methods->read(repair->reader, &waiter,
															   &repair->records, &partition,
															   &next_offset)))
			return;
		repair->next_offsets[partition] = next_offset;
	}
}

/* A row that is no longer there has changed since, and has a record of its own. */
static void
send_row(CopyChunk *chunk, Difference *difference)
{
	for (int i = 0; i < chunk->table->nleaves; i++)
	{
		const Leaf *leaf = &chunk->table->leaves[i];
		TupleTableSlot *slot;

		if (RelationGetRelid(leaf->relation) != difference->leaf ||
			ItemPointerGetBlockNumber(&difference->tid) >=
				RelationGetNumberOfBlocks(leaf->relation))
			continue;
		slot = table_slot_create(leaf->relation, NULL);
		if (table_tuple_fetch_row_version(leaf->relation, &difference->tid, chunk->latest, slot))
		{
			RowImage row = copy_table_row(chunk->table, leaf, slot);

			(void) encoder_encode(chunk->encoder,
								  &(Change){.op = 'r',
											.after = &row,
											.source = &chunk->source,
											.lsn = chunk->source.commit_lsn},
								  &chunk->piece);
		}
		ExecDropSingleTupleTableSlot(slot);
	}
}

/* Returns whether they are all sent. */
static bool
send_differences(Repair *repair, CopyChunk *chunk)
{
	Difference difference = {.kind = DIFFERENCE_NONE_YET};

	chunk->latest = RegisterSnapshot(GetLatestSnapshot());
	while (chunk->rows < chunk->max_rows && chunk->bytes + chunk->piece.len < chunk_max_bytes())
	{
		difference = comparison_next(repair->comparison);
		if (difference.kind == DIFFERENCE_NONE_YET || difference.kind == DIFFERENCE_END)
			break;
		if (difference.kind == DIFFERENCE_EXTRA && chunk->changelog->copy_reset)
			encoder_encode_stale_key(
				chunk->encoder, &chunk->source, difference.key,
				digester_key_fields(comparison_digester(repair->comparison), difference.key),
				&chunk->piece);
		else if (difference.kind != DIFFERENCE_EXTRA && chunk->changelog->copy_differences)
			send_row(chunk, &difference);
		chunk->rows++;
	}
	UnregisterSnapshot(chunk->latest);
	chunk->mark.flags |= CHUNK_DIFFERENCES;
	chunk->mark.window_start = repair->awaited;
	return difference.kind == DIFFERENCE_END;
}

static Repair *
current_repair(const CopyChunk *chunk)
{
	CopyJob *job = chunk->job;

	if (job->repair && job->repair->comparison && chunk->changelog->copy_differences &&
		!block_scan_can_resume(chunk->table, &job->repair->files))
		repair_forget(job);
	if (job->repair == NULL)
	{
		MemoryContext context =
			AllocSetContextCreate(TopMemoryContext, "cdc repair", ALLOCSET_DEFAULT_SIZES);

		job->repair = MemoryContextAllocZero(context, sizeof(Repair));
		job->repair->context = context;
		job->repair->awaited = request_flush();
	}
	return job->repair;
}

bool
repair_fill_chunk(CopyChunk *chunk, Oid index, const char **objection)
{
	Repair *repair = current_repair(chunk);
	bool is_done;

	chunk->mark.state.begun = false;

	/* Twice, since a routed record may take the position of a later one that was written first. */
	if (repair->step == STEP_DRAIN && is_delivered(chunk, repair->awaited))
	{
		repair->awaited = request_flush();
		repair->step = STEP_SETTLE;
	}
	if (repair->step == STEP_SETTLE && is_delivered(chunk, repair->awaited))
		begin_rows(repair, chunk);
	if (repair->step == STEP_ROWS)
	{
		read_rows(repair, chunk, index);
		return false;
	}
	if (repair->step == STEP_CATCH_UP && is_delivered(chunk, repair->awaited))
		repair->step = STEP_DESCRIBE;
	if (repair->step == STEP_DESCRIBE)
		describe_topic(repair, chunk);
	if (repair->step != STEP_SEND)
	{
		if (repair->step == STEP_RECORDS)
			read_records(repair, chunk);
		return false;
	}

	is_done = send_differences(repair, chunk);
	if (is_done && repair->has_expired && chunk->changelog->copy_strict)
		*objection =
			"rows have left the table whose records have expired, so no delete can be sent for "
			"them; remove them from its consumers, then call cdc.changelog_repair()";
	else if (is_done)
	{
		chunk->mark.state.begun = true;
		chunk->mark.state.complete = chunk->changelog->copy_differences;
	}
	if (is_done)
		repair_forget(chunk->job);
	return true;
}
