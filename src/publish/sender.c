/*
 * sender.c
 *		One topic, as the publisher sees it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "ipc/shared.h"
#include "publish/copy_merge.h"
#include "publish/sender.h"

Instance *publisher_instance;
int64 senders_queued_bytes;

Sender *
sender_create(int32 topic_id)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "cdc sender", ALLOCSET_SMALL_SIZES);
	Sender *sender = MemoryContextAllocZero(context, sizeof(Sender));

	sender->topic_id = topic_id;
	sender->context = context;
	sender->state = *topic_state_get(topic_id);
	if (sender->state.last_error)
		sender->state.last_error = MemoryContextStrdup(context, sender->state.last_error);
	sender->bucket = bucket_summary(topic_id);
	sender->accepted = sender->bucket.last;

	sender->counters = topic_counters(topic_id, true);
	if (sender->counters == NULL)
		sender->counters = MemoryContextAllocZero(context, sizeof(TopicCounters));
	sender->counters->records_sent =
		Max(sender->counters->records_sent, sender->state.records_sent);
	return sender;
}

void
sender_destroy(Sender *sender)
{
	copy_merge_close(sender);
	sender_requeue(sender);
	sender_drop_queue(sender);
	topic_counters_forget(MyDatabaseId, sender->topic_id);
	MemoryContextDelete(sender->context);
}

static bool
has_schema(const Sender *sender, int32 id)
{
	ListCell *cell;

	foreach (cell, sender->log.schemas)
	{
		if (((TopicSchema *) lfirst(cell))->id == id)
			return true;
	}
	return false;
}

/* A new schema is published by opening the topic again. */
static void
load_schemas(Sender *sender)
{
	ListCell *cell;

	foreach (cell, topic_schemas(sender->topic_id))
	{
		const TopicSchema *stored = lfirst(cell);
		MemoryContext caller;
		TopicSchema *schema;

		if (has_schema(sender, stored->id))
			continue;
		caller = MemoryContextSwitchTo(sender->context);
		schema = palloc(sizeof(TopicSchema));
		*schema = (TopicSchema){.id = stored->id, .is_key = stored->is_key};
		schema->text = pstrdup(stored->text);
		sender->log.schemas = lappend(sender->log.schemas, schema);
		MemoryContextSwitchTo(caller);
		sender->stage = Min(sender->stage, SENDER_PEEKED);
	}
}

static void
set_last_error(Sender *sender, const char *text)
{
	char *former = sender->state.last_error;

	sender->state.last_error = text ? MemoryContextStrdup(sender->context, text) : NULL;
	if (former)
		pfree(former);
	sender->state_dirty = true;
}

/* The user has resumed, skipped or resynced, so what went wrong is tried afresh. */
static void
start_over(Sender *sender, int64 epoch, int32 attempt)
{
	if (sender->state.epoch != epoch)
	{
		/* Whose records a topic holds is not asked while it has no changelog. */
		if (sender->state.epoch == 0)
			sender->state.partitions = 0;
		sender->state.opened = false;
		sender->state.key_schema_id = 0;
		sender->was_open = false;
	}
	sender->state.epoch = epoch;
	sender->state.attempt = attempt;
	sender->state.error_state = ERROR_STATE_NONE;
	sender->state.failed_at = (Position){0};
	set_last_error(sender, NULL);
	sender->rejected = (Position){0};
	sender->stage = SENDER_CLOSED;
	sender->retry_at = 0;
}

void
sender_configure(Sender *sender, const Stream *stream, const Topic *topic,
				 const Changelog *changelog)
{
	int64 epoch = changelog ? changelog->epoch : 0;
	int32 attempt = changelog ? changelog->attempt : 0;
	const char *reason;

	if (sender->log.topic && sender->log.topic->partitions != topic->partitions)
		sender->stage = Min(sender->stage, SENDER_PEEKED);
	sender->log.stream = stream;
	sender->log.topic = topic;
	sender->changelog = changelog;
	sender->log.is_progress_only = changelog && changelog->route_topic_id != 0;

	if (sender->state.epoch != epoch ||
		(sender->state.error_state == ERROR_STATE_FAILED && sender->state.attempt != attempt))
		start_over(sender, epoch, attempt);
	sender->error_state = error_state_of(changelog, &sender->state, publisher_instance, &reason);
	if (sender->error_state == ERROR_STATE_LOST)
		sender_drop_queue(sender);
	if (changelog == NULL)
		return;

	if (changelog->format && strcmp(changelog->format, "avro") == 0)
		load_schemas(sender);
	sender_release_bucket(sender, changelog->skip_through);
}

void
sender_store_state(Sender *sender)
{
	sender->state.records_sent = sender->counters->records_sent;
	topic_state_store(&sender->state);
	sender->state_dirty = false;
}

void
sender_release_bucket(Sender *sender, Position through)
{
	if (sender->bucket.bytes == 0 || position_cmp(through, sender->bucket.first) < 0)
		return;
	bucket_release(sender->topic_id, through);
	sender->bucket = bucket_summary(sender->topic_id);
}

Position
sender_floor(const Sender *sender)
{
	return position_max(sender->delivered.position, sender->changelog->skip_through);
}

