/*
 * stream_consumer.c
 *		The table of the consumers of whole streams.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "catalog/stream_consumer.h"

#define SELECT_WITH_SCHEMA \
	"SELECT c.*, n.oid AS schema FROM cdc.stream_consumer c JOIN pg_namespace n ON nspname = target_schema"

static StreamConsumer *
stream_consumer_from_row(const Row *row)
{
	StreamConsumer *consumer = row ? palloc(sizeof(StreamConsumer)) : NULL;

	if (row)
		*consumer = (StreamConsumer){.id = row_int32(row, "id"),
									 .stream_id = row_int32(row, "stream_id"),
									 .schema = row_oid(row, "schema"),
									 .creator = row_oid(row, "creator"),
									 .search_path = row_text(row, "search_path"),
									 .options = row_jsonb(row, "options"),
									 .topics = row_text_list(row, "topics"),
									 .last_error = row_text(row, "last_error")};
	return consumer;
}

List *
stream_consumers_all(void)
{
	List *rows = sql_query(SELECT_WITH_SCHEMA " ORDER BY id");
	ListCell *cell;

	foreach (cell, rows)
		lfirst(cell) = stream_consumer_from_row(lfirst(cell));
	return rows;
}

StreamConsumer *
stream_consumer_lock(int32 stream_id, Oid schema)
{
	return stream_consumer_from_row(sql_row(SELECT_WITH_SCHEMA
											" WHERE stream_id = $1 AND n.oid = $2 FOR UPDATE OF c",
											arg_int32(stream_id), arg_oid(schema)));
}

void
stream_consumer_store(StreamConsumer *consumer)
{
	consumer->id = row_int32(
		sql_row(
			"INSERT INTO cdc.stream_consumer VALUES (DEFAULT, $1, $2::name, $3, $4, $5, $6, $7)"
			" ON CONFLICT (stream_id, target_schema) DO UPDATE"
			" SET (creator, search_path, options, topics, last_error) = ($3, $4, $5, $6, $7) RETURNING id",
			arg_int32(consumer->stream_id), arg_text(get_namespace_name(consumer->schema)),
			arg_oid(consumer->creator), arg_text(consumer->search_path),
			arg_pointer(JSONBOID, consumer->options), arg_text_list(consumer->topics),
			arg_text(consumer->last_error)),
		"id");
}

void
stream_consumers_follow_rename(const char *old_schema, const char *new_schema)
{
	if (extension_is_installed() && !extension_is_outdated())
		sql_execute(
			"UPDATE cdc.stream_consumer SET target_schema = $2::name WHERE target_schema = $1::name",
			arg_text(old_schema), arg_text(new_schema));
}

void
stream_consumers_follow_drop(void)
{
	if (extension_is_installed() && !extension_is_outdated())
		sql_execute(
			"DELETE FROM cdc.stream_consumer WHERE target_schema NOT IN (SELECT nspname FROM pg_namespace)");
}

void
stream_consumer_delete(const StreamConsumer *consumer)
{
	sql_execute("DELETE FROM cdc.stream_consumer WHERE id = $1", arg_int32(consumer->id));
}

/* A topic that another database writes has no changelog here, so it is judged by its name. */
List *
stream_consumer_new_topics(const StreamConsumer *consumer)
{
	List *rows = sql_query(
		"SELECT t.id FROM cdc.topic t LEFT JOIN cdc.changelog c ON c.topic_id = t.id"
		" WHERE stream_id = $1 AND NOT EXISTS (SELECT FROM unnest($2) known WHERE known = name)"
		" AND coalesce(kind = 't' AND coalesce(route_topic_id, 0) = 0, name NOT IN ($3, $4))"
		" ORDER BY t.id",
		arg_int32(consumer->stream_id), arg_text_list(consumer->topics),
		arg_text(SCHEMA_CHANGES_TOPIC), arg_text(TRANSACTION_TOPIC));
	ListCell *cell;

	foreach (cell, rows)
		lfirst(cell) = topic_by_id(row_int32(lfirst(cell), "id"));
	return rows;
}
