/*
 * outbox.c
 *		Sending ready-made records through WAL, in commit order with the changes.
 *
 * A sender takes a lock before it looks at the instance, and the publisher
 * declares the slot ready under a conflicting one. So every kept row commits
 * before that moment and every other row after it, when the slot will see it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"

#include "base/batch.h"
#include "catalog/changelog.h"
#include "catalog/instance.h"
#include "catalog/outbox.h"

#define ALL_TOPICS 0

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

bool
outbox_try_lock(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, own_relation("outbox"), ALL_TOPICS, 0);
	return LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

void
outbox_send(int32 topic_id, const Batch *records)
{
	bool kept;
	Row *row;

	lock_topic(ALL_TOPICS, ShareLock);
	lock_topic(topic_id, ShareLock);
	kept = instance_get()->status != INSTANCE_READY;
	row = sql_row("INSERT INTO cdc.outbox (topic_id, kept, records) VALUES ($1, $2, $3) "
				  "RETURNING id",
				  arg_int32(topic_id), arg_bool(kept), arg_pointer(BYTEAOID, batch_pack(records)));
	if (!kept)
		sql_execute("DELETE FROM cdc.outbox WHERE id = $1", arg_int64(row_int64(row, "id")));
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
outbox_take_kept(int32 topic_id, Batch *out)
{
	while (out->len < BATCH_BYTES)
	{
		Row *row = sql_row("DELETE FROM cdc.outbox WHERE id = (SELECT min(id) FROM cdc.outbox "
						   "WHERE kept AND topic_id = $1) RETURNING records",
						   arg_int32(topic_id));

		if (row == NULL)
			break;
		outbox_read_records(PointerGetDatum(row_bytea(row, "records")), out);
	}
	return out->len > 0;
}
