/*
 * publisher.c
 *		The publisher: takes records from capture, and delivers or buckets them.
 *
 * It is the first worker of a database to start, and asks for the others. It
 * keeps nothing that a restart could not find again, so it meets a change of
 * slot, and the death of capture, by exiting. On a standby it only keeps a slot.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/origin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "base/allocator.h"
#include "ipc/crashes.h"
#include "publish/copy_merge.h"
#include "publish/receive.h"
#include "publish/sender_table.h"
#include "publish/slot_keeper.h"
#include "publish/spill.h"
#include "workers/standby_slot.h"
#include "workers/unseen_truncates.h"
#include "workers/worker.h"

/* How stale the counts of records may be after a restart of the server. */
#define COUNTS_INTERVAL_MS 60000

/* After this long with nothing to do, spare memory goes back to the system. */
#define TRIM_AFTER_MS 2000

static DatabaseState *state;
static char *instance_id;
static uint64 generation;

static bool
has_slot(const Instance *instance)
{
	return instance->status == INSTANCE_STARTING || instance->status == INSTANCE_READY;
}

static void
restart(void)
{
	worker_request(WORKER_PUBLISHER, monotonic_now());
	worker_finish();
}

/*
 * Stops each changelog that keeps killing a worker. One that kills the publisher
 * can still fill its bucket, and so loses nothing unless that kills it too.
 */
static void
stop_crash_causes(void)
{
	ListCell *cell;

	foreach (cell, all_senders)
	{
		Sender *sender = lfirst(cell);

		for (int kind = 0; kind < WORKER_KINDS; kind++)
		{
			const char *reason;

			if (!is_crash_cause(kind, sender->topic_id, NULL))
				continue;
			reason = psprintf("a worker died again and again while %s; see the server's log",
							  kind == WORKER_PUBLISHER ? "delivering or bucketing its records" :
														 "encoding one of its rows");
			if (kind == WORKER_PUBLISHER && sender->error_state != ERROR_STATE_FAILED)
				sender_fail(sender, (Position){0}, reason);
			else
				sender_set_error_state(sender, ERROR_STATE_LOST, reason);
			sender_table_store_states(false);
			crash_cause_forget(kind, sender->topic_id);
		}
	}
}

static void
load_configuration(void)
{
	worker_accept_request();
	(void) config_has_changed(&generation);
	sender_table_load();
	if (!has_slot(publisher_instance) || strcmp(publisher_instance->id, instance_id) != 0)
		restart();
	stop_crash_causes();
	if (publisher_instance->status == INSTANCE_READY)
		spill_kept_records();
	sender_table_store_states(false);
	worker_request(WORKER_TASK, monotonic_now());
}

static void
follow_configuration(void)
{
	if (pg_atomic_read_u64(&state->config_generation) != generation)
		load_configuration();
}

/* Takes frames up to the next point at which a write may start. Returns whether there were any. */
static bool
take_frames(void)
{
	bool capture_has_begun = !XLogRecPtrIsInvalid(received.decoded_lsn);
	bool any = false;

	do
	{
		ReceiveResult result = receive_frame(follow_configuration);

		if (result == RECEIVE_ENDED)
			proc_exit(0);
		if (result == RECEIVE_NOTHING)
			break;
		any = true;
		CHECK_FOR_INTERRUPTS();
	} while (received.mid_transaction);

	/* Anyone may drop or read the slot until capture holds it, as its first frame shows. */
	if (!capture_has_begun && !slot_keeper_is_sound(publisher_instance))
		restart();
	return any;
}

/* Where a replay would have to start, to bring back all that is only in memory. */
static XLogRecPtr
find_safe_lsn(void)
{
	XLogRecPtr safe_lsn = receive_safe_lsn();
	int64 oldest = 0;
	ListCell *cell;

	foreach (cell, all_senders)
	{
		const QueuedBatch *queued = sender_oldest_unsafe(lfirst(cell));

		if (queued == NULL)
			continue;
		safe_lsn = Min(safe_lsn, queued->first.lsn);
		oldest = oldest == 0 ? queued->timestamp : Min(oldest, queued->timestamp);
	}
	pg_atomic_write_u64(&state->oldest_unhandled, oldest ? record_time_to_timestamptz(oldest) : 0);
	return safe_lsn;
}

