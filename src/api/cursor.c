/*
 * cursor.c
 *		cdc.cursor_list(), cdc.cursor_seek() and cdc.cursor_delete().
 *
 * The cursors on a stream's topic belong to the topic. Those on a topic that
 * someone else writes belong to the gateway.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/args.h"
#include "api/cursor.h"
#include "api/result.h"
#include "api/scan.h"
#include "api/spec.h"
#include "catalog/names.h"

PG_FUNCTION_INFO_V1(cdc_cursor_list);
PG_FUNCTION_INFO_V1(cdc_cursor_seek);
PG_FUNCTION_INFO_V1(cdc_cursor_delete);

CursorName
group_arg(FunctionCallInfo fcinfo, int n, const TopicRef *ref)
{
	char *group = text_arg(fcinfo, n);

	require_writable(fcinfo);
	check_name("consumer group", group, MAX_NAME_LEN);
	if (ref->stream)
		return (CursorName){ref->topic->id, "", group};
	return (CursorName){ref->gateway->id, ref->topic->external_name, group};
}

/* Returns false if the owner is of another kind, or gone, or hidden from the current user. */
static bool
find_visible_topic(int32 owner_id, const char *name, TopicRef *ref)
{
	Topic *topic = topic_by_id(owner_id);
	Stream *stream = topic ? stream_by_id(topic->stream_id) : NULL;
	Gateway *gateway = topic ? NULL : gateway_by_id(owner_id);

	if (stream && stream_is_visible(stream))
		*ref = topic_ref_of_topic(stream, topic);
	else if (gateway && (is_monitor() || gateway_may_use(gateway, GetUserId())))
		*ref = topic_ref_on_gateway(gateway, name);
	else
		return false;
	return true;
}

static void
list_cursors_of(FunctionCallInfo fcinfo, const TopicRef *ref, int32 owner_id, const char *name)
{
	List *rows = sql_query("SELECT consumer_group, partition, next_offset FROM cdc.cursor"
						   " WHERE owner_id = $1 AND topic = $2 ORDER BY 1, 2",
						   arg_int32(owner_id), arg_text(name));
	LogExtent *extents;
	int partitions = scan_try_extents(ref, &extents);
	ListCell *cell;

	foreach (cell, rows)
	{
		int32 partition = row_int32(lfirst(cell), "partition");
		int64 offset = row_int64(lfirst(cell), "next_offset");
		bool known = partition < partitions;

		result_add(fcinfo, arg_text(topic_ref_name(ref)),
				   arg_text(row_text(lfirst(cell), "consumer_group")), arg_int32(partition),
				   arg_int64(offset),
				   only_if(known, arg_int64(known ? extent_lag(extents[partition], offset) : 0)),
				   arg_text(ref->gateway ? ref->gateway->name : NULL));
	}
}

Datum
cdc_cursor_list(PG_FUNCTION_ARGS)
{
	Stream *only = PG_ARGISNULL(0) ? NULL : stream_arg(fcinfo, 0, RIGHT_NONE);
	List *owners = sql_query("SELECT DISTINCT owner_id, topic FROM cdc.cursor ORDER BY 1, 2");
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, owners)
	{
		int32 owner_id = row_int32(lfirst(cell), "owner_id");
		char *name = row_text(lfirst(cell), "topic");
		TopicRef ref;

		if (find_visible_topic(owner_id, name, &ref) &&
			(only == NULL || (ref.stream && ref.stream->id == only->id)))
			list_cursors_of(fcinfo, &ref, owner_id, name);
	}
	return (Datum) 0;
}

Datum
cdc_cursor_seek(PG_FUNCTION_ARGS)
{
	TopicRef ref = spec_arg(fcinfo, 4).ref;
	CursorName name = group_arg(fcinfo, 1, &ref);
	int64 offset = DatumGetInt64(required_arg(fcinfo, 3));
	LogExtent *extents;
	int partitions = scan_try_extents(&ref, &extents);
	int32 partition = int_arg(fcinfo, 2, 0, (partitions ? partitions : MAX_PARTITIONS) - 1);

	/* Like every other change of configuration, it works while the gateway is down. */
	LogExtent extent = partitions ? extents[partition] : (LogExtent){0, PG_INT64_MAX};

	if (offset < extent.first_offset || offset > extent.next_offset)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("offset %lld is outside partition %d of topic \"%s\"", (long long) offset,
					   partition, topic_ref_name(&ref)),
				errhint("Give an offset from %lld to %lld.", (long long) extent.first_offset,
						(long long) extent.next_offset));
	(void) cursor_lock(&name, partition, true);
	cursor_set(&name, partition, offset, (Position){0});
	PG_RETURN_VOID();
}

Datum
cdc_cursor_delete(PG_FUNCTION_ARGS)
{
	TopicRef ref = spec_arg(fcinfo, 2).ref;
	CursorName name = group_arg(fcinfo, 1, &ref);
	List *rows = sql_query("SELECT partition FROM cdc.cursor"
						   " WHERE owner_id = $1 AND topic = $2 AND consumer_group = $3 ORDER BY 1",
						   arg_int32(name.owner_id), arg_text(name.topic), arg_text(name.group));
	ListCell *cell;

	foreach (cell, rows)
		(void) cursor_lock(&name, row_int32(lfirst(cell), "partition"), true);
	if (cursors_delete(&name) == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("consumer group \"%s\" has no cursor on topic \"%s\"", name.group,
					   topic_ref_name(&ref)),
				errhint("See cdc.cursor_list()."));
	PG_RETURN_VOID();
}
