/*
 * consume_raw.c
 *		cdc.consume_raw(): a topic's events as rows, and a transactional queue.
 */
#include "postgres.h"

#include "storage/condition_variable.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "api/args.h"
#include "api/await_records.h"
#include "api/cursor.h"
#include "api/result.h"
#include "api/scan.h"
#include "api/spec.h"
#include "parse/event.h"

enum
{
	ARG_TOPIC,
	ARG_PARTITIONS,
	ARG_GROUP,
	ARG_MAX_RECORDS,
	ARG_GATEWAY,
	ARG_FORMAT,
	ARG_WAIT
};

/* Nobody announces that another caller has let go of a partition. */
#define TAKEN_RETRY_MS 200

typedef struct RawRead
{
	FunctionCallInfo fcinfo;
	TopicScan *scan;
	Decoder *decoder;
	bool delimited;
	int64 wanted;		  /* records still to return */
	bool has_passed_over; /* a partition that another caller holds */
	bool may_wait;
	bool has_moved_cursor; /* and so holds a partition, with which it must not wait */
	MemoryContext record_context;
} RawRead;

/* A partition, and when the group last took from it. */
typedef struct Candidate
{
	int32 partition;
	TimestampTz moved_at;
} Candidate;

PG_FUNCTION_INFO_V1(cdc_consume_raw);

static SqlArg
arg_value(const Value *value)
{
	StringInfoData json;

	if (value == NULL)
		return arg_pointer(JSONBOID, NULL);
	initStringInfo(&json);
	value_append_json(&json, value);
	return (SqlArg){JSONBOID, DirectFunctionCall1(jsonb_in, CStringGetDatum(json.data)), false};
}

static void
name_record(void *arg)
{
	const TopicScan *scan = arg;

	errcontext("topic \"%s\", partition %d, offset %lld", scan->name, scan->partition,
			   (long long) scan->next_offset - 1);
}

static void
add_event(RawRead *read, const Record *record)
{
	ErrorContextCallback callback = {error_context_stack, name_record, read->scan};
	TimestampTz time;
	bool has_time = record_timestamptz(record, &time);
	const Value *value;
	Event event;
	int32 id;

	error_context_stack = &callback;
	while (decoder_lacks_schema(read->decoder, record, &id))
		decoder_add_schema(read->decoder, id, scan_schema(read->scan, id));
	decode_event(read->decoder, record, &event);

	value = event.value.value;
	if (read->delimited && value && value->first && value->first->next == NULL)
		value = value->first;
	result_add(read->fcinfo, arg_int32(read->scan->partition), arg_int64(record->offset),
			   only_if(has_time, arg_timestamptz(time)),
			   arg_text(event.op ? pnstrdup(&event.op, 1) : NULL), arg_value(event.key.value),
			   arg_value(value), arg_headers(record));
	error_context_stack = callback.previous;
}

static void
read_partition(RawRead *read, int32 partition, int64 offset)
{
	MemoryContext caller;
	const Record *record;

	scan_partition(read->scan, partition, offset);
	caller = MemoryContextSwitchTo(read->record_context);
	for (; read->wanted > 0 && (record = scan_next(read->scan)) != NULL; read->wanted--)
	{
		add_event(read, record);
		MemoryContextReset(read->record_context);
		decoder_trim(read->decoder);
	}
	MemoryContextSwitchTo(caller);
}

static void
check_cursor(const TopicScan *scan, const CursorName *name, int32 partition, int64 offset)
{
	LogExtent extent = scan->extents[partition];

	if (offset < extent.first_offset)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"offsets %lld to %lld of topic \"%s\", partition %d, expired before group \"%s\" read them",
				(long long) offset, (long long) extent.first_offset - 1, scan->name, partition,
				name->group),
			errhint("To go on without them, move the cursor to %lld with cdc.cursor_seek().",
					(long long) extent.first_offset));
}

/* A partition that another caller holds is passed over, as with SKIP LOCKED. */
static void
take_from_partition(RawRead *read, const CursorName *name, int32 partition)
{
	int64 offset;

	if (!cursor_lock(name, partition, false))
	{
		read->has_passed_over = true;
		return;
	}
	offset = cursor_get(name, partition).next_offset;
	if (offset < 0)
		offset = read->scan->extents[partition].first_offset;
	check_cursor(read->scan, name, partition, offset);
	read_partition(read, partition, offset);
	cursor_set(name, partition, read->scan->next_offset, (Position){0});
	read->has_moved_cursor = true;
}

static int
compare_candidates(const void *a, const void *b)
{
	const Candidate *left = a;
	const Candidate *right = b;

	if (left->moved_at != right->moved_at)
		return left->moved_at < right->moved_at ? -1 : 1;
	return left->partition - right->partition;
}

