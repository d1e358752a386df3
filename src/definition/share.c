/*
 * share.c
 *		Sending this database's table definitions to the catalog of another.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lockdefs.h"
#include "utils/wait_event.h"

#include "base/waiter.h"
#include "catalog/outbox.h"
#include "catalog/provenance.h"
#include "catalog/rows.h"
#include "catalog/sql.h"
#include "definition/share.h"

#define LOCK_RETRY_MS 10

#define VERSIONS_AS_JSON \
	"SELECT (to_jsonb(v) || jsonb_build_object('dropped', source IS NULL))::text AS value" \
	" FROM cdc.table_version v JOIN cdc.followed_table ON id = table_id"

char *
share_identity(void)
{
	return psprintf(UINT64_FORMAT "/%u", GetSystemIdentifier(), MyDatabaseId);
}

Stream *
share_stream_of(int32 gateway_id, bool *has_ended)
{
	const Row *row = sql_row(
		"SELECT * FROM cdc.catalog_share JOIN cdc.stream ON id = stream_id WHERE gateway_id = $1 ORDER BY has_ended LIMIT 1",
		arg_int32(gateway_id));

	*has_ended = row && row_bool(row, "has_ended");
	return row ? stream_by_id(row_int32(row, "id")) : NULL;
}

/* "rows" have the column "value". */
static void
send_values(int32 topic_id, const List *rows)
{
	const ListCell *cell;
	Batch batch;

	initStringInfo(&batch);
	foreach (cell, rows)
	{
		const char *text = row_text(lfirst(cell), "value");

		text = pg_server_to_any(text, (int) strlen(text), PG_UTF8);
		record_append(&batch, RECORD_DATA, NULL, 0, text, (int) strlen(text));
		if (batch.len >= BATCH_BYTES || lnext(rows, cell) == NULL)
		{
			outbox_send(topic_id, &batch);
			resetStringInfo(&batch);
		}
	}
}

/* DDL looks for shares once it has written to the table. Queueing for it would hold up other DDL.
 */
static void
await_ddl(void)
{
	while (!ConditionalLockRelationOid(own_relation("table_version"), ShareLock))
	{
		Waiter waiter = {0};

		waiter_wake_in(&waiter, LOCK_RETRY_MS);
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);
	}
}

void
share_begin(const Topic *topic)
{
	await_ddl();
	sql_execute(
		"INSERT INTO cdc.catalog_share VALUES ($1, false) ON CONFLICT (stream_id) DO UPDATE SET has_ended = false",
		arg_int32(topic->stream_id));
	send_values(
		topic->id,
		sql_query(
			"SELECT jsonb_build_object('database', $1, 'identity', $2, 'is_sharing', true)::text AS value",
			arg_text(database_label()), arg_text(share_identity())));
	send_values(topic->id, sql_query(VERSIONS_AS_JSON " ORDER BY table_id, version"));
}

void
share_end(const Topic *topic)
{
	await_ddl();
	sql_execute("UPDATE cdc.catalog_share SET has_ended = true WHERE stream_id = $1",
				arg_int32(topic->stream_id));
	send_values(topic->id,
				sql_query("SELECT jsonb_build_object('is_sharing', false)::text AS value"));
}

/* The ids of the topics. The tables of 1.0 have no shares. */
static List *
share_topics(void)
{
	List *topics = NIL;
	ListCell *cell;

	foreach (cell, rows_lookup(NULL, "catalog_share", "catalog_share_pkey", true, NULL, 0))
	{
		const Topic *topic = row_bool(lfirst(cell), "has_ended") ?
								 NULL :
								 topic_by_name(row_int32(lfirst(cell), "stream_id"), SHARE_TOPIC);

		if (topic)
			topics = lappend_int(topics, topic->id);
	}
	return topics;
}

void
share_version(int32 table_id, int32 version)
{
	ListCell *cell;

	foreach (cell, share_topics())
		send_values(lfirst_int(cell),
					sql_query(VERSIONS_AS_JSON " WHERE table_id = $1 AND version = $2",
							  arg_int32(table_id), arg_int32(version)));
}

void
share_forgetting(int32 table_id)
{
	ListCell *cell;

	foreach (cell, share_topics())
		send_values(lfirst_int(cell),
					sql_query("SELECT jsonb_build_object('forget', $1)::text AS value",
							  arg_int32(table_id)));
}
