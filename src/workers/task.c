/*
 * task.c
 *		The task worker: copies, consumers, replicas and the upkeep of storage.
 *
 * It gives each kind of work a turn, round and round, and leaves when there is
 * none, so that it takes a worker slot only while it needs one.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/turn.h"
#include "catalog/sql.h"
#include "consume/consume.h"
#include "copy/copy.h"
#include "log/local/upkeep.h"
#include "replica/replica.h"
#include "workers/worker.h"

/* Work often comes in runs, so it pays to stay a little. */
#define LINGER_MS 2000

static void
take_turns(Turn *turn)
{
	copy_turn(turn);
	consume_turn(turn);
	replicate_turn(turn);
	storage_turn(turn);
}

static bool
has_extension(void)
{
	bool installed;

	transaction_begin();
	installed = extension_is_installed();
	transaction_commit();
	return installed;
}

static void
run_tasks(void)
{
	MemoryContext round =
		AllocSetContextCreate(TopMemoryContext, "cdc round", ALLOCSET_DEFAULT_SIZES);
	Instant stay_until = 0;
	uint64 generation = 0;

	worker_accept_request();
	if (!has_extension())
		return;

	for (;;)
	{
		Turn turn = {0};
		Instant now;

		MemoryContextSwitchTo(round);
		MemoryContextReset(round);
		worker_accept_request();
		turn.config_changed = config_has_changed(&generation);
		take_turns(&turn);
		worker_runs_well();
		announce_progress();

		now = monotonic_now();
		if (turn.has_jobs || turn.config_changed ||
			(turn.waiter.deadline != 0 && turn.waiter.deadline <= now))
			stay_until = TimestampTzPlusMilliseconds(now, LINGER_MS);
		if (now >= stay_until)
		{
			if (turn.waiter.deadline != 0)
				worker_request(WORKER_TASK, turn.waiter.deadline);
			return;
		}
		if (!turn.has_jobs)
			waiter_wake_at(&turn.waiter, stay_until);

		/* A request that falls due while we run is ours to wake for. */
		if (worker_state(my_database_state(), WORKER_TASK).due != 0)
			waiter_wake_at(&turn.waiter, worker_state(my_database_state(), WORKER_TASK).due);
		if (turn.waiter.deadline != 0 && turn.waiter.deadline <= now)
			worker_report_wait("%s", "");
		else
			worker_report_wait("%s", turn.obstacle ? turn.obstacle : "idle");
		worker_sleep(&turn.waiter);
	}
}

void
cdc_task_main(Datum database)
{
	worker_run(WORKER_TASK, DatumGetObjectId(database), run_tasks);
}
