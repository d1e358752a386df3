/*
 * changelog_resync.c
 *		SQL functions that start a changelog afresh, with a copy.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"

#include "api/args.h"
#include "api/selection.h"
#include "api/setup.h"
#include "api/source.h"
#include "ddl/schema_changes.h"
#include "definition/partition_tree.h"
#include "encode/encoder.h"
#include "encode/filter.h"
#include "encode/key.h"
#include "format/options.h"

#define ARG_RESET 2
#define ARG_CONDITION 3

PG_FUNCTION_INFO_V1(cdc_changelog_resync);
PG_FUNCTION_INFO_V1(cdc_changelog_repair);
PG_FUNCTION_INFO_V1(cdc_changelog_move);

/* Decides what a copy is to do, and may refuse. */
typedef CopyRequest (*CopyChoice)(FunctionCallInfo fcinfo, const Report *report,
								  const Encoding *encoding);

static CopyRequest
choose_resync(FunctionCallInfo fcinfo, const Report *report, const Encoding *encoding)
{
	bool keys_change = encoding->key_signature != report->changelog->key_signature;

	if (!PG_ARGISNULL(ARG_RESET))
	{
		if (PG_GETARG_BOOL(ARG_RESET) && !encoding->can_reset)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot reset changelog \"%s\", which has neither a key nor truncate records",
					report->address),
				errhint("Resync it without reset, or add a changelog to a new topic."));
		return (CopyRequest){.reset = PG_GETARG_BOOL(ARG_RESET)};
	}
	if (encoding->resets_by_default &&
		(report->state == STATE_LOST ||
		 (!encoding->carries_truncates && (report->state == STATE_FAILED || keys_change))))
		return (CopyRequest){.reset = true};
	if (report->state == STATE_LOST || keys_change || !encoding->is_keyed ||
		report->changelog->stale_rows)
		ereport(
			NOTICE,
			errmsg("topic \"%s\" may keep rows that the copy does not replace", report->address),
			encoding->can_reset ? errhint("With reset => true, they are removed first.") : 0);
	return (CopyRequest){0};
}

static CopyRequest
choose_repair(FunctionCallInfo fcinfo, const Report *report, const Encoding *encoding)
{
	bool keeps_rows = keeps_departed_rows(changelog_options(report->changelog));

	if (report->changelog->route_topic_id == ROUTED_BY_ROW)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot repair changelog \"%s\", whose rows are events", report->address),
				errhint("cdc.changelog_resync() sends those that the table still has."));
	if (!encoding->is_keyed)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot repair changelog \"%s\", whose table has no key", report->address),
				errhint("Call cdc.changelog_resync()."));
	if (keeps_rows)
		ereport(NOTICE,
				errmsg("topic \"%s\" keeps the rows that its table no longer has", report->address),
				errdetail("Option \"skipped.operations\" says so."),
				errhint("cdc.changelog_resync() with reset => true removes them."));
	return (CopyRequest){.reset = !keeps_rows, .differences = true};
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
resync_changelog(FunctionCallInfo fcinfo, const Report *report, CopyChoice choose)
{
	Changelog *changelog = lock_changelog(report);

	if (needs_copy(report))
	{
		Encoding encoding = prepare_changelog(changelog, report->stream);

		request_copy(changelog, choose(fcinfo, report, &encoding));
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

static void
start_afresh(FunctionCallInfo fcinfo, CopyChoice choose)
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

		resync_changelog(fcinfo, report, choose);
		if (report->stream->is_changelog)
			revive_companions(report->stream);

		/* The gap may have swallowed versions too. */
		if (report->state == STATE_LOST && needs_copy(report))
			publish_present_version(changelog_by_topic(report->topic->id));
	}
}

/* Takes no new epoch, so it is no way back from a gap. */
static void
copy_some_rows(const Report *report, const char *condition)
{
	Changelog *changelog = lock_changelog(report);
	Relation table = table_open(changelog->source, NoLock);
	int guc_level = encoder_pin_settings(false);

	(void) filter_compile(condition, table);
	AtEOXact_GUC(false, guc_level);
	if (choose_key(table, changelog->key_columns).count == 0 || report->state == STATE_LOST)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot send only some rows of changelog \"%s\", %s", report->address,
					   report->state == STATE_LOST ? "which is lost" : "whose table has no key"),
				errhint("Leave out the condition."));
	table_close(table, NoLock);
	request_copy(changelog, (CopyRequest){.condition = condition});
	changelog_store(changelog);
}

static void
resync_by_condition(FunctionCallInfo fcinfo)
{
	const char *condition = text_arg(fcinfo, ARG_CONDITION);
	List *reports = selected_changelogs(fcinfo);
	ListCell *cell;

	if (!PG_ARGISNULL(ARG_RESET) && PG_GETARG_BOOL(ARG_RESET))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a resync cannot have both a condition and a reset"),
				errhint("cdc.changelog_repair() removes the rows that the topic has too many."));
	foreach (cell, reports)
	{
		const Report *report = lfirst(cell);

		check_source_of(report);
		stream_check_right(report->stream, GetUserId(), RIGHT_PRODUCE);
		LockRelationOid(report->changelog->source, AccessShareLock);
		copy_some_rows(report, condition);
	}
}

Datum
cdc_changelog_resync(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(ARG_CONDITION))
		start_afresh(fcinfo, choose_resync);
	else
		resync_by_condition(fcinfo);
	PG_RETURN_VOID();
}

Datum
cdc_changelog_repair(PG_FUNCTION_ARGS)
{
	start_afresh(fcinfo, choose_repair);
	PG_RETURN_VOID();
}

void
move_changelog(Changelog *changelog, const Stream *stream, Oid table)
{
	Encoding encoding;

	changelog->source = table;
	encoding = prepare_changelog(changelog, stream);
	changelog->key_signature = encoding.key_signature;

	/* The topic is to hold the new table's rows and none of the old one's. */
	request_copy(changelog,
				 (CopyRequest){.reset = encoding.carries_truncates || encoding.resets_by_default});
	begin_epoch(changelog);
	changelog_store(changelog);
	revive_companions(stream);
	publish_present_version(changelog);
}

Datum
cdc_changelog_move(PG_FUNCTION_ARGS)
{
	Oid table = DatumGetObjectId(required_arg(fcinfo, 1));
	Report *report = changelog_arg(fcinfo, 0);
	Oid former = report->changelog->source;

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
	sources_lock(OidIsValid(former) ? list_make2_oid(former, table) : list_make1_oid(table), NIL);
	move_changelog(lock_changelog(report), report->stream, table);
	PG_RETURN_VOID();
}
