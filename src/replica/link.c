/*
 * link.c
 *		The rounds of a link.
 *
 * One request is under way at a time. Each phase ends by taking its reply and
 * making the next request. Nothing needs undoing after a fault: the next round
 * asks the target where its copies end.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/instance.h"
#include "catalog/rights.h"
#include "catalog/sql.h"
#include "ipc/crashes.h"
#include "ipc/shared.h"
#include "log/kind.h"
#include "replica/link.h"

#define TURN_MS 50

/* A longer round ends early, to list the source again. */
#define ROUND_MS 3000

/* The pause between rounds doubles while they find nothing, or fail. */
#define MIN_PAUSE_MS 10
#define MAX_PAUSE_MS 1000
#define MAX_FAULT_PAUSE_MS 3000

/* Listing a local stream of many topics takes this share of the time at most: busy, and idle. */
#define BUSY_LISTING_SHARE 4
#define IDLE_LISTING_SHARE 100
#define MAX_LISTING_US 100000

/* Also without new topics, so that a dead or promoted replica shows. */
#define JOIN_INTERVAL_MS 3000
#define CURSOR_INTERVAL_MS 500

static MemoryContext
child_context(Link *link)
{
	return AllocSetContextCreate(link->context, "cdc replica work", ALLOCSET_DEFAULT_SIZES);
}

Link *
link_create(Replica *replica, bool inbound, LinkEnd source, LinkEnd target)
{
	Link *link = palloc(sizeof(Link));

	*link = (Link){.context = CurrentMemoryContext,
				   .replica = replica,
				   .inbound = inbound,
				   .source = source,
				   .target = target,
				   .stored = link_status_get(replica->id, inbound)};
	link->routes = topic_table_create(sizeof(Route));
	link->source.context = child_context(link);
	link->target.context = child_context(link);
	link->request_context = child_context(link);
	link->round_context = child_context(link);
	link->status = link->stored;
	link->is_new = link->stored.attempt == 0;
	link->copied = link->stored.state == LINK_REPLICATING;

	/* The attempt that ends a parking accepts no loss, since the user has been shown none. */
	if (link_was_parked(&link->stored))
	{
		link->is_parked = link->stored.attempt == replica->attempt;
		link->status.attempt = replica->attempt;
	}
	return link;
}

static Peer *
peer_of(Link *link, LinkEnd *end)
{
	MemoryContext caller;

	if (end->peer)
		return end->peer;
	caller = MemoryContextSwitchTo(end->context);
	if (end->gateway == NULL)
		end->peer = local_peer_create(link->replica->owner);
	else if (log_kind(end->gateway)->has_peer)
		end->peer = remote_peer_create(end->gateway);
	else if (end == &link->source)
		end->peer = kafka_source_create(end->gateway, end->stream);
	else
		end->peer = kafka_target_create(end->gateway, end->stream);
	MemoryContextSwitchTo(caller);
	return end->peer;
}

/* The next peer will know nothing of the routes, so they have to join again. */
static void
drop_peer(Link *link, LinkEnd *end)
{
	HASH_SEQ_STATUS scan;

	foreach_route (route, link, scan)
		route->joined = false;
	link->next_join = 0;
	end->peer = NULL;
	MemoryContextReset(end->context);
}

void
link_destroy(Link *link)
{
	/* The peers go first, since a thread of theirs may be reading the request. */
	drop_peer(link, &link->source);
	drop_peer(link, &link->target);
	MemoryContextDelete(link->context);
}

static LinkEnd *
asked_end(Link *link)
{
	return link->phase == LINK_LISTING || link->phase == LINK_FETCHING ? &link->source :
																		 &link->target;
}

/* Leaves the request's context current. An append is made from the reply to its fetch. */
static Message *
begin_request(Link *link, LinkPhase phase, Verb verb)
{
	if (phase != LINK_APPENDING)
		MemoryContextReset(link->request_context);
	MemoryContextSwitchTo(phase == LINK_LISTING ? link->round_context : link->request_context);
	link->phase = phase;
	link->request = message_create(verb);
	if (link->listing)
	{
		link->request->stream = link->listing->stream;
		link->request->sender = link->listing->sender;
		link->request->label = link->listing->label;
	}
	link->request->stream.name = asked_end(link)->name;
	return link->request;
}

static MessageItem *
add_route(Message *request, const Route *route)
{
	MessageItem *item = message_add_item(request, route->name);

	item->partitions = route->partitions;
	item->provenance = route->listed->provenance;
	return item;
}

