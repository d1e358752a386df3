/*
 * stream.c
 *		SQL functions for streams.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/args.h"
#include "api/result.h"
#include "api/users.h"
#include "base/compat.h"
#include "catalog/names.h"
#include "catalog/provenance.h"
#include "catalog/replica.h"
#include "log/gateway_options.h"
#include "log/kind.h"
#include "log/local/local.h"

#define DEFAULT_TTL_MS (INT64CONST(1000) * 7 * SECS_PER_DAY)
#define MAX_PREFIX_LEN 200
#define MAX_REPLICATION_FACTOR 100
#define MAX_TOPIC_CONFIG_BYTES 8192

/* The last arguments of stream_create and stream_edit, counted from "ttl". */
enum
{
	ARG_TTL,
	ARG_COMPACT,
	ARG_TOPIC_PREFIX,
	ARG_REPLICATION_FACTOR,
	ARG_TOPIC_CONFIG,
	ARG_CREATE_TOPICS,
	ARG_IF_NOT_EXISTS
};

#define CREATE_TTL 4
#define EDIT_TTL 2

PG_FUNCTION_INFO_V1(cdc_stream_create);
PG_FUNCTION_INFO_V1(cdc_stream_edit);
PG_FUNCTION_INFO_V1(cdc_stream_delete);
PG_FUNCTION_INFO_V1(cdc_stream_purge);
PG_FUNCTION_INFO_V1(cdc_stream_list);
PG_FUNCTION_INFO_V1(cdc_stream_grant);
PG_FUNCTION_INFO_V1(cdc_stream_revoke);

static Stream *
administered_stream_arg(FunctionCallInfo fcinfo)
{
	require_writable(fcinfo);
	return stream_arg(fcinfo, 0, RIGHT_ADMIN);
}

static Stream *
lock_stream(const Stream *stream)
{
	return still_there(stream_lock(stream->id), "stream", stream->name);
}

static Jsonb *
topic_config_arg(FunctionCallInfo fcinfo, int n)
{
	Jsonb *config = object_arg(fcinfo, n);
	ListCell *cell;

	if (VARSIZE(config) > MAX_TOPIC_CONFIG_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("topic_config is too large"),
				errhint("Use at most %d bytes.", MAX_TOPIC_CONFIG_BYTES));
	foreach (cell, kafka_settings_from_jsonb(config))
		check_name("topic_config setting", ((KafkaSetting *) lfirst(cell))->name, MAX_NAME_LEN);
	return config;
}

static void
check_kafka_settings(const Stream *stream)
{
	const char *setting = NULL;

	if (stream->replication_factor)
		setting = "replication_factor";
	else if (JB_ROOT_COUNT(stream->topic_config) > 0)
		setting = "topic_config";
	if (setting && !log_kind_by_gateway_id(stream->gateway_id)->has_topic_config)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s applies only to a stream on Kafka", setting),
				errhint("Leave it out, or create the stream with a Kafka gateway."));
}

/* Takes what is not NULL. "first" is the number of the argument "ttl". */
static void
take_settings(FunctionCallInfo fcinfo, int first, Stream *stream)
{
	if (!PG_ARGISNULL(1))
		stream->default_partitions = int_arg(fcinfo, 1, 1, MAX_PARTITIONS);
	if (!PG_ARGISNULL(first + ARG_TTL))
		stream->ttl_ms = milliseconds_arg(fcinfo, first + ARG_TTL);
	if (!PG_ARGISNULL(first + ARG_COMPACT))
		stream->compact = bool_arg(fcinfo, first + ARG_COMPACT);
	if (!PG_ARGISNULL(first + ARG_TOPIC_PREFIX))
		stream->topic_prefix = optional_text_arg(fcinfo, first + ARG_TOPIC_PREFIX);
	if (!PG_ARGISNULL(first + ARG_REPLICATION_FACTOR))
		stream->replication_factor = int_arg(fcinfo, first + ARG_REPLICATION_FACTOR,
											 first == EDIT_TTL ? 0 : 1, MAX_REPLICATION_FACTOR);
	if (!PG_ARGISNULL(first + ARG_TOPIC_CONFIG))
		stream->topic_config = topic_config_arg(fcinfo, first + ARG_TOPIC_CONFIG);
	if (!PG_ARGISNULL(first + ARG_CREATE_TOPICS))
		stream->create_topics = bool_arg(fcinfo, first + ARG_CREATE_TOPICS);

	if (*stream->topic_prefix)
		check_name("topic prefix", stream->topic_prefix, MAX_PREFIX_LEN);
	check_kafka_settings(stream);
}

