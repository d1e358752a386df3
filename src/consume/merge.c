/*
 * merge.c
 *		Merging a topic's partitions.
 *
 * The earliest of the partitions' next events goes first. A partition with no
 * record at hand may still have an earlier one, so the topic is described
 * twice: an event that the first description saw is safe once every partition
 * has been read as far as the second.
 *
 * On Kafka that is not enough, since a producer's partitions do not receive its
 * records in step. Most records may overtake those of other keys. The halves of a
 * key change wait for each other (key_change.c). Our truncates are on every
 * partition, and Debezium's may have the others read again (reread.c).
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "consume/key_change.h"
#include "consume/merge.h"
#include "consume/reread.h"
#include "log/kind.h"

/* What all partitions may read ahead together, and what one transaction may take. */
#define READ_AHEAD_BYTES (32 * 1024 * 1024)
#define TRANSACTION_BYTES (16 * 1024 * 1024)

/* What may be kept so that a transaction of the source stays whole. */
#define WHOLE_TRANSACTION_BYTES (128 * 1024 * 1024)

/* How often a topic is asked whether it has more partitions. */
#define DESCRIBE_INTERVAL_MS 5000

/* How far a Kafka producer's partitions usually lag behind each other, at most. */
#define SETTLE_MS 1000

/* How long half of a key change waits before the user is told. */
#define QUIET_WAIT_MS 5000

struct Merge
{
	MemoryContext context;
	const Consumer *consumer;
	LogReader *reader;
	Decoder *decoder;
	bool has_partition_lag;
	bool may_be_disordered;
	WaitLimits wait_limits;

	List *buffers;
	PartitionBuffer *by_partition[MAX_PARTITIONS];
	int partitions; /* of the topic */
	bool describing;
	Instant describe_at;
	Instant settle_at;

	KeyRun run; /* what is left of it, with the current record */
	bool is_amid_run;
	PartitionBuffer *current;
	PartitionBuffer *searching;		  /* for where to read again, or NULL */
	const PartitionBuffer *lone_half; /* the buffer that waits with one, or NULL */
	Instant report_half_at;
	Batch incoming;
	int64 taken_bytes;

	int merges;		 /* that are applied together */
	int64 *buffered; /* by those, or NULL if it is alone */
	XLogRecPtr horizon;
};

/* Kafka's transactions leave gaps too, also in a replica, so there a gap alone proves nothing. */
static int64
gap_wait_ms(const TopicRef *ref, bool has_partition_lag)
{
	if (has_partition_lag)
		return LONGEST_SEND_MS;
	return ref->stream && ref->stream->compact ? 0 : -1;
}

Merge *
merge_create(const Consumer *consumer, const TopicRef *ref, const ConsumeOptions *options)
{
	Merge *merge = palloc0(sizeof(Merge));

	merge->context = CurrentMemoryContext;
	merge->consumer = consumer;
	merge->reader = log_reader_create(ref->gateway, ref->stream, ref->topic);
	merge->decoder = decoder_create(options->format, options->separator);
	merge->has_partition_lag = log_kind(ref->gateway)->has_partition_lag;

	/* A changelog writes to a topic in PostgreSQL exactly once, and to all partitions at once. */
	merge->may_be_disordered = merge->has_partition_lag || topic_ref_changelog(ref) == NULL;
	merge->wait_limits.waits = options->awaits_halves && merge->may_be_disordered;
	merge->wait_limits.gap_wait_ms = gap_wait_ms(ref, merge->has_partition_lag);
	merge->wait_limits.since = consumer->patient_since;
	merge->describing = true;
	merge->merges = 1;
	merge->horizon = NO_LSN;
	initStringInfo(&merge->incoming);
	return merge;
}

static LogStatus refuse(Merge *merge, const char *format, ...) pg_attribute_printf(2, 3);

static LogStatus
refuse(Merge *merge, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(merge->reader->error, sizeof(merge->reader->error), format, args);
	va_end(args);
	return LOG_REFUSED;
}

