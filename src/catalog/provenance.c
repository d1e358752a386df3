/*
 * provenance.c
 *		The tables of upstreams, of copied topics and of other databases' writers.
 */
#include "postgres.h"

#include <unistd.h>

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/provenance.h"
#include "catalog/sql.h"

char *
stream_uid(const Stream *stream)
{
	Row *row = sql_row("SELECT uid FROM cdc.stream WHERE id = $1", arg_int32(stream->id));

	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" does not exist", stream->name));
	return row_text(row, "uid");
}

char *
database_label(void)
{
	char host[256] = {0};

	if (cluster_name[0] != '\0')
		return psprintf("%s/%s", cluster_name, get_database_name(MyDatabaseId));
	(void) gethostname(host, sizeof(host) - 1);
	return psprintf("%s:%d/%s", host, PostPortNumber, get_database_name(MyDatabaseId));
}

char *
stream_label(const Stream *stream)
{
	return psprintf("%s/%s", database_label(), stream->name);
}

static Provenance *
provenance_from_row(const Row *row)
{
	Provenance *provenance;

	if (row == NULL)
		return NULL;
	provenance = palloc(sizeof(Provenance));
	*provenance = (Provenance){row_text(row, "lineage"), row_int32(row, "generation"),
							   row_text(row, "origin_uid"), row_text(row, "origin_label")};
	return provenance;
}

Provenance
topic_provenance(const Stream *stream, const Topic *topic)
{
	Row *row = sql_row("SELECT * FROM cdc.topic_copy WHERE topic_id = $1", arg_int32(topic->id));
	char *uid;

	if (row)
		return *provenance_from_row(row);
	uid = stream_uid(stream);
	return (Provenance){psprintf("%s:%d", uid, topic->id), 0, uid, stream_label(stream)};
}

#define COPY_QUERY "SELECT * FROM cdc.topic_copy WHERE topic_id = $1 AND NOT promoted"

Provenance *
topic_copy_of(int32 topic_id, bool lock)
{
	return provenance_from_row(
		sql_row(lock ? COPY_QUERY " FOR UPDATE" : COPY_QUERY, arg_int32(topic_id)));
}

void
topic_copy_store(int32 topic_id, const Provenance *provenance)
{
	sql_execute("INSERT INTO cdc.topic_copy VALUES ($1, $2, $3, $4, $5) ON CONFLICT (topic_id) "
				"DO UPDATE SET (lineage, generation, origin_uid, origin_label, promoted) = "
				"($2, $3, $4, $5, false)",
				arg_int32(topic_id), arg_text(provenance->lineage),
				arg_int32(provenance->generation), arg_text(provenance->origin_uid),
				arg_text(provenance->origin_label));
}

#define UPSTREAM_QUERY "SELECT state FROM cdc.upstream WHERE stream_id = $1 AND uid = $2"

UpstreamState
upstream_state(int32 stream_id, const char *uid, bool lock)
{
	Row *row = sql_row(lock ? UPSTREAM_QUERY " FOR SHARE" : UPSTREAM_QUERY, arg_int32(stream_id),
					   arg_text(uid));

	if (row == NULL)
		return UPSTREAM_UNKNOWN;
	if (strcmp(row_text(row, "state"), "active") == 0)
		return UPSTREAM_ACTIVE;
	return strcmp(row_text(row, "state"), "removed") == 0 ? UPSTREAM_REMOVED : UPSTREAM_REFUSED;
}

void
upstream_join(const Stream *stream, const char *uid, const char *label)
{
	UpstreamState state = upstream_state(stream->id, uid, false);

	if (state == UPSTREAM_ACTIVE)
		return;
	if (strcmp(uid, stream_uid(stream)) == 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("stream \"%s\" cannot be a replica of itself, or of a restored copy of itself",
				   stream->name),
			errhint("Give the replica another name, or put it on another server."));
	if (state == UPSTREAM_REFUSED ||
		sql_execute("INSERT INTO cdc.upstream AS u VALUES ($1, $2, $3, 'active', $4, now()) "
					"ON CONFLICT (stream_id, uid) DO UPDATE "
					"SET (label, state, joined_as, joined_at) = ($3, 'active', $4, now()) "
					"WHERE u.state <> 'refused'",
					arg_int32(stream->id), arg_text(uid), arg_text(label),
					arg_text(GetUserNameFromId(GetUserId(), false))) == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" was promoted, and refuses its former upstream %s",
					   stream->name, label),
				errhint("Remove this replica. To follow the promoted stream, replicate it to a "
						"new one."));
}

