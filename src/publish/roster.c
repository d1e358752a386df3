/*
 * roster.c
 *		The publisher's feeds and destinations, kept in step with the configuration.
 *
 * The tables are read one after another, so a commit in between can show a
 * topic without its stream. That commit also has us read them again, and until
 * then such a topic is passed over. Topics are read first for that reason.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "catalog/changelog_draft.h"
#include "publish/roster.h"

typedef struct Listing
{
	int32 topic_id;
	Feed *feed;
	const Changelog *changelog;
} Listing;

typedef struct Roster
{
	MemoryContext context;
	HTAB *listings;
	List *streams;
	List *gateways;
	List *feeds;
	List *destinations;
} Roster;

List *all_feeds;
List *all_destinations;

static Roster current;

Feed *
roster_find(int32 topic_id)
{
	Listing *listing;

	if (current.listings == NULL)
		return NULL;
	listing = hash_search(current.listings, &topic_id, HASH_FIND, NULL);
	return listing ? listing->feed : NULL;
}

static Listing *
listing_of(Roster *roster, int32 topic_id)
{
	bool found;
	Listing *listing = hash_search(roster->listings, &topic_id, HASH_ENTER, &found);

	if (!found)
		*listing = (Listing){.topic_id = topic_id};
	return listing;
}

/* Streams, gateways and destinations all begin with their id. */
static void *
find_by_id(const List *items, int32 id)
{
	ListCell *cell;

	foreach (cell, items)
	{
		if (*(int32 *) lfirst(cell) == id)
			return lfirst(cell);
	}
	return NULL;
}

static Destination *
enlist_destination(Roster *roster, int32 gateway_id, const Gateway *gateway)
{
	Destination *destination = find_by_id(roster->destinations, gateway_id);

	if (destination)
		return destination;
	destination = find_by_id(current.destinations, gateway_id);
	if (destination == NULL)
		destination = destination_create(gateway_id);
	else if (gateway && gateway->revision != destination->gateway->revision)
		destination_reset(destination);

	destination->gateway = gateway;
	destination->feeds = NIL;
	roster->destinations = lappend(roster->destinations, destination);
	return destination;
}

static void
enlist_topic(Roster *roster, const Topic *topic)
{
	const Stream *stream = find_by_id(roster->streams, topic->stream_id);
	const Gateway *gateway = stream ? find_by_id(roster->gateways, stream->gateway_id) : NULL;
	Listing *listing = listing_of(roster, topic->id);
	Destination *destination;
	Feed *feed = roster_find(topic->id);

	/* A changelog's row goes only with its topic. */
	if (stream == NULL || (gateway == NULL && stream->gateway_id != 0) ||
		(feed && feed->changelog && listing->changelog == NULL))
		return;

	destination = enlist_destination(roster, stream->gateway_id, gateway);
	listing->feed = feed ? feed : feed_create(topic->id);
	listing->feed->at_least_once = gateway && !gateway->exactly_once;
	feed_configure(listing->feed, stream, topic, listing->changelog);
	destination->feeds = lappend(destination->feeds, listing->feed);
	roster->feeds = lappend(roster->feeds, listing->feed);
}

/* Returns whether there was a feed among them. */
static bool
dismiss_deleted(Roster *roster)
{
	bool any = false;
	ListCell *cell;
	ListCell *other;

	foreach (cell, current.destinations)
	{
		if (!list_member_ptr(roster->destinations, lfirst(cell)))
			destination_destroy(lfirst(cell));
	}
	foreach (cell, current.feeds)
	{
		Feed *feed = lfirst(cell);

		if (listing_of(roster, feed->topic_id)->feed)
			continue;
		foreach (other, roster->destinations)
		{
			if (list_member_ptr(((Destination *) lfirst(other))->job_feeds, feed))
				destination_reset(lfirst(other));
		}
		feed_destroy(feed);
		any = true;
	}
	return any;
}

void
roster_load(void)
{
	Roster roster = {.context = AllocSetContextCreate(TopMemoryContext, "cdc configuration",
													  ALLOCSET_DEFAULT_SIZES)};
	HASHCTL control = {
		.keysize = sizeof(int32), .entrysize = sizeof(Listing), .hcxt = roster.context};
	MemoryContext caller = MemoryContextSwitchTo(roster.context);
	List *topics;
	ListCell *cell;

	transaction_begin();
	roster.listings = hash_create("cdc feeds", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	topics = topics_of_stream(0);
	foreach (cell, changelogs_all())
		listing_of(&roster, ((Changelog *) lfirst(cell))->topic_id)->changelog = lfirst(cell);
	roster.streams = streams_all();
	roster.gateways = gateways_all();
	publisher_instance = instance_get();

	foreach (cell, topics)
		enlist_topic(&roster, lfirst(cell));
	if (dismiss_deleted(&roster) || current.context == NULL)
		topic_states_sweep();
	if (publisher_instance->status == INSTANCE_READY)
		drafts_sweep();
	transaction_commit();

	MemoryContextSwitchTo(caller);
	if (current.context)
		MemoryContextDelete(current.context);
	current = roster;
	all_feeds = roster.feeds;
	all_destinations = roster.destinations;
}

void
roster_store_states(bool counts)
{
	bool began = false;
	ListCell *cell;

	foreach (cell, all_feeds)
	{
		Feed *feed = lfirst(cell);

		if (!feed->state_dirty &&
			!(counts && feed->state.records_sent != feed->counters->records_sent))
			continue;
		if (!began)
			transaction_begin();
		began = true;
		feed_store_state(feed);
	}
	if (began)
		transaction_commit();
}
