/*
 * records.h
 *		Getting records into the shape that librdkafka sends fastest.
 *
 * All of it runs on a session's thread.
 */
#ifndef CDC_LOG_KAFKA_RECORDS_H
#define CDC_LOG_KAFKA_RECORDS_H

#include "log/kafka/session.h"

typedef struct PartitionQueue
{
	int next; /* an index into the entries, or -1 */
	int unacknowledged;
} PartitionQueue;

/* A part's records, in a queue for each partition. Start from a zeroed one. */
typedef struct SortedPart
{
	struct SortedEntry *entries;
	int count;
	int capacity;
	PartitionQueue *queues;
	int32 partitions;
} SortedPart;

/* Returns false if out of memory. */
extern bool sorted_part_fill(SortedPart *sorted, const LogPart *part);
extern void sorted_part_free(SortedPart *sorted);

/* The first record in a partition's queue, or NULL; and removing it. */
extern const Record *sorted_part_peek(const SortedPart *sorted, int32 partition);
extern void sorted_part_pop(SortedPart *sorted, int32 partition);

/* What goes with a record into the library, and comes back with its report. */
typedef struct Ticket
{
	KafkaDelivery delivery; /* first, so that a report finds the rest */
	void *sender;

	rd_kafka_headers_t *headers; /* or NULL */
	char *position;				 /* the value of that header, if the headers can be used again */
	int32 table_version;
	struct Ticket *next;
} Ticket;

/*
 * Headers take four of the five allocations that the library makes for a
 * record, and from one change to the next only the position differs. So a
 * ticket keeps those of a delivered record. Start from a zeroed pool.
 */
typedef struct TicketPool
{
	Ticket *free;
	struct TicketBlock *blocks;
} TicketPool;

/* With the headers of the record, if one is given. Returns NULL if out of memory. */
extern Ticket *ticket_take(TicketPool *pool, const Record *record);

/* "report" is NULL if the library refused the record, and so left the headers with us. */
extern void ticket_return(TicketPool *pool, Ticket *ticket, const rd_kafka_message_t *report);

/* Only once no client is left that could report. */
extern void ticket_pool_empty(TicketPool *pool);

#endif
