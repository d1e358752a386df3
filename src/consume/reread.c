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
read_window(Lane *lane, int64 window)
{
	Search *search = &lane->search;

	/* Nothing earlier is left to be found. */
	search->met_earlier = search->origin - window <= lane->start;
	search->window = window;
	lane_seek(lane, Min(Max(search->origin - window, lane->start), search->origin));
}

void
reread_begin(Lane *lane, RecordOrder truncate)
{
	lane->search = (Search){.origin = lane_cursor(lane).next_offset, .truncate = truncate};
	read_window(lane, FIRST_WINDOW);
}

/* The head is the first record of the window that follows the truncate, or was not yet taken. */
static void
end_window(Lane *lane)
{
	if (!lane->search.met_earlier)
	{
		read_window(lane, lane->search.window * WINDOW_GROWTH);
		return;
	}
	lane->search = (Search){0};

	/* What comes now is no repeat, since the truncate undoes it. */
	lane->committed = (Cursor){.next_offset = -1};
	lane_drop_taken(lane);
	lane_rewind(lane);
}

LogStatus
reread_search(Lane *lane, Waiter *waiter)
{
	Search *search = &lane->search;

	while (!lane_is_empty(lane) && lane_head(lane)->offset < search->origin)
	{
		LogStatus status = lane_load_schemas(lane, lane_head(lane), waiter);
		RecordOrder order;

		CHECK_FOR_INTERRUPTS();
		if (status != LOG_OK)
			return status;
		order = lane_order_of(lane, lane_head(lane));
		if (order_survives(order, search->truncate))
			break;
		search->met_earlier |= order_is_known(order);
		lane->place += (int) lane_head(lane)->size;
	}

	if (!lane_is_empty(lane) || lane->fetched >= search->origin)
		end_window(lane);
	else
	{
		lane_drop_taken(lane);
		lane_hold(lane, false);
	}
	return LOG_OK;
}
