/*
 * users.c
 *		What keeps a gateway, stream or topic from being deleted.
 */
#include "postgres.h"

#include "access/xact.h"

#include "api/flush.h"
#include "api/report.h"
#include "api/users.h"
#include "catalog/consumer.h"
#include "ddl/schema_changes.h"
#include "log/local/local.h"

/* "user" has the columns kind, name and remedy, or is NULL. */
static void
refuse_if_used(const char *what, const char *name, const Row *user)
{
	if (user)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot delete %s \"%s\" because %s \"%s\" uses it", what, name,
					   row_text(user, "kind"), row_text(user, "name")),
				errhint("Run cdc.%s() first.", row_text(user, "remedy")));
}

/* A consumer that reads through the gateway, from the stream, or from the topic with this id. */
static Row *
consumer_of(int32 id)
{
	consumers_sweep();
	return sql_row("SELECT 'the consumer of table' AS kind, target::text AS name, "
				   "'consumer_remove' AS remedy "
				   "FROM cdc.consumer LEFT JOIN cdc.topic ON topic.id = topic_id "
				   "WHERE $1 IN (gateway_id, stream_id, topic_id) ORDER BY name LIMIT 1",
				   arg_int32(id));
}

void
check_gateway_unused(const Gateway *gateway)
{
	refuse_if_used("gateway", gateway->name, consumer_of(gateway->id));
	refuse_if_used("gateway", gateway->name,
				   sql_row("SELECT 'stream' AS kind, name, 'stream_delete' AS remedy "
						   "FROM cdc.stream WHERE gateway_id = $1 LIMIT 1",
						   arg_int32(gateway->id)));
}

/* A user of one topic of the stream, or with 0 of any. */
static Row *
user_of_topics(const Stream *stream, int32 topic_id)
{
	return sql_row("WITH topics AS (SELECT id FROM cdc.topic "
				   "WHERE stream_id = $1 AND $2 IN (0, id)) "
				   "SELECT 'changelog' AS kind, $3 || ':' || own.name AS name, "
				   "'changelog_remove' AS remedy "
				   "FROM cdc.changelog JOIN cdc.topic own ON own.id = topic_id "
				   "JOIN topics ON topics.id IN (topic_id, transaction_topic_id, route_topic_id) "
				   "WHERE kind = 't' AND NOT removed "
				   "ORDER BY name LIMIT 1",
				   arg_int32(stream->id), arg_int32(topic_id), arg_text(stream->name));
}

/* A changelog that sends its table's versions to the topic with this id. */
static Row *
sender_of_schema_changes(const Stream *stream, int32 topic_id)
{
	return sql_row("SELECT $2 || ':' || own.name AS name "
				   "FROM cdc.topic t JOIN cdc.topic own USING (stream_id) "
				   "JOIN cdc.changelog ON topic_id = own.id "
				   "WHERE t.id = $1 AND t.name = $3 AND kind = 't' AND NOT removed "
				   "AND (options ->> 'include.schema.changes')::boolean "
				   "ORDER BY own.name LIMIT 1",
				   arg_int32(topic_id), arg_text(stream->name), arg_text(SCHEMA_CHANGES_TOPIC));
}

void
check_stream_unused(const Stream *stream)
{
	refuse_if_used("stream", stream->name, user_of_topics(stream, 0));
	refuse_if_used("stream", stream->name, consumer_of(stream->id));
}

void
check_topic_unused(const Stream *stream, const Topic *topic)
{
	const Row *sender = sender_of_schema_changes(stream, topic->id);

	if (sender)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot delete topic \"%s\" because changelog \"%s\" uses it",
					   topic_address(stream, topic), row_text(sender, "name")),
				errhint("Turn its option include.schema.changes off with cdc.changelog_edit(), or "
						"run cdc.changelog_remove() first."));
	refuse_if_used("topic", topic_address(stream, topic), user_of_topics(stream, topic->id));
	refuse_if_used("topic", topic_address(stream, topic), consumer_of(topic->id));
}

/* Whether one topic of the stream, or with 0 any, has a row in the table. */
#define has_row_in(table, stream, topic_id) \
	(sql_row("SELECT FROM cdc." table " r JOIN cdc.topic t ON t.id = r.topic_id " \
			 "WHERE stream_id = $1 AND $2 IN (0, t.id) LIMIT 1", \
			 arg_int32((stream)->id), arg_int32(topic_id)) != NULL)

void
await_outbound(const Stream *stream, int32 topic_id)
{
	InstanceStatus status = instance_get()->status;
	const char *obstacle = NULL;

	/* A stream that is still fed is refused for that. */
	if (stream->gateway_id == 0 || !has_row_in("changelog", stream, topic_id) ||
		user_of_topics(stream, topic_id) || sender_of_schema_changes(stream, topic_id))
		return;

	/* Without a slot nothing was captured, and making one waits for a transaction that wrote. */
	if (status == INSTANCE_READY ||
		(status == INSTANCE_STARTING && !TransactionIdIsValid(GetTopTransactionIdIfAny())))
		obstacle = await_workers(SETTLE_MS);
	if (obstacle == NULL && has_row_in("outbox", stream, topic_id))
		obstacle = "waiting for the replication slot";
	if (obstacle)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the latest records of stream \"%s\" may not have been delivered", stream->name),
			errdetail("Delivery is %s.", obstacle),
			errhint("Call cdc.flush() first, or pass force => true to throw them away."));
}

void
release_topic(const Stream *stream, const Topic *topic, bool force)
{
	const Changelog *changelog = changelog_by_topic(topic->id);

	if (changelog && stream->gateway_id && !force)
		check_bucket_empty(changelog, topic_address(stream, topic));
	local_topic_delete(topic->id);
	(void) cursors_delete(&(CursorName){topic->id, NULL, NULL});
}