void
upstream_leave(int32 stream_id, const char *uid)
{
	sql_execute("UPDATE cdc.upstream SET state = 'removed' "
				"WHERE stream_id = $1 AND uid = $2 AND state = 'active'",
				arg_int32(stream_id), arg_text(uid));
}

bool
stream_promote(const Stream *stream)
{
	/* In this order: whoever adds a copy holds a lock on its upstream. */
	if (sql_execute("UPDATE cdc.upstream SET state = 'refused' WHERE stream_id = $1",
					arg_int32(stream->id)) == 0)
		return false;
	sql_execute("UPDATE cdc.topic_copy SET (generation, origin_uid, origin_label, promoted) = "
				"(generation + 1, $2, $3, true) WHERE NOT promoted "
				"AND topic_id IN (SELECT id FROM cdc.topic WHERE stream_id = $1)",
				arg_int32(stream->id), arg_text(stream_uid(stream)),
				arg_text(stream_label(stream)));
	return true;
}

TopicWriter *
topic_writer_lock(int32 topic_id)
{
	Row *row = sql_row("SELECT * FROM cdc.topic_writer WHERE topic_id = $1 FOR UPDATE",
					   arg_int32(topic_id));
	TopicWriter *writer;

	if (row == NULL)
		return NULL;
	writer = palloc(sizeof(TopicWriter));
	*writer =
		(TopicWriter){row_text(row, "writer"), row_text(row, "label"), row_int64(row, "token")};
	return writer;
}

void
topic_writer_store(int32 topic_id, const TopicWriter *writer)
{
	sql_execute("INSERT INTO cdc.topic_writer VALUES ($1, $2, $3, $4) ON CONFLICT (topic_id) "
				"DO UPDATE SET (writer, label, token) = ($2, $3, $4)",
				arg_int32(topic_id), arg_text(writer->name), arg_text(writer->label),
				arg_int64(writer->token));
}

static char *
address_of(int32 topic_id)
{
	Topic *topic = topic_by_id(topic_id);

	return topic_address(stream_by_id(topic->stream_id), topic);
}

static void
refuse_copy(int32 topic_id, const Provenance *copy)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("topic \"%s\" is a read-only copy in a replica", address_of(topic_id)),
			errdetail("Its origin is %s.", copy->origin_label),
			errhint("Change it at its origin. If that is gone for good, call "
					"cdc.replica_promote()."));
}

void
topic_check_writable(int32 topic_id)
{
	Provenance *copy = topic_copy_of(topic_id, false);
	Row *writer;

	if (copy)
		refuse_copy(topic_id, copy);
	writer = sql_row("SELECT label FROM cdc.topic_writer WHERE topic_id = $1", arg_int32(topic_id));
	if (writer)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("topic \"%s\" is written by another database", address_of(topic_id)),
				errdetail("Its writer is %s.", row_text(writer, "label")),
				errhint("A topic has one writer. Use another topic."));
}

void
topic_check_not_followed(int32 topic_id)
{
	Provenance *copy = topic_copy_of(topic_id, false);

	if (copy && sql_row("SELECT FROM cdc.upstream u JOIN cdc.topic t USING (stream_id) "
						"WHERE t.id = $1 AND u.state = 'active' AND (u.uid = $2 OR NOT EXISTS ("
						"SELECT FROM cdc.upstream WHERE stream_id = t.stream_id AND uid = $2))",
						arg_int32(topic_id), arg_text(copy->origin_uid)))
		refuse_copy(topic_id, copy);
}
