/*
 * endpoint.h
 *		The way to a schema registry: its URLs and its credentials.
 */
#ifndef CDC_LOG_REGISTRY_ENDPOINT_H
#define CDC_LOG_REGISTRY_ENDPOINT_H

#include "catalog/gateway.h"
#include "log/http.h"

typedef struct RegistryEndpoint RegistryEndpoint;

/* It lasts as long as the current memory context. */
extern RegistryEndpoint *endpoint_create(const Gateway *gateway);

/* A round, as in http.h. A URL that does not answer is followed by the next. NULL is a GET. */
extern void endpoint_begin(RegistryEndpoint *endpoint);
extern void endpoint_add(RegistryEndpoint *endpoint, const char *path, const char *body);
extern bool endpoint_poll(RegistryEndpoint *endpoint, Waiter *waiter);
extern HttpAnswer endpoint_answer(const RegistryEndpoint *endpoint, int index);

/* Gives up its thread and connections until the next round. */
extern void endpoint_rest(RegistryEndpoint *endpoint);

#endif
