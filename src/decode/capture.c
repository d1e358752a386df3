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
#include "decode/held_rows.h"
#include "decode/wal.h"
#include "definition/partition_tree.h"

/* What a topic has got of the current transaction. Outlives sinks, which DDL replaces. */
typedef struct Outlet
{
	int32 topic_id;
	uint64 serial; /* of the transaction that the rest speaks of */
	uint64 ordinal;
	CollectionCount count;
	Changelog *changelog; /* looked up for a topic that gets records from no sink */
	List *collections;	  /* of a transaction topic: the counts of those that report to it */
	HeldRows *held;		  /* or NULL */
} Outlet;

typedef struct Transaction
{
	ChangeSource source;
	bool visible;
	bool reconfigures;
	bool alters;		  /* a captured table */
	bool overlaps_ddl;	  /* it wrote before the commit of another that did */
	bool holds_unstamped; /* it has asked for HOLD_UNSTAMPED_ROWS */
	List *transaction_outlets;
	List *changed_sources; /* tables whose changelogs it has changed */
	List *stamped_sources; /* those whose open sinks were judged by a stamp */
	List *holding_outlets;
} Transaction;

static bool prepared;
static Oid own_schema;
static Oid outbox_table;
static Oid changelog_table;
static Oid draft_table;
static List *lost_states;
static HTAB *outlets;
static MemoryContext transaction_context;
static MemoryContext change_context;
static Transaction current;
static XLogRecPtr last_ddl_commit;

static Outlet *
find_outlet(int32 topic_id)
{
	bool found;
	Outlet *outlet = hash_search(outlets, &topic_id, HASH_ENTER, &found);

	if (!found)
		outlet->serial = 0;
	return outlet;
}

static Outlet *
use_outlet(Outlet *outlet)
{
	if (outlet->serial != current.source.serial)
		*outlet = (Outlet){.topic_id = outlet->topic_id, .serial = current.source.serial};
	return outlet;
}

static Changelog *
changelog_of(Outlet *outlet)
{
	if (outlet->changelog == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(transaction_context);

		outlet->changelog = changelog_by_topic(outlet->topic_id);
		MemoryContextSwitchTo(caller);
	}
	return outlet->changelog;
}

