/*
 * consume_stream.c
 *		cdc.consume_stream(): a live table for each topic of a stream.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/acl.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

#include "api/args.h"
#include "api/consumer.h"
#include "catalog/consumer.h"
#include "catalog/rights.h"
#include "catalog/stream.h"
#include "catalog/stream_consumer.h"
#include "consume/options.h"
#include "consume/stream_tables.h"

enum
{
	ARG_STREAM,
	ARG_TARGET_SCHEMA,
	ARG_START,
	ARG_OPTIONS,
	ARG_IF_NOT_EXISTS
};

PG_FUNCTION_INFO_V1(cdc_consume_stream);
PG_FUNCTION_INFO_V1(cdc_consume_stream_remove);

static void
check_creator(const StreamConsumer *consumer)
{
	if (!has_privs_of_role(GetUserId(), consumer->creator))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be the role that consumes the stream into schema \"%s\"",
					   get_namespace_name(consumer->schema)));
}

/* Waits for the worker's transaction, if it is in one. */
static List *
locked_members(const StreamConsumer *consumer)
{
	List *members = NIL;
	ListCell *cell;

	foreach (cell, consumers_all())
	{
		Consumer *member = lfirst(cell);

		if (member->stream_consumer_id == consumer->id && consumer_lock(member->id, true) &&
			(member = consumer_by_id(member->id)) != NULL)
			members = lappend(members, member);
	}
	return members;
}

static void
replace_options(StreamConsumer *consumer, Jsonb *options)
{
	ListCell *cell;

	if (compareJsonbContainers(&consumer->options->root, &options->root) == 0)
		return;
	consumer->options = options;
	foreach (cell, locked_members(consumer))
	{
		Consumer *member = lfirst(cell);

		check_target_owner(member->target);
		member->options = options;
		consumer_store(member);
	}
}

Datum
cdc_consume_stream(PG_FUNCTION_ARGS)
{
	const Stream *stream = stream_arg(fcinfo, ARG_STREAM, RIGHT_CONSUME);
	OnConflict on_conflict = on_conflict_arg(fcinfo, ARG_IF_NOT_EXISTS);
	StreamConsumer wanted = {
		.stream_id = stream->id,
		.schema = schema_arg(fcinfo, ARG_TARGET_SCHEMA),
		.creator = GetUserId(),
		.search_path = pstrdup(namespace_search_path),
		.options = PG_ARGISNULL(ARG_OPTIONS) ? empty_object() : object_arg(fcinfo, ARG_OPTIONS)};
	StreamConsumer *consumer;
	List *topics;
	ListCell *cell;

	require_writable(fcinfo);
	if (!stream->is_changelog)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("stream \"%s\" is not a changelog stream", stream->name),
				errhint("cdc.consume() takes one of its topics."));
	(void) consume_options(&(Consumer){.options = wanted.options}, NULL);

	consumer = stream_consumer_lock(stream->id, wanted.schema);
	if (consumer && on_conflict != CONFLICT_REPLACE)
	{
		report_duplicate("the consumer of stream", stream->name, on_conflict == CONFLICT_SKIP);
		PG_RETURN_INT32(0);
	}
	if (consumer)
	{
		check_creator(consumer);
		replace_options(consumer, wanted.options);
	}
	else
		stream_consumer_store(consumer = &wanted);

	topics = stream_consumer_new_topics(consumer);
	foreach (cell, topics)
		stream_table_add(consumer, lfirst(cell), text_arg(fcinfo, ARG_START));
	consumer->last_error = NULL;
	stream_consumer_store(consumer);
	PG_RETURN_INT32(list_length(topics));
}

Datum
cdc_consume_stream_remove(PG_FUNCTION_ARGS)
{
	const Stream *stream = stream_arg(fcinfo, ARG_STREAM, RIGHT_CONSUME);
	Oid schema = schema_arg(fcinfo, ARG_TARGET_SCHEMA);
	const StreamConsumer *consumer;
	ListCell *cell;

	require_writable(fcinfo);
	consumer = stream_consumer_lock(stream->id, schema);
	if (consumer == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" is not consumed into schema \"%s\"", stream->name,
					   get_namespace_name(schema)),
				errhint("See cdc.consumer_list()."));
	check_creator(consumer);
	foreach (cell, locked_members(consumer))
		consumer_delete(((Consumer *) lfirst(cell))->id);
	stream_consumer_delete(consumer);
	PG_RETURN_VOID();
}
