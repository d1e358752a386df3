/*
 * replica.c
 *		The tables of replicas and of their state.
 */
#include "postgres.h"

#include "catalog/cursor.h"
#include "catalog/instance.h"
#include "catalog/replica.h"
#include "catalog/sql.h"

static const char *const state_names[] = {
	[LINK_REPLICATING] = "replicating", [LINK_COPYING] = "copying", [LINK_STARTING] = "starting",
	[LINK_BUFFERING] = "buffering",		[LINK_FAILED] = "failed",	[LINK_LOST] = "lost"};

static Replica *
replica_from_row(const Row *row)
{
	Replica *replica;

	if (row == NULL)
		return NULL;
	replica = palloc(sizeof(Replica));
	*replica = (Replica){.id = row_int32(row, "id"),
						 .stream_id = row_int32(row, "stream_id"),
						 .stream_uid = row_text(row, "stream_uid"),
						 .name = row_text(row, "name"),
						 .gateway_id = row_int32(row, "gateway_id"),
						 .owner = row_oid(row, "owner"),
						 .multimaster = row_bool(row, "multimaster"),
						 .paused = row_bool(row, "paused"),
						 .removed = row_bool(row, "removed"),
						 .epoch = row_int64(row, "epoch"),
						 .attempt = row_int32(row, "attempt")};
	return replica;
}

List *
replicas_all(void)
{
	List *replicas = sql_query("SELECT * FROM cdc.replica ORDER BY id");
	ListCell *cell;

	foreach (cell, replicas)
		lfirst(cell) = replica_from_row(lfirst(cell));
	return replicas;
}

Replica *
replica_lock(int32 stream_id, const char *name, int32 gateway_id)
{
	return replica_from_row(sql_row("SELECT * FROM cdc.replica WHERE stream_id = $1 AND name = $2 "
									"AND coalesce(gateway_id, 0) = $3 AND NOT removed FOR UPDATE",
									arg_int32(stream_id), arg_text(name), arg_int32(gateway_id)));
}

bool
replica_insert(Replica *replica)
{
	Row *row = sql_row("INSERT INTO cdc.replica (stream_id, stream_uid, name, gateway_id, owner, "
					   "multimaster, paused, epoch) VALUES ($1, $2, $3, nullif($4, 0), $5, $6, $7, "
					   "$8) ON CONFLICT DO NOTHING RETURNING id",
					   arg_int32(replica->stream_id), arg_text(replica->stream_uid),
					   arg_text(replica->name), arg_int32(replica->gateway_id),
					   arg_oid(replica->owner), arg_bool(replica->multimaster),
					   arg_bool(replica->paused), arg_int64(replica->epoch));

	replica->id = row ? row_int32(row, "id") : 0;
	return row != NULL;
}

void
replica_update(const Replica *replica)
{
	sql_execute("UPDATE cdc.replica SET (paused, removed, epoch, attempt) = ($2, $3, $4, $5) "
				"WHERE id = $1",
				arg_int32(replica->id), arg_bool(replica->paused), arg_bool(replica->removed),
				arg_int64(replica->epoch), arg_int32(replica->attempt));
}

void
replica_forget(int32 id)
{
	sql_execute("DELETE FROM cdc.replica WHERE id IN (SELECT id FROM cdc.replica "
				"WHERE id = $1 AND removed FOR UPDATE SKIP LOCKED)",
				arg_int32(id));
}

void
replica_states_sweep(void)
{
	ListCell *cell;

	foreach (cell, sql_query("DELETE FROM cdc.replica_state "
							 "WHERE replica_id NOT IN (SELECT id FROM cdc.replica) RETURNING *"))
		(void) cursors_delete(&(CursorName){.owner_id = row_int32(lfirst(cell), "replica_id")});
}

const char *
replica_lost_reason(const Replica *replica)
{
	Instance *instance = instance_get();

	if (instance->status != INSTANCE_LOST && replica->epoch >= instance->valid_from)
		return NULL;
	return psprintf("%s; if this database is to feed the replica, call cdc.replica_resume()",
					instance->lost_reason ? instance->lost_reason : "the slot was lost");
}