/*
 * A commit is in WAL a moment before others can see it, and much longer if it
 * waits for a standby. The copy's seam and the publisher's reading of the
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
stamp_records(Outlet *outlet, int64 epoch, int start)
{
	foreach_record_from (record, &frame, start)
	{
		record->topic_id = outlet->topic_id;
		if (record->kind == RECORD_SCHEMA)
			continue;
		record->position = (Position){epoch, current.source.commit_lsn, ++outlet->ordinal};
		record->timestamp = record_time(current.source.commit_time);
	}
}

/* Tells the copy's seam which copy had been asked for when these changes were made. */
static void
tag_for_copy(const Sink *sink, int start)
{
	const AttrNumber *key;
	bool keyless = sink->encoder && encoder_key_columns(sink->encoder, &key) == 0;

	foreach_record_from (record, &frame, start)
	{
		record->offset = sink->changelog->copy_id;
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

static void
check_stamp(Sink *sink)
{
	MemoryContext caller = MemoryContextSwitchTo(transaction_context);

	current.stamped_sources = lappend_oid(current.stamped_sources, sink->changelog->source);
	MemoryContextSwitchTo(caller);
	sink->is_behind = sink->changelog->stamp == 0 || version_is_behind(sink->changelog);
}

static List *
open_sinks(Relation table)
{
	List *sinks = NIL;
	ListCell *cell;

	foreach (cell, changelogs_of_table(RelationGetRelid(table)))
	{
		Changelog *changelog = lfirst(cell);
		Sink *sink;
		int start;

		if (changelog->removed || is_lost(changelog))
			continue;
		await_visibility();
		sink = guarded_open_sink(table, changelog, current.source.commit_lsn);
		sink->output = find_outlet(changelog->topic_id);
		if (changelog->stamp != 0 || current.holds_unstamped)
			check_stamp(sink);
		sinks = lappend(sinks, sink);

		start = begin_records();
		if (sink->encoder)
			encoder_append_schemas(sink->encoder, &frame);
		stamp_records(sink->output, changelog->epoch, start);
	}
	return sinks;
}

/* BEGIN while the outlet has no collections, and END once it has. */
static void
send_transaction_event(Outlet *outlet)
{
	const Changelog *changelog = changelog_of(outlet);
	int start;

	if (changelog == NULL || changelog->removed)
		return;
	start = begin_records();
	if (outlet->collections == NIL)
		encode_transaction_schemas(changelog, &frame);
	encode_transaction_event(changelog, &current.source, outlet->collections, &frame);
	stamp_records(outlet, changelog->epoch, start);
}

static void
count_events(Outlet *outlet, Outlet *reporter, const Sink *sink, int events)
{
	MemoryContext caller = MemoryContextSwitchTo(transaction_context);
	Oid table = sink->changelog->source;

	if (reporter->collections == NIL)
	{
		send_transaction_event(reporter);
		current.transaction_outlets = lappend(current.transaction_outlets, reporter);
	}
	if (outlet->count.events == 0)
	{
		outlet->count.name =
			psprintf("%s.%s", get_namespace_name(get_rel_namespace(table)), get_rel_name(table));
		reporter->collections = lappend(reporter->collections, &outlet->count);
	}
	outlet->count.events += events;
	reporter->count.events += events;
	MemoryContextSwitchTo(caller);
}

static void
send_change(Sink *sink, Change *change)
{
	int32 reporter_id = sink->changelog->transaction_topic_id;
	Outlet *reporter = reporter_id ? use_outlet(find_outlet(reporter_id)) : NULL;
	Outlet *outlet = use_outlet(sink->output);
	int events;
	int start;

	change->total_order = reporter ? reporter->count.events : 0;
	change->collection_order = outlet->count.events;
	start = begin_records();
	events = guarded_encode(sink, change, &frame);
	stamp_records(outlet, sink->changelog->epoch, start);
	tag_for_copy(sink, start);
	if (reporter && events > 0)
		count_events(outlet, reporter, sink, events);
	frame_after_change();
}

static void
hold_change(Outlet *outlet, const Sink *sink, const Change *change)
{
	if (outlet->held == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(transaction_context);

		outlet->held = held_rows_begin(sink->changelog->source);
		current.holding_outlets = list_append_unique_ptr(current.holding_outlets, outlet);
		MemoryContextSwitchTo(caller);
	}
	held_rows_add(outlet->held, change);
}

/* Once one is held, so are those behind it. A truncate has no values, and no release follows it. */
static void
take_change(Sink *sink, Change *change)
{
	Outlet *outlet = use_outlet(sink->output);

	if (unlikely((sink->is_behind && change->op != 't') || outlet->held))
		hold_change(outlet, sink, change);
	else
		send_change(sink, change);
}

/* NULL if the changelog is gone, or its table. */
static Sink *
sink_of(Outlet *outlet)
{
	const Changelog *changelog = changelog_of(outlet);
	List *sinks = changelog ? tables_open(changelog->source) : NIL;
	ListCell *cell;

	foreach (cell, sinks)
		if (((Sink *) lfirst(cell))->output == outlet)
			return lfirst(cell);
	return NULL;
}

/*
 * The writer has them released before its DDL begins. If that DDL itself wrote
 * them, half done, they may no longer fit, and a gap stands for them.
 */
static void
release_held_rows(Outlet *outlet)
{
	Sink unfit = {.fault = "its table was altered before some rows had a version; call "
						   "cdc.changelog_resync()",
				  .output = outlet};
	Sink *sink;

	if (outlet->held == NULL)
		return;
	sink = sink_of(outlet);
	if (sink == NULL || !held_rows_fit(outlet->held, sink->changelog->source))
	{
		unfit.changelog = changelog_of(outlet);
		sink = unfit.changelog ? &unfit : NULL;
	}
	held_rows_release(outlet->held, sink, send_change);
	outlet->held = NULL;
}

static void
release_all_held_rows(void)
{
	ListCell *cell;

	foreach (cell, current.holding_outlets)
		release_held_rows(lfirst(cell));
}

static void
send_outbox_row(const Row *row)
{
	Outlet *outlet = use_outlet(find_outlet(row_int32(row, "topic_id")));
	const Changelog *changelog = changelog_of(outlet);
	bool isnull;
	int start;

	if (changelog == NULL || row_bool(row, "kept"))
		return;
	start = begin_records();
	outbox_read_records(row_datum(row, "records", &isnull), &frame);
	stamp_records(outlet, changelog->epoch, start);
	frame_after_change();
}

static void
take_outbox_row(const Row *row)
{
	int32 topic_id = row_int32(row, "topic_id");

	if (topic_id == RELEASE_HELD_ROWS)
		release_all_held_rows();
	else if (topic_id != HOLD_UNSTAMPED_ROWS)
		send_outbox_row(row);
	else if (!current.holds_unstamped)
	{
		current.holds_unstamped = true;
		tables_invalidate(InvalidOid);
	}
}

static void
take_changelog_row(const Row *row)
{
	Oid source = row_oid(row, "source");
	MemoryContext caller;

	use_outlet(find_outlet(row_int32(row, "topic_id")))->changelog = NULL;
	if (!OidIsValid(source))
		return;
	tables_invalidate(source);
	caller = MemoryContextSwitchTo(transaction_context);
	current.changed_sources = lappend_oid(current.changed_sources, source);
	MemoryContextSwitchTo(caller);
}

static void
take_draft_row(const Row *row)
{
	current.alters = true;
	if (draft_row_is_stamping(row))
		release_held_rows(use_outlet(find_outlet(row_int32(row, "topic_id"))));
}

/* Altering a composite type invalidates no table that its transaction did not see use it. */
static void
on_relation_change(Datum arg, Oid relation)
{
	ListCell *cell;

	foreach (cell, current.stamped_sources)
		tables_invalidate(lfirst_oid(cell));
	list_free(current.stamped_sources);
	current.stamped_sources = NIL;
}

/*
 * The committer tells the publisher of new configuration too, but perhaps only
 * after the records that need it, and not at all from a prepared transaction.
 * The tables that hold configuration are those that have a trigger.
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
	if (table->rd_rel->relhastriggers && !current.reconfigures)
	{
		await_visibility();
		config_changed_now();
		current.reconfigures = true;
	}
	if (row.tuple &&
		(RelationGetRelid(table) == changelog_table || RelationGetRelid(table) == draft_table))
		take_changelog_row(&row);
	if (row.tuple && RelationGetRelid(table) == draft_table)
		take_draft_row(&row);
}

static void
on_startup(LogicalDecodingContext *decoding, OutputPluginOptions *options, bool is_init)
{
	static const TableHandler handler = {open_sinks, take_change};

	options->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;

	/* Commits before this point are not shown to us, and any of them may have been DDL. */
	last_ddl_commit = decoding->slot->data.confirmed_flush;
	tables_begin(&handler, decoding->context);
}

/*
 * DDL on a type or a schema does not wait for writers. The server's caches and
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
report_departed_rows(const Sink *sink)
{
	/* Read afresh: the sink may not have heard of a copy that another transaction asked for. */
	const Changelog *changelog = changelog_by_topic(sink->changelog->topic_id);
	int start;

	if (changelog == NULL)
		return;
	start = begin_records();
	record_append(&frame, RECORD_DEPARTURE, NULL, 0, NULL, 0)->offset = changelog->copy_id;
	stamp_records(use_outlet(sink->output), sink->changelog->epoch, start);

	/* So that a restart is unlikely to bring it again. */
	frame_want_confirm();
}

