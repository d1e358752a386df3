/*
 * order.h
 *		Where an event stands in the order of its source.
 */
#ifndef CDC_ORDER_H
#define CDC_ORDER_H

#include "catalog/consumer.h"
#include "parse/event.h"

extern RecordOrder event_order(const Event *event);

static inline bool
order_is_known(RecordOrder order)
{
	return order.position.epoch != 0 || order.position.ordinal != 0;
}

static inline bool
order_is_debeziums(RecordOrder order)
{
	return order.position.epoch == 0 && order.position.ordinal != 0;
}

/* Of two of Debezium's events: whether one record of WAL gave both. */
static inline bool
order_shares_lsn(RecordOrder a, RecordOrder b)
{
	return order_is_debeziums(a) && order_is_debeziums(b) &&
		   a.position.ordinal == b.position.ordinal && a.source_time == b.source_time &&
		   a.source_hash == b.source_hash;
}

/* A key change is a delete, perhaps with a tombstone, and then a create. */
extern bool is_first_half(const Record *record);
extern bool is_second_half(const Record *record);

/* Whether "a" is known to come first. Of Debezium's events, neither may be. */
extern bool order_precedes(RecordOrder a, RecordOrder b);

/* Whether an event is known to be that truncate or to come before it; and to come after it. */
extern bool order_is_truncated(RecordOrder order, RecordOrder truncate);
extern bool order_survives(RecordOrder order, RecordOrder truncate);

#endif
