/*
 * origin.h
 *		A topic to read: one of a stream, or one that someone else writes on Kafka.
 */
#ifndef CDC_ORIGIN_H
#define CDC_ORIGIN_H

#include "catalog/changelog.h"
#include "catalog/gateway.h"
#include "catalog/topic.h"

typedef struct Origin
{
	Gateway *gateway; /* NULL for a local topic */
	Stream *stream;	  /* NULL for a topic of no stream, which has only its external name */
	Topic *topic;
} Origin;

extern Origin origin_of_topic(Stream *stream, Topic *topic);
extern Origin origin_on_gateway(Gateway *gateway, const char *external_name);

/* "stream:topic", or the name on Kafka. */
extern char *origin_name(const Origin *origin);

/* Raises an error unless the role may read it. */
extern void origin_check_right(const Origin *origin, Oid role);

/* The changelog by which a table of this database feeds it, or fed it last, or NULL. */
extern Changelog *origin_changelog(const Origin *origin);

#endif
