/*
 * serve_copy.c
 *		Answers an upstream: keeps the copies of its topics.
 *
 * A copy has the offsets of its original, so where it ends is all the progress
 * there is. What it has already is dropped. That makes a repeated request
 * harmless, and lets a topic arrive by several ways at once.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/batch.h"
#include "catalog/changelog.h"
#include "log/local/serve.h"

static void
refuse_second_origin(const Task *task, const Provenance *present)
{
	const Provenance *offered = &task->item->provenance;

	if (strcmp(present->origin_uid, offered->origin_uid) == 0)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("the replica holds an earlier topic of this name, which %s has deleted",
					   offered->origin_label),
				errhint("Remove the replica, delete that copy, and set the replica up again."));
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("it comes from %s, but the replica's topic of this name comes from %s",
				   offered->origin_label, present->origin_label),
			errhint("A topic has one origin. Give one of them another name."));
}

/* As one that was made for the purpose is. */
static bool
is_unused(const Task *task, const Topic *topic)
{
	bool unused = changelog_by_topic(topic->id) == NULL && topic_writer_lock(topic->id) == NULL &&
				  topic->partitions <= task->item->partitions &&
				  topic_provenance(task->stream, topic).generation == 0;
	Ring *ring = ring_open(&log_ring);

	for (int32 partition = 0; unused && partition < topic->partitions; partition++)
		unused = partition_end(ring, topic->id, partition) == 0;
	ring_close(ring);
	return unused;
}

/* Whether the copy takes the item's records as it is. Raises an error if it never will. */
static bool
is_copy_of_item(const Task *task, const Provenance *copy)
{
	const Provenance *offered = &task->item->provenance;
	bool same_topic = strcmp(copy->origin_uid, offered->origin_uid) == 0;

	if (strcmp(copy->lineage, offered->lineage) != 0 ||
		(!same_topic && offered->generation <= copy->generation))
		refuse_second_origin(task, copy);
	return same_topic;
}

/* Takes no lock unless something is to change, since a refused topic is offered again and again. */
static bool
is_ready(const Task *task, const Topic *topic)
{
	Provenance *copy = topic ? topic_copy_of(topic->id, false) : NULL;
	Provenance own;

	if (copy)
		return is_copy_of_item(task, copy) && topic->partitions >= task->item->partitions;
	if (topic == NULL || is_unused(task, topic))
		return false;
	own = topic_provenance(task->stream, topic);
	refuse_second_origin(task, &own);
	return false;
}

static Topic *
prepare_copy(const Task *task)
{
	Topic *topic;

	if (upstream_state(task->stream->id, task->request->sender, true) != UPSTREAM_ACTIVE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" has just been promoted", task->stream->name));
	topic = serve_ensure_topic(task->stream, task->item);
	if (is_ready(task, topic))
		return topic;
	topic_copy_store(topic->id, &task->item->provenance);
	if (topic->partitions < task->item->partitions)
	{
		topic->partitions = task->item->partitions;
		topic_set_partitions(topic->id, topic->partitions);
	}
	return topic;
}

static void
note_last_record(Ring *ring, int32 topic_id, Mark *mark)
{
	Entry *last = series_last(ring, series_of(topic_id, mark->partition, SERIES_BATCHES));
	Batch *batch = makeStringInfo();

	if (last)
		batch_unpack(entry_batch(last), batch);
	foreach_record (record, batch)
	{
		mark->last_offset = record->offset;
		mark->last_hash = serve_record_hash(record);
	}
	pfree(batch->data);
}

void
serve_join(const Task *task)
{
	Topic *topic = topic_by_name(task->stream->id, task->item->name);
	Ring *ring;

	/* It has come back to where it is written. No marks say that nothing is wanted. */
	if (strcmp(task->item->provenance.origin_uid, stream_uid(task->stream)) == 0)
		return;
	if (!is_ready(task, topic))
		topic = prepare_copy(task);

	ring = ring_open(&log_ring);
	for (int32 partition = 0; partition < topic->partitions; partition++)
	{
		LogExtent extent = local_extent(ring, topic->id, partition);

		note_last_record(
			ring, topic->id,
			item_add_mark(task->answer, partition, extent.first_offset, extent.next_offset));
	}
	ring_close(ring);
}

