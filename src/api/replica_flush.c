/*
 * replica_flush.c
 *		The part of cdc.flush() that waits for replicas.
 */
#include "postgres.h"

#include "api/replica_flush.h"
#include "catalog/replica.h"
#include "catalog/rights.h"
#include "catalog/sql.h"
#include "ipc/shared.h"

/* One, and one more for each stream that both receives from a replica of ours and sends. */
int
replica_hops(void)
{
	Row *row = sql_row("WITH links AS (SELECT s.name AS source, r.name AS target, r.id "
					   "FROM cdc.replica r JOIN cdc.stream s ON s.id = r.stream_id "
					   "WHERE NOT removed UNION ALL SELECT r.name, s.name, r.id "
					   "FROM cdc.replica r JOIN cdc.stream s ON s.id = r.stream_id "
					   "WHERE NOT removed AND multimaster) "
					   "SELECT (SELECT least(count(*), 1) FROM links) + count(DISTINCT a.target) "
					   "AS hops FROM links a JOIN links b ON a.target = b.source AND a.id <> b.id");

	return my_database_state() ? (int) row_int64(row, "hops") : 0;
}

TimestampTz
request_replica_flush(void)
{
	pg_atomic_uint64 *latest = &my_database_state()->replica_flush;
	uint64 previous = pg_atomic_read_u64(latest);
	uint64 request;

	do
		request = Max((uint64) GetCurrentTimestamp(), previous + 1);
	while (!pg_atomic_compare_exchange_u64(latest, &previous, request));
	worker_request(WORKER_TASK, monotonic_now());
	worker_wake(WORKER_TASK);
	return (TimestampTz) request;
}

static const char *
describe_replica(const Replica *replica, const char *reason)
{
	const Stream *stream = stream_by_id(replica->stream_id);

	if (stream == NULL || !stream_is_visible(stream))
		return "replica of a stream that you may not see";
	return psprintf("replica \"%s\" of stream \"%s\"%s%s", replica->name, stream->name,
					reason ? ": " : "", reason ? reason : "");
}

const char *
replica_arrears(TimestampTz request)
{
	const char *first = NULL;
	ListCell *cell;

	foreach (cell, replicas_all())
	{
		const Replica *replica = lfirst(cell);
		LinkStatus status = replica_status(replica);
		bool is_final = status.synced_at >= request || replica_lost_reason(replica);

		/* A paused one only brings its lag up to date, if it can. */
		if (replica->removed || (replica->paused && (is_final || status.last_error)))
			continue;
		if (is_final && status.state >= LINK_FAILED)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot flush %s %s", link_state_name(status.state),
						   describe_replica(replica, status.last_error)),
					errhint("Fix the cause, or pause or remove the replica."));
		if (!is_final && first == NULL)
			first = psprintf("waiting for %s", describe_replica(replica, status.last_error));
	}
	return first;
}
