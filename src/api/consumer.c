/*
 * consumer.c
 *		cdc.consumer_list(), and the calls that pause, resume, skip, reset and remove.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "api/args.h"
#include "api/consumer.h"
#include "api/health.h"
#include "api/result.h"
#include "api/source.h"
#include "catalog/stream_consumer.h"
#include "definition/partition_tree.h"

#define MAX_SKIPPED_RECORDS 10000

PG_FUNCTION_INFO_V1(cdc_consumer_list);
PG_FUNCTION_INFO_V1(cdc_consumer_pause);
PG_FUNCTION_INFO_V1(cdc_consumer_resume);
PG_FUNCTION_INFO_V1(cdc_consumer_skip);
PG_FUNCTION_INFO_V1(cdc_consumer_reset);
PG_FUNCTION_INFO_V1(cdc_consumer_remove);

static const char *
state_of(const Consumer *consumer)
{
	if (consumer->paused)
		return "paused";
	if (consumer->failed)
		return "failed";
	return follower_error(consumer->last_error, true) ? "waiting" : "running";
}

static int64
lag_of(const Consumer *consumer, TopicExtents topic)
{
	int64 lag = 0;

	for (int32 i = 0; i < topic.partitions; i++)
	{
		if (consumer_reads(consumer, i))
			lag += extent_lag(topic.extents[i], consumer_cursor(consumer, i, 0).next_offset);
	}
	return lag;
}

/* A row for each stream that has a topic for which no table could be made. */
static void
add_incomplete_streams(FunctionCallInfo fcinfo)
{
	ListCell *cell;

	foreach (cell, stream_consumers_all())
	{
		const StreamConsumer *consumer = lfirst(cell);

		if (consumer->last_error &&
			(is_monitor() || has_privs_of_role(GetUserId(), consumer->creator)))
			result_add(fcinfo, arg_text(NULL), arg_text(stream_by_id(consumer->stream_id)->name),
					   arg_text("failed"), only_if(false, arg_int64(0)),
					   arg_text(consumer->last_error), only_if(false, arg_int32(0)),
					   only_if(false, arg_int64(0)), arg_text(NULL));
	}
}

Datum
cdc_consumer_list(PG_FUNCTION_ARGS)
{
	List *silent_gateways = NIL;
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, consumers_all())
	{
		const Consumer *consumer = lfirst(cell);
		bool blames_record = consumer->failed && consumer->failed_partition >= 0;
		TopicExtents topic = {0};
		Instant asked_at = monotonic_now();
		TopicRef ref;

		if (!is_monitor() && !source_is_owned(consumer->target))
			continue;
		ref = consumer_topic_ref(consumer);

		/* A gateway that kept us waiting is not asked for each of its topics. */
		if (ref.gateway == NULL || !list_member_int(silent_gateways, ref.gateway->id))
			topic = topic_extents(&ref);
		if (ref.gateway &&
			TimestampDifferenceExceeds(asked_at, monotonic_now(), SCAN_BRIEF_TIMEOUT_MS))
			silent_gateways = lappend_int(silent_gateways, ref.gateway->id);

		result_add(
			fcinfo, arg_text(qualified_relation_name(consumer->target)),
			arg_text(topic_ref_name(&ref)), arg_text(state_of(consumer)),
			only_if(topic.partitions > 0, arg_int64(lag_of(consumer, topic))),
			arg_text(follower_error(consumer->last_error, !consumer->paused && !consumer->failed)),
			only_if(blames_record, arg_int32(consumer->failed_partition)),
			only_if(blames_record, arg_int64(consumer->failed_offset)),
			arg_text(ref.gateway ? ref.gateway->name : NULL));
	}
	add_incomplete_streams(fcinfo);
	return (Datum) 0;
}