static LogStatus
add_buffer(Merge *merge, int32 partition, LogExtent extent)
{
	Cursor cursor = consumer_cursor(merge->consumer, partition, extent.first_offset);
	MemoryContext caller;
	PartitionBuffer *buffer;

	if (cursor.next_offset > extent.next_offset)
		return refuse(
			merge,
			"partition %d ends at offset %lld, but was read up to %lld: the topic was replaced; see cdc.consumer_reset()",
			partition, (long long) extent.next_offset, (long long) cursor.next_offset);

	caller = MemoryContextSwitchTo(merge->context);
	buffer = buffer_create(merge->reader, merge->decoder, partition, cursor);
	buffer->skipped = merge->consumer->skipped;

	/* Has the earliest offset stored, or it would move on with the records that expire. */
	if (cursor.moved_at == 0 && merge->consumer->start == START_EARLIEST)
		buffer->committed.next_offset = -1;
	merge->buffers = lappend(merge->buffers, buffer);
	merge->by_partition[partition] = buffer;
	MemoryContextSwitchTo(caller);
	return LOG_OK;
}

static void
settle_buffers(Merge *merge)
{
	Instant now = monotonic_now();
	ListCell *cell;

	if (now < merge->settle_at)
		return;
	foreach (cell, merge->buffers)
	{
		PartitionBuffer *buffer = lfirst(cell);

		buffer->settled_end = buffer->settling_end;
		buffer->settling_end = buffer->end;
	}
	merge->settle_at = TimestampTzPlusMilliseconds(now, SETTLE_MS);
}

static LogStatus
describe(Merge *merge, Waiter *waiter)
{
	LogExtent *extents;
	int partitions;
	LogStatus status =
		merge->reader->methods->describe(merge->reader, waiter, &extents, &partitions);

	if (status != LOG_OK)
		return status;
	if (partitions > MAX_PARTITIONS)
		return refuse(merge, "the topic has more than %d partitions", MAX_PARTITIONS);
	if (merge->consumer->partitions && llast_int(merge->consumer->partitions) >= partitions)
		return refuse(merge, "the topic has no partition %d",
					  llast_int(merge->consumer->partitions));

	for (int32 i = 0; i < partitions && status == LOG_OK; i++)
	{
		if (i >= merge->partitions && consumer_reads(merge->consumer, i))
			status = add_buffer(merge, i, extents[i]);
		if (merge->by_partition[i])
		{
			merge->by_partition[i]->seen_end = merge->by_partition[i]->end;
			merge->by_partition[i]->end = extents[i].next_offset;
			merge->by_partition[i]->start = extents[i].first_offset;
		}
	}
	settle_buffers(merge);
	merge->partitions = Max(merge->partitions, partitions);
	merge->describing = false;
	merge->describe_at = monotonic_after(DESCRIBE_INTERVAL_MS);
	return status;
}

static bool
is_far_ahead(const Merge *merge, const PartitionBuffer *buffer)
{
	int share = READ_AHEAD_BYTES / merge->merges / Max(list_length(merge->buffers), 1);

	if (buffer->records.len - buffer->read_pos <= share)
		return false;
	return merge->buffered == NULL || *merge->buffered > WHOLE_TRANSACTION_BYTES ||
		   record_position(buffer_head(buffer)).lsn != buffer->last_lsn;
}

static LogStatus
fetch(Merge *merge, Waiter *waiter)
{
	int32 partition;
	int64 next_offset;
	LogStatus status;
	PartitionBuffer *buffer;

	resetStringInfo(&merge->incoming);
	status = merge->reader->methods->read(merge->reader, waiter, &merge->incoming, &partition,
										  &next_offset);
	if (status != LOG_OK)
		return status;

	buffer = merge->by_partition[partition];
	appendBinaryStringInfoNT(&buffer->records, merge->incoming.data, merge->incoming.len);
	buffer->decoded = false; /* the records may have moved */
	buffer->fetched = next_offset;
	if (merge->buffered)
	{
		*merge->buffered += merge->incoming.len;
		foreach_record (record, &merge->incoming)
			buffer->last_lsn = record_position(record).lsn;
	}
	if (is_far_ahead(merge, buffer))
		buffer_hold(buffer, true);
	return LOG_OK;
}

