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
	Oid owner;		  /* who created it; for rights, ask rights.h */
	int32 gateway_id; /* 0 for a local stream */
	bool is_changelog;
	int32 default_partitions;
	int64 ttl_ms; /* 0 for ever */
	bool compact;
	char *topic_prefix;
	int32 replication_factor; /* 0 for the broker's default */
	Jsonb *topic_config;
	bool create_topics;
	char *mask_salt; /* its name: see secret.h */
} Stream;

/* The lookups return NULL for what does not exist. */
extern Stream *stream_by_id(int32 id);
extern Stream *stream_by_name(const char *name);
extern List *streams_all(void);

/* Locks the row until the transaction ends, which keeps new topics out, and reads it again. */
extern Stream *stream_lock(int32 id);

/* The same, but keeps out only stream_lock(). */
extern Stream *stream_share(int32 id);

/*
 * Sets the id and the salt, gives the owner all rights, and sees to the
 * instance. Returns false, and does nothing, if the name is taken.
 */
extern bool stream_insert(Stream *stream);
extern void stream_update(const Stream *stream);

/* Its topics, changelogs and rights go with it. */
extern void stream_delete(int32 id);

#endif
