/*
 * status.c
 *		The view status.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "api/health.h"
#include "api/result.h"

static const char *const activity_names[] = {[ACTIVITY_OFF] = "off",
											 [ACTIVITY_DOWN] = "down",
											 [ACTIVITY_IDLE] = "idle",
											 [ACTIVITY_WORKING] = "working",
											 [ACTIVITY_STALLED] = "stalled"};

PG_FUNCTION_INFO_V1(cdc_worker_list);

static SqlArg
blocking_pids(pid_t pid)
{
	return (SqlArg){INT4ARRAYOID,
					pid ? DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)) : 0, pid == 0};
}

Datum
cdc_worker_list(PG_FUNCTION_ARGS)
{
	const Health *health = health_now();
	const SlotHealth *slot = &health->slot;

	result_begin(fcinfo);
	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		const WorkerHealth *worker = &health->workers[kind];
		bool follows_wal = kind != WORKER_TASK && slot->exists;

		result_add(fcinfo, arg_text(worker_kind_names[kind]),
				   only_if(worker->pid != 0, arg_int32(worker->pid)),
				   arg_text(activity_names[worker->activity]), arg_text(worker->waiting_on),
				   only_if(worker->waiting_since != 0, arg_timestamptz(worker->waiting_since)),
				   blocking_pids(worker->pid), arg_text(health->instance->slot_name),
				   arg_lsn(health->decoded_lsn), arg_lsn(health->handled_lsn),
				   arg_lsn(slot->confirmed_lsn), only_if(follows_wal, arg_int64(worker->lag_bytes)),
				   only_if(follows_wal, arg_interval(worker->lag_ms)),
				   only_if(slot->exists, arg_int64(slot->held_bytes)),
				   only_if(slot->has_limit, arg_int64(slot->headroom_bytes)),
				   only_if(slot->exists, arg_int64(slot->spill_bytes)),
				   arg_int64(health->bucket_bytes),
				   only_if(health->bucket_limit >= 0, arg_float8(health->bucket_percent)),
				   arg_text(worker->last_error));
	}
	return (Datum) 0;
}