static LogStatus
decode_head(Merge *merge, PartitionBuffer *buffer, Waiter *waiter)
{
	LogStatus status = buffer_load_schemas(buffer, buffer_head(buffer), waiter);

	if (status != LOG_OK)
		return status;
	merge->current = buffer;
	buffer_decode_head(buffer);
	merge->current = NULL;
	return LOG_OK;
}

/* Another producer's records are timed as they are sent. The halves of its key change tie. */
static bool
goes_before(const PartitionBuffer *a, const PartitionBuffer *b)
{
	int by_position = position_cmp(a->order.position, b->order.position);

	if ((a->order.position.epoch == 0 || b->order.position.epoch == 0) &&
		buffer_head(a)->timestamp != buffer_head(b)->timestamp)
		return buffer_head(a)->timestamp < buffer_head(b)->timestamp;
	return by_position != 0 ? by_position < 0 : a->event.op == 'd';
}

/* A stream table shows all that Debezium has sent. */
static bool
is_repeat(const Merge *merge, const PartitionBuffer *buffer)
{
	return merge->may_be_disordered &&
		   (buffer->order.position.epoch != 0 || !merge->consumer->stream_table) &&
		   buffer_has_repeat(buffer, merge->wait_limits.truncated, merge->is_amid_run);
}

/* What the partitions have at hand. */
typedef struct MergeSurvey
{
	PartitionBuffer *earliest;
	bool some_empty;
	bool some_behind; /* an empty one is known to have more */
} MergeSurvey;

/* One that was sent again is timed after records that follow it. Taking those would undo a
 * rereading. */
static void
put_truncates_first(const Merge *merge, MergeSurvey *survey)
{
	ListCell *cell;

	foreach (cell, merge->buffers)
	{
		PartitionBuffer *buffer = lfirst(cell);

		if (!buffer_is_empty(buffer) && buffer->event.op == 't' &&
			order_survives(survey->earliest->order, buffer->order))
			survey->earliest = buffer;
	}
}

static LogStatus
survey_buffers(Merge *merge, Waiter *waiter, MergeSurvey *survey)
{
	bool has_truncate = false;
	ListCell *cell;

	*survey = (MergeSurvey){0};
	foreach (cell, merge->buffers)
	{
		PartitionBuffer *buffer = lfirst(cell);
		LogStatus status;

		if (buffer_is_empty(buffer))
		{
			buffer_hold(buffer, false);
			survey->some_empty = true;
			survey->some_behind |= buffer->fetched < buffer->end;
		}
		else if (!buffer->decoded && (status = decode_head(merge, buffer, waiter)) != LOG_OK)
			return status;
		else if (survey->earliest == NULL || goes_before(buffer, survey->earliest))
			survey->earliest = buffer;
		if (!buffer_is_empty(buffer) && buffer->event.op == 't')
			has_truncate = true;
	}
	if (has_truncate)
		put_truncates_first(merge, survey);
	return LOG_OK;
}

/* Spares most of Debezium's truncates a rereading, and unique constraints a false alarm. */
static bool
must_settle(const Merge *merge, const PartitionBuffer *buffer)
{
	return merge->has_partition_lag && buffer_head(buffer)->offset >= buffer->settled_end &&
		   buffer->event.op != 0 && buffer->order.position.epoch == 0;
}

static LogStatus
settle(Merge *merge, Waiter *waiter)
{
	merge->describing = monotonic_now() >= merge->settle_at;
	if (merge->describing)
		return LOG_OK;
	waiter_wake_at(waiter, merge->settle_at);
	return LOG_PENDING;
}

