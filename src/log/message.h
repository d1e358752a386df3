/*
 * message.h
 *		What one database asks of a stream that is kept elsewhere, and the answer.
 *
 * Requests and replies have one shape. A reply has an item for each item of its
 * request, in the same order, and one item's fault is its own status.
 */
#ifndef CDC_MESSAGE_H
#define CDC_MESSAGE_H

#include "catalog/cursor.h"
#include "catalog/provenance.h"
#include "log/log.h"

typedef enum Verb
{
	VERB_HELLO =
		1, /* who and where we are, and what we may do with the streams named by the items */

	/* Reading. */
	VERB_LIST,	/* the stream, and the named topics or else all, with their marks */
	VERB_FETCH, /* chunks from each mark on, and the schemas past those known */

	/* A log writer's jobs. Each item names its own stream. */
	VERB_PEEK,
	VERB_OPEN,
	VERB_WRITE,

	/* Replication. The sender is the upstream's uid. */
	VERB_JOIN,	 /* makes the stream and the copies; the reply's marks say where they end */
	VERB_APPEND, /* stores what is new of the chunks; the reply has marks as well */
	VERB_LEAVE
} Verb;

/* A place in a partition. */
typedef struct Mark
{
	int32 partition;
	int64 first_offset;
	int64 next_offset;

	/* Of a copy's last record, or -1. Fetching refuses if the original is another. */
	int64 last_offset;
	int64 last_hash;
} Mark;

/* The records of a partition in [first_offset, next_offset), and perhaps some before. */
typedef struct Chunk
{
	int32 partition;
	int64 first_offset;
	int64 next_offset;
	bytea *batch; /* packed; NULL if those records have expired */
} Chunk;

typedef struct GroupCursor
{
	char *group;
	int32 partition;
	Cursor cursor;
} GroupCursor;

/* What a message says of one topic. Each verb uses some of it. */
typedef struct MessageItem
{
	Stream stream;
	char *name;
	int32 partitions;
	Provenance provenance;

	LogStatus status;
	char *error;

	bytea *progress;
	char *foreign_writer;
	bool has_records;
	int32 known_schemas;

	List *marks;
	List *schemas; /* of TopicSchema */
	List *chunks;
	List *cursors; /* of GroupCursor */
} MessageItem;

typedef struct Message
{
	Verb verb;
	Stream stream; /* only its name and the settings that a new one takes over */
	char *sender;
	char *label;
	int64 token;
	bool with_cursors;
	List *items;
} Message;

/* About how much one fetch returns, packed. */
#define FETCH_BYTES ((int64) 1024 * 1024)

extern Message *message_create(Verb verb);
extern MessageItem *message_add_item(Message *message, const char *name);
extern Mark *item_add_mark(MessageItem *item, int32 partition, int64 first_offset,
						   int64 next_offset);
extern Chunk *item_add_chunk(MessageItem *item, int32 partition, int64 first_offset,
							 int64 next_offset, bytea *batch);
extern void item_fail(MessageItem *item, LogStatus status, const char *error);

extern bytea *message_encode(const Message *message);

/*
 * Checks every length and range, so the bytes may come from anyone: returns NULL
 * and why for bad ones. In the result a string that was NULL is empty.
 */
extern Message *message_decode(const char *data, int len, const char **error);

/* Whether an error with this SQLSTATE may pass by itself. */
extern LogStatus status_of_sqlstate(int sqlstate);

/* The message and hint of an error on one line. */
extern char *error_summary(const char *message, const char *hint);

#endif
