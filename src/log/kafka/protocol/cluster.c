/*
 * cluster.c
 *		The brokers behind a gateway, and the connections to them.
 */
#include "postgres.h"

#include "log/gateway_options.h"
#include "log/kafka/protocol/cluster.h"

#define DEFAULT_PORT 9092

/* Bounds what a broker can make us remember. */
#define MAX_ENDPOINTS 1000

typedef struct Endpoint
{
	char *host;
	int port;
	List *brokers; /* the ids that are found here; a proxy may have several */
	KafkaConnection *connections[2];
} Endpoint;

static Endpoint *
find_endpoint(KafkaCluster *cluster, const char *host, int port)
{
	Endpoint *endpoint;
	ListCell *cell;

	foreach (cell, cluster->endpoints)
	{
		endpoint = lfirst(cell);
		if (endpoint->port == port && strcmp(endpoint->host, host) == 0)
			return endpoint;
	}
	endpoint = palloc0(sizeof(Endpoint));
	endpoint->host = pstrdup(host);
	endpoint->port = port;
	cluster->endpoints = lappend(cluster->endpoints, endpoint);
	return endpoint;
}

/* [PROTOCOL://]host[:port], where an IPv6 address is in brackets. */
static void
add_bootstrap_address(KafkaCluster *cluster, char *address)
{
	char *host = strstr(address, "://") ? strstr(address, "://") + 3 : address;
	char *bracket = *host == '[' ? strchr(host, ']') : NULL;
	char *colon = strchr(bracket ? bracket : host, ':');

	if (colon)
		*colon = '\0';
	if (bracket)
		*bracket = '\0';
	(void) find_endpoint(cluster, bracket ? host + 1 : host,
						 colon ? (int) strtol(colon + 1, NULL, 10) : DEFAULT_PORT);
}

static void
release_client(void *client)
{
	SSL_CTX_free(((KafkaClient *) client)->tls);
}

KafkaCluster *
cluster_create(const Gateway *gateway)
{
	static int clusters_made;
	KafkaCluster *cluster = palloc0(sizeof(KafkaCluster));
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	ListCell *cell;

	cluster->context = CurrentMemoryContext;
	cluster->client.gateway = gateway_copy(gateway);
	cluster->client.tokens = token_source_for_brokers(gateway);
	cluster->controller = ANY_BROKER;
	foreach (cell, kafka_broker_addresses(gateway))
		add_bootstrap_address(cluster, lfirst(cell));

	/* So that the try after a failure does not begin with the same broker. */
	cluster->next_endpoint = clusters_made++ % MAX_ENDPOINTS;
	*callback = (MemoryContextCallback){.func = release_client, .arg = &cluster->client};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	return cluster;
}

void
cluster_read_address(KafkaCluster *cluster, int32 broker, WireIn *in)
{
	const char *host = wire_text(in);
	int32 port = wire_int32(in);
	MemoryContext caller;
	Endpoint *endpoint;
	ListCell *cell;

	if (host == NULL || broker < 0 || port <= 0 || port > PG_UINT16_MAX ||
		list_length(cluster->endpoints) >= MAX_ENDPOINTS)
		return;
	caller = MemoryContextSwitchTo(cluster->context);
	foreach (cell, cluster->endpoints)
	{
		endpoint = lfirst(cell);
		endpoint->brokers = list_delete_int(endpoint->brokers, broker);
	}
	endpoint = find_endpoint(cluster, host, port);
	if (list_length(endpoint->brokers) < MAX_ENDPOINTS)
		endpoint->brokers = lappend_int(endpoint->brokers, broker);
	MemoryContextSwitchTo(caller);
}

/* One that is connected, or else the next in turn. */
static Endpoint *
any_endpoint(KafkaCluster *cluster)
{
	int count = list_length(cluster->endpoints);
	Endpoint *endpoint;
	ListCell *cell;

	foreach (cell, cluster->endpoints)
	{
		endpoint = lfirst(cell);
		if (endpoint->connections[0] && connection_is_ready(endpoint->connections[0]))
			return endpoint;
	}
	endpoint = list_nth(cluster->endpoints, cluster->next_endpoint % count);
	if (endpoint->connections[0] && connection_has_failed(endpoint->connections[0]))
		cluster->next_endpoint = (cluster->next_endpoint + 1) % count;
	return list_nth(cluster->endpoints, cluster->next_endpoint % count);
}

KafkaConnection *
cluster_connection(KafkaCluster *cluster, int32 broker, bool will_wait)
{
	Endpoint *endpoint = broker == ANY_BROKER ? any_endpoint(cluster) : NULL;
	ListCell *cell;

	foreach (cell, cluster->endpoints)
		if (list_member_int(((Endpoint *) lfirst(cell))->brokers, broker))
			endpoint = lfirst(cell);
	if (endpoint == NULL)
		return NULL;
	if (endpoint->connections[will_wait] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(cluster->context);

		endpoint->connections[will_wait] =
			connection_create(&cluster->client, endpoint->host, endpoint->port);
		MemoryContextSwitchTo(caller);
	}
	return endpoint->connections[will_wait];
}

void
cluster_poll(KafkaCluster *cluster, Waiter *waiter)
{
	ListCell *cell;

	foreach (cell, cluster->endpoints)
	{
		const Endpoint *endpoint = lfirst(cell);

		for (size_t i = 0; i < lengthof(endpoint->connections); i++)
			if (endpoint->connections[i])
				connection_poll(endpoint->connections[i], waiter);
	}
}