void
gateway_release_replicas(const Gateway *gateway)
{
	Row *replica = sql_row("SELECT name FROM cdc.replica WHERE gateway_id = $1 AND NOT removed",
						   arg_int32(gateway->id));

	if (replica)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot delete gateway \"%s\" because replica \"%s\" uses it", gateway->name,
					   row_text(replica, "name")),
				errhint("Run cdc.replica_remove() first."));
	sql_execute("DELETE FROM cdc.replica WHERE gateway_id = $1", arg_int32(gateway->id));
}

void
stream_check_not_replicated(const Stream *stream)
{
	Row *replica =
		sql_row("SELECT name FROM cdc.replica WHERE NOT removed AND (stream_id = $1 "
				"OR (name = $2 AND coalesce(gateway_id, $3) = $3))",
				arg_int32(stream->id), arg_text(stream->name), arg_int32(stream->gateway_id));
	Row *upstream =
		sql_row("SELECT label FROM cdc.upstream WHERE stream_id = $1 AND state = 'active'",
				arg_int32(stream->id));

	if (replica)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot delete stream \"%s\" because replica \"%s\" uses it", stream->name,
					   row_text(replica, "name")),
				errhint("Run cdc.replica_remove() first."));
	if (upstream)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot delete stream \"%s\" because it is a replica of %s", stream->name,
					   row_text(upstream, "label")),
				errhint("Call cdc.replica_remove() there, or cdc.replica_promote() here."));
}

const char *
link_state_name(LinkState state)
{
	return state_names[state];
}

LinkStatus
link_status_get(int32 replica_id, bool inbound)
{
	Row *row = sql_row("SELECT * FROM cdc.replica_state WHERE replica_id = $1 AND inbound = $2",
					   arg_int32(replica_id), arg_bool(inbound));
	LinkStatus status = {.state = LINK_STARTING, .lag = -1};

	if (row == NULL)
		return status;
	for (LinkState state = 0; state < lengthof(state_names); state++)
		if (strcmp(row_text(row, "state"), state_names[state]) == 0)
			status.state = state;
	status.lag = row_is_null(row, "lag") ? -1 : row_int64(row, "lag");
	status.last_error = row_text(row, "last_error");
	status.attempt = row_int32(row, "attempt");
	status.synced_at = row_int64(row, "synced_at");
	status.source_uid = row_text(row, "source_uid");
	return status;
}

void
link_status_store(int32 replica_id, bool inbound, const LinkStatus *status)
{
	sql_execute(
		"INSERT INTO cdc.replica_state AS s VALUES ($1, $2, $3, nullif($4, -1), $5, $6, $7, $8) "
		"ON CONFLICT (replica_id, inbound) DO UPDATE "
		"SET (state, lag, last_error, attempt, synced_at, source_uid) = "
		"($3, nullif($4, -1), $5, $6, $7, coalesce($8, s.source_uid))",
		arg_int32(replica_id), arg_bool(inbound), arg_text(state_names[status->state]),
		arg_int64(status->lag), arg_text(status->last_error), arg_int32(status->attempt),
		arg_timestamptz(status->synced_at), arg_text(status->source_uid));
}

LinkStatus
replica_status(const Replica *replica)
{
	LinkStatus status = link_status_get(replica->id, false);
	const char *lost = replica_lost_reason(replica);

	if (replica->multimaster)
	{
		LinkStatus inbound = link_status_get(replica->id, true);

		status.state = Max(status.state, inbound.state);
		status.lag = status.lag < 0 ? -1 : status.lag + Max(inbound.lag, 0);
		status.synced_at = Min(status.synced_at, inbound.synced_at);
		if (status.last_error == NULL || (inbound.last_error && inbound.state == LINK_LOST))
			status.last_error = inbound.last_error;
	}
	if (lost)
	{
		status.state = LINK_LOST;
		status.last_error = pstrdup(lost);
	}
	return status;
}