/* The DDL hooks see to a truncated partition's rows, but a subscription runs no statement. */
static void
check_subscribed_truncate(int ntables, Relation tables[])
{
	List *truncated = NIL;
	List *above = NIL;
	ListCell *table;
	ListCell *sink;

	/* Only the server's own origins can have such a name. */
	if (current.source.origin == NULL || !IsReservedName(current.source.origin))
		return;
	for (int i = 0; i < ntables; i++)
	{
		truncated = lappend_oid(truncated, RelationGetRelid(tables[i]));
		above = list_concat_unique_oid(above, partition_lineage(RelationGetRelid(tables[i])));
	}
	foreach (table, list_difference_oid(above, truncated))
		foreach (sink, tables_open(lfirst_oid(table)))
			report_departed_rows(lfirst(sink));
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

	release_all_held_rows();

	/* So that a new definition's schemas are registered before any row uses them. */
	foreach (cell, current.changed_sources)
		(void) tables_open(lfirst_oid(cell));
	foreach (cell, current.transaction_outlets)
		send_transaction_event(lfirst(cell));

	/* Stamps end with their transaction. */
	on_relation_change(0, InvalidOid);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(transaction_context);
	if (current.alters)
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
	HASHCTL control = {.keysize = sizeof(int32), .entrysize = sizeof(Outlet)};

	outbox_table = own_relation("outbox");
	changelog_table = own_relation("changelog");
	draft_table = own_relation("changelog_draft");
	own_schema = get_rel_namespace(outbox_table);
	lost_states = lost_topic_states();
	outlets = hash_create("cdc outlets", 64, &control, HASH_ELEM | HASH_BLOBS);
	transaction_context =
		AllocSetContextCreate(TopMemoryContext, "cdc transaction", ALLOCSET_DEFAULT_SIZES);
	change_context = AllocSetContextCreate(TopMemoryContext, "cdc change", ALLOCSET_DEFAULT_SIZES);
	CacheRegisterRelcacheCallback(on_relation_change, 0);

	/* Held rows that passed it would stop capture for good. Decoding's own files are exempt too. */
	SetConfigOption("temp_file_limit", "-1", PGC_SUSET, PGC_S_OVERRIDE);
	prepared = true;
	MemoryContextSwitchTo(caller);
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
