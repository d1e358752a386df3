/*
 * topic.h
 *		Topics, and the Avro schemas of their records.
 */
#ifndef CDC_TOPIC_H
#define CDC_TOPIC_H

#include "base/record.h"
#include "catalog/stream.h"

#define MAX_PARTITIONS 1000

/* The topics that a stream has for all of its changelogs. */
#define SCHEMA_CHANGES_TOPIC "schema-changes"
#define TRANSACTION_TOPIC "transaction"

typedef struct Topic
{
	int32 id; /* never used again */
	int32 stream_id;
	char *name;
	char *external_name; /* prefix and name: what Kafka and Avro schemas call it */
	int32 partitions;
} Topic;

/* The lookups return NULL for what does not exist. */
extern Topic *topic_by_id(int32 id);
extern Topic *topic_by_name(int32 stream_id, const char *name);

/* The topics of one stream, or with 0 of all, in order of id. */
extern List *topics_of_stream(int32 stream_id);

/* Checks the name and its limits, but no rights. 0 partitions takes the stream's default. */
extern Topic *topic_insert(const Stream *stream, const char *name, int32 partitions);

/* The same, but returns NULL if the stream has that topic, or another transaction adds it. */
extern Topic *topic_try_insert(const Stream *stream, const char *name, int32 partitions);

/* The same under an external name that need not have the stream's prefix. */
extern Topic *topic_try_insert_as(const Stream *stream, const char *name, const char *external_name,
								  int32 partitions);

/* Finds the topic, or inserts it with the default partitions. */
extern Topic *topic_ensure(const Stream *stream, const char *name);

/* Locks the row until the transaction ends, and reads it again. */
extern Topic *topic_lock(int32 id);

/* The same, but keeps out only topic_lock(). */
extern Topic *topic_share(int32 id);

extern void topic_set_partitions(int32 id, int32 partitions);
extern void topic_delete(int32 id);

/* "stream:topic" */
extern char *topic_address(const Stream *stream, const Topic *topic);

typedef struct TopicSchema
{
	int32 id; /* a hash of the text, so it means the same in a replica */
	bool is_key;
	char *text; /* UTF-8 */

	/* Not stored. An operator may have deleted it from the registry, and no record needs it yet. */
	bool is_dormant;

	/* Not stored: the destination's answer, set by opening the topic. */
	int32 published_id; /* the id that its readers look up, or 0 */
	char *refusal;
} TopicSchema;

/* Oldest first. */
extern List *topic_schemas(int32 topic_id);

/* Searches a list of TopicSchema. NULL if it has none with the id. */
extern TopicSchema *schema_with_id(const List *schemas, int32 id);

/* Stores a RECORD_SCHEMA. Returns false if the topic has it already. */
extern bool topic_schema_store(int32 topic_id, const Record *record);

#endif
