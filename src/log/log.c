/*
 * log.c
 *		Picks the implementation of the log interface, and what all of them share.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/implementations.h"

LogWriter *
log_writer_create(const Gateway *gateway, const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "cdc log writer", ALLOCSET_DEFAULT_SIZES));
	LogWriter *writer;

	if (gateway == NULL)
		writer = local_writer_create();
	else if (gateway->brokers)
		writer = kafka_writer_create(gateway, name);
	else
		writer = remote_writer_create(gateway, name);
	MemoryContextSwitchTo(caller);
	return writer;
}

static void
release_reader(void *arg)
{
	LogReader *reader = arg;

	if (reader->methods->release)
		reader->methods->release(reader);
}

LogReader *
log_reader_create(const Gateway *gateway, const Stream *stream, const Topic *topic)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "cdc log reader", ALLOCSET_DEFAULT_SIZES));
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	LogReader *reader;

	if (gateway == NULL)
		reader = local_reader_create(topic);
	else if (gateway->brokers)
		reader = kafka_reader_create(gateway, topic);
	else
		reader = remote_reader_create(gateway, stream, topic);

	callback->func = release_reader;
	callback->arg = reader;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	MemoryContextSwitchTo(caller);
	return reader;
}

void
log_reader_close(LogReader *reader)
{
	MemoryContextDelete(GetMemoryChunkContext(reader));
}

LogStatus
log_reader_find_schema(LogReader *reader, List *schemas, int32 id, char **text)
{
	const TopicSchema *schema = schema_with_id(schemas, id);

	if (schema)
	{
		*text = schema->text;
		return LOG_OK;
	}
	snprintf(reader->error, sizeof(reader->error), "the topic has no Avro schema with id %d", id);
	return LOG_REFUSED;
}

static bool
part_includes(const LogPart *part, const Record *record)
{
	if (record->kind != RECORD_DATA)
		return false;
	return part->through.epoch == 0 || (position_cmp(record->position, part->after) > 0 &&
										position_cmp(record->position, part->through) <= 0);
}

bool
log_part_next(const LogPart *part, LogPartCursor *cursor)
{
	if (cursor->record && (cursor->record->flags & RECORD_ALL_PARTITIONS) &&
		++cursor->partition < part->partitions)
		return true;

	for (; cursor->batch < part->nbatches; cursor->batch++, cursor->next = 0)
	{
		foreach_record_from (record, part->batches[cursor->batch], cursor->next)
		{
			cursor->next =
				(int) ((char *) record_after(record) - part->batches[cursor->batch]->data);
			if (!part_includes(part, record))
				continue;
			cursor->record = record;
			cursor->partition = (record->flags & RECORD_ALL_PARTITIONS) ? 0 : record->partition;
			return true;
		}
	}
	return false;
}
