/*
 * health.c
 *		One look at this database's workers, slot, buckets and followers.
 */
#include "postgres.h"

#include <math.h>

#include "access/xlog.h"

#include "api/health.h"
#include "api/source.h"
#include "base/settings.h"
#include "catalog/consumer.h"
#include "catalog/replica.h"
#include "catalog/rights.h"
#include "definition/partition_tree.h"
#include "ipc/crashes.h"

static SlotHealth
slot_health(const char *name)
{
	Row *row = sql_row("SELECT confirmed_flush_lsn, safe_wal_size, spill_bytes, "
					   "(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() "
					   "ELSE pg_current_wal_insert_lsn() END - restart_lsn)::bigint AS held "
					   "FROM pg_replication_slots LEFT JOIN pg_stat_replication_slots "
					   "USING (slot_name) WHERE slot_name = $1 AND database = current_database()",
					   arg_text(name));

	if (row == NULL)
		return (SlotHealth){0};
	return (SlotHealth){.exists = true,
						.confirmed_lsn = row_int64(row, "confirmed_flush_lsn"),
						.held_bytes = row_int64(row, "held"),
						.has_limit = !row_is_null(row, "safe_wal_size"),
						.headroom_bytes = row_int64(row, "safe_wal_size"),
						.spill_bytes = row_int64(row, "spill_bytes")};
}

static int64
age_ms(TimestampTz since)
{
	return since ? TimestampDifferenceMilliseconds(since, GetCurrentTimestamp()) : 0;
}

static bool
is_needed(const Health *health, WorkerKind kind, const WorkerState *state)
{
	InstanceStatus status = health->instance->status;

	if (RecoveryInProgress())
		return false;
	if (kind == WORKER_TASK)
		return *state->last_error != '\0';
	return status != INSTANCE_NONE && status != INSTANCE_DETACHED;
}

static WorkerHealth
worker_health(const Health *health, WorkerKind kind)
{
	WorkerState state = worker_state(my_database_state(), kind);
	WorkerHealth worker = {.pid = state.pid,
						   .is_halted = worker_is_halted(my_database_state(), kind),
						   .last_error = *state.last_error ? pstrdup(state.last_error) : NULL};

	if (state.pid == 0)
		worker.activity =
			worker.is_halted || is_needed(health, kind, &state) ? ACTIVITY_DOWN : ACTIVITY_OFF;
	else
		worker.activity = strcmp(state.waiting_on, "idle") == 0 ? ACTIVITY_IDLE : ACTIVITY_WORKING;

	if (state.pid != 0 && *state.waiting_on && worker.activity != ACTIVITY_IDLE)
	{
		worker.waiting_on = pstrdup(state.waiting_on);
		worker.waiting_since = state.waiting_since;
		if (age_ms(state.waiting_since) > cdc_outage_timeout)
			worker.activity = ACTIVITY_STALLED;
	}

	if (health->instance->status == INSTANCE_STARTING && state.pid != 0 && slot_blockers(state.pid))
	{
		worker.waiting_on = slot_blockers(state.pid);
		worker.activity = ACTIVITY_STALLED;
	}
	else if (worker.activity == ACTIVITY_DOWN && worker.last_error == NULL)
		worker.last_error = health->obstacle;
	return worker;
}

/* A worker that was stopped in its sleep still says that it is idle. */
static void
doubt_idleness(WorkerHealth *worker)
{
	if (worker->activity == ACTIVITY_IDLE && worker->lag_bytes > 0)
		worker->activity =
			worker->lag_ms > cdc_outage_timeout ? ACTIVITY_STALLED : ACTIVITY_WORKING;
}

