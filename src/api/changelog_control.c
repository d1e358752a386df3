/*
 * changelog_control.c
 *		SQL functions that stop and start a changelog's delivery.
 *
 * They leave what is captured as it is, so they take no lock on its table.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/pg_lsn.h"

#include "api/selection.h"
#include "api/setup.h"

PG_FUNCTION_INFO_V1(cdc_changelog_pause);
PG_FUNCTION_INFO_V1(cdc_changelog_resume);

/* "after_lsn" is at or past the end of the last commit to drop; positions hold a commit's start. */
static void
skip_through(Changelog *changelog, XLogRecPtr after_lsn)
{
	if (!XLogRecPtrIsInvalid(after_lsn))
		changelog->skip_through =
			position_max(changelog->skip_through,
						 (Position){changelog->epoch, after_lsn - 1, POSITION_MAX_ORDINAL});
}

/* Comes last, so that every caller locks these shared rows after its own. */
static void
carry_transaction_topics(const List *changelogs, XLogRecPtr after_lsn)
{
	ListCell *cell;

	foreach (cell, changelogs)
	{
		const Changelog *changelog = lfirst(cell);
		Changelog *events;

		if (changelog->transaction_topic_id == 0 || changelog->removed)
			continue;
		events = transaction_topic_after(changelog->transaction_topic_id, changelog);
		if (changelog_by_topic(events->topic_id)->paused)
			skip_through(events, after_lsn);
		changelog_store(events);
	}
}

Datum
cdc_changelog_pause(PG_FUNCTION_ARGS)
{
	List *changelogs = NIL;
	ListCell *cell;

	foreach (cell, selected_changelogs(fcinfo))
	{
		Changelog *changelog = lock_changelog(lfirst(cell));

		changelog->paused = true;
		changelog_store(changelog);
		changelogs = lappend(changelogs, changelog);
	}
	carry_transaction_topics(changelogs, InvalidXLogRecPtr);
	PG_RETURN_VOID();
}

static void
check_after_lsn(const Report *report, const Changelog *changelog, XLogRecPtr after_lsn)
{
	if (after_lsn > GetXLogInsertRecPtr())
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("after_lsn %X/%X is past the end of WAL", LSN_FORMAT_ARGS(after_lsn)),
				errhint("Give the position up to which the other tool has sent this server's "
						"changes."));
	if (!changelog->paused && report->error_state == ERROR_STATE_NONE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("after_lsn cannot apply to changelog \"%s\", which is not paused",
					   report->address),
				errhint("Add the changelog with pause => true before the other tool stops."));
}

Datum
cdc_changelog_resume(PG_FUNCTION_ARGS)
{
	XLogRecPtr after_lsn = PG_ARGISNULL(2) ? InvalidXLogRecPtr : PG_GETARG_LSN(2);
	List *changelogs = NIL;
	ListCell *cell;

	foreach (cell, selected_changelogs(fcinfo))
	{
		const Report *report = lfirst(cell);
		Changelog *changelog = lock_changelog(report);

		if (!PG_ARGISNULL(2))
			check_after_lsn(report, changelog, after_lsn);
		skip_through(changelog, after_lsn);
		if (report->error_state == ERROR_STATE_LOST)
			ereport(WARNING, errmsg("changelog \"%s\" stays lost", report->address),
					errhint("Run cdc.changelog_resync()."));
		else if (changelog->paused || report->error_state != ERROR_STATE_NONE)
			changelog->attempt++;
		changelog->paused = false;
		changelog_store(changelog);
		changelogs = lappend(changelogs, changelog);
	}
	carry_transaction_topics(changelogs, after_lsn);
	PG_RETURN_VOID();
}
