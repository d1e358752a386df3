/*
 * order.c
 *		Where an event stands in the order of its source.
 *
 * Our positions order all events. Debezium's LSNs start again if it is pointed at
 * another server, so they are believed only where the commits' times agree. Several
 * connectors may also share a topic.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "consume/order.h"
#include "encode/encoder.h"

static uint32
hash_member(const Value *source, Span name)
{
	const Value *member = value_member(source, name);
	Span text = value_is(member, VALUE_STRING) ? value_text(member) : SPAN("");

	return hash_bytes((const unsigned char *) text.data, text.len);
}

/* Debezium's "sequence" is the JSON text of the previous commit's LSN and the change's own. */
static RecordOrder
debezium_order(const Event *event)
{
	const Value *source = event->source;
	const Value *sequence = value_member(source, SPAN("sequence"));
	const Value *pair =
		value_is(sequence, VALUE_STRING) ? json_read(value_text(sequence), true) : NULL;
	int64 previous_commit = 0;
	int64 lsn;
	int64 time;
	uint32 hash;

	if (!value_to_int64(value_member(source, SPAN("lsn")), &lsn) ||
		!value_to_int64(value_member(source, SPAN("ts_ms")), &time))
		return (RecordOrder){0};

	/* A snapshot's rows may be ahead of changes that are yet to be sent. */
	if (event->op == 'r' || (pair && !value_to_int64(pair->first, &previous_commit)))
		previous_commit = 0;
	hash = hash_combine(hash_member(source, SPAN("name")), hash_member(source, SPAN("db")));
	return (RecordOrder){{0, previous_commit, lsn}, time, (int32) hash};
}

RecordOrder
event_order(const Event *event)
{
	Position position = record_position(event->record);

	return position.epoch != 0 ? (RecordOrder){.position = position} : debezium_order(event);
}

bool
is_first_half(const Record *record)
{
	return record_header(record, SPAN(NEW_KEY_HEADER)).data != NULL;
}

bool
is_second_half(const Record *record)
{
	return record->value_len >= 0 && record_header(record, SPAN(OLD_KEY_HEADER)).data != NULL;
}

bool
order_precedes(RecordOrder a, RecordOrder b)
{
	return order_is_known(a) && position_cmp(a.position, b.position) < 0 &&
		   (b.position.epoch != 0 ||
			(a.source_hash == b.source_hash && a.source_time <= b.source_time));
}

/* A truncate locks its table, so a change's own LSN tells on which side of it the change is. */
bool
order_is_truncated(RecordOrder order, RecordOrder truncate)
{
	if (!order_is_known(order))
		return false;
	if (order_is_debeziums(order) && order_is_debeziums(truncate))
		return order.position.ordinal <= truncate.position.ordinal &&
			   order.source_time <= truncate.source_time;
	return order.position.epoch != 0 && position_cmp(order.position, truncate.position) <= 0;
}

bool
order_survives(RecordOrder order, RecordOrder truncate)
{
	if (order_is_debeziums(order) && order_is_debeziums(truncate))
		return order.position.ordinal > truncate.position.ordinal &&
			   order.source_time >= truncate.source_time;
	return order_precedes(truncate, order);
}