/* Takes a truncate, once the buffers that have overtaken it have gone back. */
static LogStatus
plan_truncate(Merge *merge, PartitionBuffer *truncating, Waiter *waiter)
{
	RecordOrder truncate = truncating->order;
	ListCell *cell;

	if (order_is_debeziums(truncate) && merge->may_be_disordered &&
		!merge->consumer->stream_table &&
		!order_is_truncated(truncate, merge->wait_limits.truncated))
	{
		foreach (cell, merge->buffers)
		{
			PartitionBuffer *buffer = lfirst(cell);

			if (buffer == truncating || !order_survives(buffer->latest, truncate))
				continue;
			if (merge->taken_bytes == 0)
			{
				reread_begin(buffer, truncate);
				merge->lone_half = NULL;
				merge->searching = buffer;
				return LOG_OK;
			}

			/* What was taken must be committed first. */
			waiter_wake_in(waiter, 0);
			return LOG_PENDING;
		}
	}
	merge->run = run_of_head(truncating);
	return LOG_OK;
}

static LogStatus
go_on_searching(Merge *merge, Waiter *waiter)
{
	LogStatus status = reread_search(merge->searching, waiter);

	if (status != LOG_OK)
		return status;
	if (buffer_is_searching(merge->searching))
		return fetch(merge, waiter);
	merge->searching = NULL;
	return LOG_OK;
}

static LogStatus
plan_key_change(Merge *merge, PartitionBuffer *buffer, Waiter *waiter)
{
	KeyRun run;
	LogStatus status = key_change_plan(merge->buffers, buffer, &merge->wait_limits, waiter, &run);

	if (status != LOG_OK)
		return status;
	if (run.buffer == NULL)
	{
		if (merge->lone_half == NULL)
			merge->report_half_at = monotonic_after(QUIET_WAIT_MS);
		merge->lone_half = buffer;
		return fetch(merge, waiter);
	}

	if (run.count == 1 && run.then == NULL && run.buffer->event.op == 't')
		return plan_truncate(merge, run.buffer, waiter);

	/* A half that goes alone may yet have the other behind it, if its buffer is not read out. */
	if (run.then == NULL && buffer_head(run.buffer)->offset >= run.buffer->seen_end)
		merge->describing = true;
	else
		merge->run = run;
	return LOG_OK;
}

/* One step towards a run of records to take. */
static LogStatus
seek_run(Merge *merge, Waiter *waiter, bool *idle)
{
	MergeSurvey survey;
	LogStatus status = merge->describing ? describe(merge, waiter) : LOG_OK;
	PartitionBuffer *buffer;

	if (status == LOG_OK && merge->searching)
		return go_on_searching(merge, waiter);
	if (status != LOG_OK || (status = survey_buffers(merge, waiter, &survey)) != LOG_OK)
		return status;

	buffer = survey.earliest;
	if (merge->buffered && !survey.some_behind &&
		(buffer == NULL || buffer->order.position.lsn > merge->horizon))
	{
		*idle = true;
		return LOG_PENDING;
	}
	if (buffer == NULL || survey.some_behind)
	{
		*idle = !survey.some_behind;
		return fetch(merge, waiter);
	}
	if (survey.some_empty && buffer_head(buffer)->offset >= buffer->seen_end)
		merge->describing = true;
	else if (survey.some_empty && must_settle(merge, buffer))
		return settle(merge, waiter);
	else if (buffer->event.op == 't')
		return plan_truncate(merge, buffer, waiter);
	else if (buffer_has_half(buffer))
		return plan_key_change(merge, buffer, waiter);
	else
		merge->run = run_of_head(buffer);
	return LOG_OK;
}

/* Makes the run's next record the current one. */
static LogStatus
step_in_run(Merge *merge, Waiter *waiter)
{
	PartitionBuffer *buffer = merge->run.buffer;
	LogStatus status = buffer->decoded ? LOG_OK : decode_head(merge, buffer, waiter);

	if (status == LOG_OK)
		merge->current = buffer;
	merge->lone_half = NULL;
	return status;
}

