/*
 * topic_ref.c
 *		A topic to read.
 */
#include "postgres.h"

#include "catalog/rights.h"
#include "catalog/topic_ref.h"

TopicRef
topic_ref_of_topic(Stream *stream, Topic *topic)
{
	return (TopicRef){stream->gateway_id ? gateway_by_id(stream->gateway_id) : NULL, stream, topic};
}

TopicRef
topic_ref_on_gateway(Gateway *gateway, const char *external_name)
{
	Topic *topic = palloc0(sizeof(Topic));

	topic->name = topic->external_name = pstrdup(external_name);
	return (TopicRef){gateway, NULL, topic};
}

char *
topic_ref_name(const TopicRef *ref)
{
	return ref->stream ? topic_address(ref->stream, ref->topic) : ref->topic->external_name;
}

/* The topic of a stream that a name on Kafka stands for, or NULL. */
static Topic *
own_topic(const TopicRef *ref)
{
	Row *row;

	if (ref->stream)
		return ref->topic;
	row = sql_row("SELECT t.id FROM cdc.topic t JOIN cdc.stream s ON s.id = t.stream_id"
				  " WHERE s.gateway_id = $1 AND t.external_name = $2",
				  arg_int32(ref->gateway->id), arg_text(ref->topic->external_name));
	return row ? topic_by_id(row_int32(row, "id")) : NULL;
}

/* Naming a stream's topic as Kafka does is no way around the stream's rights. */
void
topic_ref_check_right(const TopicRef *ref, Oid role)
{
	Topic *topic = own_topic(ref);
	Stream *stream = topic && !ref->stream ? stream_by_id(topic->stream_id) : ref->stream;

	if (ref->stream == NULL)
		gateway_check_use(ref->gateway, role);
	if (stream)
		stream_check_right(stream, role, RIGHT_CONSUME);
}

Changelog *
topic_ref_changelog(const TopicRef *ref)
{
	Topic *topic = own_topic(ref);
	Changelog *changelog = topic ? changelog_by_topic(topic->id) : NULL;

	return changelog && changelog->kind == CHANGELOG_TABLE ? changelog : NULL;
}
