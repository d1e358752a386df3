/*
 * scan.c
 *		Reading a topic in a backend.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/wait_event.h"

#include "api/scan.h"

#define SILENCE_TIMEOUT_MS 30000

/* Start from a zeroed one. */
typedef struct Deadline
{
	Waiter waiter;
	Instant deadline;
} Deadline;

static void
fail(const TopicScan *scan, int sqlstate, const char *cause)
{
	ereport(ERROR, errcode(sqlstate), errmsg("could not read topic \"%s\": %s", scan->name, cause),
			sqlstate == ERRCODE_CONNECTION_FAILURE ? errhint("See cdc.gateway_check().") : 0);
}

/* Whether to repeat the call that gave this status. */
static bool
wait_or_fail(const TopicScan *scan, LogStatus status, Deadline *deadline)
{
	Instant now;

	if (status == LOG_OK)
		return false;
	if (status != LOG_PENDING)
		fail(scan,
			 status == LOG_REFUSED ? ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE :
									 ERRCODE_CONNECTION_FAILURE,
			 scan->reader->error);

	now = monotonic_now();
	if (deadline->deadline == 0)
		deadline->deadline = TimestampTzPlusMilliseconds(now, SILENCE_TIMEOUT_MS);
	if (now >= deadline->deadline)
		fail(scan, ERRCODE_CONNECTION_FAILURE, "no answer in time");
	waiter_wake_at(&deadline->waiter, deadline->deadline);
	waiter_sleep(&deadline->waiter, PG_WAIT_EXTENSION);
	return true;
}

TopicScan *
scan_open(const TopicRef *ref)
{
	TopicScan *scan = palloc0(sizeof(TopicScan));
	LogReader *reader = log_reader_create(ref->gateway, ref->stream, ref->topic);
	Deadline deadline = {0};
	LogStatus status;

	scan->name = topic_ref_name(ref);
	scan->reader = reader;
	scan->partition = -1;
	initStringInfo(&scan->batch);
	do
		status =
			reader->methods->describe(reader, &deadline.waiter, &scan->extents, &scan->partitions);
	while (wait_or_fail(scan, status, &deadline));
	return scan;
}

void
scan_close(TopicScan *scan)
{
	log_reader_close(scan->reader);
	pfree(scan->batch.data);
}

void
scan_partition(TopicScan *scan, int32 partition, int64 offset)
{
	if (scan->partition >= 0)
		scan->reader->methods->seek(scan->reader, scan->partition, -1);
	if (offset < scan->extents[partition].next_offset)
		scan->reader->methods->seek(scan->reader, partition, offset);
	scan->partition = partition;
	scan->next_offset = scan->batch_end = offset;
	scan->batch.len = scan->read_pos = 0;
}

static void
read_batch(TopicScan *scan)
{
	Deadline deadline = {0};
	LogStatus status;
	int32 partition;

	scan->batch.len = scan->read_pos = 0;
	do
		status = scan->reader->methods->read(scan->reader, &deadline.waiter, &scan->batch,
											 &partition, &scan->batch_end);
	while (wait_or_fail(scan, status, &deadline));
}

const Record *
scan_next(TopicScan *scan)
{
	int64 end = scan->extents[scan->partition].next_offset;
	const Record *record;

	CHECK_FOR_INTERRUPTS();
	while (scan->read_pos == scan->batch.len && scan->batch_end < end)
		read_batch(scan);

	record = record_at(&scan->batch, scan->read_pos);
	if (scan->read_pos == scan->batch.len || record->offset >= end)
	{
		scan->next_offset = Max(scan->next_offset, end);
		return NULL;
	}
	if (record->kind == RECORD_GAP)
		fail(scan, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
			 psprintf("partition %d, offset " INT64_FORMAT ": %.*s", record->partition,
					  record->offset, record->value_len, record_value(record)));
	scan->read_pos += (int) record->size;
	scan->next_offset = record->offset + 1;
	return record;
}

char *
scan_schema(TopicScan *scan, int32 id)
{
	Deadline deadline = {0};
	LogStatus status;
	char *text = NULL;

	do
		status = scan->reader->methods->schema(scan->reader, &deadline.waiter, id, &text);
	while (status != LOG_REFUSED && wait_or_fail(scan, status, &deadline));
	return status == LOG_OK ? text : NULL;
}

char *
scan_subject(TopicScan *scan, const char *subject, int32 version)
{
	Deadline deadline = {0};
	LogStatus status;
	char *text = NULL;

	do
		status =
			scan->reader->methods->subject(scan->reader, &deadline.waiter, subject, version, &text);
	while (status != LOG_REFUSED && wait_or_fail(scan, status, &deadline));
	return status == LOG_OK ? text : NULL;
}

int
scan_try_extents(const TopicRef *ref, LogExtent **extents)
{
	LogReader *reader = log_reader_create(ref->gateway, ref->stream, ref->topic);
	Instant deadline = monotonic_after(SCAN_BRIEF_TIMEOUT_MS);
	Waiter waiter = {0};
	LogStatus status;
	int partitions = 0;

	while ((status = reader->methods->describe(reader, &waiter, extents, &partitions)) ==
			   LOG_PENDING &&
		   monotonic_now() < deadline)
	{
		waiter_wake_at(&waiter, deadline);
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	}
	log_reader_close(reader);
	return status == LOG_OK ? partitions : 0;
}
