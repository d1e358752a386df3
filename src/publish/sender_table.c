/*
 * sender_table.c
 *		The publisher's senders and destinations, kept in step with the configuration.
 *
 * The tables are read one after another, so a commit in between can show a
 * topic without its stream. That commit also has us read them again, and until
 * then such a topic is passed over. Topics are read first for that reason.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "publish/sender_table.h"

typedef struct Listing
{
	int32 topic_id;
	Sender *sender;
	const Changelog *changelog;
} Listing;

typedef struct SenderTable
{
	MemoryContext context;
	HTAB *listings;
	List *streams;
	List *gateways;
	List *senders;
	List *destinations;
} SenderTable;

List *all_senders;
List *all_destinations;

static SenderTable current;

Sender *
sender_table_find(int32 topic_id)
{
	Listing *listing;

	if (current.listings == NULL)
		return NULL;
	listing = hash_search(current.listings, &topic_id, HASH_FIND, NULL);
	return listing ? listing->sender : NULL;
}

static Listing *
listing_of(SenderTable *table, int32 topic_id)
{
	bool found;
	Listing *listing = hash_search(table->listings, &topic_id, HASH_ENTER, &found);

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
enlist_destination(SenderTable *table, int32 gateway_id, const Gateway *gateway)
{
	Destination *destination = find_by_id(table->destinations, gateway_id);

	if (destination)
		return destination;
	destination = find_by_id(current.destinations, gateway_id);
	if (destination == NULL)
		destination = destination_create(gateway_id);
	else if (gateway && gateway->revision != destination->gateway->revision)
		destination_reset(destination);

	destination->gateway = gateway;
	destination->obstacle = gateway_obstacle(gateway);
	destination->senders = NIL;
	table->destinations = lappend(table->destinations, destination);
	return destination;
}

static void
enlist_topic(SenderTable *table, const Topic *topic)
{
	const Stream *stream = find_by_id(table->streams, topic->stream_id);
	const Gateway *gateway = stream ? find_by_id(table->gateways, stream->gateway_id) : NULL;
	Listing *listing = listing_of(table, topic->id);
	Destination *destination;
	Sender *sender = sender_table_find(topic->id);

	/* A changelog's row goes only with its topic. */
	if (stream == NULL || (gateway == NULL && stream->gateway_id != 0) ||
		(sender && sender->changelog && listing->changelog == NULL))
		return;

	destination = enlist_destination(table, stream->gateway_id, gateway);
	listing->sender = sender ? sender : sender_create(topic->id);
	listing->sender->at_least_once = gateway && !gateway->exactly_once;
	sender_configure(listing->sender, stream, topic, listing->changelog);
	destination->senders = lappend(destination->senders, listing->sender);
	table->senders = lappend(table->senders, listing->sender);
}

/* Returns whether there was a sender among them. */
static bool
dismiss_deleted(SenderTable *table)
{
	bool any = false;
	ListCell *cell;
	ListCell *other;

	foreach (cell, current.destinations)
	{
		if (!list_member_ptr(table->destinations, lfirst(cell)))
			destination_destroy(lfirst(cell));
	}
	foreach (cell, current.senders)
	{
		Sender *sender = lfirst(cell);

		if (listing_of(table, sender->topic_id)->sender)
			continue;
		foreach (other, table->destinations)
		{
			if (list_member_ptr(((Destination *) lfirst(other))->job_senders, sender))
				destination_reset(lfirst(other));
		}
		sender_destroy(sender);
		any = true;
	}
	return any;
}

void
sender_table_load(void)
{
	SenderTable table = {.context = AllocSetContextCreate(TopMemoryContext, "cdc configuration",
														  ALLOCSET_DEFAULT_SIZES)};
	HASHCTL control = {
		.keysize = sizeof(int32), .entrysize = sizeof(Listing), .hcxt = table.context};
	MemoryContext caller = MemoryContextSwitchTo(table.context);
	List *topics;
	ListCell *cell;

	transaction_begin();
	table.listings = hash_create("cdc sender", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	topics = topics_of_stream(0);
	foreach (cell, changelogs_all())
		listing_of(&table, ((Changelog *) lfirst(cell))->topic_id)->changelog = lfirst(cell);
	table.streams = streams_all();
	table.gateways = gateways_all();
	publisher_instance = instance_get();

	foreach (cell, topics)
		enlist_topic(&table, lfirst(cell));
	if (dismiss_deleted(&table) || current.context == NULL)
		topic_states_sweep();
	transaction_commit();

	MemoryContextSwitchTo(caller);
	if (current.context)
		MemoryContextDelete(current.context);
	current = table;
	all_senders = table.senders;
	all_destinations = table.destinations;
}

void
sender_table_store_states(bool counts)
{
	bool began = false;
	ListCell *cell;

	foreach (cell, all_senders)
	{
		Sender *sender = lfirst(cell);

		if (!sender->state_dirty &&
			!(counts && sender->state.records_sent != sender->counters->records_sent))
			continue;
		if (!began)
			transaction_begin();
		began = true;
		sender_store_state(sender);
	}
	if (began)
		transaction_commit();
}
