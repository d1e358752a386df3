/*
 * replica.c
 *		Keeps a link for each direction of each replica, and gives them their turns.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/sql.h"
#include "ipc/crashes.h"
#include "replica/link.h"
#include "replica/replica.h"

static List *links;
static uint64 loaded_generation;

static LinkEnd
end_at(const char *name, int32 gateway_id)
{
	Stream *stream = stream_by_name(name);

	if (stream && gateway_id != 0 && stream->gateway_id != gateway_id)
		stream = NULL;
	return (LinkEnd){.name = pstrdup(name),
					 .gateway = gateway_by_id(stream ? stream->gateway_id : gateway_id),
					 .stream = stream};
}

/* A removed replica's stream may be gone. */
static void
find_ends(const Replica *replica, bool inbound, LinkEnd *source, LinkEnd *target)
{
	Stream *stream = stream_by_id(replica->stream_id);

	*(inbound ? target : source) = end_at(stream ? stream->name : "", 0);
	*(inbound ? source : target) = end_at(replica->name, replica->gateway_id);
}

static bool
same_end(const LinkEnd *a, const LinkEnd *b)
{
	if ((a->stream ? a->stream->id : 0) != (b->stream ? b->stream->id : 0))
		return false;
	if (a->gateway == NULL || b->gateway == NULL)
		return a->gateway == b->gateway;
	return a->gateway->id == b->gateway->id && a->gateway->revision == b->gateway->revision;
}

static bool
is_current(const Link *link, const List *replicas)
{
	const Replica *old = link->replica;
	ListCell *cell;

	foreach (cell, replicas)
	{
		const Replica *now = lfirst(cell);
		LinkEnd source;
		LinkEnd target;

		if (now->id != old->id)
			continue;
		find_ends(now, link->inbound, &source, &target);
		return now->paused == old->paused && now->removed == old->removed &&
			   now->epoch == old->epoch && now->attempt == old->attempt &&
			   same_end(&source, &link->source) && same_end(&target, &link->target);
	}
	return false;
}

static void
ensure_link(const Replica *replica, bool inbound)
{
	MemoryContext caller;
	Replica *copy;
	LinkEnd source;
	LinkEnd target;
	Link *link;
	ListCell *cell;

	foreach (cell, links)
	{
		link = lfirst(cell);
		if (link->replica->id == replica->id && link->inbound == inbound)
			return;
	}

	caller = MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "cdc replica link", ALLOCSET_DEFAULT_SIZES));
	copy = palloc(sizeof(Replica));
	*copy = *replica;
	copy->name = pstrdup(replica->name);
	copy->stream_uid = pstrdup(replica->stream_uid);
	find_ends(replica, inbound, &source, &target);
	link = link_create(copy, inbound, source, target);
	MemoryContextSwitchTo(TopMemoryContext);
	links = lappend(links, link);
	MemoryContextSwitchTo(caller);
}

static void
park_link(const Replica *replica, bool inbound)
{
	LinkStatus status = link_status_get(replica->id, inbound);

	status.state = LINK_FAILED;
	status.last_error = LINK_PARKED_ERROR;
	status.attempt = replica->attempt;
	link_status_store(replica->id, inbound, &status);
}

/* Stops a replica that keeps crashing the worker. We have just started, so it has no link yet. */
static void
park_if_crash_cause(const Replica *replica)
{
	if (!is_crash_cause(WORKER_TASK, replica->id, NULL))
		return;
	transaction_begin();
	park_link(replica, false);
	if (replica->multimaster)
		park_link(replica, true);
	transaction_commit();
	crash_cause_forget(WORKER_TASK, replica->id);
	ereport(WARNING, errmsg("cdc replica \"%s\" has failed: %s", replica->name, LINK_PARKED_ERROR));
}

static void
load_links(void)
{
	List *outdated = NIL;
	List *replicas;
	ListCell *cell;

	transaction_begin();
	replicas = replicas_all();
	foreach (cell, links)
		if (!is_current(lfirst(cell), replicas))
			outdated = lappend(outdated, lfirst(cell));
	transaction_commit();

	foreach (cell, outdated)
	{
		Link *link = lfirst(cell);

		link_report(link, true);
		links = list_delete_ptr(links, link);
		link_destroy(link);
	}
	foreach (cell, replicas)
		park_if_crash_cause(lfirst(cell));

	transaction_begin();
	foreach (cell, replicas)
	{
		const Replica *replica = lfirst(cell);

		ensure_link(replica, false);
		if (replica->multimaster)
			ensure_link(replica, true);
	}
	replica_states_sweep();
	transaction_commit();
}

static bool
has_left(int32 replica_id)
{
	ListCell *cell;

	foreach (cell, links)
	{
		const Link *link = lfirst(cell);

		if (link->replica->id == replica_id && link->phase != LINK_LEFT)
			return false;
	}
	return true;
}

void
replicate_turn(Turn *turn)
{
	/* Newer than the turn's flag: a pause must hold for all that is published after it. */
	uint64 generation = pg_atomic_read_u64(&my_database_state()->config_generation);
	ListCell *cell;

	if (turn->config_changed || generation != loaded_generation)
		load_links();
	loaded_generation = generation;

	foreach (cell, links)
	{
		Link *link = lfirst(cell);

		link_run(link, generation, &turn->waiter);
		if (link->phase == LINK_LEFT && has_left(link->replica->id))
		{
			transaction_begin();
			replica_forget(link->replica->id);
			transaction_commit();
		}
	}
	turn->has_jobs |= links != NIL;
}
