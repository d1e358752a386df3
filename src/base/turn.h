/*
 * turn.h
 *		One short turn of a kind of work in the task worker.
 *
 * A turn function is called outside a transaction, in a memory context that is
 * reset afterwards, each time the worker wakes. It does a bounded piece of each
 * of its jobs, waits for nothing, and keeps one job's error from the others.
 */
#ifndef CDC_TURN_H
#define CDC_TURN_H

#include "base/waiter.h"

typedef struct Turn
{
	bool config_changed; /* also true in the first turn */

	/*
	 * When to run again; waiter_wake_in(0) if there is more to do. The latch is
	 * set by a change of configuration and whenever the publisher has delivered.
	 */
	Waiter waiter;

	/* Set it to keep the worker alive. Otherwise it may exit until the deadline. */
	bool has_jobs;

	/* What keeps a job from getting on, for cdc.status; or NULL. */
	const char *obstacle;
} Turn;

#endif
