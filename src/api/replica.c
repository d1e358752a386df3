/*
 * replica.c
 *		SQL functions for stream replication.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/args.h"
#include "api/health.h"
#include "api/report.h"
#include "api/result.h"
#include "catalog/instance.h"
#include "catalog/names.h"
#include "catalog/replica.h"
#include "ipc/shared.h"
#include "log/kind.h"
#include "log/local/serve.h"

/* The first arguments of all that name a replica, and the others of replica_autosetup. */
enum
{
	ARG_STREAM,
	ARG_REPLICA,
	ARG_GATEWAY,
	ARG_MULTIMASTER,
	ARG_PAUSE,
	ARG_IF_NOT_EXISTS
};

PG_FUNCTION_INFO_V1(cdc_replica_autosetup);
PG_FUNCTION_INFO_V1(cdc_replica_pause);
PG_FUNCTION_INFO_V1(cdc_replica_resume);
PG_FUNCTION_INFO_V1(cdc_replica_remove);
PG_FUNCTION_INFO_V1(cdc_replica_promote);
PG_FUNCTION_INFO_V1(cdc_replica_list);
PG_FUNCTION_INFO_V1(cdc_upstream_list);

static Stream *
administered_stream_arg(FunctionCallInfo fcinfo)
{
	Stream *stream;

	require_writable(fcinfo);
	stream = stream_arg(fcinfo, ARG_STREAM, RIGHT_ADMIN);
	return still_there(stream_share(stream->id), "stream", stream->name);
}

static bool
has_gateway_arg(FunctionCallInfo fcinfo)
{
	const char *name = optional_text_arg(fcinfo, ARG_GATEWAY);

	return name && name[0] != '\0';
}

static bool
has_peer(int32 gateway_id)
{
	return log_kind_by_gateway_id(gateway_id)->has_peer;
}

/* Returns the replica's stream if this database knows it, wherever it is kept. */
static Stream *
check_target(const Stream *stream, const Replica *replica)
{
	Stream *target = stream_by_name(replica->name);

	if (target && replica->gateway_id != 0 && target->gateway_id != replica->gateway_id)
		target = NULL;
	if (target && target->id == stream->id)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("stream \"%s\" cannot be a replica of itself", stream->name),
				errhint("Give the replica another name, or a gateway to another cluster."));
	if (replica->multimaster && (!has_peer(stream->gateway_id) ||
								 !has_peer(target ? target->gateway_id : replica->gateway_id)))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("multimaster needs PostgreSQL streams on both sides"),
				errdetail("Kafka does not record where a topic comes from."),
				errhint("Set up a replica in each direction, each from a stream of its own."));
	if (target)
		stream_check_right(target, GetUserId(), RIGHT_PRODUCE);
	if (target && replica->multimaster)
		stream_check_right(target, GetUserId(), RIGHT_CONSUME);
	return target;
}

/* What is in this database takes effect with the call. The worker does the rest. */
static void
join_locally(const Stream *stream, const Replica *replica)
{
	Stream model = *stream;
	Stream *target;

	model.name = replica->name;
	target = serve_ensure_stream(&model);
	(void) still_there(stream_share(target->id), "stream", target->name);
	if (stream->gateway_id != 0 && has_peer(stream->gateway_id))
		return;
	upstream_join(target, replica->stream_uid, stream_label(stream));
	if (replica->multimaster)
		upstream_join(stream, stream_uid(target), stream_label(target));
}

Datum
cdc_replica_autosetup(PG_FUNCTION_ARGS)
{
	const Stream *stream = administered_stream_arg(fcinfo);
	OnConflict on_conflict = on_conflict_arg(fcinfo, ARG_IF_NOT_EXISTS);
	const Replica *present;
	Replica replica = {.stream_id = stream->id,
					   .stream_uid = stream_uid(stream),
					   .name = text_arg(fcinfo, ARG_REPLICA),
					   .owner = GetUserId(),
					   .multimaster = bool_arg(fcinfo, ARG_MULTIMASTER),
					   .paused = bool_arg(fcinfo, ARG_PAUSE)};
	const Stream *target;

	check_name("stream", replica.name, MAX_NAME_LEN);
	if (has_gateway_arg(fcinfo))
		replica.gateway_id = gateway_arg(fcinfo, ARG_GATEWAY)->id;
	target = check_target(stream, &replica);

	present = replica_lock(stream->id, replica.name, replica.gateway_id);
	if (present && on_conflict == CONFLICT_REPLACE)
	{
		if (present->multimaster != replica.multimaster)
			refuse_to_replace("replica", replica.name, "multimaster");
		PG_RETURN_VOID();
	}
	if (present == NULL)
	{
		replica.epoch = instance_new_epoch(0);
		(void) replica_insert(&replica);
	}
	if (replica.id == 0)
		report_duplicate("replica", replica.name, on_conflict == CONFLICT_SKIP);
	else if (replica.gateway_id == 0 && (target == NULL || target->gateway_id == 0))
		join_locally(stream, &replica);
	PG_RETURN_VOID();
}