static void
add_positions(Health *health, DatabaseState *shared)
{
	XLogRecPtr committed = pg_atomic_read_u64(&shared->commit_lsn);
	WorkerHealth *publisher = &health->workers[WORKER_PUBLISHER];
	WorkerHealth *capture = &health->workers[WORKER_CAPTURE];

	health->decoded_lsn = pg_atomic_read_u64(&shared->decoded_lsn);
	health->handled_lsn = pg_atomic_read_u64(&shared->handled_lsn);

	/* Workers that have not run since the server started will begin where the slot stands. */
	if (health->slot.exists && !XLogRecPtrIsInvalid(health->slot.confirmed_lsn))
	{
		capture->lag_bytes =
			Max((int64) (committed - Max(health->decoded_lsn, health->slot.confirmed_lsn)), 0);
		publisher->lag_bytes =
			Max((int64) (committed - Max(health->handled_lsn, health->slot.confirmed_lsn)), 0);
	}
	if (capture->lag_bytes > 0)
		capture->lag_ms = age_ms((TimestampTz) pg_atomic_read_u64(&shared->oldest_undecoded));
	publisher->lag_ms =
		Max(capture->lag_ms, age_ms((TimestampTz) pg_atomic_read_u64(&shared->oldest_unhandled)));
	doubt_idleness(capture);
	doubt_idleness(publisher);
}

/* A publisher that has put everything into buckets has nothing to do, but is not well. */
static void
add_changelog(Health *health, const Report *report)
{
	WorkerHealth *publisher = &health->workers[WORKER_PUBLISHER];

	health->bucket_bytes += report->bucket.bytes;
	if (report->changelog->paused)
		return;
	if (report->bucket.records > 0)
		publisher->lag_ms = Max(publisher->lag_ms, age_ms(report->bucket.oldest));
	if (report->error_state == ERROR_STATE_NONE || publisher->pid == 0)
		return;

	publisher->activity = ACTIVITY_STALLED;
	if (publisher->waiting_on == NULL)
		publisher->waiting_on = psprintf("changelog %s, which is %s", report->address,
										 changelog_state_names[report->state]);
	if (publisher->last_error == NULL)
		publisher->last_error = report->last_error;
}

const char *
follower_error(const char *own, bool would_run)
{
	DatabaseState *shared = my_database_state();

	if (!would_run || !worker_is_halted(shared, WORKER_TASK))
		return own;
	return "waiting for the task worker: " HALTED_ERROR;
}

static void
add_follower(Health *health, Follower found, bool paused)
{
	Follower *follower = palloc(sizeof(Follower));

	found.fault = follower_error(found.fault, !found.is_stopped);
	*follower = paused ? (Follower){.kind = found.kind, .name = found.name} : found;
	health->followers = lappend(health->followers, follower);
}

static void
add_replica(Health *health, const Replica *replica)
{
	const Stream *stream = stream_by_id(replica->stream_id);
	const Gateway *gateway = gateway_by_id(replica->gateway_id);
	LinkStatus status = replica_status(replica);

	if (stream && !replica->removed)
		add_follower(health,
					 (Follower){"replica",
								psprintf("%s to %s%s%s", stream->name, replica->name,
										 gateway ? " on " : "", gateway ? gateway->name : ""),
								status.last_error, status.state >= LINK_FAILED},
					 replica->paused);
}

static void
add_followers(Health *health)
{
	ListCell *cell;

	foreach (cell, consumers_all())
	{
		const Consumer *consumer = lfirst(cell);

		add_follower(health,
					 (Follower){"consumer", qualified_relation_name(consumer->target),
								consumer->last_error, consumer->failed},
					 consumer->paused);
	}
	foreach (cell, replicas_all())
		add_replica(health, lfirst(cell));
}

Health *
health_now(void)
{
	Health *health = palloc0(sizeof(Health));
	DatabaseState *shared = my_database_state();
	ListCell *cell;

	health->instance = instance_get();
	health->obstacle = obstacle_of(health->instance);
	health->slot = slot_health(health->instance->slot_name);
	for (int kind = 0; kind < WORKER_KINDS; kind++)
		health->workers[kind] = worker_health(health, kind);
	if (shared)
		add_positions(health, shared);

	if (is_monitor())
		add_followers(health);

	health->reports = visible_reports(changelogs_all());
	foreach (cell, health->reports)
		add_changelog(health, lfirst(cell));
	health->bucket_limit = cdc_max_bucket_size < 0 ? -1 : cdc_max_bucket_size * INT64CONST(1024);
	if (health->bucket_limit >= 0)
		health->bucket_percent =
			ceil(1000.0 * (double) health->bucket_bytes / (double) Max(health->bucket_limit, 1)) /
			10;
	return health;
}
