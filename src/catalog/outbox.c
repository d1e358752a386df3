/*
 * outbox.c
 *		Sending ready-made records through WAL, in commit order with the changes.
 *
 * A sender takes a lock before it looks at the instance, and the publisher
 * declares the slot ready under a conflicting one. So every kept row commits
 * before that moment and every other row after it, when the slot will see it.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/guc.h"

#include "base/batch.h"
#include "base/settings.h"
#include "catalog/changelog.h"
#include "catalog/instance.h"
#include "catalog/outbox.h"

#define ALL_TOPICS 0
#define SHORTEST_TIMEOUT_MS (5 * OUTBOX_LONGEST_TRY_MS)

static void
lock_topic(int32 topic_id, LOCKMODE mode)
{
	LockDatabaseObject(own_relation("outbox"), (Oid) topic_id, 0, mode);
}

void
outbox_lock_topic(int32 topic_id)
{
	lock_topic(topic_id, ExclusiveLock);
}

void
outbox_lock_all(void)
{
	lock_topic(ALL_TOPICS, ExclusiveLock);
}

/* The publisher's tries end by themselves, so a sender's lock_timeout is made to outlast one. */
static void
share_all_topics(void)
{
	int guc_level = NewGUCNestLevel();

	if (LockTimeout > 0 && LockTimeout < SHORTEST_TIMEOUT_MS)
		setting_override("lock_timeout", psprintf("%d", SHORTEST_TIMEOUT_MS));
	lock_topic(ALL_TOPICS, ShareLock);
	AtEOXact_GUC(false, guc_level);
}

/*
 * Kept rows go to the buckets in the end, so they share that limit. Half of it
 * is saved for what is sent after a resync, while the new slot is being made.
 */
static bool
is_full(InstanceStatus status)
{
	int64 limit = (int64) cdc_max_bucket_size * 1024 / (status == INSTANCE_STARTING ? 1 : 2);

	return limit >= 0 &&
		   row_int64(sql_row("SELECT pg_table_size('cdc.outbox') AS bytes"), "bytes") > limit;
}

/* Returns false, rather than make the sender wait, if someone else is changing the changelog. */
static bool
declare_lost(int32 topic_id)
{
	const char *reason = "its records passed cdc.max_bucket_size while there was no replication "
						 "slot";
	const Changelog *changelog = changelog_by_topic(topic_id);

	if (changelog == NULL || changelog->lost_reason)
		return true;
	if (sql_execute("UPDATE cdc.changelog SET lost_reason = $2 WHERE topic_id = (SELECT topic_id "
					"FROM cdc.changelog WHERE topic_id = $1 FOR NO KEY UPDATE SKIP LOCKED)",
					arg_int32(topic_id), arg_text(reason)) == 0)
		return false;
	ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("the changelog of topic \"%s\" is lost: %s", changelog->external_name, reason),
			errhint("Further records are dropped until cdc.changelog_resync()."));
	return true;
}

/* A DELETE would take predicate locks, and serializable senders would fail over each other. */
static void
delete_inserted(const Row *row)
{
	Relation table = table_open(own_relation("outbox"), RowExclusiveLock);
	bool isnull;

	CommandCounterIncrement();
	CatalogTupleDelete(table, (ItemPointer) DatumGetPointer(row_datum(row, "ctid", &isnull)));
	table_close(table, NoLock);
}

void
outbox_send(int32 topic_id, const Batch *records)
{
	InstanceStatus status;
	bool kept;
	Row *row;

	share_all_topics();
	lock_topic(topic_id, ShareLock);
	status = instance_get()->status;
	kept = status != INSTANCE_READY;
	if (kept && is_full(status) && declare_lost(topic_id))
		return;
	row = sql_row("INSERT INTO cdc.outbox (topic_id, kept, records) VALUES ($1, $2, $3) "
				  "RETURNING ctid",
				  arg_int32(topic_id), arg_bool(kept), arg_pointer(BYTEAOID, batch_pack(records)));
	if (!kept)
		delete_inserted(row);
}

void
outbox_prepare_topic(const Stream *stream, const Topic *topic)
{
	Changelog *changelog = changelog_by_topic(topic->id);
	Changelog added = {.topic_id = topic->id,
					   .kind = CHANGELOG_PRODUCE,
					   .external_name = topic->external_name,
					   .compact = stream->compact,
					   .use_existing_topic = true};
	Instance *instance;

	if (changelog && !changelog->removed)
		return;

	/* Of two first senders, the second must find the row of the first. */
	outbox_lock_topic(topic->id);
	changelog = changelog_lock(topic->id);
	if (changelog && !changelog->removed)
		return;

	/* Only an explicit add or resync may let a lost database send again. */
	instance = instance_get();
	added.epoch = epoch_after(Max(changelog ? changelog->epoch : 0, instance->valid_from));
	changelog_store(&added);
}

List *
outbox_kept_topics(void)
{
	List *topic_ids = NIL;
	ListCell *cell;

	sql_execute("DELETE FROM cdc.outbox WHERE kept AND topic_id NOT IN (SELECT id FROM cdc.topic)");
	foreach (cell, sql_query("SELECT DISTINCT topic_id FROM cdc.outbox WHERE kept"))
		topic_ids = lappend_int(topic_ids, row_int32(lfirst(cell), "topic_id"));
	return topic_ids;
}

void
outbox_read_records(Datum records, Batch *out)
{
	batch_unpack(DatumGetByteaPP(records), out);
}

bool
outbox_take_kept(int32 topic_id, int64 *after, Batch *out)
{
	while (out->len < BATCH_BYTES)
	{
		Row *row = sql_row("DELETE FROM cdc.outbox WHERE id = (SELECT min(id) FROM cdc.outbox "
						   "WHERE kept AND topic_id = $1 AND id > $2) RETURNING id, records",
						   arg_int32(topic_id), arg_int64(*after));

		if (row == NULL)
			break;
		*after = row_int64(row, "id");
		outbox_read_records(PointerGetDatum(row_bytea(row, "records")), out);
	}
	return out->len > 0;
}
