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

/* A first half, and what follows it in its buffer. */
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
read_first_half(PartitionBuffer *buffer, Waiter *waiter, FirstHalf *half)
{
	*half = (FirstHalf){.order = buffer->order, .count = 1};
	foreach_record_from (record, &buffer->records, buffer->read_pos + buffer_head(buffer)->size)
	{
		/* Now, since a run cannot be left unfinished to wait for one. */
		LogStatus status = buffer_load_schemas(buffer, record, waiter);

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

static PartitionBuffer *
find_second_half(const List *buffers, const FirstHalf *half)
{
	const ListCell *cell;

	foreach (cell, buffers)
	{
		PartitionBuffer *buffer = lfirst(cell);

		if (!buffer_is_empty(buffer) && continues(half->order, buffer->order) &&
			is_second_half(buffer_head(buffer)))
			return buffer;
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

static KeyRun
run_of_first_half(const List *buffers, PartitionBuffer *buffer, const FirstHalf *half)
{
	PartitionBuffer *second = find_second_half(buffers, half);
	RecordOrder next;

	if (second)
		return (KeyRun){buffer, half->count, second, false};
	if (half->next == NULL)
		return (KeyRun){0};

	next = buffer_order_of(buffer, half->next);
	if (is_second_half(half->next) && continues(half->order, next))
		return (KeyRun){buffer, half->count, buffer, false};
	return is_sent_again(half, next) ? (KeyRun){buffer, half->count, NULL, true} : (KeyRun){0};
}

static bool
others_have_passed(const List *buffers, const PartitionBuffer *waiting)
{
	const ListCell *cell;

	foreach (cell, buffers)
	{
		const PartitionBuffer *buffer = lfirst(cell);

		if (buffer != waiting &&
			!order_precedes(waiting->order,
							buffer_is_empty(buffer) ? buffer->latest : buffer->order))
			return false;
	}
	return true;
}

static bool
other_half_may_be_compacted(const List *buffers, const PartitionBuffer *waiting,
							const WaitLimits *wait_limits, bool own_gap)
{
	const ListCell *cell;
	bool any_gap = own_gap;

	if (wait_limits->gap_wait_ms < 0 ||
		buffer_head(waiting)->timestamp >
			record_time(GetCurrentTimestamp()) - wait_limits->gap_wait_ms)
		return false;
	foreach (cell, buffers)
		any_gap |= buffer_is_at_gap(lfirst(cell));
	return any_gap;
}

static bool
needs_no_other_half(const PartitionBuffer *buffer, const WaitLimits *wait_limits)
{
	return !wait_limits->waits || buffer_head(buffer)->timestamp <= wait_limits->since ||
		   order_is_truncated(buffer->order, wait_limits->truncated);
}

/* Sets "run" if the buffer's head can be taken in the usual way, and "alone" if as a lone half. */
static LogStatus
judge_buffer(const List *buffers, PartitionBuffer *buffer, const WaitLimits *wait_limits,
			 Waiter *waiter, KeyRun *run, bool *alone)
{
	bool buffer_has_passed = true;
	bool own_gap = false;

	if (!buffer_has_half(buffer) || buffer_has_repeat(buffer, wait_limits->truncated, false))
		*run = run_of_head(buffer);
	else if (is_first_half(buffer_head(buffer)))
	{
		FirstHalf half;
		LogStatus status = read_first_half(buffer, waiter, &half);

		if (status != LOG_OK)
			return status;
		*run = run_of_first_half(buffers, buffer, &half);
		buffer_has_passed = half.next != NULL;
		own_gap = (half.next ? half.next->offset : buffer->fetched) >
				  buffer_head(buffer)->offset + half.count;
	}
	if (run->buffer)
		return LOG_OK;

	/* The second half may be in this buffer, among records that are yet to be read. */
	if (!buffer_has_passed)
		buffer_hold(buffer, false);
	if (needs_no_other_half(buffer, wait_limits) ||
		other_half_may_be_compacted(buffers, buffer, wait_limits, own_gap))
		*alone = buffer_has_passed || buffer->fetched >= buffer->end;
	else
		*alone = buffer_has_passed && others_have_passed(buffers, buffer);
	return LOG_OK;
}

/*
 * Debezium's records are merged by the times at which they were sent, so one that
 * was sent again may seem later than the half and yet stand in its way.
 */
LogStatus
key_change_plan(const List *buffers, PartitionBuffer *earliest, const WaitLimits *wait_limits,
				Waiter *waiter, KeyRun *run)
{
	PartitionBuffer *lone = NULL;

	*run = (KeyRun){0};
	for (int i = -1; i < list_length(buffers) && run->buffer == NULL; i++)
	{
		PartitionBuffer *buffer = i < 0 ? earliest : list_nth(buffers, i);
		bool alone = false;
		LogStatus status;

		if (i >= 0 && (buffer == earliest || buffer_is_empty(buffer) ||
					   order_precedes(earliest->order, buffer->order)))
			continue;
		if ((status = judge_buffer(buffers, buffer, wait_limits, waiter, run, &alone)) != LOG_OK)
			return status;
		if (alone && lone == NULL)
			lone = buffer;
	}
	if (run->buffer == NULL && lone)
		*run = run_of_head(lone);
	return LOG_OK;
}
