/*
 * registry.h
 *		A client of a Confluent-compatible schema registry.
 *
 * No call waits: on LOG_PENDING it has added to the waiter, and is to be
 * repeated with the same arguments.
 */
#ifndef CDC_REGISTRY_H
#define CDC_REGISTRY_H

#include "log/log.h"

typedef struct Registry Registry;

/* It lasts as long as the current memory context. The gateway may have no registry. */
extern Registry *registry_create(const Gateway *gateway);

/*
 * Publishes the schemas of a list of LogTopic. Polling returns true once each
 * has its answer or the registry has stalled; the request under way then goes
 * on, so a later call may find it answered. A registry that publishes does
 * nothing else.
 */
extern void registry_publish(Registry *registry, List *topics);
extern bool registry_poll_published(Registry *registry, List *topics, Waiter *waiter);

/* Sets the result of each of the topic's schemas, and its status if one is left without. */
extern void registry_set_results(Registry *registry, LogTopic *topic);

/* LOG_REFUSED: there is no such schema. Version 0 is the latest. */
extern LogStatus registry_schema_by_id(Registry *registry, Waiter *waiter, int32 id, char **text);
extern LogStatus registry_schema_by_subject(Registry *registry, Waiter *waiter, const char *subject,
											int32 version, char **text);

/* Whether it answers and takes our credentials. */
extern LogStatus registry_check(Registry *registry, Waiter *waiter);

/* Why the last call did not give LOG_OK. */
extern const char *registry_error(const Registry *registry);

#endif
