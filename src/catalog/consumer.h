/*
 * consumer.h
 *		Consumers: what keeps a table in step with a topic.
 *
 * Users and the task worker both write a consumer's row and cursors, and take
 * turns by consumer_lock().
 */
#ifndef CDC_CONSUMER_H
#define CDC_CONSUMER_H

#include "catalog/cursor.h"
#include "catalog/topic_ref.h"

/* Kafka's longest transaction by default, and more than a producer tries to send a record. */
#define LONGEST_SEND_MS (INT64CONST(15) * 60 * 1000)

typedef enum ConsumerStart
{
	START_BEGINNING = 'b', /* a partition without a cursor is read from 0 */
	START_EARLIEST = 'e'   /* or from whatever it still has */
} ConsumerStart;

/* Where a record stands among those of all partitions. */
typedef struct RecordOrder
{
	Position position; /* ours, or with epoch 0 Debezium's pair of LSNs, or zero */

	/* Of Debezium's records. */
	int64 source_time; /* of the commit */
	int32 source_hash; /* tells connectors apart */
} RecordOrder;

typedef struct Consumer
{
	int32 id;
	int32 revision; /* raised by consumer_store() */
	Oid target;
	bool made_target;
	bool began_empty;  /* so all of its rows came from the topic */
	Oid creator;	   /* must keep its rights on the topic and the target */
	char *search_path; /* the creator's, for triggers and "compare" */

	/* A topic of a stream, or else a name on a gateway. */
	int32 topic_id;
	int32 gateway_id;
	char *external_name;
	List *partitions; /* of int; NIL for all */
	ConsumerStart start;

	char *format; /* or NULL */
	bool stream_table;
	List *only_columns; /* C strings: those of a pinned schema; NIL for all */
	List *cols_to_drop;
	List *key_columns;
	char *compare;
	Jsonb *options;
	int32 stream_consumer_id; /* that it belongs to, or 0 */
	bool paused;
	int64 patient_since; /* half of a key change that is no newer does not wait for the other */

	/* Why it stopped or waits. */
	bool failed;
	char *last_error;
	int32 failed_partition; /* -1 if no record is at fault, or waits */
	int64 failed_offset;
	List *skipped; /* records ahead of the cursors, by record_label() */

	/* What it must remember of the records so far. */
	List *header;		   /* of a delimited topic */
	RecordOrder truncated; /* the last truncate */
	int32 source_version;  /* as of which a table that it made is named; 0 if none */
} Consumer;

#define record_label(partition, offset) psprintf("%d:" INT64_FORMAT, partition, offset)

/* Consumers whose table was dropped are not found. The lookups return NULL for none. */
extern Consumer *consumer_by_id(int32 id);
extern Consumer *consumer_of_table(Oid target);
extern List *consumers_all(void);

/* Whether a consumer keeps the table, or one that it is a partition of, equal to a source. */
extern bool table_is_live(Oid table);

extern bool consumer_creator_owns_target(const Consumer *consumer);
extern TopicRef consumer_topic_ref(const Consumer *consumer);
extern CursorName consumer_cursors(const Consumer *consumer);

/* Whether it reads that partition, and from where; "extent_start" is the first offset kept. */
extern bool consumer_reads(const Consumer *consumer, int32 partition);
extern Cursor consumer_cursor(const Consumer *consumer, int32 partition, int64 extent_start);

/* Takes the consumer until the transaction ends. Read it again afterwards. */
extern bool consumer_lock(int32 id, bool wait);

/* Inserts or replaces the row, setting a missing id. The worker starts afresh. */
extern void consumer_store(Consumer *consumer);

/* For the worker: stores only why it stopped, and what it remembers. */
extern void consumer_store_notes(const Consumer *consumer);

extern void consumer_delete(int32 id);

/* Deletes the consumers of dropped tables. */
extern void consumers_sweep(void);

#endif
