/*
 * topic.c
 *		The tables of topics and of their Avro schemas.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/gateway.h"
#include "catalog/names.h"
#include "catalog/rows.h"
#include "catalog/secret.h"
#include "catalog/topic.h"

static Topic *
topic_from_row(const Row *row)
{
	Topic *topic;

	if (row == NULL)
		return NULL;
	topic = palloc(sizeof(Topic));
	*topic = (Topic){.id = row_int32(row, "id"),
					 .stream_id = row_int32(row, "stream_id"),
					 .name = row_text(row, "name"),
					 .external_name = row_text(row, "external_name"),
					 .partitions = row_int32(row, "partitions")};
	return topic;
}

Topic *
topic_by_id(int32 id)
{
	return topic_from_row(row_find("topic", "topic_pkey", arg_int32(id)));
}

Topic *
topic_by_name(int32 stream_id, const char *name)
{
	return topic_from_row(
		row_find("topic", "topic_stream_id_name_key", arg_int32(stream_id), arg_text(name)));
}

List *
topics_of_stream(int32 stream_id)
{
	List *topics = sql_query("SELECT * FROM cdc.topic WHERE $1 IN (0, stream_id) ORDER BY id",
							 arg_int32(stream_id));
	ListCell *cell;

	foreach (cell, topics)
		lfirst(cell) = topic_from_row(lfirst(cell));
	return topics;
}

Topic *
topic_lock(int32 id)
{
	return topic_from_row(
		sql_row("SELECT * FROM cdc.topic WHERE id = $1 FOR UPDATE", arg_int32(id)));
}

Topic *
topic_share(int32 id)
{
	return topic_from_row(
		sql_row("SELECT * FROM cdc.topic WHERE id = $1 FOR KEY SHARE", arg_int32(id)));
}

/*
 * What a Kafka topic takes for itself among all topics, or NULL for another
 * kind. Kafka holds "." and "_" for the same character.
 */
static char *
kafka_claim(const Stream *stream, const char *external_name)
{
	Gateway *gateway = stream->gateway_id ? gateway_by_id(stream->gateway_id) : NULL;
	char *claim;

	if (gateway == NULL || gateway->kind != GATEWAY_KAFKA)
		return NULL;
	claim = psprintf("%d:%s", gateway->id, external_name);
	for (char *dot = strchr(claim, '.'); dot; dot = strchr(dot, '.'))
		*dot = '_';
	return claim;
}

/* Whoever could write to a progress topic could make others lose or repeat records. */
static void
check_not_reserved(const char *external_name)
{
	if (strncmp(external_name, "__", 2) == 0 ||
		sql_row("SELECT FROM cdc.gateway WHERE translate($1, '.', '_') = "
				"translate(coalesce(options->>'progress.topic', $2), '.', '_')",
				arg_text(external_name), arg_text(DEFAULT_PROGRESS_TOPIC)))
		ereport(
			ERROR, errcode(ERRCODE_RESERVED_NAME),
			errmsg("Kafka topic name \"%s\" is reserved", external_name),
			errdetail("Progress topics, and names that start with \"__\", are for internal use."),
			errhint("Choose another name or topic_prefix."));
}

/* Also looks behind other gateways that name the same brokers. */
static void
check_claim(const Stream *stream, const char *name, const char *external_name, const char *claim)
{
	Row *rival = sql_row("SELECT s.name AS stream, t.name, t.external_name "
						 "FROM cdc.gateway own JOIN cdc.gateway g USING (brokers) "
						 "JOIN cdc.topic t ON t.kafka_claim = g.id || $3 "
						 "JOIN cdc.stream s ON s.id = t.stream_id "
						 "WHERE own.id = $1 AND (s.id, t.name) <> ($2, $4)",
						 arg_int32(stream->gateway_id), arg_int32(stream->id),
						 arg_text(strchr(claim, ':')), arg_text(name));

	if (rival)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("Kafka topic name \"%s\" is taken", external_name),
				errdetail("Topic \"%s:%s\" is called \"%s\" on Kafka.", row_text(rival, "stream"),
						  row_text(rival, "name"), row_text(rival, "external_name")),
				errhint("Choose another name or topic_prefix. Kafka refuses names that differ only "
						"in \".\" and \"_\"."));
}