/* The partition that has waited longest goes first, so that a busy one starves no other. */
static void
read_for_group(RawRead *read, const CursorName *name, const List *partitions)
{
	Candidate *candidates = palloc(list_length(partitions) * sizeof(Candidate));
	int count = 0;
	ListCell *cell;

	foreach (cell, partitions)
	{
		Cursor cursor = cursor_get(name, lfirst_int(cell));
		LogExtent extent = read->scan->extents[lfirst_int(cell)];

		/* A new group's cursor is made even on an empty partition, unless the call is to wait. */
		if (cursor.next_offset < 0 && read->may_wait)
			cursor.next_offset = extent.first_offset;
		if (cursor.next_offset < extent.next_offset)
			candidates[count++] = (Candidate){lfirst_int(cell), cursor.moved_at};
	}
	qsort(candidates, count, sizeof(Candidate), compare_candidates);
	for (int i = 0; i < count && read->wanted > 0; i++)
		take_from_partition(read, name, candidates[i].partition);
}

static int64
max_records_arg(FunctionCallInfo fcinfo)
{
	int64 count = PG_ARGISNULL(ARG_MAX_RECORDS) ? PG_INT64_MAX : PG_GETARG_INT64(ARG_MAX_RECORDS);

	if (PG_ARGISNULL(ARG_MAX_RECORDS) && !PG_ARGISNULL(ARG_GROUP))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"consumer_group\" needs \"max_records\""),
				errhint("The cursor moves past every record that the call returns, whatever LIMIT "
						"and WHERE keep. Say how many you will handle."));
	if (count < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%lld is out of range for \"max_records\"", (long long) count),
				errhint("Give a number from 0."));
	return count;
}

/* Returns false if it has waited, and is to be called again. */
static bool
read_or_wait(RawRead *read, const TopicRef *ref, const CursorName *name, Instant deadline)
{
	int64 wanted = read->wanted;
	List *partitions;
	ListCell *cell;
	bool is_done;

	if (deadline != 0)
		await_records_prepare();
	read->has_passed_over = false;
	read->scan = scan_open(ref);
	partitions = partitions_arg(read->fcinfo, ARG_PARTITIONS, read->scan->partitions);
	if (name->group)
		read_for_group(read, name, partitions);
	else
	{
		foreach (cell, partitions)
			read_partition(read, lfirst_int(cell),
						   read->scan->extents[lfirst_int(cell)].first_offset);
	}

	is_done = read->wanted < wanted || wanted == 0 || read->has_moved_cursor ||
			  monotonic_now() >= deadline;
	if (!is_done)
		await_records(read->fcinfo, ref, read->scan, partitions,
					  read->has_passed_over ? Min(deadline, monotonic_after(TAKEN_RETRY_MS)) :
											  deadline);
	scan_close(read->scan);
	return is_done;
}

Datum
cdc_consume_raw(PG_FUNCTION_ARGS)
{
	TopicRef ref = spec_arg(fcinfo, ARG_GATEWAY).ref;
	const Changelog *changelog = topic_ref_changelog(&ref);
	const char *format_name = optional_text_arg(fcinfo, ARG_FORMAT);
	DecodeFormat format = decode_format_by_name(format_name);
	RawRead read = {.fcinfo = fcinfo, .wanted = max_records_arg(fcinfo)};
	Instant deadline =
		PG_ARGISNULL(ARG_WAIT) ?
			0 :
			TimestampTzPlusMilliseconds(monotonic_now(), milliseconds_arg(fcinfo, ARG_WAIT));
	MemoryContext attempt =
		AllocSetContextCreate(CurrentMemoryContext, "cdc read", ALLOCSET_DEFAULT_SIZES);
	CursorName name = {0};
	MemoryContext caller;

	/* The other formats are told apart record by record: a topic may have had several. */
	if (format_name == NULL && changelog &&
		decode_format_by_name(changelog->format) == DECODE_DELIMITED)
		format = DECODE_DELIMITED;
	if (!PG_ARGISNULL(ARG_GROUP))
		name = group_arg(fcinfo, ARG_GROUP, &ref);

	result_begin(fcinfo);
	read.may_wait = deadline != 0;
	read.delimited = format == DECODE_DELIMITED;
	read.decoder = decoder_create(format, ',');
	read.record_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc record", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(attempt);
	while (!read_or_wait(&read, &ref, &name, deadline))
		MemoryContextReset(attempt);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(attempt);
	ConditionVariableCancelSleep();
	return (Datum) 0;
}
