/*
 * serve_read.c
 *		Answers readers and replication's fetches. Batches go out as they are stored.
 */
#include "postgres.h"

#include "base/batch.h"
#include "catalog/sql.h"
#include "log/local/serve.h"

/* What a chunk costs besides its batch, so that many small ones also fill a reply. */
#define CHUNK_OVERHEAD 256

List *
serve_cursors(int32 topic_id)
{
	List *cursors = sql_query("SELECT * FROM cdc.cursor WHERE owner_id = $1 AND topic = '' "
							  "ORDER BY consumer_group, partition",
							  arg_int32(topic_id));
	ListCell *cell;

	foreach (cell, cursors)
	{
		const Row *row = lfirst(cell);
		GroupCursor *cursor = palloc(sizeof(GroupCursor));

		*cursor = (GroupCursor){row_text(row, "consumer_group"),
								row_int32(row, "partition"),
								{.next_offset = row_int64(row, "next_offset"),
								 .position = position_from_text(row_text(row, "position")),
								 .moved_at = row_int64(row, "moved_at")}};
		lfirst(cell) = cursor;
	}
	return cursors;
}

void
serve_list(const Task *task)
{
	Topic *topic = serve_find_topic(task->stream, task->item->name);
	MessageItem *answer = task->answer;
	Ring *ring;

	answer->partitions = topic->partitions;
	answer->provenance = topic_provenance(task->stream, topic);

	/* Before the marks, so that no cursor stands past them. */
	if (task->request->with_cursors)
		answer->cursors = serve_cursors(topic->id);

	ring = ring_open(&log_ring);
	for (int32 partition = 0; partition < topic->partitions; partition++)
	{
		LogExtent extent = local_extent(ring, topic->id, partition);

		(void) item_add_mark(answer, partition, extent.first_offset, extent.next_offset);
	}
	ring_close(ring);
}

/* After a restore or a failover, an offset may have been given to another record. */
static void
check_same_history(Ring *ring, Series batches, const Mark *mark)
{
	Entry *entry = series_first(ring, batches, mark->last_offset);
	Batch *batch = makeStringInfo();

	if (entry)
		batch_unpack_from(entry_batch(entry), mark->last_offset, batch);
	if (batch->len > 0 && record_at(batch, 0)->offset == mark->last_offset &&
		serve_record_hash(record_at(batch, 0)) != mark->last_hash)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the replica holds another record at offset " INT64_FORMAT
					   " of partition %d than its upstream",
					   mark->last_offset, mark->partition),
				errhint("One of them was restored. Promote the replica, or replicate to a new "
						"stream."));
	pfree(batch->data);
}

/* Returns what is left of the budget. */
static int64
fetch_partition(Ring *ring, Series batches, int64 offset, int64 budget, MessageItem *answer)
{
	int64 floor = partition_floor(ring, batches.topic_id, batches.partition);
	SeriesScan *scan;
	Entry *entry;

	if (offset < floor)
	{
		(void) item_add_chunk(answer, batches.partition, offset, floor, NULL);
		offset = floor;
	}
	scan = series_scan(ring, batches, offset);
	while (budget > 0 && (entry = series_next(scan)) != NULL)
	{
		(void) item_add_chunk(answer, batches.partition, offset, entry->next_offset,
							  entry_batch(entry));
		offset = entry->next_offset;
		budget -= entry_size(entry) + CHUNK_OVERHEAD;
	}
	series_scan_end(scan);
	return budget;
}

void
serve_fetch(const Task *task)
{
	const MessageItem *item = task->item;
	Topic *topic = serve_find_topic(task->stream, item->name);
	const char *lineage = item->provenance.lineage;
	int64 budget = FETCH_BYTES;
	Ring *ring;
	ListCell *cell;

	if (lineage && lineage[0] &&
		strcmp(lineage, topic_provenance(task->stream, topic).lineage) != 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" was deleted", topic_address(task->stream, topic)));

	ring = ring_open(&log_ring);
	foreach (cell, item->marks)
	{
		const Mark *mark = lfirst(cell);
		Series batches = series_of(topic->id, mark->partition, SERIES_BATCHES);

		if (mark->last_offset >= 0)
			check_same_history(ring, batches, mark);
		if (budget > 0)
			budget = fetch_partition(ring, batches, mark->next_offset, budget, task->answer);
	}
	ring_close(ring);

	/* After the records, which are stored after their schemas. */
	if (item->known_schemas < PG_INT32_MAX &&
		row_int64(sql_row("SELECT count(*) FROM cdc.topic_schema WHERE topic_id = $1",
						  arg_int32(topic->id)),
				  "count") > item->known_schemas)
		task->answer->schemas = topic_schemas(topic->id);
}