static void
check_edit(const Stream *before, const Stream *after)
{
	bool has_topics = topics_of_stream(before->id) != NIL;
	bool prefix_changes = strcmp(before->topic_prefix, after->topic_prefix) != 0;

	/* The prefix is all that keeps a stream from the other topics behind its gateway. */
	if (prefix_changes && before->gateway_id)
		gateway_check_use(gateway_by_id(before->gateway_id), GetUserId());
	if (prefix_changes && has_topics)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot change the topic_prefix of stream \"%s\", which has topics",
					   before->name),
				errhint("Create another stream."));

	/* Compaction decides which records a change gives, and which tables are accepted. */
	if (before->compact != after->compact &&
		sql_row("SELECT FROM cdc.changelog JOIN cdc.topic ON id = topic_id "
				"WHERE stream_id = $1 AND kind = 't' AND NOT removed LIMIT 1",
				arg_int32(before->id)))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot change compact of stream \"%s\", which has changelogs", before->name),
			errhint("Remove them first, or create another stream."));

	if (has_topics && before->gateway_id)
		ereport(NOTICE, errmsg("topics that exist behind the gateway keep their settings"));
}

static void
replace_stream(const Stream *present, const Stream *wanted)
{
	Stream after = *wanted;

	stream_check_right(present, GetUserId(), RIGHT_ADMIN);
	if (present->gateway_id != wanted->gateway_id || present->is_changelog != wanted->is_changelog)
		refuse_to_replace("stream", present->name,
						  present->gateway_id != wanted->gateway_id ? "gateway" : "is_changelog");
	if (present->default_partitions == wanted->default_partitions &&
		present->ttl_ms == wanted->ttl_ms && present->compact == wanted->compact &&
		strcmp(present->topic_prefix, wanted->topic_prefix) == 0 &&
		present->replication_factor == wanted->replication_factor &&
		present->create_topics == wanted->create_topics &&
		compareJsonbContainers(&present->topic_config->root, &wanted->topic_config->root) == 0)
		return;

	present = lock_stream(present);
	after.id = present->id;
	after.owner = present->owner;
	after.mask_salt = present->mask_salt;
	check_edit(present, &after);
	stream_update(&after);
}

Datum
cdc_stream_create(PG_FUNCTION_ARGS)
{
	const char *gateway = optional_text_arg(fcinfo, 3);
	OnConflict on_conflict = on_conflict_arg(fcinfo, CREATE_TTL + ARG_IF_NOT_EXISTS);
	const Stream *present;
	Stream stream = {.name = text_arg(fcinfo, 0),
					 .owner = GetUserId(),
					 .is_changelog = bool_arg(fcinfo, 2),
					 .default_partitions = 1,
					 .topic_config = empty_object(),
					 .create_topics = true};

	require_writable(fcinfo);
	check_name("stream", stream.name, MAX_NAME_LEN);
	stream.topic_prefix = psprintf("%s.", stream.name);
	if (gateway)
		stream.gateway_id = gateway_arg(fcinfo, 3)->id;
	take_settings(fcinfo, CREATE_TTL, &stream);
	if (PG_ARGISNULL(CREATE_TTL) && !stream.compact)
		stream.ttl_ms = DEFAULT_TTL_MS;

	/* Looking first leaves the transaction unwritten, so that a changelog_add may still wait. */
	present = stream_by_name(stream.name);
	if (present && on_conflict == CONFLICT_REPLACE)
		replace_stream(present, &stream);
	else if (present || !stream_insert(&stream))
		report_duplicate("stream", stream.name, on_conflict == CONFLICT_SKIP);
	PG_RETURN_VOID();
}

