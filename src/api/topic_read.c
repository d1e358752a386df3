/*
 * topic_read.c
 *		SQL functions that look into a topic, wherever it is.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "api/args.h"
#include "api/result.h"
#include "api/scan.h"

PG_FUNCTION_INFO_V1(cdc_topic_info);
PG_FUNCTION_INFO_V1(cdc_topic_read);

static TopicScan *
open_topic_arg(FunctionCallInfo fcinfo, Right right)
{
	Stream *stream;
	Topic *topic = topic_arg(fcinfo, 0, right, &stream);
	TopicRef ref = topic_ref_of_topic(stream, topic);

	stream_check_visible(stream);
	return scan_open(&ref);
}

Datum
cdc_topic_info(PG_FUNCTION_ARGS)
{
	TopicScan *scan = open_topic_arg(fcinfo, RIGHT_NONE);

	result_begin(fcinfo);
	for (int i = 0; i < scan->partitions; i++)
		result_add(fcinfo, arg_int32(i), arg_int64(scan->extents[i].first_offset),
				   arg_int64(scan->extents[i].next_offset));
	scan_close(scan);
	return (Datum) 0;
}

static int64
count_arg(FunctionCallInfo fcinfo, int n, int64 if_null)
{
	int64 count = PG_ARGISNULL(n) ? if_null : PG_GETARG_INT64(n);

	if (count < 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%lld is out of range for \"%s\"", (long long) count, argument_name(fcinfo, n)),
			errhint("Give a number from 0, or NULL."));
	return count;
}

/* Returns how many records it added. */
static int64
read_partition(FunctionCallInfo fcinfo, TopicScan *scan, int64 max_records)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc topic_read", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	const Record *record;
	int64 count = 0;

	while (count < max_records && (record = scan_next(scan)) != NULL)
	{
		result_add(fcinfo, arg_int32(scan->partition), arg_int64(record->offset),
				   arg_timestamptz(record_time_to_timestamptz(record->timestamp)),
				   arg_bytes(record_key(record), record->key_len),
				   arg_bytes(record_value(record), record->value_len), arg_headers(record));
		count++;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return count;
}

Datum
cdc_topic_read(PG_FUNCTION_ARGS)
{
	int64 from_offset = count_arg(fcinfo, 2, 0);
	int64 records_left = count_arg(fcinfo, 3, PG_INT64_MAX);
	TopicScan *scan = open_topic_arg(fcinfo, RIGHT_CONSUME);
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, partitions_arg(fcinfo, 1, scan->partitions))
	{
		int32 partition = lfirst_int(cell);

		if (records_left == 0)
			break;
		scan_partition(scan, partition, Max(from_offset, scan->extents[partition].first_offset));
		records_left -= read_partition(fcinfo, scan, records_left);
	}
	scan_close(scan);
	return (Datum) 0;
}
