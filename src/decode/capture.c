/*
 * capture.c
 *		The output plugin as the capture worker runs it.
 *
 * Gives each record its topic and position. It knows nothing of pauses and
 * outages, and reads configuration only as of the change at hand, so a replay
 * gives the same positions.
 */
#include "postgres.h"

#include "catalog/catalog.h"
#include "replication/logical.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "catalog/changelog_draft.h"
#include "catalog/outbox.h"
#include "catalog/topic_state.h"
#include "decode/capture.h"
#include "decode/frame.h"
#include "decode/guard.h"
#include "decode/wal.h"
#include "definition/partition_tree.h"
#include "format/options.h"

/* What a topic has got of the current transaction. Outlives encoders, which DDL replaces. */
typedef struct TopicXactState
{
	int32 topic_id;
	uint64 serial; /* of the transaction that the rest speaks of */
	uint64 ordinal;
	CollectionCount count;
	Changelog *changelog; /* looked up for a topic that gets records from no encoder */
	List *collections;	  /* of a transaction topic: the counts of those that report to it */
} TopicXactState;

typedef struct Transaction
{
	ChangeSource source;
	bool visible;
	bool reconfigures;

	bool overlaps_ddl; /* it wrote before the commit of another that changed a changelog */

	List *transaction_topic_xacts;
	List *changed_sources; /* tables whose changelogs it has changed */

} Transaction;

static bool prepared;
static Oid own_schema;
static Oid outbox_table;
static Oid changelog_table;
static Oid draft_table;
static List *lost_states;
static HTAB *topic_xacts;
static MemoryContext transaction_context;
static MemoryContext change_context;
static Transaction current;
static XLogRecPtr last_ddl_commit;

static TopicXactState *
find_topic_xact(int32 topic_id)
{
	bool found;
	TopicXactState *topic_xact = hash_search(topic_xacts, &topic_id, HASH_ENTER, &found);

	if (!found)
		topic_xact->serial = 0;
	return topic_xact;
}

static TopicXactState *
use_topic_xact(TopicXactState *topic_xact)
{
	if (topic_xact->serial != current.source.serial)
		*topic_xact =
			(TopicXactState){.topic_id = topic_xact->topic_id, .serial = current.source.serial};
	return topic_xact;
}

static Changelog *
changelog_of(TopicXactState *topic_xact)
{
	if (topic_xact->changelog == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(transaction_context);

		topic_xact->changelog = changelog_by_topic(topic_xact->topic_id);
		MemoryContextSwitchTo(caller);
	}
	return topic_xact->changelog;
}

/*
 * A commit is in WAL a moment before others can see it, and much longer if it
 * waits for a standby. The copy merge and the publisher's reading of the
 * configuration both rely on what we send being visible.
 */
static void
await_visibility(void)
{
	if (likely(current.visible))
		return;
	current.visible = true;
	if (!TransactionIdIsInProgress(current.source.xid))
		return;

	frame_flush();
	worker_report_wait("transaction %u to become visible", current.source.xid);
	XactLockTableWait(current.source.xid, NULL, NULL, XLTW_None);
	worker_report_wait("%s", "");
}

/* Where the next records will start. The wait comes first, since it may send the frame. */
static int
begin_records(void)
{
	await_visibility();
	return frame.len;
}

/* Schemas take no position, since a replay may build its encoders at other moments. */
static void
stamp_records(TopicXactState *topic_xact, int64 epoch, int start)
{
	Assert(current.visible && start <= frame.len);
	foreach_record_from (record, &frame, start)
	{
		record->topic_id = topic_xact->topic_id;
		if (record->kind == RECORD_SCHEMA)
			continue;
		record->position = (Position){epoch, current.source.commit_lsn, ++topic_xact->ordinal};
		record->timestamp = record_time(current.source.commit_time);
	}
}

/* Tells the copy merge which copy had been asked for when these changes were made. */
static void
tag_for_copy(const ChangelogEncoder *target, int start)
{
	const AttrNumber *key;
	bool keyless = target->encoder && encoder_key_columns(target->encoder, &key) == 0;

	foreach_record_from (record, &frame, start)
	{
		record->offset = target->changelog->copy_id;
		record->flags |= keyless ? RECORD_KEYLESS : 0;
	}
}

/* A lost changelog's records would be dropped, and one of its rows may be what killed us. */
static bool
is_lost(const Changelog *changelog)
{
	ListCell *cell;

	foreach (cell, lost_states)
	{
		const TopicState *state = lfirst(cell);

		if (state->topic_id == changelog->topic_id && state->epoch >= changelog->epoch)
			return true;
	}
	return false;
}

