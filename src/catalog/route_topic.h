/*
 * route_topic.h
 *		The topics that changelogs route their records to.
 */
#ifndef CDC_CATALOG_ROUTE_TOPIC_H
#define CDC_CATALOG_ROUTE_TOPIC_H

#include "catalog/changelog.h"
#include "catalog/topic.h"

/*
 * Finds the stream's topic of that external name, or makes it, and gives it a changelog of
 * kind CHANGELOG_ROUTE. Refuses one that has another use. Checks no rights.
 */
extern Topic *route_topic_ensure(const Stream *stream, const Changelog *source,
								 const char *external_name);

/* How many topics the rows of an outbox have made. */
extern int route_topics_made_by(const Changelog *outbox);

/* Whether another changelog sends to the topic that this one's records go to. */
extern bool route_topic_is_shared(const Changelog *changelog);

/* The id of the topic that has a changelog's records, unless each row chooses one. */
#define records_topic_id(changelog) \
	((changelog)->route_topic_id > 0 ? (changelog)->route_topic_id : (changelog)->topic_id)

#endif
