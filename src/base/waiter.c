/*
 * waiter.c
 *		One sleep for many reasons.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/resowner.h"

#include "base/compat.h"
#include "base/waiter.h"

static bool skips_sleep;

void
waiter_skip_sleep(void)
{
	skips_sleep = true;
}

void
waiter_add_socket(Waiter *waiter, pgsocket socket, int events)
{
	ListCell *known;

	/* A wait set takes each socket once. */
	foreach (known, waiter->sockets)
	{
		if (lfirst_int(known) == socket)
		{
			lfirst_int(list_nth_cell(waiter->events, foreach_current_index(known))) |= events;
			return;
		}
	}
	waiter->sockets = lappend_int(waiter->sockets, socket);
	waiter->events = lappend_int(waiter->events, events);
}

void
waiter_wake_at(Waiter *waiter, Instant when)
{
	if (waiter->deadline == 0 || when < waiter->deadline)
		waiter->deadline = when;
}

void
waiter_wake_in(Waiter *waiter, long ms)
{
	waiter_wake_at(waiter, monotonic_after(ms));
}

void
waiter_merge(Waiter *waiter, Waiter *other)
{
	for (int i = 0; i < list_length(other->sockets); i++)
		waiter_add_socket(waiter, list_nth_int(other->sockets, i), list_nth_int(other->events, i));
	if (other->deadline != 0)
		waiter_wake_at(waiter, other->deadline);
	list_free(other->sockets);
	list_free(other->events);
}

static void
sleep_on_sockets(const Waiter *waiter, long timeout, uint32 wait_event)
{
	WaitEventSet *set = cdc_create_wait_event_set(list_length(waiter->sockets) + 2);
	WaitEvent event;

	PG_TRY();
	{
		AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
		AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
		for (int i = 0; i < list_length(waiter->sockets); i++)
			AddWaitEventToSet(set, list_nth_int(waiter->events, i),
							  list_nth_int(waiter->sockets, i), NULL, NULL);
		WaitEventSetWait(set, timeout, &event, 1, wait_event);
	}
	PG_FINALLY();
	{
		FreeWaitEventSet(set);
	}
	PG_END_TRY();
}

void
waiter_sleep(Waiter *waiter, uint32 wait_event)
{
	long timeout = -1;

	if (skips_sleep)
		timeout = 0;
	else if (waiter->deadline != 0)
		timeout = TimestampDifferenceMilliseconds(monotonic_now(), waiter->deadline);
	skips_sleep = false;

	if (timeout != 0 && waiter->sockets != NIL)
		sleep_on_sockets(waiter, timeout, wait_event);
	else if (timeout != 0)
		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (timeout > 0 ? WL_TIMEOUT : 0),
						 timeout, wait_event);

	ResetLatch(MyLatch);
	list_free(waiter->sockets);
	list_free(waiter->events);
	*waiter = (Waiter){0};
	CHECK_FOR_INTERRUPTS();
}