static MergeStatus
pause_merge(const Merge *merge, Waiter *waiter, bool idle)
{
	Instant now = monotonic_now();

	if (idle)
	{
		waiter_wake_at(waiter, merge->describe_at);
		return MERGE_IDLE;
	}
	waiter_wake_at(waiter, TimestampTzPlusMilliseconds(now, DESCRIBE_INTERVAL_MS));
	if (merge->lone_half == NULL)
		return MERGE_PENDING;
	if (now >= merge->report_half_at)
		return MERGE_HALF;
	waiter_wake_at(waiter, merge->report_half_at);
	return MERGE_PENDING;
}

MergeStatus
merge_peek(Merge *merge, const RecordOrder *truncated, Waiter *waiter, const Event **event,
		   RecordOrder *order)
{
	merge->wait_limits.truncated = *truncated;
	while (merge->current == NULL)
	{
		bool idle = false;
		LogStatus status =
			merge->run.buffer ? step_in_run(merge, waiter) : seek_run(merge, waiter, &idle);

		CHECK_FOR_INTERRUPTS();
		if (status == LOG_PENDING)
			return pause_merge(merge, waiter, idle);
		if (status != LOG_OK)
			return status == LOG_REFUSED ? MERGE_REFUSED : MERGE_UNAVAILABLE;
	}
	*event = merge->run.is_void || is_repeat(merge, merge->current) ? NULL : &merge->current->event;
	*order = merge->current->order;
	return MERGE_EVENT;
}

/* The second half of a change shares the LSN of Debezium's first, and may yet come. */
static Taking
taking_of(const Merge *merge, const PartitionBuffer *buffer)
{
	if (is_repeat(merge, buffer))
		return TAKEN_AS_REPEAT;
	if (merge->run.then == NULL && order_is_debeziums(buffer->order) &&
		is_first_half(buffer_head(buffer)))
		return TAKEN_FOR_NOW;
	return merge->run.is_void ? TAKEN_FOR_NOW : TAKEN_AS_NEWS;
}

void
merge_advance(Merge *merge)
{
	PartitionBuffer *buffer = merge->current;
	KeyRun *run = &merge->run;

	merge->taken_bytes += buffer_head(buffer)->size;
	buffer_take(buffer, taking_of(merge, buffer));
	merge->current = NULL;
	merge->is_amid_run = --run->count > 0 || run->then != NULL;
	if (run->count == 0)
		*run = run_of_head(run->then);
}

bool
merge_is_amid_key_change(const Merge *merge)
{
	return merge->is_amid_run;
}

const Record *
merge_current(const Merge *merge)
{
	return merge->current ? buffer_head(merge->current) : NULL;
}

const Record *
merge_lone_half(const Merge *merge)
{
	return buffer_head(merge->lone_half);
}

const char *
merge_error(const Merge *merge)
{
	return merge->reader->error;
}

int
merge_partitions(const Merge *merge)
{
	return list_length(merge->buffers);
}

bool
merge_is_full(const Merge *merge, bool amid_transaction)
{
	return merge->taken_bytes >= (amid_transaction ? WHOLE_TRANSACTION_BYTES : TRANSACTION_BYTES);
}

void
merge_store(const Merge *merge)
{
	CursorName name = consumer_cursors(merge->consumer);
	ListCell *cell;

	foreach (cell, merge->buffers)
	{
		const PartitionBuffer *buffer = lfirst(cell);
		Cursor cursor = buffer_cursor(buffer);

		if (cursor.next_offset == buffer->committed.next_offset)
			continue;
		cursor.moved_at = GetCurrentTimestamp();
		cursor_adopt(&name, buffer->partition, cursor);
	}
}

