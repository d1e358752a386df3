/*
 * progress.c
 *		What a destination stores with a topic's records.
 *
 * Stored, in network byte order: version (1 byte), epoch, LSN, ordinal, records
 * and run (8 each), timeline (4), whether it may lag (1), the writer with its
 * terminator, and to the end the copy state.
 */
#include "postgres.h"

#include "access/timeline.h"
#include "access/xlog.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "catalog/run.h"
#include "catalog/sql.h"
#include "publish/progress.h"

#define PROGRESS_VERSION 1
#define FIXED_BYTES (1 + 5 * 8 + 4 + 1)

static uint64 this_run;

void
progress_begin_run(void)
{
	transaction_begin();
	this_run = run_begin();
	transaction_commit();
}

bytea *
progress_encode(const Progress *progress, const char *writer)
{
	StringInfoData out;

	pq_begintypsend(&out);
	pq_sendbyte(&out, PROGRESS_VERSION);
	pq_sendint64(&out, progress->position.epoch);
	pq_sendint64(&out, progress->position.lsn);
	pq_sendint64(&out, progress->position.ordinal);
	pq_sendint64(&out, progress->records);
	pq_sendint64(&out, this_run);
	pq_sendint32(&out, GetWALInsertionTimeLine());
	pq_sendbyte(&out, progress->may_lag);
	pq_sendbytes(&out, writer, (int) strlen(writer) + 1);
	if (progress->copy_state)
		pq_sendbytes(&out, VARDATA(progress->copy_state),
					 (int) VARSIZE(progress->copy_state) - VARHDRSZ);
	return pq_endtypsend(&out);
}

bool
progress_decode(const bytea *bytes, Progress *progress)
{
	StringInfoData in = {.data = (char *) VARDATA_ANY(bytes),
						 .len = (int) VARSIZE_ANY_EXHDR(bytes)};

	if (in.len <= FIXED_BYTES || pq_getmsgbyte(&in) != PROGRESS_VERSION ||
		memchr(in.data + FIXED_BYTES, '\0', in.len - FIXED_BYTES) == NULL)
		return false;

	*progress = (Progress){0};
	progress->position.epoch = pq_getmsgint64(&in);
	progress->position.lsn = pq_getmsgint64(&in);
	progress->position.ordinal = pq_getmsgint64(&in);
	progress->records = pq_getmsgint64(&in);
	progress->run = pq_getmsgint64(&in);
	progress->timeline = pq_getmsgint(&in, 4);
	progress->may_lag = pq_getmsgbyte(&in) != 0;
	namestrcpy(&progress->writer, in.data + in.cursor);
	in.cursor += (int) strlen(in.data + in.cursor) + 1;
	if (in.cursor < in.len)
		progress->copy_state = cstring_to_text_with_len(in.data + in.cursor, in.len - in.cursor);
	return true;
}

bool
progress_is_in_our_history(const Progress *progress)
{
	TimeLineID timeline = GetWALInsertionTimeLine();
	List *history;

	if (progress_is_of_this_run(progress))
		return true;
	if (progress->timeline == timeline)
		return run_could_deliver(progress->run, progress->position.lsn);

	/* A promoted standby need not have heard of the primary's last run. */
	history = readTimeLineHistory(timeline);
	return tliInHistory(progress->timeline, history) &&
		   progress->position.lsn < tliSwitchPoint(progress->timeline, history, NULL);
}

bool
progress_is_of_this_run(const Progress *progress)
{
	return progress->run == this_run;
}