/* Waits for the worker's transaction, if it is in one. */
static Consumer *
locked_consumer_arg(FunctionCallInfo fcinfo)
{
	Oid table = DatumGetObjectId(required_arg(fcinfo, 0));
	Consumer *consumer;

	require_writable(fcinfo);
	if (get_rel_name(table) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", table));
	check_target_owner(table);
	consumer = consumer_of_table(table);
	if (consumer && consumer_lock(consumer->id, true))
		consumer = consumer_by_id(consumer->id);
	if (consumer == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table %s has no consumer", qualified_relation_name(table)),
				errhint("See cdc.consumer_list(), or start one with cdc.consume()."));
	return consumer;
}

/* Compaction may have taken half of an older key change while the topic was not being read. */
int64
start_of_patience(void)
{
	return record_time(GetCurrentTimestamp()) - LONGEST_SEND_MS;
}

/* Forgets why it stopped. If the table has changed hands, the caller takes the consumer over. */
static TopicRef
revive(Consumer *consumer)
{
	TopicRef ref = consumer_topic_ref(consumer);

	if (!consumer_creator_owns_target(consumer))
		consumer->creator = GetUserId();
	topic_ref_check_right(&ref, consumer->creator);
	if (consumer->failed || consumer->paused)
		consumer->patient_since = Max(consumer->patient_since, start_of_patience());
	consumer->failed = false;
	consumer->last_error = NULL;
	consumer->failed_partition = -1;
	return ref;
}

Datum
cdc_consumer_pause(PG_FUNCTION_ARGS)
{
	Consumer *consumer = locked_consumer_arg(fcinfo);

	consumer->paused = true;
	consumer_store(consumer);
	PG_RETURN_VOID();
}

Datum
cdc_consumer_resume(PG_FUNCTION_ARGS)
{
	Consumer *consumer = locked_consumer_arg(fcinfo);

	(void) revive(consumer);
	consumer->paused = false;
	consumer_store(consumer);
	PG_RETURN_VOID();
}

static void
move_cursor(const Consumer *consumer, int32 partition, int64 next_offset)
{
	CursorName name = consumer_cursors(consumer);
	Cursor cursor = cursor_get(&name, partition);

	cursor.next_offset = next_offset;
	cursor.moved_at = GetCurrentTimestamp();
	cursor_adopt(&name, partition, cursor);
}

/* Returns whether any cursor was among expired records. */
static bool
skip_expired(const Consumer *consumer)
{
	TopicRef ref = consumer_topic_ref(consumer);
	TopicExtents topic = topic_extents(&ref);
	bool skipped = false;

	for (int32 i = 0; i < topic.partitions; i++)
	{
		int64 first = topic.extents[i].first_offset;
		Cursor cursor = consumer_cursor(consumer, i, first);

		if (!consumer_reads(consumer, i) || cursor.next_offset >= first)
			continue;
		move_cursor(consumer, i, first);
		skipped = true;
	}
	return skipped;
}

/* A consumer that keeps source transactions whole has stopped before the record's. */
static void
skip_failed_record(Consumer *consumer)
{
	int32 partition = consumer->failed_partition;

	if (consumer_cursor(consumer, partition, 0).next_offset >= consumer->failed_offset)
		move_cursor(consumer, partition, consumer->failed_offset + 1);
	else
		consumer->skipped = list_truncate(
			lcons(record_label(partition, consumer->failed_offset), consumer->skipped),
			MAX_SKIPPED_RECORDS);
}

Datum
cdc_consumer_skip(PG_FUNCTION_ARGS)
{
	Consumer *consumer = locked_consumer_arg(fcinfo);
	int32 partition = consumer->failed_partition;
	bool waits_with_half = !consumer->failed && consumer->last_error && partition >= 0;

	if (consumer->failed && partition >= 0)
		skip_failed_record(consumer);
	else if (!waits_with_half && (!consumer->failed || !skip_expired(consumer)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the consumer of table %s has not failed on a record",
					   qualified_relation_name(consumer->target)),
				errhint("See cdc.consumer_list()."));
	(void) revive(consumer);

	/* What was skipped may be half of a key change. */
	consumer->patient_since = record_time(GetCurrentTimestamp());
	consumer_store(consumer);
	PG_RETURN_VOID();
}

static void
empty_target(Consumer *consumer, const TopicRef *ref)
{
	RowBuilder builder = {.consumer = consumer,
						  .options = consume_options(consumer, topic_ref_changelog(ref))};

	LockRelationOid(consumer->target, RowExclusiveLock);

	/* No trigger of the owner's may be left for the commit, where it would run as the caller. */
	run_statement("SET CONSTRAINTS ALL IMMEDIATE");
	row_builder_open(&builder);
	target_delete_all(builder.target);
	row_builder_close(&builder);
	consumer->began_empty = true;
}

Datum
cdc_consumer_reset(PG_FUNCTION_ARGS)
{
	Consumer *consumer = locked_consumer_arg(fcinfo);
	TopicRef ref = revive(consumer);
	TopicExtents topic = topic_extents(&ref);
	bool has_expired = first_expired_partition(consumer, topic) >= 0;
	const char *start = !PG_ARGISNULL(1) ? text_arg(fcinfo, 1) :
						has_expired		 ? "earliest" :
										   "beginning";
	bool replays_all = topic.partitions > 0 && !has_expired && pg_strcasecmp(start, "end") != 0;

	if (PG_ARGISNULL(1) && has_expired)
		ereport(WARNING,
				errmsg("records of topic \"%s\" have expired, so the table may miss changes",
					   topic_ref_name(&ref)),
				errhint("cdc.changelog_resync() with reset => true sends the source table again."));
	if (PG_ARGISNULL(2) ? consumer->began_empty && replays_all : PG_GETARG_BOOL(2))
		empty_target(consumer, &ref);

	(void) cursors_delete(&(CursorName){consumer->id, NULL, NULL});
	consumer->header = consumer->skipped = NIL;
	consumer->truncated = (RecordOrder){0};
	start_consumer(consumer, &ref, topic, start);
	PG_RETURN_VOID();
}

Datum
cdc_consumer_remove(PG_FUNCTION_ARGS)
{
	consumer_delete(locked_consumer_arg(fcinfo)->id);
	PG_RETURN_VOID();
}
