/*
 * topic.c
 *		SQL functions that define and list topics.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/args.h"
#include "api/report.h"
#include "api/result.h"
#include "api/users.h"
#include "catalog/provenance.h"

PG_FUNCTION_INFO_V1(cdc_topic_create);
PG_FUNCTION_INFO_V1(cdc_topic_edit);
PG_FUNCTION_INFO_V1(cdc_topic_delete);
PG_FUNCTION_INFO_V1(cdc_topic_list);

static Topic *
lock_topic(const Stream *stream, const Topic *topic)
{
	return still_there(topic_lock(topic->id), "topic", topic_address(stream, topic));
}

static void
set_partitions(const Stream *stream, const Topic *topic, int32 partitions)
{
	if (partitions == topic->partitions)
		return;
	topic = lock_topic(stream, topic);
	topic_check_writable(topic->id);
	if (stream->is_changelog)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the partition count of topic \"%s\" is locked at %d",
					   topic_address(stream, topic), topic->partitions),
				errdetail("In a changelog stream, a key must stay on its partition."),
				errhint("Create another topic, and add a changelog to that."));
	if (partitions < topic->partitions)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("topic \"%s\" cannot shrink from %d partitions to %d",
					   topic_address(stream, topic), topic->partitions, partitions),
				errhint("Give a larger count, or create another topic."));
	topic_set_partitions(topic->id, partitions);
}

Datum
cdc_topic_create(PG_FUNCTION_ARGS)
{
	int32 partitions = PG_ARGISNULL(1) ? 0 : int_arg(fcinfo, 1, 1, MAX_PARTITIONS);
	OnConflict on_conflict = on_conflict_arg(fcinfo, 2);
	const Stream *stream;
	char *name;

	require_writable(fcinfo);
	stream = address_arg(fcinfo, 0, RIGHT_TOPIC, false, &name);
	stream = still_there(stream_share(stream->id), "stream", stream->name);
	if (topic_try_insert(stream, name, partitions) != NULL)
		PG_RETURN_VOID();
	if (on_conflict != CONFLICT_REPLACE)
		report_duplicate("topic", psprintf("%s:%s", stream->name, name),
						 on_conflict == CONFLICT_SKIP);
	else if (partitions != 0)
		set_partitions(stream, find_topic(stream, name), partitions);
	PG_RETURN_VOID();
}

Datum
cdc_topic_edit(PG_FUNCTION_ARGS)
{
	const Topic *topic;
	Stream *stream;

	require_writable(fcinfo);
	topic = topic_arg(fcinfo, 0, RIGHT_TOPIC, &stream);
	topic = lock_topic(stream, topic);
	if (!PG_ARGISNULL(1))
		set_partitions(stream, topic, int_arg(fcinfo, 1, 1, MAX_PARTITIONS));
	PG_RETURN_VOID();
}

Datum
cdc_topic_delete(PG_FUNCTION_ARGS)
{
	bool force = bool_arg(fcinfo, 1);
	const Topic *topic;
	Stream *stream;

	require_writable(fcinfo);
	topic = topic_arg(fcinfo, 0, RIGHT_TOPIC, &stream);
	if (!force)
		await_outbound(stream, topic->id);
	topic = lock_topic(stream, topic);
	check_topic_unused(stream, topic);
	topic_check_not_followed(topic->id);
	release_topic(stream, topic, force);
	topic_delete(topic->id);
	PG_RETURN_VOID();
}

static void
list_topics(FunctionCallInfo fcinfo, const Stream *stream, const Instance *instance)
{
	ListCell *cell;

	foreach (cell, topics_of_stream(stream->id))
	{
		const Topic *topic = lfirst(cell);
		const Changelog *changelog = changelog_by_topic(topic->id);
		const TopicState *state = topic_state_get(topic->id);
		const char *error = NULL;

		CHECK_FOR_INTERRUPTS();
		if (changelog && changelog->removed)
			changelog = NULL;
		else
			(void) error_state_of(changelog, state, instance, &error);
		result_add(fcinfo, arg_text(topic_address(stream, topic)),
				   arg_int32(actual_partitions(stream, topic, state)),
				   arg_text(topic->external_name),
				   arg_text(changelog ? changelog->source_name : NULL), arg_text(error));
	}
}

Datum
cdc_topic_list(PG_FUNCTION_ARGS)
{
	const Instance *instance = instance_get();
	ListCell *cell;

	result_begin(fcinfo);
	if (PG_ARGISNULL(0))
	{
		foreach (cell, streams_all())
			if (stream_is_visible(lfirst(cell)))
				list_topics(fcinfo, lfirst(cell), instance);
	}
	else
	{
		const Stream *stream = stream_arg(fcinfo, 0, RIGHT_NONE);

		stream_check_visible(stream);
		list_topics(fcinfo, stream, instance);
	}
	return (Datum) 0;
}
