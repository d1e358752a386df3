/*
 * records.c
 *		Getting records into the shape that librdkafka sends fastest.
 */
#include "postgres.h"

#include "log/kafka/records.h"

#define CACHE_LINE 64
#define PREFETCH_BYTES (12 * CACHE_LINE)

typedef struct SortedEntry
{
	const Record *record;
	int32 partition;
	int next; /* in the partition, or -1 */
} SortedEntry;

#define TICKETS_PER_BLOCK 256

typedef struct TicketBlock
{
	struct TicketBlock *next;
	Ticket tickets[TICKETS_PER_BLOCK];
} TicketBlock;

static bool
add_entry(SortedPart *sorted, const LogPartCursor *cursor)
{
	if (sorted->count == sorted->capacity)
	{
		int capacity = Max(2 * sorted->capacity, 32);
		SortedEntry *grown = realloc(sorted->entries, capacity * sizeof(SortedEntry));

		if (grown == NULL)
			return false;
		sorted->entries = grown;
		sorted->capacity = capacity;
	}
	sorted->entries[sorted->count++] = (SortedEntry){cursor->record, cursor->partition, -1};
	sorted->partitions = Max(sorted->partitions, cursor->partition + 1);
	return true;
}

bool
sorted_part_fill(SortedPart *sorted, const LogPart *part)
{
	LogPartCursor cursor = {0};

	sorted->count = 0;
	sorted->partitions = 1;
	while (log_part_next(part, &cursor))
	{
		if (!add_entry(sorted, &cursor))
			return false;
	}

	free(sorted->queues);
	sorted->queues = calloc(sorted->partitions, sizeof(PartitionQueue));
	if (sorted->queues == NULL)
		return false;
	for (int i = 0; i < sorted->partitions; i++)
		sorted->queues[i].next = -1;
	for (int i = sorted->count - 1; i >= 0; i--)
	{
		PartitionQueue *queue = &sorted->queues[sorted->entries[i].partition];

		sorted->entries[i].next = queue->next;
		queue->next = i;
	}
	return true;
}

void
sorted_part_free(SortedPart *sorted)
{
	free(sorted->entries);
	free(sorted->queues);
}

const Record *
sorted_part_peek(const SortedPart *sorted, int32 partition)
{
	int next = sorted->queues[partition].next;

	return next < 0 ? NULL : sorted->entries[next].record;
}

void
sorted_part_pop(SortedPart *sorted, int32 partition)
{
	PartitionQueue *queue = &sorted->queues[partition];
	const char *next;

	queue->next = sorted->entries[queue->next].next;

	/* The processor cannot guess where that one is. */
	next = (const char *) sorted_part_peek(sorted, partition);
	for (int i = 0; next && i < PREFETCH_BYTES; i += CACHE_LINE)
		__builtin_prefetch(next + i);
}

static bool
add_block(TicketPool *pool)
{
	TicketBlock *block = calloc(1, sizeof(TicketBlock));

	if (block == NULL)
		return false;
	block->next = pool->blocks;
	pool->blocks = block;
	for (int i = 0; i < TICKETS_PER_BLOCK; i++)
	{
		block->tickets[i].next = pool->free;
		pool->free = &block->tickets[i];
	}
	return true;
}

static void
drop_headers(Ticket *ticket)
{
	if (ticket->headers)
		rd_kafka_headers_destroy(ticket->headers);
	ticket->headers = NULL;
	ticket->position = NULL;
}

static bool
has_only_implied_headers(const Record *record)
{
	return record->headers_len == 0 && record->position.epoch != 0;
}

static void
make_headers(Ticket *ticket, const Record *record)
{
	HeaderCursor header = {0};
	const void *position;
	size_t size;

	ticket->headers = rd_kafka_headers_new(2);
	ticket->table_version = record->table_version;
	while (record_next_header(record, &header))
		rd_kafka_header_add(ticket->headers, header.name, header.name_len, header.value,
							header.value_len);

	/* The library has no call to alter a value, but keeps plain bytes until it sends them. */
	if (has_only_implied_headers(record) &&
		!rd_kafka_header_get_last(ticket->headers, POSITION_HEADER, &position, &size))
		ticket->position = (char *) unconstify(void *, position);
}

Ticket *
ticket_take(TicketPool *pool, const Record *record)
{
	Ticket *ticket;

	if (pool->free == NULL && !add_block(pool))
		return NULL;
	ticket = pool->free;
	pool->free = ticket->next;

	/* Another core has read these last. */
	if (pool->free)
	{
		__builtin_prefetch(pool->free->next);
		__builtin_prefetch(pool->free->headers);
		__builtin_prefetch(pool->free->position, 1);
	}

	if (record && ticket->position && has_only_implied_headers(record) &&
		ticket->table_version == record->table_version)
	{
		position_write(record->position, ticket->position);
		return ticket;
	}
	drop_headers(ticket);
	if (record)
		make_headers(ticket, record);
	return ticket;
}

void
ticket_return(TicketPool *pool, Ticket *ticket, const rd_kafka_message_t *report)
{
	if (report && (ticket->position == NULL ||
				   rd_kafka_message_detach_headers(unconstify(rd_kafka_message_t *, report),
												   &ticket->headers)))
		*ticket = (Ticket){0};
	ticket->next = pool->free;
	pool->free = ticket;
}

void
ticket_pool_empty(TicketPool *pool)
{
	for (; pool->free; pool->free = pool->free->next)
		drop_headers(pool->free);
	while (pool->blocks)
	{
		TicketBlock *block = pool->blocks;

		pool->blocks = block->next;
		free(block);
	}
}
