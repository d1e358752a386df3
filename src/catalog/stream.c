/*
 * stream.c
 *		The table of streams.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/instance.h"
#include "catalog/rights.h"
#include "catalog/rows.h"
#include "catalog/secret.h"
#include "catalog/stream.h"

static Stream *
stream_from_row(const Row *row)
{
	Stream *stream;

	if (row == NULL)
		return NULL;
	stream = palloc(sizeof(Stream));
	*stream = (Stream){.id = row_int32(row, "id"),
					   .name = row_text(row, "name"),
					   .owner = row_oid(row, "owner"),
					   .gateway_id = row_int32(row, "gateway_id"),
					   .is_changelog = row_bool(row, "is_changelog"),
					   .default_partitions = row_int32(row, "default_partitions"),
					   .ttl_ms = row_int64(row, "ttl_ms"),
					   .compact = row_bool(row, "compact"),
					   .topic_prefix = row_text(row, "topic_prefix"),
					   .replication_factor = row_int32(row, "replication_factor"),
					   .topic_config = row_jsonb(row, "topic_config"),
					   .create_topics = row_bool(row, "create_topics"),
					   .mask_salt = row_text(row, "mask_salt")};
	return stream;
}

Stream *
stream_by_id(int32 id)
{
	return stream_from_row(row_find("stream", "stream_pkey", arg_int32(id)));
}

Stream *
stream_by_name(const char *name)
{
	return stream_from_row(sql_row("SELECT * FROM cdc.stream WHERE name = $1", arg_text(name)));
}

List *
streams_all(void)
{
	List *streams = sql_query("SELECT * FROM cdc.stream ORDER BY name");
	ListCell *cell;

	foreach (cell, streams)
		lfirst(cell) = stream_from_row(lfirst(cell));
	return streams;
}

Stream *
stream_lock(int32 id)
{
	return stream_from_row(
		sql_row("SELECT * FROM cdc.stream WHERE id = $1 FOR UPDATE", arg_int32(id)));
}

Stream *
stream_share(int32 id)
{
	return stream_from_row(
		sql_row("SELECT * FROM cdc.stream WHERE id = $1 FOR KEY SHARE", arg_int32(id)));
}

/* Replicas and other servers' gateways create streams too, and must not get around a REVOKE. */
static void
check_may_create(const Stream *stream)
{
	if (!sql_row("SELECT WHERE has_function_privilege($1, 'cdc.stream_create'::regproc, 'EXECUTE')",
				 arg_oid(stream->owner)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to create stream \"%s\"", stream->name),
				errhint("Have it created first, or be granted EXECUTE on cdc.stream_create."));
}

bool
stream_insert(Stream *stream)
{
	Row *row;

	check_may_create(stream);
	stream->mask_salt = salt_store(NULL);
	row = sql_row("INSERT INTO cdc.stream (name, owner, gateway_id, is_changelog, "
				  "default_partitions, ttl_ms, compact, topic_prefix, replication_factor, "
				  "topic_config, create_topics, mask_salt) "
				  "VALUES ($1, $2, nullif($3, 0), $4, $5, $6, $7, $8, nullif($9, 0), "
				  "coalesce($10, '{}'), $11, $12) ON CONFLICT (name) DO NOTHING RETURNING id",
				  arg_text(stream->name), arg_oid(stream->owner), arg_int32(stream->gateway_id),
				  arg_bool(stream->is_changelog), arg_int32(stream->default_partitions),
				  arg_int64(stream->ttl_ms), arg_bool(stream->compact),
				  arg_text(stream->topic_prefix), arg_int32(stream->replication_factor),
				  arg_pointer(JSONBOID, stream->topic_config), arg_bool(stream->create_topics),
				  arg_text(stream->mask_salt));
	if (row == NULL)
	{
		secret_store(stream->mask_salt, NULL);
		return false;
	}
	stream->id = row_int32(row, "id");
	rights_grant(stream->id, stream->owner, RIGHTS_OF_STREAM);
	instance_follow_streams();
	return true;
}

void
stream_update(const Stream *stream)
{
	sql_execute("UPDATE cdc.stream SET default_partitions = $2, ttl_ms = $3, compact = $4, "
				"topic_prefix = $5, replication_factor = nullif($6, 0), topic_config = $7, "
				"create_topics = $8 WHERE id = $1",
				arg_int32(stream->id), arg_int32(stream->default_partitions),
				arg_int64(stream->ttl_ms), arg_bool(stream->compact),
				arg_text(stream->topic_prefix), arg_int32(stream->replication_factor),
				arg_pointer(JSONBOID, stream->topic_config), arg_bool(stream->create_topics));
}

void
stream_delete(int32 id)
{
	rights_forget(id);
	sql_execute("DELETE FROM cdc.stream WHERE id = $1", arg_int32(id));
	instance_follow_streams();
	salts_sweep();
}