/* Checks the chunk, and stores it as it came unless the copy has some of its records. */
static void
store_chunk(Ring *ring, int32 topic_id, const Chunk *chunk, int64 end, Batch *batch)
{
	Entry entry = {.series = {topic_id, chunk->partition, SERIES_BATCHES},
				   .first_offset = end,
				   .next_offset = chunk->next_offset,
				   .batch = chunk->batch};
	int64 previous = -1;
	int known_bytes = 0;

	resetStringInfo(batch);
	if (chunk->batch)
		batch_unpack(chunk->batch, batch);
	serve_check_records(batch);
	foreach_record (record, batch)
	{
		if (record->partition != chunk->partition || record->offset <= previous ||
			record->offset >= chunk->next_offset)
			ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
					errmsg("batch holds a record that is out of place"));
		previous = record->offset;
		if (record->offset < end)
			known_bytes += (int) record->size;
		else
			entry.records++;
	}
	if (known_bytes > 0 || chunk->batch == NULL)
		entry.batch = batch_pack(
			&(Batch){.data = batch->data + known_bytes, .len = batch->len - known_bytes});
	ring_insert(ring, &entry);
}

/* Gives a mark for each partition that the chunks are for. */
static void
append_chunks(const Task *task, const Topic *topic)
{
	Mark **marks = palloc0(sizeof(Mark *) * topic->partitions);
	Ring *ring = ring_open(&log_ring);
	Batch *batch = makeStringInfo();
	ListCell *cell;

	foreach (cell, task->item->chunks)
	{
		const Chunk *chunk = lfirst(cell);
		Mark *mark;

		CHECK_FOR_INTERRUPTS();
		if (chunk->partition >= topic->partitions)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("topic \"%s\" has no partition %d", topic->name, chunk->partition));
		if (marks[chunk->partition] == NULL)
		{
			LogExtent extent = local_extent(ring, topic->id, chunk->partition);

			marks[chunk->partition] = item_add_mark(task->answer, chunk->partition,
													extent.first_offset, extent.next_offset);
		}
		mark = marks[chunk->partition];
		if (chunk->first_offset > mark->next_offset || chunk->next_offset <= mark->next_offset)
			continue;

		/* Records that expired upstream leave a hole: what the copy has is not given up. */
		if (chunk->batch == NULL && mark->first_offset == mark->next_offset)
		{
			partition_raise_floor(ring, topic->id, chunk->partition, chunk->next_offset);
			mark->first_offset = chunk->next_offset;
		}
		else
			store_chunk(ring, topic->id, chunk, mark->next_offset, batch);
		mark->next_offset = chunk->next_offset;
	}
	ring_close(ring);
}

/* Of a group that reads on both sides, the later move counts. */
static void
follow_cursors(const Task *task, const Topic *topic)
{
	Ring *ring = ring_open(&log_ring);
	ListCell *cell;

	foreach (cell, task->item->cursors)
	{
		const GroupCursor *theirs = lfirst(cell);
		CursorName name = {topic->id, "", theirs->group};

		if (theirs->partition >= topic->partitions ||
			cursor_get(&name, theirs->partition).moved_at >= theirs->cursor.moved_at)
			continue;

		/* One that is left out now comes again. */
		if (theirs->cursor.next_offset <= partition_end(ring, topic->id, theirs->partition) &&
			cursor_lock(&name, theirs->partition, false))
			cursor_adopt(&name, theirs->partition, theirs->cursor);
		else
			task->answer->cursors = lappend(task->answer->cursors, lfirst(cell));
	}
	ring_close(ring);
}

void
serve_append(const Task *task)
{
	Topic *topic = serve_find_topic(task->stream, task->item->name);
	Provenance *copy = topic_copy_of(topic->id, true);

	if (copy == NULL || !is_copy_of_item(task, copy))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" is no longer a copy of this one",
					   topic_address(task->stream, topic)));
	serve_store_schemas(topic, task->item->schemas);
	append_chunks(task, topic);
	follow_cursors(task, topic);
}
