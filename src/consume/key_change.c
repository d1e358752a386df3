/*
 * key_change.c
 *		Bringing the two halves of a key change together.
 *
 * The second half may lack the row's TOAST values, and takes them from the row that
 * the first deletes. When both halves are next in their partitions, all earlier
 * records of both keys have been applied, however far any partition lags. So each
 * half waits for that, unless the other is known not to come.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "consume/key_change.h"

/* A first half, and what follows it in its lane. */
typedef struct FirstHalf
{
	RecordOrder order; /* of its last record that has one */
	int count;		   /* of the records up to "next" */
	Record *next;	   /* NULL if that has not been read */
} FirstHalf;

/* Our records of a key change have successive positions. Debezium's share their LSN. */
static bool
continues(RecordOrder first, RecordOrder second)
{
	if (first.position.epoch == 0)
		return order_shares_lsn(first, second);
	first.position.ordinal++;
	return position_cmp(first.position, second.position) == 0;
}

/* Whether a record is the half's tombstone, or else can have no effect between the halves. */
static bool
belongs_to(FirstHalf *half, const Record *record)
{
	RecordOrder order = {.position = record_position(record)};

	if (half->order.position.epoch == 0 || order.position.epoch == 0)
		return record->value_len < 0;
	if (record->value_len < 0 && is_first_half(record) && continues(half->order, order))
		half->order = order;
	return order.position.epoch == half->order.position.epoch &&
		   position_cmp(order.position, half->order.position) <= 0;
}

static LogStatus
read_first_half(Lane *lane, Waiter *waiter, FirstHalf *half)
{
	*half = (FirstHalf){.order = lane->order, .count = 1};
	foreach_record_from (record, &lane->records, lane->place + lane_head(lane)->size)
	{
		/* Now, since a run cannot be left unfinished to wait for one. */
		LogStatus status = lane_load_schemas(lane, record, waiter);

		CHECK_FOR_INTERRUPTS();
		if (status != LOG_OK)
			return status;
		if (!belongs_to(half, record))
		{
			half->next = record;
			break;
		}
		half->count++;
	}
	return LOG_OK;
}

static Lane *
find_second_half(const List *lanes, const FirstHalf *half)
{
	const ListCell *cell;

	foreach (cell, lanes)
	{
		Lane *lane = lfirst(cell);

		if (!lane_is_empty(lane) && continues(half->order, lane->order) &&
			is_second_half(lane_head(lane)))
			return lane;
	}
	return NULL;
}

/*
 * After a crash Debezium sends all again from some earlier change. If the first
 * half then comes again, the second may be behind it.
 */
static bool
is_sent_again(const FirstHalf *half, RecordOrder next)
{
	return order_is_debeziums(half->order) &&
		   (continues(half->order, next) ||
			(order_precedes(next, half->order) && order_is_truncated(next, half->order)));
}

static Run
run_of_first_half(const List *lanes, Lane *lane, const FirstHalf *half)
{
	Lane *second = find_second_half(lanes, half);
	RecordOrder next;

	if (second)
		return (Run){lane, half->count, second, false};
	if (half->next == NULL)
		return (Run){0};

	next = lane_order_of(lane, half->next);
	if (is_second_half(half->next) && continues(half->order, next))
		return (Run){lane, half->count, lane, false};
	return is_sent_again(half, next) ? (Run){lane, half->count, NULL, true} : (Run){0};
}

static bool
others_have_passed(const List *lanes, const Lane *waiting)
{
	const ListCell *cell;

	foreach (cell, lanes)
	{
		const Lane *lane = lfirst(cell);

		if (lane != waiting &&
			!order_precedes(waiting->order, lane_is_empty(lane) ? lane->latest : lane->order))
			return false;
	}
	return true;
}

static bool
other_half_may_be_compacted(const List *lanes, const Lane *waiting, const Patience *patience,
							bool own_gap)
{
	const ListCell *cell;
	bool any_gap = own_gap;

	if (patience->gap_wait_ms < 0 ||
		lane_head(waiting)->timestamp > record_time(GetCurrentTimestamp()) - patience->gap_wait_ms)
		return false;
	foreach (cell, lanes)
		any_gap |= lane_is_at_gap(lfirst(cell));
	return any_gap;
}

static bool
needs_no_other_half(const Lane *lane, const Patience *patience)
{
	return !patience->waits || lane_head(lane)->timestamp <= patience->since ||
		   order_is_truncated(lane->order, patience->truncated);
}

/* Sets "run" if the lane's head can be taken in the usual way, and "alone" if as a lone half. */
static LogStatus
judge_lane(const List *lanes, Lane *lane, const Patience *patience, Waiter *waiter, Run *run,
		   bool *alone)
{
	bool lane_has_passed = true;
	bool own_gap = false;

	if (!lane_has_half(lane) || lane_has_repeat(lane, patience->truncated, false))
		*run = run_of_head(lane);
	else if (is_first_half(lane_head(lane)))
	{
		FirstHalf half;
		LogStatus status = read_first_half(lane, waiter, &half);

		if (status != LOG_OK)
			return status;
		*run = run_of_first_half(lanes, lane, &half);
		lane_has_passed = half.next != NULL;
		own_gap =
			(half.next ? half.next->offset : lane->fetched) > lane_head(lane)->offset + half.count;
	}
	if (run->lane)
		return LOG_OK;

	/* The second half may be in this lane, among records that are yet to be read. */
	if (!lane_has_passed)
		lane_hold(lane, false);
	if (needs_no_other_half(lane, patience) ||
		other_half_may_be_compacted(lanes, lane, patience, own_gap))
		*alone = lane_has_passed || lane->fetched >= lane->end;
	else
		*alone = lane_has_passed && others_have_passed(lanes, lane);
	return LOG_OK;
}

/*
 * Debezium's records are merged by the times at which they were sent, so one that
 * was sent again may seem later than the half and yet stand in its way.
 */
LogStatus
key_change_plan(const List *lanes, Lane *earliest, const Patience *patience, Waiter *waiter,
				Run *run)
{
	Lane *lone = NULL;

	*run = (Run){0};
	for (int i = -1; i < list_length(lanes) && run->lane == NULL; i++)
	{
		Lane *lane = i < 0 ? earliest : list_nth(lanes, i);
		bool alone = false;
		LogStatus status;

		if (i >= 0 && (lane == earliest || lane_is_empty(lane) ||
					   order_precedes(earliest->order, lane->order)))
			continue;
		if ((status = judge_lane(lanes, lane, patience, waiter, run, &alone)) != LOG_OK)
			return status;
		if (alone && lone == NULL)
			lone = lane;
	}
	if (run->lane == NULL && lone)
		*run = run_of_head(lone);
	return LOG_OK;
}
