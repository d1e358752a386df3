/*
 * partition_buffer.c
 *		The records of one partition that a consumer has read and not yet committed.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/names.h"
#include "catalog/sql.h"
#include "consume/partition_buffer.h"

/* Holds a usual event without a call of malloc(). */
#define EVENT_CONTEXT_BYTES (16 * 1024)

typedef struct Glance
{
	Decoder *decoder;
	const Record *record;
	RecordOrder order;
} Glance;

PartitionBuffer *
buffer_create(LogReader *reader, Decoder *decoder, int32 partition, Cursor cursor)
{
	PartitionBuffer *buffer = palloc0(sizeof(PartitionBuffer));

	buffer->reader = reader;
	buffer->decoder = decoder;
	buffer->partition = partition;
	initStringInfo(&buffer->records);
	buffer->committed = cursor;
	buffer->event_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc event", EVENT_CONTEXT_BYTES,
							  EVENT_CONTEXT_BYTES, ALLOCSET_DEFAULT_MAXSIZE);
	buffer_rewind(buffer);
	buffer_seek(buffer, cursor.next_offset);
	return buffer;
}

static int64
buffer_offset(const PartitionBuffer *buffer)
{
	if (buffer->search.window != 0)
		return buffer->search.ref;
	return buffer_is_empty(buffer) ? buffer->fetched : buffer_head(buffer)->offset;
}

/* Compaction may have removed an original and kept its repeat. */
static Position
unbroken_from(const PartitionBuffer *buffer)
{
	return buffer_offset(buffer) == buffer->expected ? buffer->unbroken_from : (Position){0};
}

bool
buffer_is_at_gap(const PartitionBuffer *buffer)
{
	return buffer_offset(buffer) > 0 && position_is_zero(unbroken_from(buffer));
}

Cursor
buffer_cursor(const PartitionBuffer *buffer)
{
	return (Cursor){.next_offset = buffer_offset(buffer),
					.position = buffer->latest.position,
					.source_time = buffer->latest.source_time,
					.source_hash = buffer->latest.source_hash,
					.unbroken_from = unbroken_from(buffer),
					.repeating = buffer->repeating};
}

void
buffer_hold(PartitionBuffer *buffer, bool held)
{
	if (buffer->held != held)
		buffer->reader->methods->seek(buffer->reader, buffer->partition,
									  held ? -1 : buffer->fetched);
	buffer->held = held;
}

void
buffer_seek(PartitionBuffer *buffer, int64 offset)
{
	resetStringInfo(&buffer->records);
	buffer->read_pos = 0;
	buffer->fetched = offset;
	buffer->held = buffer->decoded = false;
	buffer->reader->methods->seek(buffer->reader, buffer->partition, offset);
}

LogStatus
buffer_load_schemas(PartitionBuffer *buffer, const Record *record, Waiter *waiter)
{
	int32 id;

	while (decoder_lacks_schema(buffer->decoder, record, &id))
	{
		char *text = NULL;
		LogStatus status = buffer->reader->methods->schema(buffer->reader, waiter, id, &text);

		if (status != LOG_OK && status != LOG_REFUSED)
			return status;
		decoder_add_schema(buffer->decoder, id, status == LOG_OK ? text : NULL);
	}
	return LOG_OK;
}

void
buffer_decode_head(PartitionBuffer *buffer)
{
	MemoryContext caller;

	MemoryContextReset(buffer->event_context);
	caller = MemoryContextSwitchTo(buffer->event_context);
	if (unlikely(buffer->skipped) &&
		has_name(buffer->skipped, record_label(buffer->partition, buffer_head(buffer)->offset)))
	{
		buffer->event = (Event){.record = buffer_head(buffer), .is_blank = true};
		buffer->order = (RecordOrder){0};
	}
	else
	{
		decode_event(buffer->decoder, buffer_head(buffer), &buffer->event);
		buffer->order = event_order(&buffer->event);
	}
	MemoryContextSwitchTo(caller);
	buffer->decoded = true;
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
buffer_order_of(PartitionBuffer *buffer, const Record *record)
{
	Glance glance = {buffer->decoder, record, {.position = record_position(record)}};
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
buffer_has_half(const PartitionBuffer *buffer)
{
	const Record *record = buffer_head(buffer);

	return record->headers_len > 0 && order_is_known(buffer->order) &&
		   (is_first_half(record) || is_second_half(record));
}

static bool
debezium_sent_before(const PartitionBuffer *buffer, bool is_amid_key_change)
{
	/* A record without a key need not go to the same partition twice. */
	if (buffer->event.op == 'r' || buffer_head(buffer)->key_len < 0 ||
		!order_is_debeziums(buffer->latest))
		return false;

	/* Rows that COPY wrote together share an LSN too, but can be applied twice. */
	if (order_shares_lsn(buffer->order, buffer->latest))
		return !is_amid_key_change && buffer_has_half(buffer);

	/* Without a previous commit, LSNs say nothing of the order of transactions. */
	return buffer->latest.position.lsn != 0 && order_precedes(buffer->order, buffer->latest);
}

/*
 * A writer that delivers at least once goes back after a crash. Applied again, its
 * key changes would move other TOAST values than the first time, or none.
 */
bool
buffer_has_repeat(const PartitionBuffer *buffer, RecordOrder truncated, bool is_amid_key_change)
{
	Position position = buffer->order.position;
	Position latest = buffer->latest.position;
	Position from = unbroken_from(buffer);

	if (buffer->event.op == 't' && order_is_debeziums(buffer->order))
		return order_is_truncated(buffer->order, truncated);
	if (position_is_zero(from))
		return false;
	if (!order_is_known(buffer->order))
		return buffer->repeating && buffer_head(buffer)->value_len < 0;
	if (position_cmp(position, from) < 0)
		return false;
	if (position.epoch == 0)
		return debezium_sent_before(buffer, is_amid_key_change);
	return position.epoch == latest.epoch && position_cmp(position, latest) <= 0;
}

/* Once an earlier record is applied, all that follow it must be applied again. */
void
buffer_take(PartitionBuffer *buffer, Taking taking)
{
	const Record *record = buffer_head(buffer);
	RecordOrder order = buffer->order;

	buffer->unbroken_from = unbroken_from(buffer);
	if (taking == TAKEN_AS_NEWS && order_is_known(order))
	{
		if (position_is_zero(buffer->unbroken_from) ||
			order.source_hash != buffer->latest.source_hash ||
			position_cmp(order.position, buffer->latest.position) < 0)
			buffer->unbroken_from = order.position;
		buffer->latest = order;
	}
	buffer->repeating = taking == TAKEN_AS_REPEAT && buffer->event.op == 'd';
	buffer->expected = record->offset + 1;
	buffer->read_pos += (int) record->size;
	buffer->decoded = false;
}

void
buffer_drop_taken(PartitionBuffer *buffer)
{
	Batch *records = &buffer->records;

	records->len -= buffer->read_pos;
	memmove(records->data, records->data + buffer->read_pos, records->len);
	buffer->read_pos = 0;
	buffer->decoded = false;
}

void
buffer_rewind(PartitionBuffer *buffer)
{
	buffer->read_pos = 0;
	buffer->latest = (RecordOrder){buffer->committed.position, buffer->committed.source_time,
								   buffer->committed.source_hash};
	buffer->expected = buffer->committed.next_offset;
	buffer->unbroken_from = buffer->committed.unbroken_from;
	buffer->repeating = buffer->committed.repeating;
	buffer->decoded = false;
	MemoryContextReset(buffer->event_context);
}
