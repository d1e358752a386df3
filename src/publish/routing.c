/*
 * routing.c
 *		Giving a routed record to the sender of the topic that it names.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "catalog/route_topic.h"
#include "encode/route.h"
#include "format/options.h"
#include "ipc/shared.h"
#include "publish/routing.h"
#include "publish/sender_table.h"

typedef struct TopicRequest
{
	const Sender *source;
	const char *name;
} TopicRequest;

/* A user's open transaction may be making the same topic, and must not hold up delivery for long.
 */
static void
create_topic(void *argument)
{
	const TopicRequest *request = argument;
	const Changelog *source = request->source->changelog;
	const OutboxOptions *outbox = changelog_options(source)->outbox;

	(void) set_config_option("lock_timeout", "10", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
							 true, 0, false);
	(void) route_topic_ensure(request->source->log.stream, source, request->name);
	if (outbox && route_topics_made_by(source) > outbox->max_topics)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("it would make more topics than the %d of option \"route.max.topics\"",
					   outbox->max_topics));
	config_changed_at_commit();
	CHECK_FOR_INTERRUPTS();
}

static bool
is_target(const Sender *sender, const Sender *source, const char *name)
{
	return sender && sender->log.stream->id == source->log.stream->id && sender->changelog &&
		   sender->changelog->kind == CHANGELOG_ROUTE &&
		   strcmp(sender->log.topic->external_name, name) == 0;
}

static Sender *
find_sender(const Sender *source, const char *name)
{
	static int32 latest;
	Sender *sender = sender_table_find(
		source->changelog->route_topic_id > 0 ? source->changelog->route_topic_id : latest);
	ListCell *cell;

	if (is_target(sender, source, name))
		return sender;
	foreach (cell, all_senders)
	{
		sender = lfirst(cell);
		latest = sender->topic_id;
		if (is_target(sender, source, name))
			return sender;
	}
	return NULL;
}

/* A schema that is new to the target makes it open its topic again. */
static void
share_schema(const Sender *source, Sender *target, const char *bytes, int len)
{
	const TopicSchema *schema;
	Record *record;
	Batch batch;
	int32 id;

	if (!avro_frame_id(bytes, len, &id) || schema_with_id(target->log.schemas, id) ||
		(schema = schema_with_id(source->log.schemas, id)) == NULL)
		return;
	initStringInfo(&batch);
	record =
		record_append(&batch, RECORD_SCHEMA, NULL, 0, schema->text, (int) strlen(schema->text));
	record->offset = id;
	record->flags = schema->is_key ? RECORD_KEY_SCHEMA : 0;
	sender_accept(target, record);
	waiter_skip_sleep();
}

Sender *
routing_find_target(Sender *source, const Record *record, const char **objection)
{
	const char *name = route_header_of(record).topic;
	Sender *target = find_sender(source, name);

	if (target == NULL)
	{
		const ErrorData *error = transaction_try(create_topic, &(TopicRequest){source, name});

		if (error && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
			ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_TRANSACTION_ROLLBACK)
			*objection = error->message;
		waiter_skip_sleep();
		return NULL;
	}
	if (record->flags & RECORD_LOCAL_SCHEMA)
	{
		share_schema(source, target, record_key(record), record->key_len);
		share_schema(source, target, record_value(record), record->value_len);
	}
	if (target->stage == SENDER_OPEN && sender_may_deliver(target))
		return target;
	if (target->error_state != ERROR_STATE_NONE || target->changelog->paused)
		sender_set_error_state(
			source, ERROR_STATE_BUFFERING,
			psprintf("its records go to \"%s\", which %s%s", sender_address(target),
					 target->changelog->paused ? "is paused" : "cannot take them",
					 target->state.last_error ? psprintf(": %s", target->state.last_error) : ""));
	return NULL;
}

/* Positions must rise within the topic, in whatever order its sources come. */
Record *
routing_copy(Sender *target, const Record *record)
{
	Position last;
	Record *copy;

	if (target->routed == NULL)
	{
		target->routed = makeStringInfo();
		target->written = target->delivered;
		target->written_records = 0;
	}
	last = position_max(target->written.position, (Position){target->changelog->epoch, 0, 0});
	copy = route_copy_record(target->routed, record);
	copy->topic_id = target->topic_id;
	copy->position = record->position.lsn > last.lsn ?
						 (Position){last.epoch, record->position.lsn, 1} :
						 (Position){last.epoch, last.lsn, last.ordinal + 1};
	return copy;
}
