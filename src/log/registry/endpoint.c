/*
 * endpoint.c
 *		The way to a schema registry: its URLs and its credentials.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/gateway_options.h"
#include "log/log.h"
#include "log/registry/endpoint.h"
#include "log/token.h"

/* Each takes a thread and some descriptors, and hundreds of consumers may start at once. */
#define MAX_CLIENTS 16
#define CLIENT_WAIT_MS 10

struct RegistryEndpoint
{
	const Gateway *gateway;
	List *urls;
	int url; /* the one in use */
	TokenSource *tokens;

	MemoryContext client_context;
	HttpClient *http; /* NULL at rest */

	MemoryContext round_context;
	int count;
	const char *paths[HTTP_ROUND_SIZE];
	const char *bodies[HTTP_ROUND_SIZE];
	HttpAnswer answers[HTTP_ROUND_SIZE];
	int tries;
	bool is_sent;
	bool is_done;
};

static int clients;

RegistryEndpoint *
endpoint_create(const Gateway *gateway)
{
	RegistryEndpoint *endpoint = palloc0(sizeof(RegistryEndpoint));

	endpoint->gateway = gateway_copy(gateway);
	endpoint->urls = kafka_registry_urls(gateway);
	endpoint->tokens = token_source_for_registry(gateway);
	endpoint->client_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc registry client", ALLOCSET_SMALL_SIZES);
	endpoint->round_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc registry round", ALLOCSET_SMALL_SIZES);
	endpoint->is_done = true;
	return endpoint;
}

void
endpoint_rest(RegistryEndpoint *endpoint)
{
	MemoryContextReset(endpoint->client_context);
	endpoint->http = NULL;
}

void
endpoint_begin(RegistryEndpoint *endpoint)
{
	Assert(endpoint->is_done);
	MemoryContextReset(endpoint->round_context);
	endpoint->count = endpoint->tries = 0;
	endpoint->is_sent = endpoint->is_done = false;
}

void
endpoint_add(RegistryEndpoint *endpoint, const char *path, const char *body)
{
	Assert(endpoint->count < HTTP_ROUND_SIZE);
	endpoint->paths[endpoint->count] = MemoryContextStrdup(endpoint->round_context, path);
	endpoint->bodies[endpoint->count++] =
		body ? MemoryContextStrdup(endpoint->round_context, body) : NULL;
}

static void
forget_client(void *unused)
{
	clients--;
}

static void
create_client(RegistryEndpoint *endpoint)
{
	const Gateway *gateway = endpoint->gateway;
	MemoryContext caller = MemoryContextSwitchTo(endpoint->client_context);
	MemoryContextCallback *callback = palloc0(sizeof(MemoryContextCallback));

	callback->func = forget_client;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	clients++;
	endpoint->http = http_client_create(
		&(HttpSecurity){kafka_option(gateway, "basic.auth.user.info"),
						kafka_option(gateway, "schema.registry.ssl.ca.location"),
						kafka_option(gateway, "schema.registry.ssl.certificate.location"),
						kafka_option(gateway, "schema.registry.ssl.key.location"),
						kafka_option(gateway, "schema.registry.ssl.key.password")});
	MemoryContextSwitchTo(caller);
}

static List *
add_header(List *headers, const char *name, const char *value)
{
	return value ? lappend(headers, psprintf("%s %s", name, value)) : headers;
}

static void
send_round(RegistryEndpoint *endpoint, const Token *token)
{
	List *headers = list_make1("Content-Type: application/vnd.schemaregistry.v1+json");

	headers = add_header(headers, "Authorization: Bearer", token ? token->value : NULL);
	headers = add_header(headers, "target-sr-cluster:",
						 kafka_option(endpoint->gateway, "bearer.auth.logical.cluster"));
	headers = add_header(headers, "Confluent-Identity-Pool-Id:",
						 kafka_option(endpoint->gateway, "bearer.auth.identity.pool.id"));
	if (endpoint->http == NULL)
		create_client(endpoint);
	http_begin(endpoint->http);
	for (int i = 0; i < endpoint->count; i++)
		http_add(endpoint->http,
				 &(HttpRequest){
					 .url = http_join(list_nth(endpoint->urls, endpoint->url), endpoint->paths[i]),
					 .headers = headers,
					 .body = endpoint->bodies[i]});
	http_send(endpoint->http);
	endpoint->is_sent = true;
}

/* Returns false if it has to wait. */
static bool
try_to_send(RegistryEndpoint *endpoint, Waiter *waiter)
{
	const Token *token = NULL;
	LogStatus status = endpoint->tokens ? token_poll(endpoint->tokens, waiter, &token) : LOG_OK;

	if (status == LOG_OK && endpoint->http == NULL && clients >= MAX_CLIENTS)
	{
		waiter_wake_in(waiter, CLIENT_WAIT_MS);
		return false;
	}
	if (status == LOG_OK)
		send_round(endpoint, token);
	else if (status != LOG_PENDING)
	{
		for (int i = 0; i < endpoint->count; i++)
			endpoint->answers[i] = (HttpAnswer){
				0, MemoryContextStrdup(endpoint->round_context,
									   psprintf("no token: %s", token_error(endpoint->tokens)))};
		endpoint->is_done = true;
	}
	return status != LOG_PENDING;
}

/* Looking a schema up and registering it may both be repeated. */
static void
take_answers(RegistryEndpoint *endpoint)
{
	MemoryContext caller = MemoryContextSwitchTo(endpoint->round_context);
	bool is_down = false;

	for (int i = 0; i < endpoint->count; i++)
	{
		HttpAnswer answer = endpoint->answers[i] = http_answer(endpoint->http, i);

		is_down |= answer.status == 0 || answer.status >= HTTP_SERVER_ERROR;
		if (answer.status == HTTP_UNAUTHORIZED && endpoint->tokens)
			token_discard(endpoint->tokens);
	}
	MemoryContextSwitchTo(caller);
	if (is_down && ++endpoint->url >= list_length(endpoint->urls))
		endpoint->url = 0;
	endpoint->is_sent = false;
	endpoint->is_done = !is_down || ++endpoint->tries == list_length(endpoint->urls);
}

bool
endpoint_poll(RegistryEndpoint *endpoint, Waiter *waiter)
{
	while (!endpoint->is_done)
	{
		if (!endpoint->is_sent && !try_to_send(endpoint, waiter))
			return false;
		if (endpoint->is_sent && !http_poll(endpoint->http, waiter))
			return false;
		if (endpoint->is_sent)
			take_answers(endpoint);
	}
	return true;
}

HttpAnswer
endpoint_answer(const RegistryEndpoint *endpoint, int index)
{
	Assert(endpoint->is_done && index < endpoint->count);
	return endpoint->answers[index];
}
