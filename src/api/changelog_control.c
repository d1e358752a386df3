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

PG_FUNCTION_INFO_V1(cdc_changelog_pause);
PG_FUNCTION_INFO_V1(cdc_changelog_resume);

Datum
cdc_changelog_pause(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach (cell, selected_changelogs(fcinfo))
	{
		Changelog *changelog = lock_changelog(lfirst(cell));

		changelog->paused = true;
		changelog_store(changelog);
	}
	PG_RETURN_VOID();
}

/* "after_lsn" is at or past the end of the last commit to drop; positions hold a commit's start. */
static void
drop_through(const Report *report, Changelog *changelog, XLogRecPtr after_lsn)
{
	if (after_lsn > GetXLogInsertRecPtr())
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("after_lsn %X/%X is past the end of WAL", LSN_FORMAT_ARGS(after_lsn)),
				errhint("Give the position up to which the other tool has sent this server's "
						"changes."));
	if (!changelog->paused && report->trouble == TROUBLE_NONE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("after_lsn cannot apply to changelog \"%s\", which is not paused",
					   report->address),
				errhint("Add the changelog with pause => true before the other tool stops."));
	if (after_lsn > 0)
		changelog->skip_through =
			position_max(changelog->skip_through,
						 (Position){changelog->epoch, after_lsn - 1, POSITION_MAX_ORDINAL});
}

Datum
cdc_changelog_resume(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach (cell, selected_changelogs(fcinfo))
	{
		const Report *report = lfirst(cell);
		Changelog *changelog = lock_changelog(report);

		if (!PG_ARGISNULL(2))
			drop_through(report, changelog, PG_GETARG_LSN(2));
		if (report->trouble == TROUBLE_LOST)
			ereport(WARNING, errmsg("changelog \"%s\" stays lost", report->address),
					errhint("Run cdc.changelog_resync()."));
		else if (changelog->paused || report->trouble != TROUBLE_NONE)
			changelog->attempt++;
		changelog->paused = false;
		changelog_store(changelog);
	}
	PG_RETURN_VOID();
}