Topic *
topic_try_insert_as(const Stream *stream, const char *name, const char *external_name,
					int32 partitions)
{
	char *claim;
	Row *row;

	check_name("topic", name, MAX_TOPIC_NAME_LEN - (int) (strlen(external_name) - strlen(name)));
	if (partitions < 0 || partitions > MAX_PARTITIONS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("topic \"%s\" cannot have %d partitions", name, partitions),
				errhint("Give a count from 1 to %d.", MAX_PARTITIONS));

	claim = kafka_claim(stream, external_name);
	if (claim)
		check_not_reserved(external_name);
	row = sql_row("INSERT INTO cdc.topic (stream_id, name, external_name, partitions, kafka_claim) "
				  "VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING *",
				  arg_int32(stream->id), arg_text(name), arg_text(external_name),
				  arg_int32(partitions ? partitions : stream->default_partitions), arg_text(claim));

	/* After the insertion, which has waited for any rival to commit. */
	if (claim)
		check_claim(stream, name, external_name, claim);
	return topic_from_row(row);
}

Topic *
topic_try_insert(const Stream *stream, const char *name, int32 partitions)
{
	return topic_try_insert_as(stream, name, psprintf("%s%s", stream->topic_prefix, name),
							   partitions);
}

Topic *
topic_insert(const Stream *stream, const char *name, int32 partitions)
{
	Topic *topic = topic_try_insert(stream, name, partitions);

	if (topic == NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("topic \"%s:%s\" already exists", stream->name, name),
				errhint("Choose another name, or pass if_not_exists => true."));
	return topic;
}

Topic *
topic_ensure(const Stream *stream, const char *name)
{
	Topic *topic = NULL;

	while (topic == NULL)
	{
		topic = topic_by_name(stream->id, name);
		if (topic == NULL)
			topic = topic_try_insert(stream, name, 0);
	}
	return topic;
}

void
topic_set_partitions(int32 id, int32 partitions)
{
	sql_execute("UPDATE cdc.topic SET partitions = $2 WHERE id = $1", arg_int32(id),
				arg_int32(partitions));
}

void
topic_delete(int32 id)
{
	sql_execute("DELETE FROM cdc.topic WHERE id = $1", arg_int32(id));
	salts_sweep();
}

char *
topic_address(const Stream *stream, const Topic *topic)
{
	return psprintf("%s:%s", stream->name, topic->name);
}

List *
topic_schemas(int32 topic_id)
{
	List *schemas = sql_query("SELECT * FROM cdc.topic_schema WHERE topic_id = $1 ORDER BY seq",
							  arg_int32(topic_id));
	ListCell *cell;

	foreach (cell, schemas)
	{
		const Row *row = lfirst(cell);
		TopicSchema *schema = palloc(sizeof(TopicSchema));

		*schema = (TopicSchema){.id = row_int32(row, "schema_id"),
								.is_key = row_bool(row, "is_key"),
								.text = row_text(row, "schema")};
		lfirst(cell) = schema;
	}
	return schemas;
}

TopicSchema *
schema_with_id(const List *schemas, int32 id)
{
	/* The latest are the likeliest. */
	for (int i = list_length(schemas) - 1; i >= 0; i--)
		if (((TopicSchema *) list_nth(schemas, i))->id == id)
			return list_nth(schemas, i);
	return NULL;
}

bool
topic_schema_store(int32 topic_id, const Record *record)
{
	bytea *schema = (bytea *) cstring_to_text_with_len(record_value(record), record->value_len);

	return sql_execute("INSERT INTO cdc.topic_schema (topic_id, schema_id, is_key, schema) "
					   "VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
					   arg_int32(topic_id), arg_int32((int32) record->offset),
					   arg_bool((record->flags & RECORD_KEY_SCHEMA) != 0),
					   arg_pointer(BYTEAOID, schema)) > 0;
}
