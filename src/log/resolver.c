/*
 * resolver.c
 *		Looking up host names without waiting.
 */
#include "postgres.h"

#include <netdb.h>

#include "log/io_thread.h"
#include "log/resolver.h"

#define MAX_ADDRESSES 8
#define ADDRESS_SIZE 64

typedef struct Lookup
{
	char host[NI_MAXHOST];
	int flags;
	int code;
	int count;
	char addresses[MAX_ADDRESSES][ADDRESS_SIZE];
} Lookup;

struct Resolver
{
	IoThread *thread;
	Lookup *lookup;
};

static void
look_up(void *arg)
{
	Lookup *lookup = arg;
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = lookup->flags};
	struct addrinfo *all;

	lookup->code = getaddrinfo(lookup->host, NULL, &hints, &all);
	if (lookup->code != 0)
		return;
	for (struct addrinfo *one = all; one && lookup->count < MAX_ADDRESSES; one = one->ai_next)
		if (getnameinfo(one->ai_addr, one->ai_addrlen, lookup->addresses[lookup->count],
						ADDRESS_SIZE, NULL, 0, NI_NUMERICHOST) == 0)
			lookup->count++;
	freeaddrinfo(all);
}

Resolver *
resolver_start(const char *host)
{
	Resolver *resolver = palloc(sizeof(Resolver));

	resolver->thread = io_thread_create(sizeof(Lookup), NULL);
	resolver->lookup = io_thread_state(resolver->thread);
	strlcpy(resolver->lookup->host, host, sizeof(resolver->lookup->host));

	/* A number needs no thread. */
	resolver->lookup->flags = AI_NUMERICHOST;
	look_up(resolver->lookup);
	resolver->lookup->flags = 0;
	if (resolver->lookup->count == 0)
		io_thread_submit(resolver->thread, look_up);
	return resolver;
}

bool
resolver_poll(Resolver *resolver, Waiter *waiter)
{
	return io_thread_poll(resolver->thread, waiter);
}

List *
resolver_addresses(const Resolver *resolver, const char **error)
{
	List *addresses = NIL;

	*error = gai_strerror(resolver->lookup->code);
	for (int i = 0; i < resolver->lookup->count; i++)
		addresses = lappend(addresses, resolver->lookup->addresses[i]);
	return addresses;
}
