/*
 * changelog_resync.c
 *		SQL functions that start a changelog afresh, with a copy.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/args.h"
#include "api/selection.h"
#include "api/setup.h"
#include "api/source.h"
#include "ddl/schema_changes.h"
#include "definition/partition_tree.h"

#define ARG_RESET 2

PG_FUNCTION_INFO_V1(cdc_changelog_resync);
PG_FUNCTION_INFO_V1(cdc_changelog_move);

static bool
wants_reset(FunctionCallInfo fcinfo, const Report *report, const Encoding *encoding)
{
	bool keys_change = encoding->key_signature != report->changelog->key_signature;

	if (!PG_ARGISNULL(ARG_RESET))
	{
		if (PG_GETARG_BOOL(ARG_RESET) && !encoding->carries_truncates)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot reset changelog \"%s\", whose records cannot say that a table "
						   "was emptied",
						   report->address),
					errhint("Resync it without reset, or add a changelog to a new topic."));
		return PG_GETARG_BOOL(ARG_RESET);
	}
	if (report->state == STATE_LOST && encoding->carries_truncates)
		return true;
	if (report->state == STATE_LOST || keys_change || !encoding->is_keyed ||
		report->changelog->stale_rows)
		ereport(
			NOTICE,
			errmsg("topic \"%s\" may keep rows that the copy does not replace", report->address),
			encoding->carries_truncates ?
				errhint("With reset => true, a truncate record comes first.") :
				0);
	return false;
}

/* A lost changelog needs a way back also if its table is gone, or is no longer captured. */
static bool
needs_copy(const Report *report)
{
	const Changelog *changelog = report->changelog;

	return changelog->kind == CHANGELOG_TABLE &&
		   !(report->state == STATE_LOST &&
			 (changelog->removed || changelog_is_dropped(changelog)));
}

static void
resync_changelog(FunctionCallInfo fcinfo, const Report *report)
{
	Changelog *changelog = lock_changelog(report);

	if (needs_copy(report))
	{
		Encoding encoding = prepare_changelog(changelog, report->stream);

		request_copy(changelog, wants_reset(fcinfo, report, &encoding));
		changelog->key_signature = encoding.key_signature;
	}
	else if (changelog->kind == CHANGELOG_TABLE)
		ereport(WARNING,
				errmsg("changelog \"%s\" has no table to copy, so its topic keeps the gap",
					   report->address),
				errdetail("What its bucket holds is still delivered."));
	begin_epoch(changelog);
	changelog_store(changelog);
}

/* A changelog stream's topics with no table accompany those with one, and come back with them. */
static void
revive_companions(const Stream *stream)
{
	List *rows = sql_query("SELECT topic_id FROM cdc.changelog JOIN cdc.topic ON id = topic_id "
						   "WHERE stream_id = $1 AND kind <> 't' ORDER BY id",
						   arg_int32(stream->id));
	ListCell *cell;

	foreach (cell, rows)
	{
		Changelog *companion = changelog_lock(row_int32(lfirst(cell), "topic_id"));

		if (companion && report_on(companion)->state == STATE_LOST)
		{
			begin_epoch(companion);
			changelog_store(companion);
		}
	}
}

Datum
cdc_changelog_resync(PG_FUNCTION_ARGS)
{
	List *reports = selected_changelogs(fcinfo);
	ListCell *cell;

	foreach (cell, reports)
		if (needs_copy(lfirst(cell)))
			check_source_of(lfirst(cell));
	await_slot(true);
	lock_sources_of(reports);
	foreach (cell, reports)
	{
		const Report *report = lfirst(cell);

		resync_changelog(fcinfo, report);
		if (report->stream->is_changelog)
			revive_companions(report->stream);

		/* The gap may have swallowed versions too. */
		if (report->state == STATE_LOST && needs_copy(report))
			publish_present_version(changelog_by_topic(report->topic->id));
	}
	PG_RETURN_VOID();
}

Datum
cdc_changelog_move(PG_FUNCTION_ARGS)
{
	Oid table = DatumGetObjectId(required_arg(fcinfo, 1));
	Report *report = changelog_arg(fcinfo, 0);
	Oid former = report->changelog->source;
	Changelog *changelog;
	Encoding encoding;

	require_writable(fcinfo);
	check_may_manage(report);
	check_is_of_table(report);
	source_check(table);
	if (former == table)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("changelog \"%s\" already reads %s", report->address,
					   qualified_relation_name(table)),
				errhint("To copy it again, run cdc.changelog_resync()."));

	await_slot(true);
	sources_lock(OidIsValid(former) ? list_make2_oid(former, table) : list_make1_oid(table));
	changelog = lock_changelog(report);
	changelog->source = table;
	encoding = prepare_changelog(changelog, report->stream);
	changelog->key_signature = encoding.key_signature;

	/* The topic is to hold the new table's rows and none of the old one's. */
	request_copy(changelog, encoding.carries_truncates);
	begin_epoch(changelog);
	changelog_store(changelog);
	revive_companions(report->stream);
	publish_present_version(changelog);
	PG_RETURN_VOID();
}
