/*
 * upkeep.c
 *		The passes over local topics and buckets, and expiry.
 *
 * A pass follows each change of storage or configuration, and otherwise comes
 * when the one before found that something will be due. So an idle database
 * has none.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/sql.h"
#include "ipc/shared.h"
#include "log/local/local.h"
#include "log/local/upkeep.h"

#define TURN_MS 50

/* Between passes lies this multiple of the time that the last one spent only looking. */
#define REST_FACTOR 50
#define MIN_REST_MS 1000
#define MAX_REST_MS (10 * 60 * 1000)

/* Records may outstay their ttl by a share of it, so that they expire in bulk. */
#define EXPIRY_SLACK_SHARE 16
#define MAX_EXPIRY_SLACK_MS (10 * 60 * 1000)

#define RETRY_AFTER_ERROR_MS 30000

typedef enum Chore
{
	CHORE_EXPIRE, /* the next topic */
	CHORE_COMPACT,
	CHORE_SKIPPED_RECORDS,
	CHORE_BUCKET_RING,
	CHORE_LOG_RING,
	CHORE_NONE
} Chore;

typedef struct Pass
{
	Upkeep upkeep;
	Chore chore;
	int32 topic_id;		   /* the last that was taken up */
	MemoryContext context; /* of the chore */
	Compaction *compaction;
	Reclaim *reclaim;
	int64 looking_us;
	bool wanted;
	Instant not_before; /* the next step, or pass */
} Pass;

static Pass pass = {.chore = CHORE_NONE};

static bool
written_after(const Entry *entry, const void *time)
{
	return entry->written_at > *(const TimestampTz *) time;
}

int64
offset_written_by(Ring *ring, Series batches, int64 after, TimestampTz time)
{
	Entry *younger = series_search(ring, batches, after, written_after, &time);
	int64 offset = younger ? younger->first_offset : series_end(ring, batches);

	return Max(offset, after);
}

static void
expire_partition(Ring *ring, const Stream *stream, Series batches)
{
	int64 lifetime = stream->ttl_ms + Min(stream->ttl_ms / EXPIRY_SLACK_SHARE, MAX_EXPIRY_SLACK_MS);
	int64 floor = partition_floor(ring, batches.topic_id, batches.partition);
	Entry *oldest = series_first(ring, batches, floor);
	TimestampTz now = GetCurrentTimestamp();

	if (oldest == NULL)
		return;
	if (TimestampTzPlusMilliseconds(oldest->written_at, lifetime) > now)
	{
		waiter_wake_at(&pass.upkeep.next_pass,
					   monotonic_at(TimestampTzPlusMilliseconds(oldest->written_at, lifetime)));
		return;
	}
	floor =
		offset_written_by(ring, batches, floor, TimestampTzPlusMilliseconds(now, -stream->ttl_ms));
	partition_raise_floor(ring, batches.topic_id, batches.partition, floor);
}

static void
expire_topic(const Stream *stream, const Topic *topic)
{
	Ring *ring;

	if (!local_lock_floors(stream->id, false))
	{
		waiter_wake_in(&pass.upkeep.next_pass, UPKEEP_RETRY_MS);
		return;
	}
	ring = ring_open(&log_ring);
	for (int32 partition = 0; partition < topic->partitions; partition++)
		expire_partition(ring, stream, series_of(topic->id, partition, SERIES_BATCHES));
	ring_close(ring);
}

static void
begin_chore(Chore chore)
{
	pass.chore = chore;
	pass.compaction = NULL;
	pass.reclaim = NULL;
	MemoryContextReset(pass.context);
}

static void
take_up_next_topic(void)
{
	Row *row = sql_row("SELECT t.id FROM cdc.topic t JOIN cdc.stream s ON s.id = t.stream_id "
					   "WHERE t.id > $1 AND s.gateway_id IS NULL ORDER BY t.id LIMIT 1",
					   arg_int32(pass.topic_id));
	Topic *topic;
	Stream *stream;

	if (row == NULL)
	{
		begin_chore(CHORE_SKIPPED_RECORDS);
		return;
	}
	pass.upkeep.only_looked = true;
	pass.topic_id = row_int32(row, "id");
	topic = topic_by_id(pass.topic_id);
	stream = topic ? stream_by_id(topic->stream_id) : NULL;
	if (stream && stream->ttl_ms > 0)
		expire_topic(stream, topic);
	if (stream && stream->compact)
	{
		MemoryContext caller = MemoryContextSwitchTo(pass.context);

		pass.compaction = compaction_begin(stream, topic);
		pass.chore = CHORE_COMPACT;
		MemoryContextSwitchTo(caller);
	}
}

#define SKIPPED_RECORDS \
	"FROM cdc.skipped_record r JOIN cdc.topic t ON t.id = r.topic_id " \
	"JOIN cdc.stream s ON s.id = t.stream_id WHERE s.ttl_ms > 0"
#define SKIPPED_EXPIRY "r.skipped_at + s.ttl_ms * interval '1 ms'"

