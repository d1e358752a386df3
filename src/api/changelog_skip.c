/*
 * changelog_skip.c
 *		SQL functions that step over a record that cannot be delivered, and show it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/result.h"
#include "api/selection.h"
#include "base/batch.h"
#include "catalog/rights.h"

PG_FUNCTION_INFO_V1(cdc_changelog_skip);
PG_FUNCTION_INFO_V1(cdc_skipped_record_list);

typedef struct Search
{
	Position position;
	Batch found;
} Search;

static bool
search_one_batch(const Batch *batch, void *arg)
{
	Search *search = arg;

	foreach_record (record, batch)
	{
		if (record->kind == RECORD_DATA && position_cmp(record->position, search->position) == 0)
			(void) record_copy(&search->found, record);
	}
	return false;
}

/* Packed. Empty for a gap, which has no record. */
static bytea *
failed_record(const Report *report)
{
	Search search = {.position = report->found->failed_at};
	Position before = search.position;

	before.ordinal--;
	initStringInfo(&search.found);
	(void) bucket_read(report->topic->id, before, search_one_batch, &search);
	return batch_pack(&search.found);
}

static void
skip_record(const Report *report)
{
	Changelog *changelog = lock_changelog(report);
	Position position = report->found->failed_at;

	if (position.epoch == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("changelog \"%s\" has not failed on a record", report->address),
				errdetail("It has failed with: %s", report->last_error),
				errhint("Fix that, and run cdc.changelog_resume()."));

	sql_execute("INSERT INTO cdc.skipped_record VALUES ($1, $2, now(), $3, $4, $5) "
				"ON CONFLICT DO NOTHING",
				arg_int32(changelog->topic_id), arg_text(position_to_text(position)),
				arg_text(GetUserNameFromId(GetUserId(), false)), arg_text(report->last_error),
				arg_pointer(BYTEAOID, failed_record(report)));
	changelog->skip_through = position_max(changelog->skip_through, position);
	changelog->attempt++;
	changelog_store(changelog);
}

Datum
cdc_changelog_skip(PG_FUNCTION_ARGS)
{
	List *reports = selected_changelogs(fcinfo);
	const Report *first = linitial(reports);
	bool skipped = false;
	ListCell *cell;

	foreach (cell, reports)
		if (((Report *) lfirst(cell))->state == STATE_FAILED)
		{
			skip_record(lfirst(cell));
			skipped = true;
		}
	if (!skipped)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("changelog \"%s\" is %s, not failed", first->address,
					   changelog_state_names[first->state]),
				errhint("There is no record to skip. See cdc.changelog_list()."));
	PG_RETURN_VOID();
}

static void
add_skipped_record(FunctionCallInfo fcinfo, const Row *row)
{
	const Record *record;
	Batch batch;

	initStringInfo(&batch);
	batch_unpack(row_bytea(row, "record"), &batch);
	record =
		batch.len > 0 ? record_at(&batch, 0) : record_append(&batch, RECORD_GAP, NULL, 0, NULL, 0);
	result_add(fcinfo, arg_text(row_text(row, "changelog")), arg_text(row_text(row, "position")),
			   arg_timestamptz(row_int64(row, "skipped_at")), arg_text(row_text(row, "skipped_by")),
			   arg_text(row_text(row, "reason")), arg_bytes(record_key(record), record->key_len),
			   arg_bytes(record_value(record), record->value_len),
			   only_if(record->kind == RECORD_DATA, arg_headers(record)));
	pfree(batch.data);
}

static void
list_skipped_records(FunctionCallInfo fcinfo, const Stream *stream)
{
	List *rows =
		sql_query("SELECT $2 || ':' || name AS changelog, s.* "
				  "FROM cdc.skipped_record s JOIN cdc.topic ON id = topic_id "
				  "WHERE stream_id = $1 "
				  "AND ($3 = 0 OR skipped_at > now() - $3 * interval '1 ms') "
				  "ORDER BY name, position",
				  arg_int32(stream->id), arg_text(stream->name), arg_int64(stream->ttl_ms));
	ListCell *cell;

	foreach (cell, rows)
	{
		CHECK_FOR_INTERRUPTS();
		add_skipped_record(fcinfo, lfirst(cell));
	}
}

Datum
cdc_skipped_record_list(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, streams_all())
		if (stream_has_right(lfirst(cell), GetUserId(), RIGHT_CONSUME))
			list_skipped_records(fcinfo, lfirst(cell));
	return (Datum) 0;
}
