/*
 * origin.c
 *		A topic to read.
 */
#include "postgres.h"

#include "catalog/origin.h"
#include "catalog/rights.h"

Origin
origin_of_topic(Stream *stream, Topic *topic)
{
	return (Origin){stream->gateway_id ? gateway_by_id(stream->gateway_id) : NULL, stream, topic};
}

Origin
origin_on_gateway(Gateway *gateway, const char *external_name)
{
	Topic *topic = palloc0(sizeof(Topic));

	topic->name = topic->external_name = pstrdup(external_name);
	return (Origin){gateway, NULL, topic};
}

char *
origin_name(const Origin *origin)
{
	return origin->stream ? topic_address(origin->stream, origin->topic) :
							origin->topic->external_name;
}

/* The topic of a stream that a name on Kafka stands for, or NULL. */
static Topic *
own_topic(const Origin *origin)
{
	Row *row;

	if (origin->stream)
		return origin->topic;
	row = sql_row("SELECT t.id FROM cdc.topic t JOIN cdc.stream s ON s.id = t.stream_id"
				  " WHERE s.gateway_id = $1 AND t.external_name = $2",
				  arg_int32(origin->gateway->id), arg_text(origin->topic->external_name));
	return row ? topic_by_id(row_int32(row, "id")) : NULL;
}

/* Naming a stream's topic as Kafka does is no way around the stream's rights. */
void
origin_check_right(const Origin *origin, Oid role)
{
	Topic *topic = own_topic(origin);
	Stream *stream = topic && !origin->stream ? stream_by_id(topic->stream_id) : origin->stream;

	if (origin->stream == NULL)
		gateway_check_use(origin->gateway, role);
	if (stream)
		stream_check_right(stream, role, RIGHT_CONSUME);
}

Changelog *
origin_changelog(const Origin *origin)
{
	Topic *topic = own_topic(origin);
	Changelog *changelog = topic ? changelog_by_topic(topic->id) : NULL;

	return changelog && changelog->kind == CHANGELOG_TABLE ? changelog : NULL;
}
