/*
 * lane.c
 *		The records of one partition that a consumer has read and not yet committed.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/sql.h"
#include "consume/lane.h"

/* Holds a usual event without a call of malloc(). */
#define EVENT_CONTEXT_BYTES (16 * 1024)

typedef struct Glance
{
	Decoder *decoder;
	const Record *record;
	RecordOrder order;
} Glance;

Lane *
lane_create(LogReader *reader, Decoder *decoder, int32 partition, Cursor cursor)
{
	Lane *lane = palloc0(sizeof(Lane));

	lane->reader = reader;
	lane->decoder = decoder;
	lane->partition = partition;
	initStringInfo(&lane->records);
	lane->committed = cursor;
	lane->event_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc event", EVENT_CONTEXT_BYTES,
							  EVENT_CONTEXT_BYTES, ALLOCSET_DEFAULT_MAXSIZE);
	lane_rewind(lane);
	lane_seek(lane, cursor.next_offset);
	return lane;
}

static int64
lane_offset(const Lane *lane)
{
	if (lane->search.window != 0)
		return lane->search.origin;
	return lane_is_empty(lane) ? lane->fetched : lane_head(lane)->offset;
}

/* Compaction may have removed an original and kept its repeat. */
static Position
unbroken_from(const Lane *lane)
{
	return lane_offset(lane) == lane->expected ? lane->unbroken_from : (Position){0};
}

bool
lane_is_at_gap(const Lane *lane)
{
	return lane_offset(lane) > 0 && position_is_zero(unbroken_from(lane));
}

Cursor
lane_cursor(const Lane *lane)
{
	return (Cursor){.next_offset = lane_offset(lane),
					.position = lane->latest.position,
					.source_time = lane->latest.source_time,
					.source_hash = lane->latest.source_hash,
					.unbroken_from = unbroken_from(lane),
					.repeating = lane->repeating};
}

void
lane_hold(Lane *lane, bool held)
{
	if (lane->held != held)
		lane->reader->methods->seek(lane->reader, lane->partition, held ? -1 : lane->fetched);
	lane->held = held;
}

void
lane_seek(Lane *lane, int64 offset)
{
	resetStringInfo(&lane->records);
	lane->place = 0;
	lane->fetched = offset;
	lane->held = lane->decoded = false;
	lane->reader->methods->seek(lane->reader, lane->partition, offset);
}

LogStatus
lane_load_schemas(Lane *lane, const Record *record, Waiter *waiter)
{
	int32 id;

	while (decoder_lacks_schema(lane->decoder, record, &id))
	{
		char *text = NULL;
		LogStatus status = lane->reader->methods->schema(lane->reader, waiter, id, &text);

		if (status != LOG_OK && status != LOG_REFUSED)
			return status;
		decoder_add_schema(lane->decoder, id, status == LOG_OK ? text : NULL);
	}
	return LOG_OK;
}

void
lane_decode_head(Lane *lane)
{
	MemoryContext caller;

	MemoryContextReset(lane->event_context);
	caller = MemoryContextSwitchTo(lane->event_context);
	decode_event(lane->decoder, lane_head(lane), &lane->event);
	lane->order = event_order(&lane->event);
	MemoryContextSwitchTo(caller);
	lane->decoded = true;
}

static void
read_order(void *argument)
{
	Glance *glance = argument;
	Event event;

	decode_event(glance->decoder, glance->record, &event);
	glance->order = event_order(&event);
}

/* A record that cannot be decoded has no order. It stops the consumer when its own turn comes. */
RecordOrder
lane_order_of(Lane *lane, const Record *record)
{
	Glance glance = {lane->decoder, record, {.position = record_position(record)}};
	MemoryContext scratch;
	MemoryContext caller;
	ErrorData *error;

	if (glance.order.position.epoch != 0 || record->value_len < 0)
		return glance.order;

	scratch = AllocSetContextCreate(CurrentMemoryContext, "cdc glance", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	error = transaction_try(read_order, &glance);
	MemoryContextSwitchTo(caller);
	if (error && ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES)
		ReThrowError(error);
	MemoryContextDelete(scratch);
	return glance.order;
}

bool
lane_has_half(const Lane *lane)
{
	const Record *record = lane_head(lane);

	return record->headers_len > 0 && order_is_known(lane->order) &&
		   (is_first_half(record) || is_second_half(record));
}

static bool
debezium_sent_before(const Lane *lane, bool is_amid_key_change)
{
	/* A record without a key need not go to the same partition twice. */
	if (lane->event.op == 'r' || lane_head(lane)->key_len < 0 || !order_is_debeziums(lane->latest))
		return false;

	/* Rows that COPY wrote together share an LSN too, but can be applied twice. */
	if (order_shares_lsn(lane->order, lane->latest))
		return !is_amid_key_change && lane_has_half(lane);

	/* Without a previous commit, LSNs say nothing of the order of transactions. */
	return lane->latest.position.lsn != 0 && order_precedes(lane->order, lane->latest);
}

/*
 * A writer that delivers at least once goes back after a crash. Applied again, its
 * key changes would move other TOAST values than the first time, or none.
 */
bool
lane_has_repeat(const Lane *lane, RecordOrder truncated, bool is_amid_key_change)
{
	Position position = lane->order.position;
	Position latest = lane->latest.position;
	Position from = unbroken_from(lane);

	if (lane->event.op == 't' && order_is_debeziums(lane->order))
		return order_is_truncated(lane->order, truncated);
	if (position_is_zero(from))
		return false;
	if (!order_is_known(lane->order))
		return lane->repeating && lane_head(lane)->value_len < 0;
	if (position_cmp(position, from) < 0)
		return false;
	if (position.epoch == 0)
		return debezium_sent_before(lane, is_amid_key_change);
	return position.epoch == latest.epoch && position_cmp(position, latest) <= 0;
}

/* Once an earlier record is applied, all that follow it must be applied again. */
void
lane_take(Lane *lane, Taking taking)
{
	const Record *record = lane_head(lane);
	RecordOrder order = lane->order;

	lane->unbroken_from = unbroken_from(lane);
	if (taking == TAKEN_AS_NEWS && order_is_known(order))
	{
		if (position_is_zero(lane->unbroken_from) ||
			order.source_hash != lane->latest.source_hash ||
			position_cmp(order.position, lane->latest.position) < 0)
			lane->unbroken_from = order.position;
		lane->latest = order;
	}
	lane->repeating = taking == TAKEN_AS_REPEAT && lane->event.op == 'd';
	lane->expected = record->offset + 1;
	lane->place += (int) record->size;
	lane->decoded = false;
}

void
lane_drop_taken(Lane *lane)
{
	Batch *records = &lane->records;

	records->len -= lane->place;
	memmove(records->data, records->data + lane->place, records->len);
	lane->place = 0;
	lane->decoded = false;
}

void
lane_rewind(Lane *lane)
{
	lane->place = 0;
	lane->latest = (RecordOrder){lane->committed.position, lane->committed.source_time,
								 lane->committed.source_hash};
	lane->expected = lane->committed.next_offset;
	lane->unbroken_from = lane->committed.unbroken_from;
	lane->repeating = lane->committed.repeating;
	lane->decoded = false;
	MemoryContextReset(lane->event_context);
}
