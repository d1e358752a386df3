/*
 * run.c
 *		The starts of the publisher in this server's history.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "catalog/run.h"
#include "catalog/sql.h"

#define RUNS_KEPT 1000

typedef struct Run
{
	uint64 id;
	XLogRecPtr start_lsn; /* no earlier run can have delivered a commit from here on */
} Run;

/* Oldest first; the last is the present one. */
static Run runs[RUNS_KEPT];
static int nruns;

uint64
run_begin(void)
{
	uint64 id;
	ListCell *cell;

	if (!pg_strong_random(&id, sizeof(id)))
		elog(ERROR, "could not generate a random number");
	sql_execute("INSERT INTO cdc.publisher_run VALUES ($1, $2)",
				arg_int64((int64) GetFlushRecPtr(NULL)), arg_int64((int64) id));
	sql_execute("DELETE FROM cdc.publisher_run WHERE start_lsn IN "
				"(SELECT start_lsn FROM cdc.publisher_run ORDER BY 1 DESC OFFSET $1)",
				arg_int32(RUNS_KEPT));

	nruns = 0;
	foreach (cell, sql_query("SELECT * FROM cdc.publisher_run ORDER BY start_lsn LIMIT $1",
							 arg_int32(RUNS_KEPT)))
		runs[nruns++] = (Run){row_int64(lfirst(cell), "run"), row_int64(lfirst(cell), "start_lsn")};
	return id;
}

bool
run_could_deliver(uint64 run, XLogRecPtr lsn)
{
	for (int i = 0; i < nruns - 1; i++)
	{
		if (runs[i].id == run)
			return lsn < runs[i + 1].start_lsn;
	}

	/* It may be one that has been forgotten. */
	return lsn < runs[0].start_lsn;
}
