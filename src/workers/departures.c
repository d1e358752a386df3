/*
 * departures.c
 *		The publisher's part when a subscription truncates a partition.
 *
 * No hook sees that, so capture reports it, and the publisher does to the
 * changelog what the hooks do after a statement. The slot is held back until
 * that has committed, so a restart brings the report again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/origin.h"
#include "utils/guc.h"

#include "ddl/adapt.h"
#include "publish/intake.h"
#include "publish/roster.h"
#include "workers/departures.h"

#define RETRY_MS 200

/* A user's open transaction may hold the table or its changelog, and must hold up no delivery. */
static void
adapt_without_waiting(void *argument)
{
	const UnseenDeparture *departure = argument;

	(void) set_config_option("lock_timeout", "1", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
							 true, 0, false);
	adapt_to_unseen_departure(departure->topic_id, departure->copy_id);
	CHECK_FOR_INTERRUPTS();
}

static bool
may_pass(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   category == ERRCODE_TRANSACTION_ROLLBACK || category == ERRCODE_OPERATOR_INTERVENTION ||
		   category == ERRCODE_INSUFFICIENT_RESOURCES;
}

/* Returns false if it must be tried again. */
static bool
settle_departure(UnseenDeparture *departure)
{
	Feed *feed = roster_find(departure->topic_id);
	ErrorData *error;

	if (feed == NULL)
		return true;

	/* Unlike the publisher's other writes, these are for capture to see. */
	replorigin_session_origin = InvalidRepOriginId;
	error = transaction_try(adapt_without_waiting, departure);
	replorigin_session_origin = DoNotReplicateId;

	if (error && may_pass(error))
		return false;
	if (error)
		feed_set_trouble(
			feed, TROUBLE_LOST,
			psprintf("a change of its table could not be followed: %s", error->message));
	return true;
}

void
departures_turn(Waiter *waiter)
{
	ListCell *cell;

	foreach (cell, intake.departures)
	{
		UnseenDeparture *departure = lfirst(cell);

		if (GetCurrentTimestamp() >= departure->retry_at)
		{
			if (settle_departure(departure))
			{
				intake.departures = foreach_delete_current(intake.departures, cell);
				pfree(departure);
				continue;
			}
			departure->retry_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RETRY_MS);
		}
		waiter_wake_at(waiter, departure->retry_at);
	}
}
