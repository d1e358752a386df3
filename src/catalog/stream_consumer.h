/*
 * stream_consumer.h
 *		What cdc.consume_stream() begins: a consumer for each topic of a stream.
 *
 * Each table has an ordinary consumer. Whoever adds one locks this row first.
 */
#ifndef CDC_CATALOG_STREAM_CONSUMER_H
#define CDC_CATALOG_STREAM_CONSUMER_H

#include "catalog/consumer.h"

typedef struct StreamConsumer
{
	int32 id;
	int32 stream_id;
	Oid schema;
	Oid creator;
	char *search_path;
	Jsonb *options;
	List *topics;	  /* the names of those that have had their consumer, which may be gone */
	char *last_error; /* why a topic has none, or NULL */
} StreamConsumer;

/* Those whose schema was dropped are not found. */
extern List *stream_consumers_all(void);

/* Locks the row until the transaction ends. NULL if there is none. */
extern StreamConsumer *stream_consumer_lock(int32 stream_id, Oid schema);

/* Inserts or replaces the row, and sets the id. */
extern void stream_consumer_store(StreamConsumer *consumer);
extern void stream_consumer_delete(const StreamConsumer *consumer);

/* Schemas are stored by name. */
extern void stream_consumers_follow_rename(const char *old_schema, const char *new_schema);
extern void stream_consumers_follow_drop(void);

/* The topics that hold a table's changes, and have not had their consumer. */
extern List *stream_consumer_new_topics(const StreamConsumer *consumer);

#endif
