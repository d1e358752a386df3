/*
 * route.c
 *		What a link knows of each topic, and what it reports.
 *
 * Only the target knows how far a copy has got. The cursors kept here give the
 * lag while it cannot be asked, and say which losses have been accepted.
 */
#include "postgres.h"

#include "catalog/sql.h"
#include "log/local/local.h"
#include "replica/link.h"

#define ROUTE_RETRY_MS 3000
#define REPORT_INTERVAL_MS 1000

static CursorName
cursor_name(const Link *link, const Route *route, const char *purpose)
{
	return (CursorName){link->replica->id, route->lineage,
						psprintf("%s %s", link->inbound ? "inbound" : "outbound", purpose)};
}

#define copy_end_cursor(link, route) cursor_name(link, route, "end")
#define accepted_loss_cursor(link, route) cursor_name(link, route, "start")

HTAB *
topic_table_create(Size entry_size)
{
	HASHCTL control = {
		.keysize = MAX_TOPIC_NAME_LEN + 1, .entrysize = entry_size, .hcxt = CurrentMemoryContext};

	return hash_create("cdc replica topics", 16, &control, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

void
route_mend(Route *route)
{
	if (route->error)
		pfree(route->error);
	route->error = NULL;
	route->error_state = LINK_REPLICATING;
}

void
route_fail(Link *link, Route *route, LinkState error_state, const char *error)
{
	route->failed_in_round = true;
	route_mend(route);
	route->error = MemoryContextStrdup(link->context, error);
	route->error_state = error_state;
	route->joined = false;
	route->retry_at = monotonic_after(ROUTE_RETRY_MS);
}

static void
clear_route(Route *route)
{
	route_mend(route);
	if (route->lineage)
	{
		pfree(route->lineage);
		pfree(route->ends);
		pfree(route->recorded);
	}
	memset(&route->lineage, 0, sizeof(Route) - offsetof(Route, lineage));
}

static void
define_route(Link *link, Route *route, const MessageItem *listed)
{
	CursorName name;

	clear_route(route);
	route->lineage = MemoryContextStrdup(link->context, listed->provenance.lineage);
	route->generation = listed->provenance.generation;
	route->partitions = list_length(listed->marks);
	route->ends = MemoryContextAlloc(link->context, sizeof(Mark) * route->partitions);
	route->recorded = MemoryContextAlloc(link->context, sizeof(int64) * route->partitions);

	name = copy_end_cursor(link, route);
	transaction_begin();
	for (int32 i = 0; i < route->partitions; i++)
	{
		route->recorded[i] = cursor_get(&name, i).next_offset;
		route->recorded[i] = Max(route->recorded[i], 0);
		route->ends[i] = (Mark){i, 0, route->recorded[i], -1, 0};
	}
	transaction_commit();
}

#define listed_mark(route, partition) ((const Mark *) list_nth((route)->listed->marks, partition))

bool
route_is_ahead(const Link *link, const Route *route)
{
	if (!route->joined || route->is_echo || route->listed == NULL ||
		strcmp(route->listed->provenance.origin_uid, link->listing->sender) != 0)
		return false;
	for (int32 i = 0; i < route->partitions; i++)
		if (route->ends[i].next_offset > listed_mark(route, i)->next_offset)
			return true;
	return false;
}

/* Call it with a listing that is newer than what is known of the copy. */
static void
check_not_ahead(Link *link, Route *route)
{
	if (route_is_ahead(link, route))
		route_fail(link, route, LINK_FAILED,
				   "the replica is ahead of its upstream, which was restored or made again. "
				   "Promote the replica, or replicate to a new stream.");
}

/* What has expired by the time a replica is set up, or is resumed after a loss, is not missed. */
static void
accept_losses(Link *link)
{
	HASH_SEQ_STATUS scan;

	transaction_begin();
	foreach_route (route, link, scan)
	{
		for (int32 i = 0; route->listed && i < route->partitions; i++)
		{
			CursorName name = accepted_loss_cursor(link, route);

			if (listed_mark(route, i)->first_offset > 0)
				cursor_set(&name, i, listed_mark(route, i)->first_offset, (Position){0});
		}
	}
	transaction_commit();
	link->status.attempt = link->replica->attempt;
}

static void
follow_item(Link *link, const MessageItem *listed)
{
	bool found;
	Route *route = hash_search(link->routes, listed->name, HASH_ENTER, &found);

	if (!found)
		memset(&route->lineage, 0, sizeof(Route) - offsetof(Route, lineage));
	if (listed->status != LOG_OK)
	{
		route_fail(link, route, LINK_BUFFERING, listed->error);
		route->retry_at = 0;
	}
	else
	{
		if (route->lineage == NULL || strcmp(route->lineage, listed->provenance.lineage) != 0 ||
			route->generation != listed->provenance.generation ||
			route->partitions != list_length(listed->marks))
			define_route(link, route, listed);
		route->listed = listed;
		check_not_ahead(link, route);
	}
	route->exists = true;
}

void
routes_follow_listing(Link *link)
{
	HASH_SEQ_STATUS scan;
	bool reached = link->listing->items == NIL;
	ListCell *cell;

	foreach (cell, link->listing->items)
	{
		follow_item(link, lfirst(cell));
		reached |= ((const MessageItem *) lfirst(cell))->status == LOG_OK;
	}
	foreach_route (route, link, scan)
	{
		if (route->exists)
			continue;
		clear_route(route);
		(void) hash_search(link->routes, route->name, HASH_REMOVE, NULL);
	}
	if (reached && link->status.attempt != link->replica->attempt)
		accept_losses(link);
}

void
route_take_marks(Route *route, const List *marks)
{
	ListCell *cell;

	foreach (cell, marks)
	{
		const Mark *mark = lfirst(cell);

		if (mark->partition < route->partitions)
			route->ends[mark->partition] = *mark;
	}
}

void
route_join(Route *route, const List *marks)
{
	route->joined = true;
	route->is_echo = marks == NIL;
	route->known_schemas = 0;
	route->cursors_hash = 0;
	route_take_marks(route, marks);
}

int64
route_partition_lag(const Route *route, int32 partition)
{
	const Mark *listed = listed_mark(route, partition);

	return Max(listed->next_offset - route->ends[partition].next_offset, 0);
}

int64
route_lag(const Route *route)
{
	int64 lag = 0;

	for (int32 i = 0; route->listed && !route->is_echo && i < route->partitions; i++)
		lag += route_partition_lag(route, i);
	return lag;
}

bool
route_check_gaps(Link *link, Route *route, const List *chunks)
{
	ListCell *cell;

	foreach (cell, chunks)
	{
		const Chunk *chunk = lfirst(cell);
		CursorName name;
		int64 accepted;
		char error[256];

		if (chunk->batch)
			continue;
		name = accepted_loss_cursor(link, route);
		transaction_begin();
		accepted = cursor_get(&name, chunk->partition).next_offset;
		transaction_commit();
		if (chunk->next_offset <= accepted)
			continue;
		describe_expired(error, sizeof(error), chunk->partition, Max(chunk->first_offset, accepted),
						 chunk->next_offset);
		route_fail(link, route, LINK_LOST,
				   psprintf("%s. To go on without them, call cdc.replica_resume().", error));
		return false;
	}
	return true;
}

/* The gravest error state speaks for the link. */
static void
sum_up(Link *link)
{
	LinkStatus *status = &link->status;
	const Route *worst = NULL;
	int in_error = 0;
	int64 lag = 0;
	HASH_SEQ_STATUS scan;

	foreach_route (route, link, scan)
	{
		lag += route_lag(route);
		in_error += route->error != NULL;
		if (route->error && (worst == NULL || route->error_state > worst->error_state))
			worst = route;
	}
	if (link->listing)
		status->lag = lag;

	status->last_error = NULL;
	if (link->fault != LINK_REPLICATING)
	{
		status->state = link->fault;
		status->last_error = link->error;
	}
	else if (worst)
	{
		status->state = worst->error_state;
		status->last_error =
			psprintf("topic \"%s\"%s: %s", worst->name,
					 in_error > 1 ? psprintf(" (and %d more)", in_error - 1) : "", worst->error);
	}
	else if (link->copied)
		status->state = LINK_REPLICATING;
	else
		status->state = link->replica->paused ? LINK_STARTING : LINK_COPYING;
}

static bool
same_text(const char *a, const char *b)
{
	return strcmp(a ? a : "", b ? b : "") == 0;
}

/* Returns whether any differs from what is stored. */
static bool
record_ends(Link *link, bool store)
{
	bool differs = false;
	HASH_SEQ_STATUS scan;

	foreach_route (route, link, scan)
	{
		for (int32 i = 0; i < route->partitions; i++)
		{
			CursorName name;

			if (route->recorded[i] == route->ends[i].next_offset)
				continue;
			differs = true;
			if (!store)
				continue;
			name = copy_end_cursor(link, route);
			route->recorded[i] = route->ends[i].next_offset;
			cursor_set(&name, i, route->recorded[i], (Position){0});
		}
	}
	return differs;
}

void
link_report(Link *link, bool force)
{
	const LinkStatus *status = &link->status;
	LinkStatus *stored = &link->stored;
	Instant now = monotonic_now();
	bool may_repeat = force || TimestampDifferenceExceeds(link->stored_at, now, REPORT_INTERVAL_MS);
	bool is_news;

	if (link->replica->removed || link->round_began == 0)
		return;
	sum_up(link);
	is_news = status->state != stored->state || status->attempt != stored->attempt ||
			  status->synced_at != stored->synced_at ||
			  !same_text(status->last_error, stored->last_error);
	if (!is_news && !(may_repeat && (status->lag != stored->lag || record_ends(link, false))))
		return;

	if (link->listing)
		link->status.source_uid = link->listing->sender;
	transaction_begin();
	(void) record_ends(link, true);
	link_status_store(link->replica->id, link->inbound, status);
	transaction_commit();

	if (stored->last_error)
		pfree(stored->last_error);
	link->status.source_uid = NULL;
	*stored = *status;
	if (status->last_error)
		stored->last_error = MemoryContextStrdup(link->context, status->last_error);
	link->stored_at = now;
}