static void
expire_skipped_records(void)
{
	Row *next;

	sql_execute("DELETE FROM cdc.skipped_record WHERE (topic_id, position) IN ("
				"SELECT topic_id, position " SKIPPED_RECORDS " AND " SKIPPED_EXPIRY " <= now() "
				"FOR UPDATE OF r SKIP LOCKED)");
	next = sql_row("SELECT greatest(min(" SKIPPED_EXPIRY
				   "), now() + interval '1 s') AS due " SKIPPED_RECORDS " HAVING count(*) > 0");
	if (next)
		waiter_wake_at(&pass.upkeep.next_pass, monotonic_at(row_int64(next, "due")));
}

static bool
reclaim_ring(const RingSpec *spec)
{
	if (pass.reclaim == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(pass.context);

		pass.reclaim = reclaim_begin(spec);
		MemoryContextSwitchTo(caller);
	}
	return reclaim_step(pass.reclaim, &pass.upkeep);
}

static void
end_chore(void)
{
	begin_chore(pass.chore <= CHORE_COMPACT ? CHORE_EXPIRE : pass.chore + 1);
}

static void
step(void *arg)
{
	bool goes_on = false;

	switch (pass.chore)
	{
		case CHORE_EXPIRE:
			take_up_next_topic();
			return;
		case CHORE_COMPACT:
			goes_on = compaction_step(pass.compaction, &pass.upkeep);
			break;
		case CHORE_SKIPPED_RECORDS:
			expire_skipped_records();
			break;
		case CHORE_BUCKET_RING:
			goes_on = reclaim_ring(&bucket_ring);
			break;
		case CHORE_LOG_RING:
			goes_on = reclaim_ring(&log_ring);
			break;
		case CHORE_NONE:
			return;
	}
	if (!goes_on)
		end_chore();
}

/* Under load a pass comes every second, so the same failure is logged only once. */
static void
report_failure(const ErrorData *error)
{
	static char reported[256];

	if (strncmp(reported, error->message, sizeof(reported) - 1) != 0)
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("could not maintain the storage of cdc: %s", error->message),
				errdetail("It is tried again. Until then, records may outstay their time and space "
						  "may not return."));
	strlcpy(reported, error->message, sizeof(reported));
}

static void
run_step(void)
{
	Instant start = monotonic_now();
	int32 topic_id = pass.topic_id;
	ErrorData *error;

	pass.upkeep.only_looked = false;
	pass.upkeep.pause_ms = 0;
	error = transaction_try(step, NULL);
	if (error)
	{
		report_failure(error);
		waiter_wake_in(&pass.upkeep.next_pass, RETRY_AFTER_ERROR_MS);
		if (pass.chore == CHORE_EXPIRE && pass.topic_id == topic_id)
			begin_chore(CHORE_SKIPPED_RECORDS);
		else if (pass.chore != CHORE_NONE)
			end_chore();
	}
	if (pass.upkeep.only_looked)
		pass.looking_us += monotonic_now() - start;
	pass.not_before = TimestampTzPlusMilliseconds(start, pass.upkeep.pause_ms);

	if (pass.chore == CHORE_NONE)
	{
		int64 rest = Min(Max(pass.looking_us / 1000 * REST_FACTOR, MIN_REST_MS), MAX_REST_MS);

		pass.not_before = TimestampTzPlusMilliseconds(start, rest);
	}
}

static bool
pass_is_due(Instant now)
{
	DatabaseState *state = my_database_state();

	return pass.wanted || (state && pg_atomic_read_u32(&state->storage_changed) != 0) ||
		   (pass.upkeep.next_pass.deadline != 0 && pass.upkeep.next_pass.deadline <= now);
}

static void
begin_pass(void)
{
	DatabaseState *state = my_database_state();

	if (state)
		(void) pg_atomic_exchange_u32(&state->storage_changed, 0);
	if (pass.context == NULL)
		pass.context =
			AllocSetContextCreate(TopMemoryContext, "cdc upkeep", ALLOCSET_DEFAULT_SIZES);
	pass = (Pass){.chore = CHORE_EXPIRE, .context = pass.context};
}

void
storage_turn(Turn *turn)
{
	Instant start = monotonic_now();
	Instant now = start;

	pass.wanted |= turn->config_changed;
	if (pass.chore == CHORE_NONE && now >= pass.not_before && pass_is_due(now))
		begin_pass();
	while (pass.chore != CHORE_NONE && now >= pass.not_before &&
		   !TimestampDifferenceExceeds(start, now, TURN_MS))
	{
		CHECK_FOR_INTERRUPTS();
		run_step();
		now = monotonic_now();
	}

	/* Staying through the rest keeps a restart from cutting it short. */
	if (pass.chore != CHORE_NONE || now < pass.not_before)
	{
		turn->has_jobs = true;
		waiter_wake_at(&turn->waiter, Max(pass.not_before, now));
	}
	else if (pass.upkeep.next_pass.deadline != 0)
		waiter_wake_at(&turn->waiter, pass.upkeep.next_pass.deadline);
}
