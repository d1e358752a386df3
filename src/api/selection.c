/*
 * selection.c
 *		The changelogs that the arguments (source, changelog) name.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/args.h"
#include "api/selection.h"
#include "api/source.h"
#include "definition/partition_tree.h"

/* Of the changelogs, those that live in the stream and topic. NULL matches any. */
static List *
matching_reports(const List *changelogs, const Stream *stream, const Topic *topic)
{
	List *reports = NIL;
	ListCell *cell;

	foreach (cell, changelogs)
	{
		const Changelog *changelog = lfirst(cell);
		Report *report = changelog && changelog_is_alive(changelog) ? report_on(changelog) : NULL;

		if (report && (stream == NULL || report->stream->id == stream->id) &&
			(topic == NULL || report->topic->id == topic->id))
			reports = lappend(reports, report);
	}
	return reports;
}

/* Argument "n" is NULL, a stream or a topic. With a topic or a table, one changelog or more. */
static List *
find_changelogs(FunctionCallInfo fcinfo, Oid table, int n)
{
	const char *table_name = OidIsValid(table) ? qualified_relation_name(table) : NULL;
	const Stream *stream = NULL;
	const Topic *topic = NULL;
	char *topic_name = NULL;
	List *reports;

	if (table_name == NULL || !PG_ARGISNULL(n))
		stream = address_arg(fcinfo, n, RIGHT_NONE, table_name != NULL, &topic_name);
	if (topic_name)
		topic = find_topic(stream, topic_name);

	reports = matching_reports(topic && !table_name ? list_make1(changelog_by_topic(topic->id)) :
													  changelogs_of_table(table),
							   stream, topic);
	if (reports == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				!table_name ? errmsg("topic \"%s\" has no changelog", text_arg(fcinfo, n)) :
				stream		? errmsg("table %s has no changelog to \"%s\"", table_name,
									 text_arg(fcinfo, n)) :
							  errmsg("table %s has no changelog", table_name),
				errhint("See cdc.changelog_list(), or add one with cdc.changelog_add()."));
	return reports;
}

Report *
changelog_arg(FunctionCallInfo fcinfo, int n)
{
	return linitial(find_changelogs(fcinfo, InvalidOid, n));
}

/* With no table there is no owner, and it falls to those who manage the stream's topics. */
void
check_may_manage(const Report *report)
{
	Oid table = report->changelog->source;

	if (!OidIsValid(table))
		stream_check_right(report->stream, GetUserId(), RIGHT_TOPIC);
	else if (!source_is_owned(table) && !stream_has_right(report->stream, GetUserId(), RIGHT_ADMIN))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for changelog \"%s\"", report->address),
				errhint("The owner of its table, or an admin of its stream, may manage it."));
}

List *
selected_changelogs(FunctionCallInfo fcinfo)
{
	List *reports;
	ListCell *cell;

	require_writable(fcinfo);
	if (PG_ARGISNULL(0) && PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("arguments \"source\" and \"changelog\" must not both be null"),
				errhint("Give a table, or changelog => 'stream:topic'."));
	reports = find_changelogs(fcinfo, PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0), 1);
	foreach (cell, reports)
		check_may_manage(lfirst(cell));
	return reports;
}

void
check_is_of_table(const Report *report)
{
	if (report->changelog->kind != CHANGELOG_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("topic \"%s\" is not fed by a table", report->address),
				errhint("It can be paused, resumed, skipped and resynced, and goes with "
						"cdc.topic_delete()."));
	if (report->changelog->removed)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("changelog \"%s\" was removed", report->address),
				errhint("Add it again with use_existing_topic => true."));
}

void
check_source_of(const Report *report)
{
	check_is_of_table(report);
	if (changelog_is_dropped(report->changelog))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the table of changelog \"%s\" was dropped", report->address),
				errhint("Point it at another with cdc.changelog_move(), or remove it."));
	source_check(report->changelog->source);
}

void
lock_sources_of(const List *reports)
{
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, reports)
	{
		const Report *report = lfirst(cell);

		if (OidIsValid(report->changelog->source))
			tables = list_append_unique_oid(tables, report->changelog->source);
	}
	sources_lock(tables, NIL);
}

/* Rights were checked, and locks taken, for the table that it had then. */
Changelog *
lock_changelog(const Report *report)
{
	Changelog *changelog = changelog_lock(report->topic->id);

	if (changelog == NULL || changelog->source != report->changelog->source ||
		changelog->removed != report->changelog->removed)
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("changelog \"%s\" was moved or removed by another transaction", report->address),
			errhint("See cdc.changelog_list(), and try again."));
	return changelog;
}
