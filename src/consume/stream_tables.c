/*
 * stream_tables.c
 *		Giving each topic of a stream its live table.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "consume/step.h"
#include "consume/stream_tables.h"

typedef struct Addition
{
	StreamConsumer *consumer;
	const Topic *topic;
} Addition;

/* The highest id of a topic when the topics were last followed. */
static int32 last_topic_id;

/* The source's own name, or the topic's without the schema. */
static const char *
table_name_for(const Topic *topic)
{
	const Changelog *changelog = changelog_by_topic(topic->id);
	const char *name = changelog ? get_rel_name(changelog->source) : NULL;

	if (name)
		return name;
	return strchr(topic->name, '.') ? strchr(topic->name, '.') + 1 : topic->name;
}

void
stream_table_add(StreamConsumer *consumer, const Topic *topic, const char *start)
{
	const char *table = table_name_for(topic);
	Oid types[] = {TEXTOID, TEXTOID, TEXTOID, JSONBOID};
	Datum values[] = {CStringGetTextDatum(topic_address(stream_by_id(consumer->stream_id), topic)),
					  CStringGetTextDatum(
						  quote_qualified_identifier(get_namespace_name(consumer->schema), table)),
					  CStringGetTextDatum(start), JsonbPGetDatum(consumer->options)};
	MemoryContext caller = CurrentMemoryContext;
	Consumer *member;
	bool isnull;
	Oid target;

	SPI_connect();
	if (SPI_execute_with_args("SELECT cdc.consume($1, $2, start => $3, options => $4)",
							  lengthof(types), types, values, NULL, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not call cdc.consume()");
	target =
		DatumGetObjectId(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull));
	SPI_finish();
	MemoryContextSwitchTo(caller);

	member = consumer_of_table(target);
	member->stream_consumer_id = consumer->id;
	consumer_store(member);
	consumer->topics = lappend(consumer->topics, topic->name);
}

static void
add_as_creator(void *arg)
{
	const Addition *addition = arg;
	SavedUser saved = {.guc_level = NewGUCNestLevel()};

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(addition->consumer->creator)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the role that called cdc.consume_stream() was dropped"));
	GetUserIdAndSecContext(&saved.user, &saved.security_context);
	SetUserIdAndSecContext(addition->consumer->creator,
						   saved.security_context | SECURITY_RESTRICTED_OPERATION);
	setting_override("search_path", addition->consumer->search_path);
	stream_table_add(addition->consumer, addition->topic, "beginning");
	restore_user(saved);
}

/* After a restore, the consumers of its tables wait to be resumed, and the rest may be loading. */
static bool
was_just_restored(const StreamConsumer *consumer)
{
	return sql_row("SELECT FROM cdc.consumer c WHERE stream_consumer_id = $1"
				   " AND NOT EXISTS (SELECT FROM cdc.started_consumer s WHERE s.id = c.id) LIMIT 1",
				   arg_int32(consumer->id)) != NULL;
}

static void
follow_topics_of(const StreamConsumer *found)
{
	StreamConsumer *consumer = stream_consumer_lock(found->stream_id, found->schema);
	ListCell *cell;

	if (consumer == NULL || was_just_restored(consumer))
		return;
	consumer->last_error = NULL;
	foreach (cell, stream_consumer_new_topics(consumer))
	{
		Addition addition = {consumer, lfirst(cell)};
		ErrorData *error = transaction_try(add_as_creator, &addition);

		if (error && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);
		if (error && consumer->last_error == NULL)
			consumer->last_error = psprintf("topic \"%s\" has no live table: %s",
											addition.topic->name, error->message);
	}
	stream_consumer_store(consumer);
}

static int32
highest_topic_id(void)
{
	return row_int32(sql_row("SELECT max(id) AS id FROM cdc.topic"), "id");
}

static void
follow_topics(void *highest)
{
	ListCell *cell;

	steps_begin();
	*(int32 *) highest = highest_topic_id();
	foreach (cell, stream_consumers_all())
	{
		const StreamConsumer *consumer = lfirst(cell);

		if (consumer->last_error || stream_consumer_new_topics(consumer) != NIL)
			follow_topics_of(consumer);
	}
}

bool
stream_tables_follow_topics(void)
{
	int32 highest;

	if (transaction_try(follow_topics, &highest) != NULL)
		return false;
	last_topic_id = highest;
	return true;
}

bool
stream_tables_are_behind(int32 id)
{
	return sql_row(
			   "SELECT FROM cdc.topic t JOIN cdc.stream_consumer c USING (stream_id) WHERE c.id = $1 AND t.id > $2 LIMIT 1",
			   arg_int32(id), arg_int32(last_topic_id)) != NULL;
}
