/*
 * unseen_truncates.c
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
#include "publish/receive.h"
#include "publish/sender_table.h"
#include "workers/unseen_truncates.h"

#define RETRY_MS 200

/* A user's open transaction may hold the table or its changelog, and must hold up no delivery. */
static void
adapt_without_waiting(void *argument)
{
	const UnseenTruncate *unseen = argument;

	(void) set_config_option("lock_timeout", "1", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
							 true, 0, false);
	adapt_to_unseen_truncate(unseen->topic_id, unseen->copy_id, unseen->is_whole);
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
settle_unseen_truncate(UnseenTruncate *unseen)
{
	Sender *sender = sender_table_find(unseen->topic_id);
	ErrorData *error;

	if (sender == NULL)
		return true;

	/* Unlike the publisher's other writes, these are for capture to see. */
	replorigin_session_origin = InvalidRepOriginId;
	error = transaction_try(adapt_without_waiting, unseen);
	replorigin_session_origin = DoNotReplicateId;

	if (error && may_pass(error))
		return false;
	if (error)
		sender_set_error_state(
			sender, ERROR_STATE_LOST,
			psprintf("a change of its table could not be followed: %s", error->message));
	return true;
}

void
unseen_truncates_turn(Waiter *waiter)
{
	ListCell *cell;

	foreach (cell, received.unseen_truncates)
	{
		UnseenTruncate *unseen = lfirst(cell);

		if (monotonic_now() >= unseen->retry_at)
		{
			if (settle_unseen_truncate(unseen))
			{
				received.unseen_truncates = foreach_delete_current(received.unseen_truncates, cell);
				pfree(unseen);
				continue;
			}
			unseen->retry_at = monotonic_after(RETRY_MS);
		}
		waiter_wake_at(waiter, unseen->retry_at);
	}
}
