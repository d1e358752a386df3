/*
 * reread.c
 *		Going back in a partition that has overtaken a truncate.
 *
 * Debezium sends a truncate to one partition only, so the others cannot wait for
 * it. If it comes after records that follow it, those are applied again. They are
 * searched for in growing windows, until one begins before the truncate.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "consume/reread.h"

#define FIRST_WINDOW 256
#define WINDOW_GROWTH 8

static void
read_window(PartitionBuffer *buffer, int64 window)
{
	HalfSearch *search = &buffer->search;

	/* Nothing earlier is left to be found. */
	search->met_earlier = search->ref - window <= buffer->start;
	search->window = window;
	buffer_seek(buffer, Min(Max(search->ref - window, buffer->start), search->ref));
}

void
reread_begin(PartitionBuffer *buffer, RecordOrder truncate)
{
	buffer->search = (HalfSearch){.ref = buffer_cursor(buffer).next_offset, .truncate = truncate};
	read_window(buffer, FIRST_WINDOW);
}

/* The head is the first record of the window that follows the truncate, or was not yet taken. */
static void
end_window(PartitionBuffer *buffer)
{
	if (!buffer->search.met_earlier)
	{
		read_window(buffer, buffer->search.window * WINDOW_GROWTH);
		return;
	}
	buffer->search = (HalfSearch){0};

	/* What comes now is no repeat, since the truncate undoes it. */
	buffer->committed = (Cursor){.next_offset = -1};
	buffer_drop_taken(buffer);
	buffer_rewind(buffer);
}

LogStatus
reread_search(PartitionBuffer *buffer, Waiter *waiter)
{
	HalfSearch *search = &buffer->search;

	while (!buffer_is_empty(buffer) && buffer_head(buffer)->offset < search->ref)
	{
		LogStatus status = buffer_load_schemas(buffer, buffer_head(buffer), waiter);
		RecordOrder order;

		CHECK_FOR_INTERRUPTS();
		if (status != LOG_OK)
			return status;
		order = buffer_order_of(buffer, buffer_head(buffer));
		if (order_survives(order, search->truncate))
			break;
		search->met_earlier |= order_is_known(order);
		buffer->read_pos += (int) buffer_head(buffer)->size;
	}

	if (!buffer_is_empty(buffer) || buffer->fetched >= search->ref)
		end_window(buffer);
	else
	{
		buffer_drop_taken(buffer);
		buffer_hold(buffer, false);
	}
	return LOG_OK;
}
