/*
 * resolver.h
 *		Looking up host names without waiting.
 */
#ifndef CDC_RESOLVER_H
#define CDC_RESOLVER_H

#include "base/waiter.h"

typedef struct Resolver Resolver;

/* Starts the lookup. Deleting the current memory context abandons it. */
extern Resolver *resolver_start(const char *host);

/* Whether it has ended. If not, adds to the waiter. */
extern bool resolver_poll(Resolver *resolver, Waiter *waiter);

/* Once it has: the numeric addresses as C strings, or NIL and why not. */
extern List *resolver_addresses(const Resolver *resolver, const char **error);

#endif
