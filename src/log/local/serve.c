/*
 * serve.c
 *		Takes a request apart, and what the answers have in common.
 *
 * Any role can send any bytes. Nothing here is believed beyond what the role's
 * rights on the stream would let it do anyway.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "catalog/names.h"
#include "catalog/sql.h"
#include "log/local/serve.h"

/* The year 9999, either side of 1970: far from where the conversion to a timestamp overflows. */
#define MAX_RECORD_TIME INT64CONST(253402300799999)

typedef struct ServeAttempt
{
	void (*answer)(const Task *);
	Task task;
} ServeAttempt;

Stream *
serve_find_stream(const char *name, Right right)
{
	Stream *stream = stream_by_name(name);

	if (stream == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" does not exist", abbreviated(name)));
	stream_check_right(stream, GetUserId(), right);
	if (stream->gateway_id != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("stream \"%s\" is itself behind a gateway", name),
				errhint("Use a gateway to where it is kept, or another name."));
	return stream;
}

Stream *
serve_ensure_stream(const Stream *model)
{
	if (stream_by_name(model->name) == NULL)
	{
		Stream stream = {.name = model->name,
						 .owner = GetUserId(),
						 .is_changelog = model->is_changelog,
						 .default_partitions = Max(model->default_partitions, 1),
						 .ttl_ms = model->ttl_ms,
						 .compact = model->compact,
						 .topic_prefix = psprintf("%s.", model->name),
						 .create_topics = true};

		check_name("stream", model->name, MAX_NAME_LEN);
		(void) stream_insert(&stream);
	}
	return serve_find_stream(model->name, RIGHT_PRODUCE);
}

Topic *
serve_find_topic(const Stream *stream, const char *name)
{
	Topic *topic = topic_by_name(stream->id, name);

	if (topic == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s:%s\" does not exist", stream->name, abbreviated(name)));
	return topic;
}

Topic *
serve_ensure_topic(const Stream *stream, const MessageItem *item)
{
	Topic *topic = NULL;

	while (topic == NULL)
	{
		topic = topic_by_name(stream->id, item->name);
		topic =
			topic ? topic_lock(topic->id) : topic_try_insert(stream, item->name, item->partitions);
	}
	return topic;
}

void
serve_store_schemas(const Topic *topic, const List *schemas)
{
	ListCell *cell;

	foreach (cell, schemas)
	{
		const TopicSchema *schema = lfirst(cell);
		Record *record = record_append(makeStringInfo(), RECORD_SCHEMA, NULL, 0, schema->text,
									   (int) strlen(schema->text));

		record->offset = schema->id;
		record->flags = schema->is_key ? RECORD_KEY_SCHEMA : 0;
		(void) topic_schema_store(topic->id, record);
	}
}

void
serve_check_records(const Batch *batch)
{
	foreach_record (record, batch)
	{
		if (record->kind != RECORD_DATA || record_payload_size(record) > RECORD_MAX_BYTES ||
			record->timestamp > MAX_RECORD_TIME || record->timestamp < -MAX_RECORD_TIME / 2 ||
			record->position.epoch < 0 || record->table_version < 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
					errmsg("batch holds an invalid record"));
	}
}

int64
serve_record_hash(const Record *record)
{
	if (record->position.epoch != 0)
		return (int64) hash_bytes_extended((const unsigned char *) &record->position,
										   sizeof(Position), 0);
	return (int64) hash_bytes_extended((const unsigned char *) record->data,
									   record_payload_size(record), record->timestamp);
}

static void
run_attempt(void *arg)
{
	ServeAttempt *attempt = arg;

	attempt->answer(&attempt->task);
}

