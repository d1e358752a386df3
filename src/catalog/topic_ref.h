/*
 * topic_ref.h
 *		A topic to read: one of a stream, or one that someone else writes on Kafka.
 */
#ifndef CDC_CATALOG_TOPIC_REF_H
#define CDC_CATALOG_TOPIC_REF_H

#include "catalog/changelog.h"
#include "catalog/gateway.h"
#include "catalog/topic.h"

typedef struct TopicRef
{
	Gateway *gateway; /* NULL for a local topic */
	Stream *stream;	  /* NULL for a topic of no stream, which has only its external name */
	Topic *topic;
} TopicRef;

extern TopicRef topic_ref_of_topic(Stream *stream, Topic *topic);
extern TopicRef topic_ref_on_gateway(Gateway *gateway, const char *external_name);

/* "stream:topic", or the name on Kafka. */
extern char *topic_ref_name(const TopicRef *ref);

/* Raises an error unless the role may read it. */
extern void topic_ref_check_right(const TopicRef *ref, Oid role);

/* The changelog by which a table of this database feeds it, or fed it last, or NULL. */
extern Changelog *topic_ref_changelog(const TopicRef *ref);

#endif