/* Without a gateway, the name alone will do if the stream has only one replica of that name. */
static Replica *
replica_arg(FunctionCallInfo fcinfo)
{
	const Stream *stream = administered_stream_arg(fcinfo);
	const char *name = text_arg(fcinfo, ARG_REPLICA);
	Replica *replica = NULL;

	if (has_gateway_arg(fcinfo))
	{
		const Gateway *gateway = gateway_by_name(text_arg(fcinfo, ARG_GATEWAY));

		replica = replica_lock(stream->id, name,
							   (gateway ? gateway : gateway_arg(fcinfo, ARG_GATEWAY))->id);
	}
	else
	{
		Row *row = sql_row("SELECT min(coalesce(gateway_id, 0)) AS gateway_id, count(*) "
						   "FROM cdc.replica WHERE stream_id = $1 AND name = $2 AND NOT removed",
						   arg_int32(stream->id), arg_text(name));

		replica = replica_lock(stream->id, name,
							   row_int64(row, "count") == 1 ? row_int32(row, "gateway_id") : 0);
	}
	if (replica == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" has no replica \"%s\"%s", stream->name, abbreviated(name),
					   has_gateway_arg(fcinfo) ? " behind that gateway" : " in this database"),
				errhint("cdc.replica_list() shows the replicas and their gateways."));
	return replica;
}

Datum
cdc_replica_pause(PG_FUNCTION_ARGS)
{
	Replica *replica = replica_arg(fcinfo);

	replica->paused = true;
	replica_update(replica);
	PG_RETURN_VOID();
}

/* A loss is accepted only once replica_list() has shown it. */
Datum
cdc_replica_resume(PG_FUNCTION_ARGS)
{
	Replica *replica = replica_arg(fcinfo);
	LinkStatus status = replica_status(replica);

	if (!replica->paused && replica_lost_reason(replica))
		replica->epoch = instance_new_epoch(replica->epoch);
	else if ((!replica->paused && status.state == LINK_LOST) || link_was_parked(&status))
		replica->attempt++;
	replica->paused = false;
	replica_update(replica);
	PG_RETURN_VOID();
}

Datum
cdc_replica_remove(PG_FUNCTION_ARGS)
{
	Replica *replica = replica_arg(fcinfo);
	const Stream *target = replica->gateway_id == 0 ? stream_by_name(replica->name) : NULL;
	const char *pulled_uid = link_status_get(replica->id, true).source_uid;

	replica->removed = true;
	replica_update(replica);

	/* The worker does this too, but the streams may be deleted before it gets there. */
	if (target)
		upstream_leave(target->id, replica->stream_uid);
	if (replica->multimaster && (target || pulled_uid))
		upstream_leave(replica->stream_id, pulled_uid ? pulled_uid : stream_uid(target));
	if (replica_lost_reason(replica))
		replica_forget(replica->id);
	PG_RETURN_VOID();
}

Datum
cdc_replica_promote(PG_FUNCTION_ARGS)
{
	const Stream *stream = administered_stream_arg(fcinfo);

	if (!stream_promote(stream))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" is not a replica", stream->name),
				errhint("Call it on the replica, in the database that keeps it."));
	config_changed_at_commit();
	PG_RETURN_VOID();
}

static List *
listed_streams(FunctionCallInfo fcinfo)
{
	List *streams = NIL;
	ListCell *cell;

	if (!PG_ARGISNULL(ARG_STREAM))
	{
		Stream *stream = stream_arg(fcinfo, ARG_STREAM, RIGHT_NONE);

		stream_check_visible(stream);
		return list_make1(stream);
	}
	foreach (cell, streams_all())
		if (stream_is_visible(lfirst(cell)))
			streams = lappend(streams, lfirst(cell));
	return streams;
}

static void
list_replica(FunctionCallInfo fcinfo, const Stream *stream, const Replica *replica)
{
	const Gateway *gateway = gateway_by_id(replica->gateway_id);
	LinkStatus status = replica_status(replica);

	result_add(fcinfo, arg_text(stream->name), arg_text(replica->name),
			   arg_text(gateway ? gateway->name : NULL),
			   arg_text(replica->paused ? "paused" : link_state_name(status.state)),
			   only_if(status.lag >= 0, arg_int64(status.lag)),
			   arg_text(follower_error(status.last_error ? status.last_error : server_obstacle(),
									   !replica->paused && status.state < LINK_FAILED)),
			   arg_bool(replica->multimaster), arg_bool(replica->paused));
}

Datum
cdc_replica_list(PG_FUNCTION_ARGS)
{
	List *replicas = replicas_all();
	ListCell *stream;
	ListCell *cell;

	result_begin(fcinfo);
	foreach (stream, listed_streams(fcinfo))
	{
		foreach (cell, replicas)
		{
			const Replica *replica = lfirst(cell);

			if (replica->stream_id == ((Stream *) lfirst(stream))->id && !replica->removed)
				list_replica(fcinfo, lfirst(stream), replica);
		}
	}
	return (Datum) 0;
}

static void
list_upstreams(FunctionCallInfo fcinfo, const Stream *stream)
{
	ListCell *cell;

	foreach (cell,
			 sql_query("SELECT u.*, array(SELECT name::text FROM cdc.topic t "
					   "JOIN cdc.topic_copy c ON c.topic_id = t.id "
					   "WHERE t.stream_id = $1 AND c.origin_uid = u.uid ORDER BY 1) AS topics "
					   "FROM cdc.upstream u WHERE stream_id = $1 AND state <> 'removed' "
					   "ORDER BY label",
					   arg_int32(stream->id)))
	{
		const Row *row = lfirst(cell);

		result_add(fcinfo, arg_text(stream->name), arg_text(row_text(row, "label")),
				   arg_text(row_text(row, "state")), arg_text(row_text(row, "joined_as")),
				   arg_timestamptz(row_int64(row, "joined_at")),
				   arg_pointer(TEXTARRAYOID, row_bytea(row, "topics")));
	}
}

Datum
cdc_upstream_list(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, listed_streams(fcinfo))
		list_upstreams(fcinfo, lfirst(cell));
	return (Datum) 0;
}