/* Returns whether all went well. */
static bool
answer_items(const Message *request, const Stream *stream, void (*answer)(const Task *),
			 Message *reply)
{
	bool all_well = true;
	ListCell *cell;

	reply->items = NIL;
	foreach (cell, request->items)
	{
		const MessageItem *item = lfirst(cell);
		ServeAttempt attempt = {answer,
								{request, stream, item, message_add_item(reply, item->name)}};
		ErrorData *error = transaction_try(run_attempt, &attempt);

		if (error)
			item_fail(attempt.task.answer, status_of_sqlstate(error->sqlerrcode),
					  error_summary(error->message, error->hint));
		all_well &= attempt.task.answer->status == LOG_OK;
		CHECK_FOR_INTERRUPTS();
	}
	return all_well;
}

/* The item is a stream. The text of the answer is in its error, also if all is well. */
static void
describe_rights(const Task *task)
{
	const Stream *stream = stream_by_name(task->item->name);
	bool may_produce;
	bool may_consume;

	task->answer->error = "it will be created with its first topic";
	if (stream == NULL)
		return;
	may_produce = stream_has_right(stream, GetUserId(), RIGHT_PRODUCE);
	may_consume = stream_has_right(stream, GetUserId(), RIGHT_CONSUME);
	(void) serve_find_stream(stream->name, may_consume ? RIGHT_CONSUME : RIGHT_PRODUCE);
	task->answer->error =
		psprintf("may %s%s%s", may_produce ? "produce" : "",
				 may_produce && may_consume ? " and " : "", may_consume ? "consume" : "");
}

static void
list_stream(const Message *request, Message *reply)
{
	Stream *stream = serve_find_stream(request->stream.name, RIGHT_CONSUME);
	Message listed = *request;
	ListCell *cell;

	reply->stream = *stream;
	reply->sender = stream_uid(stream);
	reply->label = stream_label(stream);
	foreach (cell, request->items == NIL ? topics_of_stream(stream->id) : NIL)
		(void) message_add_item(&listed, ((Topic *) lfirst(cell))->name);
	(void) answer_items(&listed, stream, serve_list, reply);
}

/* All or nothing: an error past the checks fails the whole request. */
static void
write_items(const Message *request, Message *reply)
{
	ListCell *cell;

	if (!answer_items(request, NULL, serve_check_writer, reply))
		return;
	foreach (cell, request->items)
		serve_write(&(Task){.request = request, .item = lfirst(cell)});
}

Message *
serve(const Message *request, bool from_afar)
{
	Message *reply = message_create(request->verb);
	const char *name = request->stream.name;
	Stream *stream;

	/*
	 * A user's open transaction must not hold up the task worker, nor outlast the
	 * patience of a gateway, whose every retry would then take another connection.
	 */
	(void) set_config_option("lock_timeout", from_afar ? "5s" : "100ms", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
	switch (request->verb)
	{
		case VERB_HELLO:
			reply->label = psprintf("role \"%s\" in %s", GetUserNameFromId(GetUserId(), false),
									database_label());
			(void) answer_items(request, NULL, describe_rights, reply);
			break;
		case VERB_LIST:
			list_stream(request, reply);
			break;
		case VERB_FETCH:
			if (list_length(request->items) != 1)
				ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
						errmsg("a fetch must be of one topic"));
			(void) answer_items(request, serve_find_stream(name, RIGHT_CONSUME), serve_fetch,
								reply);
			break;
		case VERB_PEEK:
			(void) answer_items(request, NULL, serve_peek, reply);
			break;
		case VERB_OPEN:
			(void) answer_items(request, NULL, serve_open, reply);
			break;
		case VERB_WRITE:
			write_items(request, reply);
			break;
		case VERB_JOIN:
			stream = from_afar ? serve_ensure_stream(&request->stream) :
								 serve_find_stream(name, RIGHT_PRODUCE);
			upstream_join(stream, request->sender, request->label);
			(void) answer_items(request, stream, serve_join, reply);
			break;
		case VERB_APPEND:
			stream = serve_find_stream(name, RIGHT_PRODUCE);
			upstream_join(stream, request->sender, request->label);
			(void) answer_items(request, stream, serve_append, reply);
			break;
		case VERB_LEAVE:
			upstream_leave(serve_find_stream(name, RIGHT_PRODUCE)->id, request->sender);
			break;
	}
	return reply;
}