static void
end_round(Link *link, int max_pause_ms)
{
	bool is_well = link->fault == LINK_REPLICATING;
	int pause_ms = link->moved && is_well ? 0 : link->pause_ms * 2;
	int64 busy_us = Max(link->listing_us * BUSY_LISTING_SHARE, MIN_PAUSE_MS * INT64CONST(1000));
	int64 rest_us = link->moved ? busy_us : link->listing_us * IDLE_LISTING_SHARE;

	link->phase = LINK_IDLE;
	link->pause_ms = Min(Max(pause_ms, MIN_PAUSE_MS), max_pause_ms);
	link->next_round = monotonic_after(link->pause_ms);
	link->next_round = Max(link->next_round, link->round_began + rest_us);
	link->not_before = is_well ? link->round_began + busy_us : link->next_round;
	link_report(link, false);
}

static void
note_synced(Link *link)
{
	link->status.synced_at = Max(link->status.synced_at, (TimestampTz) link->flush_request);
}

static void
fail_link(Link *link, LogStatus status, const char *error)
{
	strlcpy(link->error, error, sizeof(link->error));
	drop_peer(link, asked_end(link));
	if (link->replica->removed)
	{
		link->phase = LINK_LEFT;
		return;
	}
	link->fault = status == LOG_REFUSED ? LINK_FAILED : LINK_BUFFERING;
	if (status == LOG_REFUSED)
		note_synced(link);
	end_round(link, MAX_FAULT_PAUSE_MS);
}

static void
fail_with_answer(Link *link, Route *route, const MessageItem *answer)
{
	route_fail(link, route, answer->status == LOG_REFUSED ? LINK_FAILED : LINK_BUFFERING,
			   answer->error);
}

static void
check_end(const Link *link, const LinkEnd *end, Right right)
{
	if (end->stream)
		stream_check_right(end->stream, link->replica->owner, right);
	else if (end->gateway)
		gateway_check_use(end->gateway, link->replica->owner);
}

/* False if this database may not send. Raises an error if the owner has lost a right. */
static bool
is_admitted(const Link *link)
{
	Instance *instance;
	const char *obstacle;
	bool admitted;

	/* A link within the database asks too, or it would write beside a restore. */
	transaction_begin();
	instance = instance_get();
	admitted = instance_may_send(instance, link->replica->epoch) ||
			   (link->replica->removed && instance->status == INSTANCE_NONE);
	obstacle = gateway_obstacle(link->target.gateway);
	if (obstacle == NULL && link->inbound)
		obstacle = gateway_obstacle(link->source.gateway);
	if (link->replica->removed)
		admitted &= obstacle == NULL;
	else if (admitted)
	{
		if (obstacle)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_EXCEPTION), errmsg_internal("%s", obstacle));
		check_end(link, &link->source, RIGHT_CONSUME);
		check_end(link, &link->target, RIGHT_PRODUCE);
	}
	transaction_commit();
	return admitted;
}

static void
begin_leaving(Link *link)
{
	char *uid = link->inbound ? link->stored.source_uid : link->replica->stream_uid;

	link->phase = LINK_LEFT;
	if (uid && !link->is_parked && is_admitted(link) && log_kind(link->target.gateway)->has_peer)
		begin_request(link, LINK_LEAVING, VERB_LEAVE)->sender = uid;
}

static void
begin_round(Link *link, Instant now)
{
	DatabaseState *shared = my_database_state();
	uint64 flush_request = pg_atomic_read_u64(&shared->replica_flush);
	HASH_SEQ_STATUS scan;

	link->storage_writes = pg_atomic_read_u64(&shared->storage_writes);
	link->hurried = flush_request != link->flush_request;
	link->flush_request = flush_request;
	link->moved = false;
	link->listing = NULL;
	foreach_route (route, link, scan)
	{
		route->listed = NULL;
		route->exists = route->failed_in_round = false;
	}
	MemoryContextReset(link->round_context);

	if (!is_admitted(link))
	{
		drop_peer(link, &link->source);
		drop_peer(link, &link->target);
		link->not_before = link->next_round = TimestampTzPlusMilliseconds(now, MAX_FAULT_PAUSE_MS);
		return;
	}
	link->round_began = now;
	if (link->is_parked)
	{
		fail_link(link, LOG_REFUSED, LINK_PARKED_ERROR);
		return;
	}
	link->with_cursors =
		now >= link->next_cursors || (TimestampTz) flush_request > link->status.synced_at;
	if (link->with_cursors)
		link->next_cursors = TimestampTzPlusMilliseconds(now, CURSOR_INTERVAL_MS);
	begin_request(link, LINK_LISTING, VERB_LIST)->with_cursors = link->with_cursors;
}

