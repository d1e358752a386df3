/*
 * kafka_records.c
 *		Getting records into the shape that librdkafka sends fastest.
 */
#include "postgres.h"

#include "log/kafka_records.h"

#define CACHE_LINE 64
#define PREFETCH_BYTES (12 * CACHE_LINE)

typedef struct SortedEntry
{
	const Record *record;
	int32 partition;
	int next; /* in the partition, or -1 */
} SortedEntry;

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
	sorted->queues = malloc(sorted->partitions * sizeof(PartitionQueue));
	if (sorted->queues == NULL)
		return false;
	for (int i = 0; i < sorted->partitions; i++)
		sorted->queues[i] = (PartitionQueue){-1, 0};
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

/*
 * Overwrites the values if names and lengths are the record's, as they are from
 * one change to the next. The library has no call for that, but it keeps each
 * value as plain bytes and serializes them only when sending.
 */
static bool
refill(rd_kafka_headers_t *headers, const Record *record)
{
	HeaderCursor header = {0};
	size_t count = 0;

	while (record_next_header(record, &header))
	{
		const char *name;
		const void *value;
		size_t size;

		if (rd_kafka_header_get_all(headers, count++, &name, &value, &size) || value == NULL ||
			header.value == NULL || size != (size_t) header.value_len ||
			strncmp(name, header.name, header.name_len) != 0 || name[header.name_len] != '\0')
			return false;
		memcpy(unconstify(void *, value), header.value, size);
	}
	return count == rd_kafka_header_cnt(headers);
}

rd_kafka_headers_t *
header_pool_take(HeaderPool *pool, const Record *record)
{
	rd_kafka_headers_t *headers;
	HeaderCursor header = {0};

	/* A record's own headers may have any bytes for a name. */
	if (pool->count > 0 && record->headers_len == 0)
	{
		headers = pool->items[--pool->count];
		if (refill(headers, record))
			return headers;
		rd_kafka_headers_destroy(headers);
	}

	headers = rd_kafka_headers_new(2);
	while (record_next_header(record, &header))
		rd_kafka_header_add(headers, header.name, header.name_len, header.value, header.value_len);
	return headers;
}

static bool
starts_with_position(const rd_kafka_headers_t *headers)
{
	const char *name;
	const void *value;
	size_t size;

	return !rd_kafka_header_get_all(headers, 0, &name, &value, &size) &&
		   size == POSITION_TEXT_LEN && strcmp(name, POSITION_HEADER) == 0;
}

void
header_pool_recover(HeaderPool *pool, const rd_kafka_message_t *delivered)
{
	rd_kafka_headers_t *headers;

	if (pool->count == HEADER_POOL_SIZE ||
		rd_kafka_message_detach_headers(unconstify(rd_kafka_message_t *, delivered), &headers))
		return;
	if (starts_with_position(headers))
		pool->items[pool->count++] = headers;
	else
		rd_kafka_headers_destroy(headers);
}

void
header_pool_empty(HeaderPool *pool)
{
	while (pool->count > 0)
		rd_kafka_headers_destroy(pool->items[--pool->count]);
}