static List *
open_encoders(Relation table)
{
	List *targets = NIL;
	ListCell *cell;

	foreach (cell, changelogs_of_table(RelationGetRelid(table)))
	{
		Changelog *changelog = lfirst(cell);
		ChangelogEncoder *target;
		int start;

		if (changelog->removed || is_lost(changelog))
			continue;
		await_visibility();
		target = guarded_open_encoder(table, changelog, current.source.commit_lsn);
		target->output = find_topic_xact(changelog->topic_id);

		targets = lappend(targets, target);

		start = begin_records();
		if (target->encoder)
			encoder_append_schemas(target->encoder, &frame);
		stamp_records(target->output, changelog->epoch, start);
	}
	return targets;
}

/* BEGIN while the topic has no collections, and END once it has. */
static void
send_transaction_event(TopicXactState *topic_xact)
{
	const Changelog *changelog = changelog_of(topic_xact);
	int start;

	if (changelog == NULL || changelog->removed)
		return;
	start = begin_records();
	if (topic_xact->collections == NIL)
		encode_transaction_schemas(changelog, &frame);
	encode_transaction_event(changelog, &current.source, topic_xact->collections, &frame);
	stamp_records(topic_xact, changelog->epoch, start);
}

static void
count_events(TopicXactState *topic_xact, TopicXactState *reporter, const ChangelogEncoder *target,
			 int events)
{
	MemoryContext caller = MemoryContextSwitchTo(transaction_context);
	Oid table = target->changelog->source;

	if (reporter->collections == NIL)
	{
		send_transaction_event(reporter);
		current.transaction_topic_xacts = lappend(current.transaction_topic_xacts, reporter);
	}
	if (topic_xact->count.events == 0)
	{
		topic_xact->count.name =
			psprintf("%s.%s", get_namespace_name(get_rel_namespace(table)), get_rel_name(table));
		reporter->collections = lappend(reporter->collections, &topic_xact->count);
	}
	topic_xact->count.events += events;
	reporter->count.events += events;
	MemoryContextSwitchTo(caller);
}

static void
take_change(ChangelogEncoder *target, Change *change)
{
	int32 reporter_id = target->changelog->transaction_topic_id;
	TopicXactState *reporter = reporter_id ? use_topic_xact(find_topic_xact(reporter_id)) : NULL;
	TopicXactState *topic_xact = use_topic_xact(target->output);
	int events;
	int start;

	if (unlikely(current.source.origin) && target->encoder &&
		encoder_skips_origins(target->encoder))
		return;
	change->total_order = reporter ? reporter->count.events : 0;
	change->collection_order = topic_xact->count.events;
	start = begin_records();
	events = guarded_encode(target, change, &frame);
	stamp_records(topic_xact, target->changelog->epoch, start);
	tag_for_copy(target, start);
	if (reporter && events > 0)
		count_events(topic_xact, reporter, target, events);
	frame_after_change();
}

static void
take_outbox_row(const Row *row)
{
	TopicXactState *topic_xact = use_topic_xact(find_topic_xact(row_int32(row, "topic_id")));
	const Changelog *changelog = changelog_of(topic_xact);
	bool isnull;
	int start;

	if (changelog == NULL || row_bool(row, "kept"))
		return;
	start = begin_records();
	outbox_read_records(row_datum(row, "records", &isnull), &frame);
	stamp_records(topic_xact, changelog->epoch, start);
	frame_after_change();
}

static void
take_changelog_row(const Row *row)
{
	Oid source = row_oid(row, "source");
	MemoryContext caller;

	use_topic_xact(find_topic_xact(row_int32(row, "topic_id")))->changelog = NULL;
	if (!OidIsValid(source))
		return;
	tables_invalidate(source);
	caller = MemoryContextSwitchTo(transaction_context);
	current.changed_sources = lappend_oid(current.changed_sources, source);
	MemoryContextSwitchTo(caller);
}

static bool
holds_configuration(Relation table)
{
	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
		if (strcmp(table->trigdesc->triggers[i].tgname, "changed") == 0)
			return true;
	return false;
}

/*
 * The committer tells the publisher of new configuration too, but perhaps only
 * after the records that need it, and not at all from a prepared transaction.
 */
static void
take_own_change(Relation table, ReorderBufferChange *change)
{
	Row row = {cdc_change_tuple(change->data.tp.newtuple), RelationGetDescr(table)};

	if (RelationGetRelid(table) == outbox_table)
	{
		if (change->action == REORDER_BUFFER_CHANGE_INSERT)
			take_outbox_row(&row);
		return;
	}
	if (!current.reconfigures && holds_configuration(table))
	{
		await_visibility();
		config_changed_now();
		current.reconfigures = true;
	}
	if (row.tuple &&
		(RelationGetRelid(table) == changelog_table || RelationGetRelid(table) == draft_table))
		take_changelog_row(&row);
}

static void
on_startup(LogicalDecodingContext *decoding, OutputPluginOptions *options, bool is_init)
{
	static const TableHandler handler = {open_encoders, take_change};

	options->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;

	/* Commits before this point are not shown to us, and any of them may have been DDL. */
	last_ddl_commit = decoding->slot->data.confirmed_flush;
	tables_begin(&handler, decoding->context);
}

