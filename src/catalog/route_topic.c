/*
 * route_topic.c
 *		The topics that changelogs route their records to.
 */
#include "postgres.h"

#include "catalog/instance.h"
#include "catalog/route_topic.h"

Topic *
route_topic_ensure(const Stream *stream, const Changelog *source, const char *external_name)
{
	size_t prefix_len = strlen(stream->topic_prefix);
	bool has_prefix = strncmp(external_name, stream->topic_prefix, prefix_len) == 0;
	const char *name = has_prefix ? external_name + prefix_len : external_name;
	Topic *topic = topic_try_insert_as(stream, name, external_name, 0);
	const Changelog *present;

	if (topic == NULL && (topic = topic_by_name(stream->id, name)) != NULL)
		topic = topic_lock(topic->id);
	present = topic ? changelog_by_topic(topic->id) : NULL;
	if (topic == NULL || topic->id == source->topic_id ||
		strcmp(topic->external_name, external_name) != 0 ||
		(present && present->kind != CHANGELOG_ROUTE))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot route records to topic \"%s:%s\", which has another use",
					   stream->name, name));
	if (present && strcmp(present->format, source->format) != 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("cannot route records in format %s to topic \"%s:%s\", which is in format %s",
				   source->format, stream->name, name, present->format));
	if (present == NULL)
		changelog_store(&(Changelog){
			.topic_id = topic->id,
			.kind = CHANGELOG_ROUTE,
			.epoch = epoch_after(instance_get()->valid_from),
			.format = source->format,
			.external_name = topic->external_name,
			.compact = stream->compact,
			.routed_from = source->route_topic_id == ROUTED_BY_ROW ? source->topic_id : 0,
			.use_existing_topic = true});
	return topic;
}

int
route_topics_made_by(const Changelog *outbox)
{
	return row_int32(
		sql_row("SELECT count(*)::integer AS topics FROM cdc.changelog WHERE routed_from = $1",
				arg_int32(outbox->topic_id)),
		"topics");
}

bool
route_topic_is_shared(const Changelog *changelog)
{
	return changelog->route_topic_id > 0 &&
		   sql_row("SELECT FROM cdc.changelog WHERE route_topic_id = $1 AND topic_id <> $2 LIMIT 1",
				   arg_int32(changelog->route_topic_id), arg_int32(changelog->topic_id));
}
