/*
 * provenance.h
 *		Who writes a local topic, if it is not this database.
 *
 * A topic is written in one way only: by its changelog, by replication, or by
 * another database through a gateway.
 */
#ifndef CDC_PROVENANCE_H
#define CDC_PROVENANCE_H

#include "catalog/topic.h"

/* What a topic is, wherever it has been copied to. Equal lineage means equal offsets. */
typedef struct Provenance
{
	char *lineage;		/* names the topic as first created */
	int32 generation;	/* how many promotions it has been through */
	char *origin_uid;	/* of the stream in which it is written now */
	char *origin_label; /* the same for people */
} Provenance;

/* Names a stream among all streams anywhere, also after a restore. */
extern char *stream_uid(const Stream *stream);

/* "host:port/database", with cluster_name for the first part if that is set; and "/stream". */
extern char *database_label(void);
extern char *stream_label(const Stream *stream);

extern Provenance topic_provenance(const Stream *stream, const Topic *topic);

/* NULL unless the topic is a read-only copy. The lock holds off a promotion and other appends. */
extern Provenance *topic_copy_of(int32 topic_id, bool lock);
extern void topic_copy_store(int32 topic_id, const Provenance *provenance);

typedef enum UpstreamState
{
	UPSTREAM_UNKNOWN,
	UPSTREAM_ACTIVE,
	UPSTREAM_REMOVED,
	UPSTREAM_REFUSED
} UpstreamState;

/* The lock holds off a promotion. */
extern UpstreamState upstream_state(int32 stream_id, const char *uid, bool lock);

/* Makes it an active upstream, or raises an error if it is refused. Writes only what changes. */
extern void upstream_join(const Stream *stream, const char *uid, const char *label);
extern void upstream_leave(int32 stream_id, const char *uid);

/* Refuses all present upstreams and takes over their topics. False if it never had one. */
extern bool stream_promote(const Stream *stream);

typedef struct TopicWriter
{
	char *name;
	char *label;
	int64 token; /* of its latest opening, which fences the earlier ones */
} TopicWriter;

/* NULL if no other database writes it. Locks the row until the transaction ends. */
extern TopicWriter *topic_writer_lock(int32 topic_id);
extern void topic_writer_store(int32 topic_id, const TopicWriter *writer);

/* Raises an error if the topic is written from elsewhere. */
extern void topic_check_writable(int32 topic_id);

/* Raises an error if the topic is a copy that an upstream still feeds. */
extern void topic_check_not_followed(int32 topic_id);

#endif