/*
 * Renaming a schema or adding an enum label does not wait for writers. The server's caches and
 * ours then hold what came after a writer's first rows, and later what came before.
 */
static void
reset_caches_if_overlapping(void)
{
	if (unlikely(current.overlaps_ddl))
		InvalidateSystemCaches();
}

static void
on_begin(LogicalDecodingContext *decoding, ReorderBufferTXN *txn)
{
	current = (Transaction){.source = change_source_of(txn),
							.overlaps_ddl = txn->first_lsn < last_ddl_commit};
	reset_caches_if_overlapping();
}

static void
on_change(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, Relation table,
		  ReorderBufferChange *change)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context);

	if (RelationGetNamespace(table) == own_schema)
		take_own_change(table, change);
	tables_take_change(table, change, &current.source);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(change_context);
}

static void
report_unseen_truncate(const ChangelogEncoder *target, bool is_whole)
{
	/* Read afresh: the encoder may not have heard of a copy that another transaction asked for. */
	const Changelog *changelog = changelog_by_topic(target->changelog->topic_id);
	Record *record;
	int start;

	if (changelog == NULL ||
		(is_whole && changelog_options(changelog)->truncate_mode != TRUNCATE_AS_DELETES))
		return;
	start = begin_records();
	record = record_append(&frame, RECORD_UNSEEN_TRUNCATE, NULL, 0, NULL, 0);
	record->offset = changelog->copy_id;
	record->flags = is_whole ? RECORD_ALL_PARTITIONS : 0;
	stamp_records(use_topic_xact(target->output), target->changelog->epoch, start);

	/* So that a restart is unlikely to bring it again. */
	frame_want_confirm();
}

/* The DDL hooks see to the rows of a truncate, but a subscription runs no statement. */
static void
check_subscribed_truncate(int ntables, Relation tables[])
{
	List *truncated = NIL;
	List *above = NIL;
	ListCell *table;
	ListCell *target;

	/* Only the server's own origins can have such a name. */
	if (current.source.origin == NULL || !IsReservedName(current.source.origin))
		return;
	for (int i = 0; i < ntables; i++)
	{
		truncated = lappend_oid(truncated, RelationGetRelid(tables[i]));
		above = list_concat_unique_oid(above, table_and_ancestors(RelationGetRelid(tables[i])));
	}
	foreach (table, above)
		foreach (target, tables_open(lfirst_oid(table)))
			report_unseen_truncate(lfirst(target), list_member_oid(truncated, lfirst_oid(table)));
}

static void
on_truncate(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, int ntables, Relation tables[],
			ReorderBufferChange *change)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context);

	for (int i = 0; i < ntables; i++)
		tables_take_truncate(tables[i], change->lsn, &current.source);
	check_subscribed_truncate(ntables, tables);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(change_context);
}

static void
on_commit(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, XLogRecPtr lsn)
{
	MemoryContext caller = MemoryContextSwitchTo(transaction_context);
	ListCell *cell;

	/* So that a new definition's schemas are registered before any row uses them. */
	foreach (cell, current.changed_sources)
		(void) tables_open(lfirst_oid(cell));
	foreach (cell, current.transaction_topic_xacts)
		send_transaction_event(lfirst(cell));

	MemoryContextSwitchTo(caller);
	MemoryContextReset(transaction_context);
	if (current.changed_sources)
		last_ddl_commit = lsn;
	reset_caches_if_overlapping();
	tables_sweep();
	wal_count_changes((int64) txn->nentries);
	frame_after_commit(txn->end_lsn, current.source.commit_time);
}

void
capture_prepare(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	HASHCTL control = {.keysize = sizeof(int32), .entrysize = sizeof(TopicXactState)};

	outbox_table = own_relation("outbox");
	changelog_table = own_relation("changelog");
	draft_table = own_relation("changelog_draft");
	own_schema = get_rel_namespace(outbox_table);
	lost_states = lost_topic_states();
	topic_xacts = hash_create("cdc topic transactions", 64, &control, HASH_ELEM | HASH_BLOBS);
	transaction_context =
		AllocSetContextCreate(TopMemoryContext, "cdc transaction", ALLOCSET_DEFAULT_SIZES);
	change_context = AllocSetContextCreate(TopMemoryContext, "cdc change", ALLOCSET_DEFAULT_SIZES);

	prepared = true;
	MemoryContextSwitchTo(caller);
}

Oid
capture_own_schema(void)
{
	return own_schema;
}

bool
capture_takes_callbacks(OutputPluginCallbacks *callbacks)
{
	if (!prepared)
		return false;
	callbacks->startup_cb = on_startup;
	callbacks->begin_cb = on_begin;
	callbacks->change_cb = on_change;
	callbacks->truncate_cb = on_truncate;
	callbacks->commit_cb = on_commit;
	return true;
}