static uint32
hash_cursors(const List *cursors)
{
	uint32 hash = 0;
	ListCell *cell;

	foreach (cell, cursors)
	{
		const Cursor *cursor = &((const GroupCursor *) lfirst(cell))->cursor;

		hash = hash_combine(
			hash, hash_bytes((const unsigned char *) &cursor->moved_at, sizeof(cursor->moved_at)));
	}
	return hash;
}

static bool
has_new_cursors(const Link *link, const Route *route)
{
	return link->with_cursors && hash_cursors(route->listed->cursors) != route->cursors_hash;
}

static void
begin_append(Link *link, const MessageItem *fetched)
{
	Route *route = link->route;
	MessageItem *item = add_route(begin_request(link, LINK_APPENDING, VERB_APPEND), route);

	if (fetched)
	{
		item->schemas = fetched->schemas;
		item->chunks = fetched->chunks;
	}
	if (has_new_cursors(link, route))
		item->cursors = route->listed->cursors;
}

static void
begin_fetch(Link *link)
{
	Route *route = link->route;
	MessageItem *item = add_route(begin_request(link, LINK_FETCHING, VERB_FETCH), route);

	item->known_schemas = route->known_schemas;
	for (int32 i = 0; i < route->partitions; i++)
	{
		int32 partition = (route->first_partition + i) % route->partitions;

		if (route_partition_lag(route, partition) > 0)
			item->marks = lappend(item->marks, &route->ends[partition]);
	}
}

static void
finish_round(Link *link, bool level)
{
	HASH_SEQ_STATUS scan;
	bool waits = false;

	link->fault = LINK_REPLICATING;
	foreach_route (route, link, scan)
	{
		/* Only the next listing can tell whether that is a fault. */
		if (route_is_ahead(link, route))
			level = false;
		else if (route->joined && route_lag(route) == 0)
			route_mend(route);
		waits |= route->error_state == LINK_BUFFERING;
	}
	waits |= !level;
	link->copied |= !waits && !link->replica->paused;
	if (!waits || link->replica->paused)
		note_synced(link);
	link->moved |= !level;
	end_round(link, MAX_PAUSE_MS);
}

/* Routes take turns in laps, so that a long backlog holds up no other topic. */
static void
begin_lap(Link *link, bool first)
{
	MemoryContext caller = MemoryContextSwitchTo(link->round_context);
	HASH_SEQ_STATUS scan;

	link->lap = NIL;
	foreach_route (route, link, scan)
		if (route->joined && route->listed && !route->is_echo && !route_is_ahead(link, route) &&
			(route_lag(route) > 0 || (first && has_new_cursors(link, route))))
			link->lap = lappend(link->lap, route);
	MemoryContextSwitchTo(caller);
}

static void
next_route(Link *link)
{
	if (link->lap == NIL)
	{
		begin_lap(link, false);
		if (link->lap == NIL ||
			TimestampDifferenceExceeds(link->round_began, monotonic_now(), ROUND_MS))
		{
			finish_round(link, link->lap == NIL);
			return;
		}
	}
	link->route = llast(link->lap);
	link->lap = list_delete_last(link->lap);
	if (route_lag(link->route) > 0)
		begin_fetch(link);
	else
	{
		MemoryContextReset(link->request_context);
		begin_append(link, NULL);
	}
}

static void
take_listing(Link *link, Message *reply)
{
	Instant now = monotonic_now();
	HASH_SEQ_STATUS scan;
	ListCell *cell;

	link->listing = reply;
	link->listing_us = link->source.gateway ? 0 : Min(now - link->round_began, MAX_LISTING_US);
	routes_follow_listing(link);
	if (link->replica->paused && !link->is_new)
	{
		finish_round(link, true);
		return;
	}

	link->joining = NIL;
	foreach_route (route, link, scan)
		if (!link->replica->paused && !route->joined && route->listed && !route->failed_in_round &&
			(link->hurried || now >= route->retry_at))
			link->joining = lappend(link->joining, route);
	if (link->joining == NIL && now < link->next_join && !link->hurried)
	{
		begin_lap(link, true);
		next_route(link);
		return;
	}
	(void) begin_request(link, LINK_JOINING, VERB_JOIN);
	foreach (cell, link->joining)
		(void) add_route(link->request, lfirst(cell));
}

