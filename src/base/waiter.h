/*
 * waiter.h
 *		One sleep for many reasons.
 *
 * Nothing that talks to another machine blocks. It adds what it waits for to a
 * Waiter instead, and the main loop sleeps on all of it and on its latch.
 */
#ifndef CDC_WAITER_H
#define CDC_WAITER_H

#include "nodes/pg_list.h"

#include "base/clock.h"

/* Start from a zeroed one. */
typedef struct Waiter
{
	Instant deadline; /* 0 for none */
	List *sockets;
	List *events;
} Waiter;

/* "events" is WL_SOCKET_READABLE, WL_SOCKET_WRITEABLE or both. */
extern void waiter_add_socket(Waiter *waiter, pgsocket socket, int events);
extern void waiter_wake_at(Waiter *waiter, Instant when);
extern void waiter_wake_in(Waiter *waiter, long ms);

/* Adds what another waits for, whose lists may be in another memory context, and frees those. */
extern void waiter_merge(Waiter *waiter, Waiter *other);

/* Sleeps, resets the latch and the waiter, and checks for interrupts. */
extern void waiter_sleep(Waiter *waiter, uint32 wait_event);

/*
 * Makes the next sleep return at once. For whoever closes a socket that a waiter may
 * hold, or reads from one on behalf of somebody who has already had a turn.
 */
extern void waiter_skip_sleep(void);

#endif
