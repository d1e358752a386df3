/*
 * link.h
 *		One direction of a replica: moves records from a source to a target.
 *
 * Both ends are peers (log/peer.h), so a link does not know which kind of log it
 * talks to. It works in rounds: list the source, join the target to learn where
 * its copies end, then fetch and append until they end where the listing did.
 */
#ifndef CDC_REPLICA_LINK_H
#define CDC_REPLICA_LINK_H

#include "utils/hsearch.h"

#include "catalog/names.h"
#include "catalog/replica.h"
#include "log/peer.h"

typedef struct LinkEnd
{
	char *name;		  /* of the stream */
	Gateway *gateway; /* NULL in this database */
	Stream *stream;	  /* NULL if only the other side of the gateway knows it */

	MemoryContext context; /* of the peer */
	Peer *peer;			   /* NULL until it is needed */
} LinkEnd;

/* What a link knows of one topic. */
typedef struct Route
{
	char name[MAX_TOPIC_NAME_LEN + 1];
	char *lineage;
	int32 generation;
	int32 partitions;
	Mark *ends;		 /* of the copy; as last stored, until it is joined */
	int64 *recorded; /* the same, as stored */
	bool joined;
	bool is_echo;		   /* the target is its origin */
	int32 first_partition; /* of the next fetch */
	int32 known_schemas;
	uint32 cursors_hash; /* of those that were sent last */

	LinkState error_state; /* LINK_REPLICATING for none */
	char *error;
	Instant retry_at;

	bool failed_in_round;
	bool exists;			   /* in this round's listing ... */
	const MessageItem *listed; /* ... and without a fault there */
} Route;

typedef enum LinkPhase
{
	LINK_IDLE,
	LINK_LISTING,
	LINK_JOINING,
	LINK_FETCHING,
	LINK_APPENDING,
	LINK_LEAVING,
	LINK_LEFT
} LinkPhase;

typedef struct Link
{
	MemoryContext context;
	Replica *replica;
	bool inbound;
	LinkEnd source;
	LinkEnd target;
	HTAB *routes;
	bool is_new; /* it is to make the target's stream, even if it is paused */
	bool is_parked;

	LinkPhase phase;
	MemoryContext request_context;
	Message *request;

	/* The round. */
	MemoryContext round_context;
	Instant round_began;
	Message *listing;
	List *joining; /* of Route */
	List *lap;	   /* the routes that have yet to get their turn */
	Route *route;  /* whose turn it is */
	bool moved;	   /* anything */
	bool hurried;  /* cdc.flush() waits for it */
	bool with_cursors;
	uint64 flush_request;
	uint64 storage_writes;

	/* When to do what again. */
	Instant not_before;
	Instant next_round;
	Instant next_join;
	Instant next_cursors;
	int pause_ms;
	int64 listing_us; /* how long the last listing of a local source took */

	/* What is reported. */
	LinkState fault; /* of the link as a whole; LINK_REPLICATING for none */
	char error[sizeof(((Peer *) NULL)->error)];
	bool copied;
	LinkStatus status;
	LinkStatus stored;
	Instant stored_at;
} Link;

/* Call it in a transaction and in the link's own memory context, which holds the arguments. */
extern Link *link_create(Replica *replica, bool inbound, LinkEnd source, LinkEnd target);
extern void link_destroy(Link *link);

/*
 * Does a bounded piece of work, outside a transaction, for as long as the
 * configuration is of this generation. A fault becomes the link's state.
 */
extern void link_run(Link *link, uint64 generation, Waiter *waiter);

/* replica_route.c. These are called outside a transaction. */

/* Brings the routes in line with link->listing. */
extern void routes_follow_listing(Link *link);
extern void route_fail(Link *link, Route *route, LinkState error_state, const char *error);
extern void route_mend(Route *route);
extern void route_take_marks(Route *route, const List *marks);

/* Starts anew from where the target says that the copy ends. */
extern void route_join(Route *route, const List *marks);

/* A copy that others feed too may pass a relay, but never the origin itself. */
extern bool route_is_ahead(const Link *link, const Route *route);

/* How many offsets the copy lacks of the listing. */
extern int64 route_lag(const Route *route);
extern int64 route_partition_lag(const Route *route, int32 partition);

/* Fails the route, and returns false, if the chunks skip records whose loss nobody has accepted. */
extern bool route_check_gaps(Link *link, Route *route, const List *chunks);

/* Stores the link's status: news at once, mere progress now and then or with "force". */
extern void link_report(Link *link, bool force);

/* Kafka as a link's source and as its target. They live as other peers do. */
extern Peer *kafka_source_create(const Gateway *gateway, const Stream *stream);
extern Peer *kafka_target_create(const Gateway *gateway, const Stream *stream);

/* A hash table in the current memory context, of entries that start with a topic's name. */
extern HTAB *topic_table_create(Size entry_size);

#define foreach_route(route, link, scan) \
	hash_seq_init(&(scan), (link)->routes); \
	for (Route * route; (route = hash_seq_search(&(scan))) != NULL;)

#endif