Datum
cdc_stream_edit(PG_FUNCTION_ARGS)
{
	const Stream *before = lock_stream(administered_stream_arg(fcinfo));
	Stream after = *before;

	take_settings(fcinfo, EDIT_TTL, &after);
	check_edit(before, &after);
	stream_update(&after);
	PG_RETURN_VOID();
}

Datum
cdc_stream_delete(PG_FUNCTION_ARGS)
{
	const Stream *stream = administered_stream_arg(fcinfo);
	bool force = bool_arg(fcinfo, 1);
	ListCell *cell;

	if (!force)
		await_outbound(stream, 0);
	stream = lock_stream(stream);
	check_stream_unused(stream);
	stream_check_not_replicated(stream);
	foreach (cell, topics_of_stream(stream->id))
		release_topic(stream, lfirst(cell), force);
	stream_delete(stream->id);
	PG_RETURN_VOID();
}

Datum
cdc_stream_purge(PG_FUNCTION_ARGS)
{
	const Stream *stream = administered_stream_arg(fcinfo);
	ListCell *cell;

	if (stream->gateway_id)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot purge stream \"%s\", which is behind a gateway", stream->name),
				errhint("Delete the records with the tools of the cluster that holds them."));
	foreach (cell, topics_of_stream(stream->id))
	{
		topic_check_not_followed(((Topic *) lfirst(cell))->id);
		local_topic_purge(lfirst(cell));
	}
	PG_RETURN_VOID();
}

Datum
cdc_stream_list(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, streams_all())
	{
		const Stream *stream = lfirst(cell);
		const Gateway *gateway = gateway_by_id(stream->gateway_id);

		if (stream_is_visible(stream))
			result_add(
				fcinfo, arg_text(stream->name), arg_int32(stream->default_partitions),
				arg_bool(stream->is_changelog), arg_text(gateway ? gateway->name : NULL),
				arg_interval(stream->ttl_ms), arg_bool(stream->compact),
				arg_text(stream->topic_prefix),
				only_if(stream->replication_factor > 0, arg_int32(stream->replication_factor)),
				arg_pointer(JSONBOID, stream->topic_config), arg_bool(stream->create_topics),
				arg_int32(list_length(topics_of_stream(stream->id))),
				arg_text(GetUserNameFromId(stream->owner, true)),
				arg_text_list(rights_describe(stream->id)));
	}
	return (Datum) 0;
}

static int
parse_privilege(const char *name)
{
	for (int right = RIGHT_PRODUCE; right <= RIGHT_ADMIN; right <<= 1)
		if (pg_strcasecmp(name, right_name(right)) == 0)
			return right;
	if (pg_strcasecmp(name, "all") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown privilege \"%s\"", abbreviated(name)),
				errhint("The privileges are produce, consume, topic, admin and all."));
	return RIGHTS_OF_STREAM;
}

static int
privileges_arg(FunctionCallInfo fcinfo, int n)
{
	int rights = RIGHT_NONE;
	ListCell *cell;

	(void) required_arg(fcinfo, n);
	foreach (cell, text_list_arg(fcinfo, n))
		rights |= parse_privilege(lfirst(cell));
	if (rights == RIGHT_NONE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("no privilege is given"),
				errhint("Write them as '{produce, consume}'."));
	return rights;
}

Datum
cdc_stream_grant(PG_FUNCTION_ARGS)
{
	const Stream *stream = administered_stream_arg(fcinfo);

	(void) still_there(stream_share(stream->id), "stream", stream->name);
	rights_grant(stream->id, role_arg(fcinfo, 1), privileges_arg(fcinfo, 2));
	PG_RETURN_VOID();
}

Datum
cdc_stream_revoke(PG_FUNCTION_ARGS)
{
	const Stream *stream = administered_stream_arg(fcinfo);

	rights_revoke(stream->id, role_arg(fcinfo, 1), privileges_arg(fcinfo, 2));
	PG_RETURN_VOID();
}