/* Stored at once: the records that use it may go to the bucket. */
static void
accept_schema(Sender *sender, const Record *record)
{
	if (has_schema(sender, (int32) record->offset))
		return;
	transaction_begin();
	(void) topic_schema_store(sender->topic_id, record);
	load_schemas(sender);
	transaction_commit();
}

void
sender_accept(Sender *sender, const Record *record)
{
	int64 bytes;

	if (unlikely(sender->changelog == NULL || sender->error_state == ERROR_STATE_LOST))
		return;
	if (unlikely(record->kind == RECORD_SCHEMA))
	{
		accept_schema(sender, record);
		return;
	}
	if (unlikely(position_cmp(record->position, sender->accepted) <= 0 ||
				 position_cmp(record->position, sender_floor(sender)) <= 0))
		return;

	sender->accepted = record->position;
	bytes = queued_batches_append(&sender->queue, record);
	sender->queued_bytes += bytes;
	senders_queued_bytes += bytes;
}

void
sender_drop_queue(Sender *sender)
{
	ListCell *cell;

	foreach (cell, sender->queue)
		queued_batch_free(lfirst(cell));
	list_free(sender->queue);
	sender->queue = NIL;
	senders_queued_bytes -= sender->queued_bytes;
	sender->queued_bytes = 0;
}

void
sender_requeue(Sender *sender)
{
	MemoryContext caller = MemoryContextSwitchTo(queued_batch_context());
	int requeued = 0;
	ListCell *cell;

	foreach (cell, sender->in_flight)
	{
		QueuedBatch *queued = lfirst(cell);

		if (queued->in_bucket || sender->error_state == ERROR_STATE_LOST ||
			position_cmp(queued->last, sender_floor(sender)) <= 0)
		{
			queued_batch_free(queued);
			continue;
		}
		sender->queue = list_insert_nth(sender->queue, requeued++, queued);
		sender->queued_bytes += queued->batch.maxlen;
		senders_queued_bytes += queued->batch.maxlen;
	}
	list_free(sender->in_flight);
	sender->in_flight = NIL;
	sender->routed = NULL;
	MemoryContextSwitchTo(caller);
}

void
sender_set_delivered(Sender *sender, const Progress *progress)
{
	bytea *former = sender->delivered.copy_state;
	MemoryContext caller = MemoryContextSwitchTo(sender->context);

	sender->delivered = *progress;
	if (progress->copy_state)
		sender->delivered.copy_state = DatumGetByteaPCopy(PointerGetDatum(progress->copy_state));
	if (former)
		pfree(former);
	MemoryContextSwitchTo(caller);
	sender->counters->records_sent = progress->records;
}

const QueuedBatch *
sender_oldest_unsafe(const Sender *sender)
{
	ListCell *cell;

	foreach (cell, sender->in_flight)
	{
		if (!((QueuedBatch *) lfirst(cell))->in_bucket)
			return lfirst(cell);
	}
	return sender->queue != NIL ? linitial(sender->queue) : NULL;
}

bool
sender_may_deliver(const Sender *sender)
{
	return sender->changelog && !sender->changelog->paused &&
		   (sender->error_state == ERROR_STATE_NONE ||
			sender->error_state == ERROR_STATE_BUFFERING);
}

bool
sender_is_direct(const Sender *sender)
{
	return sender->stage == SENDER_OPEN && sender_may_deliver(sender) &&
		   sender->error_state == ERROR_STATE_NONE && sender->bucket.bytes == 0;
}

char *
sender_address(const Sender *sender)
{
	return topic_address(sender->log.stream, sender->log.topic);
}

static void
log_error_state(const Sender *sender, const char *reason)
{
	const char *address = sender_address(sender);

	if (sender->error_state == ERROR_STATE_NONE)
		ereport(LOG, errmsg("changelog \"%s\" is delivering again", address));
	else if (sender->error_state == ERROR_STATE_BUFFERING)
		ereport(LOG, errmsg("changelog \"%s\" is buffering: %s", address, reason));
	else if (sender->error_state == ERROR_STATE_FAILED)
		ereport(WARNING, errmsg("changelog \"%s\" has failed: %s", address, reason),
				errhint("Fix the cause and call cdc.changelog_resume(), or call "
						"cdc.changelog_skip() or cdc.changelog_resync()."));
	else
		ereport(WARNING, errmsg("changelog \"%s\" is lost: %s", address, reason),
				errhint("Call cdc.changelog_resync()."));
}

void
sender_set_error_state(Sender *sender, ErrorState error_state, const char *reason)
{
	bool is_new = error_state != sender->error_state;

	if (sender->error_state == ERROR_STATE_LOST ||
		(sender->error_state == ERROR_STATE_FAILED && error_state != ERROR_STATE_LOST))
		return;
	if (!is_new && (reason == NULL || strcmp(reason, sender->state.last_error) == 0))
		return;

	sender->error_state = sender->state.error_state = error_state;
	sender->state.attempt = sender->changelog ? sender->changelog->attempt : 0;
	if (is_new)
		log_error_state(sender, reason);
	set_last_error(sender, reason);
	if (error_state == ERROR_STATE_LOST)
		sender_drop_queue(sender);
}

void
sender_fail(Sender *sender, Position position, const char *reason)
{
	if (sender->error_state != ERROR_STATE_FAILED)
		sender->state.failed_at = position;
	sender_set_error_state(sender, ERROR_STATE_FAILED, reason);
}
