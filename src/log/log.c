/*
 * log.c
 *		What all implementations of the log interface share.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/implementations.h"

LogWriter *
log_writer_create(const Gateway *gateway, const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "cdc log writer", ALLOCSET_DEFAULT_SIZES));
	LogWriter *writer = log_kind(gateway)->create_writer(gateway, name);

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
	LogReader *reader = log_kind(gateway)->create_reader(gateway, stream, topic);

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

void
describe_expired(char *error, size_t size, int32 partition, int64 offset, int64 floor)
{
	snprintf(error, size,
			 "records at offsets " INT64_FORMAT " to " INT64_FORMAT
			 " of partition %d expired or were purged before they were read",
			 offset, floor - 1, partition);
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