/* States are stored first, so that whoever sees the new LSN also sees a failure before it. */
static void
report_progress(bool jobs_ended, Waiter *waiter)
{
	static Instant next_counts;
	XLogRecPtr safe_lsn = find_safe_lsn();
	bool advanced;

	sender_table_store_states(false);
	advanced = advance_lsn(&state->handled_lsn, safe_lsn);
	advanced |= advance_lsn(&state->config_applied, generation);
	if (advanced || jobs_ended)
		announce_progress();
	if (jobs_ended)
		worker_wake(WORKER_TASK);

	/* Counts ride with a write that is made anyway, so that an idle database stays idle. */
	if (slot_keeper_release(safe_lsn, received.confirm_wanted, waiter) &&
		monotonic_now() >= next_counts)
	{
		sender_table_store_states(true);
		next_counts = monotonic_after(COUNTS_INTERVAL_MS);
	}
}

static void
report_wait(void)
{
	ListCell *cell;

	if (spill_error())
	{
		worker_report_wait("the disk");
		return;
	}
	foreach (cell, all_destinations)
	{
		const Destination *destination = lfirst(cell);

		if (destination->gateway && (destination->job != JOB_NONE || destination->retry_at != 0))
		{
			worker_report_wait("gateway %s", destination->gateway->name);
			return;
		}
	}
	worker_report_wait(publisher_instance->status == INSTANCE_READY ? "idle" :
																	  "capture, for the slot");
}

/* Whether capture or a caller of cdc.flush() is waiting for us. */
static bool
is_urgent(void)
{
	return receive_is_stalled() ||
		   pg_atomic_read_u64(&state->flush_lsn) > pg_atomic_read_u64(&state->handled_lsn);
}

static WriteDemand
write_demand(void)
{
	if (!receive_allows_write())
		return WRITE_NOT_NOW;
	return is_urgent() ? WRITE_AT_ONCE : WRITE_WHEN_DUE;
}

/* Returns whether anything happened that may let more happen at once. */
static bool
publish_round(Waiter *waiter)
{
	bool took = false;
	bool ended = false;
	ListCell *cell;

	follow_configuration();
	if (publisher_instance->status == INSTANCE_READY)
		took = take_frames();
	else
		slot_keeper_await_slot(publisher_instance, waiter);

	unseen_truncates_turn(waiter);
	copy_merges_before_writes();
	foreach (cell, all_destinations)
		ended |= destination_turn(lfirst(cell), write_demand(), waiter);

	ended |= spill_turn(is_urgent(), waiter);
	ended |= copy_merges_turn(waiter);
	report_progress(ended, waiter);
	return took || ended;
}

static void
publish_for_ever(MemoryContext round)
{
	Instant trim_at = 0;

	for (;;)
	{
		Waiter waiter = {0};

		MemoryContextReset(round);
		if (publish_round(&waiter))
		{
			trim_at = monotonic_after(TRIM_AFTER_MS);
			worker_reload_settings();
			CHECK_FOR_INTERRUPTS();
			continue;
		}

		if (monotonic_now() < trim_at)
			waiter_wake_at(&waiter, trim_at);
		else if (trim_at != 0)
		{
			queued_batches_trim();
			malloc_give_back();
			trim_at = 0;
		}
		if (spill_error())
			worker_set_error(spill_error());
		else
			worker_runs_well();
		report_wait();
		worker_sleep(&waiter);
	}
}

static void
run_publisher(void)
{
	MemoryContext round =
		AllocSetContextCreate(TopMemoryContext, "cdc round", ALLOCSET_DEFAULT_SIZES);
	Instance *instance;

	/* Capture, and the plugin used alone, drop all that has this origin. */
	replorigin_session_origin = DoNotReplicateId;
	state = my_database_state();
	MemoryContextSwitchTo(round);

	worker_accept_request();
	(void) config_has_changed(&generation);
	instance = slot_keeper_inspect();
	if (instance == NULL)
		return;
	if (!has_slot(instance))
	{
		/* Consumers and stored topics need no slot. */
		sender_table_load();
		(void) advance_lsn(&state->config_applied, generation);
		worker_request(WORKER_TASK, monotonic_now());
		return;
	}

	instance_id = MemoryContextStrdup(TopMemoryContext, instance->id);
	progress_begin_run();
	load_configuration();
	worker_request(WORKER_CAPTURE, monotonic_now());
	publish_for_ever(round);
}

void
cdc_publisher_main(Datum database)
{
	worker_run(WORKER_PUBLISHER, DatumGetObjectId(database),
			   RecoveryInProgress() ? standby_slot_follow : run_publisher);
}
