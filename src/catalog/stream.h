/*
 * stream.h
 *		Streams: named groups of topics.
 */
#ifndef CDC_STREAM_H
#define CDC_STREAM_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

typedef struct Stream
{
	int32 id;
	char *name;
	Oid owner;
	int32 gateway_id; /* 0 for a local stream */
	bool is_changelog;
	int32 default_partitions;
	int64 ttl_ms; /* 0 for ever */
	bool compact;
	char *topic_prefix;
	int32 replication_factor; /* 0 for the broker's default */
	Jsonb *topic_config;
	bool create_topics;
	char *mask_salt;
} Stream;

/* The lookups return NULL for what does not exist. */
extern Stream *stream_by_id(int32 id);
extern Stream *stream_by_name(const char *name);
extern List *streams_all(void);

#endif
