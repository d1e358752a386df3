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
 * records in step. Where order matters, the descriptions are also a while apart.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "apply/merge.h"
#include "format/encoder.h"

/* What all partitions may read ahead together, and what one transaction may take. */
#define READ_AHEAD_BYTES (32 * 1024 * 1024)
#define TRANSACTION_BYTES (16 * 1024 * 1024)

/* How often a topic is asked whether it has more partitions. */
#define DESCRIBE_INTERVAL_MS 5000

/* How far a Kafka producer's partitions may lag behind each other. */
#define SETTLE_MS 1000

/* Holds a usual event without a call of malloc(). */
#define EVENT_CONTEXT_BYTES (16 * 1024)

typedef struct Lane
{
	int32 partition;
	Batch records;		/* those not yet committed */
	int place;			/* of the next to take */
	int64 fetched;		/* the offset after them */
	bool held;			/* it is far ahead, so the reader passes it over */
	int64 seen_end;		/* by the description before the last */
	int64 end;			/* by the last */
	int64 settling_end; /* by one that is not yet SETTLE_MS older than the last */
	int64 settled_end;	/* by one that is */

	Cursor committed;
	Position position; /* of the last record taken */

	bool decoded; /* the next record */
	Event event;
	RecordOrder order;
	MemoryContext event_context;
} Lane;

struct Merge
{
	MemoryContext context;
	const Consumer *consumer;
	LogReader *reader;
	Decoder *decoder;
	bool is_on_kafka;

	List *lanes;
	Lane *by_partition[MAX_PARTITIONS];
	int partitions; /* of the topic */
	bool describing;
	TimestampTz describe_at;
	TimestampTz settle_at;

	Lane *current;
	Batch incoming;
	int64 taken_bytes;
};

Merge *
merge_create(const Consumer *consumer, const Origin *origin, const ConsumeOptions *options)
{
	Merge *merge = palloc0(sizeof(Merge));

	merge->context = CurrentMemoryContext;
	merge->consumer = consumer;
	merge->reader = log_reader_create(origin->gateway, origin->stream, origin->topic);
	merge->decoder = decoder_create(options->format, options->separator);
	merge->is_on_kafka = origin->gateway && origin->gateway->brokers;
	merge->describing = true;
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
add_lane(Merge *merge, int32 partition, LogExtent extent)
{
	Cursor cursor = consumer_cursor(merge->consumer, partition, extent.first_offset);
	MemoryContext caller;
	Lane *lane;

	if (cursor.next_offset > extent.next_offset)
		return refuse(
			merge,
			"partition %d ends at offset %lld, but was read up to %lld: the topic was replaced; see cdc.consumer_reset()",
			partition, (long long) extent.next_offset, (long long) cursor.next_offset);

	caller = MemoryContextSwitchTo(merge->context);
	lane = palloc0(sizeof(Lane));
	lane->partition = partition;
	initStringInfo(&lane->records);
	lane->fetched = cursor.next_offset;
	lane->committed = cursor;

	/* Has the earliest offset stored, or it would move on with the records that expire. */
	if (cursor.moved_at == 0 && merge->consumer->start == START_EARLIEST)
		lane->committed.next_offset = -1;
	lane->position = cursor.position;
	lane->event_context = AllocSetContextCreate(merge->context, "cdc event", EVENT_CONTEXT_BYTES,
												EVENT_CONTEXT_BYTES, ALLOCSET_DEFAULT_MAXSIZE);
	merge->lanes = lappend(merge->lanes, lane);
	merge->by_partition[partition] = lane;
	MemoryContextSwitchTo(caller);

	merge->reader->methods->seek(merge->reader, partition, lane->fetched);
	return LOG_OK;
}

static void
settle_lanes(Merge *merge)
{
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	if (now < merge->settle_at)
		return;
	foreach (cell, merge->lanes)
	{
		Lane *lane = lfirst(cell);

		lane->settled_end = lane->settling_end;
		lane->settling_end = lane->end;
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
			status = add_lane(merge, i, extents[i]);
		if (merge->by_partition[i])
		{
			merge->by_partition[i]->seen_end = merge->by_partition[i]->end;
			merge->by_partition[i]->end = extents[i].next_offset;
		}
	}
	settle_lanes(merge);
	merge->partitions = Max(merge->partitions, partitions);
	merge->describing = false;
	merge->describe_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DESCRIBE_INTERVAL_MS);
	return status;
}

static bool
lane_is_empty(const Lane *lane)
{
	return lane->place == lane->records.len;
}