static void
take_joined(Link *link, const Message *reply)
{
	ListCell *cell;

	link->fault = LINK_REPLICATING;
	link->is_new = false;
	link->next_join = monotonic_after(JOIN_INTERVAL_MS);
	foreach (cell, link->joining)
	{
		const MessageItem *answer = list_nth(reply->items, foreach_current_index(cell));

		if (answer->status == LOG_OK)
			route_join(lfirst(cell), answer->marks);
		else
			fail_with_answer(link, lfirst(cell), answer);
	}
	begin_lap(link, true);
	next_route(link);
}

static void
take_fetched(Link *link, const MessageItem *answer)
{
	if (answer->status != LOG_OK)
		fail_with_answer(link, link->route, answer);
	else if (answer->chunks == NIL)
		route_fail(link, link->route, LINK_BUFFERING, "the upstream lacks records that it listed");
	else if (route_check_gaps(link, link->route, answer->chunks))
	{
		link->route->first_partition = ((const Chunk *) llast(answer->chunks))->partition + 1;
		begin_append(link, answer);
		return;
	}
	next_route(link);
}

static void
take_appended(Link *link, const MessageItem *answer)
{
	const MessageItem *sent = linitial(link->request->items);
	Route *route = link->route;

	if (answer->status != LOG_OK)
		fail_with_answer(link, route, answer);
	else
	{
		route_mend(route);
		route_take_marks(route, answer->marks);
		route->known_schemas = Max(route->known_schemas, list_length(sent->schemas));
		if (link->with_cursors && answer->cursors == NIL)
			route->cursors_hash = hash_cursors(route->listed->cursors);
		link->moved |= sent->chunks != NIL;
	}
	next_route(link);
}

static Instant
round_due(const Link *link)
{
	DatabaseState *shared = my_database_state();

	if (pg_atomic_read_u64(&shared->replica_flush) != link->flush_request)
		return 0;
	if (link->source.gateway == NULL &&
		pg_atomic_read_u64(&shared->storage_writes) != link->storage_writes)
		return link->not_before;
	return link->next_round;
}

/* Returns false if the link has to wait. */
static bool
step(Link *link, Waiter *waiter)
{
	Instant now = monotonic_now();
	Message *reply;
	LogStatus status;
	Peer *peer;

	work_begin(link->replica->id, NO_RECORD);
	if (link->phase == LINK_IDLE)
	{
		if (link->replica->removed)
			begin_leaving(link);
		else if (round_due(link) <= now)
			begin_round(link, now);
		else
		{
			waiter_wake_at(waiter, round_due(link));
			return false;
		}
		return true;
	}

	MemoryContextSwitchTo(GetMemoryChunkContext(link->request));
	peer = peer_of(link, asked_end(link));
	status = peer->call(peer, link->request, waiter, &reply);
	if (status == LOG_PENDING)
		return false;
	*waiter = (Waiter){0};

	if (status != LOG_OK)
		fail_link(link, status, peer->error);
	else if (link->phase == LINK_LISTING)
		take_listing(link, reply);
	else if (link->phase == LINK_JOINING)
		take_joined(link, reply);
	else if (link->phase == LINK_FETCHING)
		take_fetched(link, linitial(reply->items));
	else if (link->phase == LINK_APPENDING)
		take_appended(link, linitial(reply->items));
	else
		link->phase = LINK_LEFT;
	return true;
}

static bool
step_or_fail(Link *link, Waiter *waiter)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool goes_on = true;

	PG_TRY();
	{
		goes_on = step(link, waiter);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		MemoryContextSwitchTo(caller);
		link->round_began = monotonic_now();
		fail_link(link, status_of_sqlstate(error->sqlerrcode),
				  error_summary(error->message, error->hint));
	}
	PG_END_TRY();
	work_end();
	MemoryContextSwitchTo(caller);
	return goes_on;
}

void
link_run(Link *link, uint64 generation, Waiter *waiter)
{
	Instant start = monotonic_now();

	while (link->phase != LINK_LEFT)
	{
		/* Its own, since a peer adds to it in a context that may go before the sleep. */
		Waiter wanted = {0};

		CHECK_FOR_INTERRUPTS();
		if (TimestampDifferenceExceeds(start, monotonic_now(), TURN_MS) ||
			pg_atomic_read_u64(&my_database_state()->config_generation) != generation)
		{
			waiter_wake_in(waiter, 0);
			return;
		}
		if (step_or_fail(link, &wanted))
			continue;

		for (int i = 0; i < list_length(wanted.sockets); i++)
			waiter_add_socket(waiter, list_nth_int(wanted.sockets, i),
							  list_nth_int(wanted.events, i));
		if (wanted.deadline != 0)
			waiter_wake_at(waiter, wanted.deadline);
		list_free(wanted.sockets);
		list_free(wanted.events);
		return;
	}
}
