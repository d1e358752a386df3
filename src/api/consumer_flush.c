/*
 * consumer_flush.c
 *		The part of cdc.flush() that waits for the consumers.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "api/consumer.h"
#include "api/source.h"
#include "catalog/rights.h"
#include "catalog/stream_consumer.h"
#include "definition/partition_tree.h"
#include "ipc/shared.h"

int
captured_consumer_count(void)
{
	int count = 0;
	ListCell *cell;

	foreach (cell, consumers_all())
	{
		const Consumer *consumer = lfirst(cell);

		count += !consumer->paused && changelogs_of_table(consumer->target) != NIL;
	}
	return count;
}

/* Names the table, and gives the reason, only to one who may see it. */
static char *
describe_consumer(const Consumer *consumer)
{
	if (!is_monitor() && !source_is_owned(consumer->target))
		return "a consumer that you may not see";
	return psprintf("the consumer of table %s%s%s", qualified_relation_name(consumer->target),
					consumer->last_error ? ": " : "",
					consumer->last_error ? consumer->last_error : "");
}

static bool
has_reached(const Consumer *consumer, TopicExtents goal)
{
	for (int32 i = 0; i < goal.partitions; i++)
	{
		if (consumer_reads(consumer, i) &&
			consumer_cursor(consumer, i, goal.extents[i].first_offset).next_offset <
				goal.extents[i].next_offset)
			return false;
	}
	return goal.partitions > 0;
}

/* A topic that could not be reached for its goal is asked again. */
static void
await_consumer(int32 id, TopicExtents goal, Instant deadline)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "cdc flush", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Consumer *consumer;

	while ((consumer = consumer_by_id(id)) != NULL && !consumer->paused)
	{
		if (consumer->failed)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot flush %s", describe_consumer(consumer)),
				errhint(
					"Fix the cause and run cdc.consumer_resume(), or use cdc.consumer_skip()."));
		if (has_reached(consumer, goal))
			break;
		if (!wait_for_progress(deadline))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("flush timed out waiting for %s", describe_consumer(consumer)),
					errhint("See cdc.consumer_list() and cdc.status, or give a longer timeout."));
		if (goal.partitions == 0)
		{
			TopicRef ref = consumer_topic_ref(consumer);

			MemoryContextSwitchTo(caller);
			goal = topic_extents(&ref);
			MemoryContextSwitchTo(scratch);
		}
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

static bool
some_table_is_to_come(void)
{
	ListCell *cell;

	foreach (cell, stream_consumers_all())
	{
		const StreamConsumer *consumer = lfirst(cell);

		if (consumer->last_error == NULL && stream_consumer_new_topics(consumer) != NIL)
			return true;
	}
	return false;
}

void
flush_consumers(Instant deadline)
{
	ListCell *cell;

	while (some_table_is_to_come())
		if (!wait_for_progress(deadline))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("flush timed out waiting for the live table of a new topic"),
					errhint("See cdc.consumer_list() and cdc.status, or give a longer timeout."));
	foreach (cell, consumers_all())
	{
		const Consumer *consumer = lfirst(cell);
		TopicRef ref = consumer_topic_ref(consumer);
		bool runs = !consumer->paused && !consumer->failed;

		await_consumer(consumer->id, runs ? topic_extents(&ref) : (TopicExtents){0}, deadline);
	}
}