static Record *
lane_head(const Lane *lane)
{
	return record_at(&lane->records, lane->place);
}

static void
hold_lane(Merge *merge, Lane *lane, bool held)
{
	if (lane->held != held)
		merge->reader->methods->seek(merge->reader, lane->partition, held ? -1 : lane->fetched);
	lane->held = held;
}

static LogStatus
fetch(Merge *merge, Waiter *waiter)
{
	int share = READ_AHEAD_BYTES / Max(list_length(merge->lanes), 1);
	int32 partition;
	int64 next_offset;
	LogStatus status;
	Lane *lane;

	resetStringInfo(&merge->incoming);
	status = merge->reader->methods->read(merge->reader, waiter, &merge->incoming, &partition,
										  &next_offset);
	if (status != LOG_OK)
		return status;

	lane = merge->by_partition[partition];
	appendBinaryStringInfoNT(&lane->records, merge->incoming.data, merge->incoming.len);
	lane->decoded = false; /* the records may have moved */
	lane->fetched = next_offset;
	if (lane->records.len - lane->place > share)
		hold_lane(merge, lane, true);
	return LOG_OK;
}

/* Debezium's "sequence" is the JSON text of the previous commit's LSN and the change's own. */
static Position
debezium_position(const Event *event)
{
	const Value *sequence = value_member(event->source, SPAN("sequence"));
	const Value *pair =
		value_is(sequence, VALUE_STRING) ? json_read(value_text(sequence), true) : NULL;
	int64 previous_commit = 0;
	int64 lsn;

	if (!value_to_int64(value_member(event->source, SPAN("lsn")), &lsn))
		return (Position){0};
	if (pair && !value_to_int64(pair->first, &previous_commit))
		previous_commit = 0;
	return (Position){0, previous_commit, lsn};
}

static LogStatus
decode_head(Merge *merge, Lane *lane, Waiter *waiter)
{
	const Record *record = lane_head(lane);
	MemoryContext caller;
	int32 id;

	while (decoder_lacks_schema(merge->decoder, record, &id))
	{
		char *text = NULL;
		LogStatus status = merge->reader->methods->schema(merge->reader, waiter, id, &text);

		if (status != LOG_OK && status != LOG_REFUSED)
			return status;
		decoder_add_schema(merge->decoder, id, status == LOG_OK ? text : NULL);
	}

	merge->current = lane;
	MemoryContextReset(lane->event_context);
	caller = MemoryContextSwitchTo(lane->event_context);
	decode_event(merge->decoder, record, &lane->event);
	lane->order = (RecordOrder){record_position(record), record->timestamp};
	if (lane->order.position.epoch == 0)
		lane->order.position = debezium_position(&lane->event);
	MemoryContextSwitchTo(caller);
	lane->decoded = true;
	merge->current = NULL;
	return LOG_OK;
}

/* Another producer's records are timed as they are sent. The halves of its key change tie. */
static bool
goes_before(const Lane *a, const Lane *b)
{
	int by_position = position_cmp(a->order.position, b->order.position);

	if ((a->order.position.epoch == 0 || b->order.position.epoch == 0) &&
		a->order.timestamp != b->order.timestamp)
		return a->order.timestamp < b->order.timestamp;
	return by_position != 0 ? by_position < 0 : a->event.op == 'd';
}

/* A changelog that delivers at least once sends a record again with the same position. */
static bool
is_repeat(const Merge *merge, const Lane *lane)
{
	Position position = lane->order.position;

	return merge->is_on_kafka && position.epoch != 0 && position.epoch == lane->position.epoch &&
		   position_cmp(position, lane->position) <= 0;
}

/* What the partitions have at hand. */
typedef struct Survey
{
	Lane *earliest;
	bool some_empty;
	bool some_behind; /* an empty one is known to have more */
} Survey;

static LogStatus
survey_lanes(Merge *merge, Waiter *waiter, Survey *survey)
{
	ListCell *cell;

	*survey = (Survey){0};
	foreach (cell, merge->lanes)
	{
		Lane *lane = lfirst(cell);
		LogStatus status;

		if (lane_is_empty(lane))
		{
			hold_lane(merge, lane, false);
			survey->some_empty = true;
			survey->some_behind |= lane->fetched < lane->end;
		}
		else if (!lane->decoded && (status = decode_head(merge, lane, waiter)) != LOG_OK)
			return status;
		else if (survey->earliest == NULL || goes_before(lane, survey->earliest))
			survey->earliest = lane;
	}
	return LOG_OK;
}