/* Gives back what a large record or a backlog took. */
static void
shrink(Batch *batch)
{
	if (batch->maxlen > 4 * BATCH_BYTES && batch->len < batch->maxlen / 1024)
	{
		batch->maxlen = Max(batch->len + 1, BATCH_BYTES);
		batch->data = repalloc(batch->data, batch->maxlen);
	}
}

void
merge_commit(Merge *merge)
{
	bool idle = merge->taken_bytes == 0;
	ListCell *cell;

	foreach (cell, merge->buffers)
	{
		PartitionBuffer *buffer = lfirst(cell);

		buffer->committed = buffer_cursor(buffer);
		buffer_drop_taken(buffer);
		if (idle)
			shrink(&buffer->records);
	}
	if (idle)
	{
		resetStringInfo(&merge->incoming);
		shrink(&merge->incoming);
	}
	merge_rewind(merge);
	if (monotonic_now() >= merge->describe_at)
		merge->describing = true;
}

void
merge_rewind(Merge *merge)
{
	ListCell *cell;

	foreach (cell, merge->buffers)
		buffer_rewind(lfirst(cell));
	merge->run = (KeyRun){0};
	merge->is_amid_run = false;
	merge->current = NULL;
	merge->taken_bytes = 0;
	decoder_trim(merge->decoder);
}

void
merge_join(Merge *merge, int merges, int64 *buffered)
{
	merge->merges = merges;
	merge->buffered = buffered;
}

int64
merge_buffered_bytes(const Merge *merge)
{
	int64 bytes = 0;
	ListCell *cell;

	foreach (cell, merge->buffers)
		bytes += ((PartitionBuffer *) lfirst(cell))->records.len;
	return bytes;
}

void
merge_begin_look(Merge *merge)
{
	ListCell *cell;

	merge->describing = true;
	foreach (cell, merge->buffers)
		buffer_hold(lfirst(cell), is_far_ahead(merge, lfirst(cell)));
}

static bool
is_any_behind(const Merge *merge)
{
	ListCell *cell;

	foreach (cell, merge->buffers)
	{
		const PartitionBuffer *buffer = lfirst(cell);

		if (!buffer->held && buffer->fetched < buffer->end)
			return true;
	}
	return false;
}

/* The schemas too, since a transaction cannot be left unfinished to wait for one. */
MergeStatus
merge_look(Merge *merge, Waiter *waiter)
{
	LogStatus status = merge->describing ? describe(merge, waiter) : LOG_OK;
	ListCell *cell;

	while (status == LOG_OK && is_any_behind(merge))
	{
		CHECK_FOR_INTERRUPTS();
		status = fetch(merge, waiter);
	}
	foreach (cell, merge->buffers)
	{
		PartitionBuffer *buffer = lfirst(cell);

		foreach_record (record, &buffer->records)
			status = status == LOG_OK ? buffer_load_schemas(buffer, record, waiter) : status;
	}
	if (status == LOG_OK || status == LOG_PENDING)
		return status == LOG_OK ? MERGE_IDLE : MERGE_PENDING;
	return status == LOG_REFUSED ? MERGE_REFUSED : MERGE_UNAVAILABLE;
}

MergeReach
merge_reach(const Merge *merge)
{
	MergeReach reach = {NO_LSN, 0, NO_LSN};
	ListCell *cell;

	foreach (cell, merge->buffers)
	{
		const PartitionBuffer *buffer = lfirst(cell);

		if (buffer_is_empty(buffer))
			continue;
		reach.first = Min(reach.first, record_position(buffer_head(buffer)).lsn);
		reach.last = Max(reach.last, buffer->last_lsn);
		if (buffer->fetched < buffer->end)
			reach.cut_short = Min(reach.cut_short, buffer->last_lsn);
	}
	return reach;
}

void
merge_set_horizon(Merge *merge, XLogRecPtr horizon)
{
	ListCell *cell;

	merge->horizon = horizon;
	merge->describing = false;
	foreach (cell, merge->buffers)
		((PartitionBuffer *) lfirst(cell))->seen_end = PG_INT64_MAX;
}