/* Any of Debezium's events may follow a truncate, which it sends to one partition only. */
static bool
must_settle(const Merge *merge, const Lane *lane)
{
	const Record *record = lane_head(lane);

	if (!merge->is_on_kafka || record->offset < lane->settled_end)
		return false;
	return (lane->event.op != 0 && lane->order.position.epoch == 0) ||
		   record_header(record, SPAN(NEW_KEY_HEADER)).data ||
		   record_header(record, SPAN(OLD_KEY_HEADER)).data;
}

/* One step towards an event, which becomes the current one. */
static LogStatus
seek_event(Merge *merge, Waiter *waiter, bool *idle)
{
	Survey survey;
	LogStatus status = merge->describing ? describe(merge, waiter) : LOG_OK;
	Lane *lane;

	if (status != LOG_OK || (status = survey_lanes(merge, waiter, &survey)) != LOG_OK)
		return status;

	lane = survey.earliest;
	if (lane == NULL || survey.some_behind)
	{
		*idle = !survey.some_behind;
		return fetch(merge, waiter);
	}
	if (survey.some_empty && lane_head(lane)->offset >= lane->seen_end)
		merge->describing = true;
	else if (!survey.some_empty || !must_settle(merge, lane))
		merge->current = lane;
	else if (GetCurrentTimestamp() >= merge->settle_at)
		merge->describing = true;
	else
	{
		waiter_wake_at(waiter, merge->settle_at);
		return LOG_PENDING;
	}
	return LOG_OK;
}

MergeStatus
merge_peek(Merge *merge, Waiter *waiter, const Event **event, RecordOrder *order)
{
	while (merge->current == NULL)
	{
		bool idle = false;
		LogStatus status = seek_event(merge, waiter, &idle);

		CHECK_FOR_INTERRUPTS();
		if (status == LOG_PENDING)
		{
			waiter_wake_at(waiter, idle ? merge->describe_at :
										  TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
																	  DESCRIBE_INTERVAL_MS));
			return idle ? MERGE_IDLE : MERGE_PENDING;
		}
		if (status != LOG_OK)
			return status == LOG_REFUSED ? MERGE_REFUSED : MERGE_UNAVAILABLE;
	}
	*event = is_repeat(merge, merge->current) ? NULL : &merge->current->event;
	*order = merge->current->order;
	return MERGE_EVENT;
}

void
merge_advance(Merge *merge)
{
	Lane *lane = merge->current;
	int size = (int) lane_head(lane)->size;

	if (merge->is_on_kafka && lane->order.position.epoch != 0 && !is_repeat(merge, lane))
		lane->position = lane->order.position;
	lane->place += size;
	lane->decoded = false;
	merge->taken_bytes += size;
	merge->current = NULL;
}

const Record *
merge_current(const Merge *merge)
{
	return merge->current ? lane_head(merge->current) : NULL;
}

const char *
merge_error(const Merge *merge)
{
	return merge->reader->error;
}

int
merge_partitions(const Merge *merge)
{
	return list_length(merge->lanes);
}

bool
merge_is_full(const Merge *merge)
{
	return merge->taken_bytes >= TRANSACTION_BYTES;
}

static int64
lane_offset(const Lane *lane)
{
	return lane_is_empty(lane) ? lane->fetched : lane_head(lane)->offset;
}

void
merge_store(const Merge *merge)
{
	CursorName name = consumer_cursors(merge->consumer);
	ListCell *cell;

	foreach (cell, merge->lanes)
	{
		const Lane *lane = lfirst(cell);

		if (lane_offset(lane) != lane->committed.next_offset)
			cursor_set(&name, lane->partition, lane_offset(lane), lane->position);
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

	foreach (cell, merge->lanes)
	{
		Lane *lane = lfirst(cell);
		Batch *records = &lane->records;

		lane->committed = (Cursor){lane_offset(lane), lane->position, 0};
		records->len -= lane->place;
		memmove(records->data, records->data + lane->place, records->len);
		if (idle)
			shrink(records);
	}
	if (idle)
	{
		resetStringInfo(&merge->incoming);
		shrink(&merge->incoming);
	}
	merge_rewind(merge);
	if (GetCurrentTimestamp() >= merge->describe_at)
		merge->describing = true;
}

void
merge_rewind(Merge *merge)
{
	ListCell *cell;

	foreach (cell, merge->lanes)
	{
		Lane *lane = lfirst(cell);

		lane->place = 0;
		lane->position = lane->committed.position;
		lane->decoded = false;
		MemoryContextReset(lane->event_context);
	}
	merge->current = NULL;
	merge->taken_bytes = 0;
	decoder_trim(merge->decoder);
}
