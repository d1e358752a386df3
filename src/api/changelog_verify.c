/*
 * changelog_verify.c
 *		cdc.changelog_verify(): whether a replay of a topic gives its table.
 */
#include "postgres.h"

#include "access/xlogdefs.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/lmgr.h"
#include "storage/lockdefs.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"
#include "utils/snapshot.h"

#include "api/args.h"
#include "api/flush.h"
#include "api/report.h"
#include "api/result.h"
#include "api/scan.h"
#include "api/selection.h"
#include "base/record.h"
#include "catalog/changelog.h"
#include "catalog/route_topic.h"
#include "copy/comparison.h"
#include "copy/cursor.h"
#include "copy/scan.h"
#include "copy/table.h"
#include "encode/encoder.h"
#include "format/options.h"

typedef struct Verdict
{
	int64 rows;
	int64 counts[DIFFERENCE_CHANGED + 1];
	bool is_complete;
} Verdict;

PG_FUNCTION_INFO_V1(cdc_changelog_verify);

/*
 * Waits until the topic has every commit so far, and returns the end of those. A lost
 * changelog sends nothing, so its topic is taken as it is.
 */
static XLogRecPtr
await_delivery(const Report *report)
{
	if (report->state == STATE_LOST)
		return PG_UINT64_MAX;
	return flush_changelog(report->topic->id);
}

static int64
add_rows(Comparison *comparison, const CopyTable *table, Encoder *encoder, MemoryContext per_row)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	CopyCursor cursor = {0};
	RowScan *scan = block_scan_begin(table, snapshot, &cursor);
	ChangeSource source = {.serial = 1};
	MemoryContext caller;
	Batch records;
	int64 rows = 0;

	initStringInfo(&records);
	encoder_append_schemas(encoder, &records);
	while (!scan->at_end)
	{
		RowImage row;

		CHECK_FOR_INTERRUPTS();
		scan->next(scan);
		caller = MemoryContextSwitchTo(per_row);
		row = copy_table_row(table, scan->leaf, scan->row);
		(void) encoder_encode(encoder, &(Change){.op = 'r', .after = &row, .source = &source},
							  &records);
		rows += comparison_add_row(comparison, &records, InvalidOid, scan->row->tts_tid);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	scan->close(scan);
	UnregisterSnapshot(snapshot);
	return rows;
}

static void
add_record(Comparison *comparison, TopicScan *scan, const Record *record)
{
	Digester *digester = comparison_digester(comparison);
	int32 id;

	while (digester_lacks_schema(digester, record, &id))
	{
		const char *schema = scan_schema(scan, id);

		if (schema == NULL)
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("a record of topic \"%s\" has the unknown Avro schema %d", scan->name, id));
		digester_add_schema(digester, id, span_of(schema));
	}
	comparison_add_record(comparison, record);
}

/* Returns whether the topic still has all its records. */
static bool
add_records(Comparison *comparison, const Report *report, MemoryContext per_record)
{
	TopicRef ref = topic_ref_of_topic(unconstify(Stream *, report->stream),
									  topic_by_id(records_topic_id(report->changelog)));
	TopicScan *scan = scan_open(&ref);
	MemoryContext caller = MemoryContextSwitchTo(per_record);
	bool is_complete = true;

	for (int i = 0; i < scan->partitions; i++)
	{
		const Record *record;

		is_complete &= scan->extents[i].first_offset == 0;
		scan_partition(scan, i, scan->extents[i].first_offset);
		while ((record = scan_next(scan)) != NULL)
		{
			add_record(comparison, scan, record);
			MemoryContextReset(per_record);
		}
	}
	MemoryContextSwitchTo(caller);
	scan_close(scan);
	return is_complete;
}

static Encoder *
encoder_for(const Report *report, const Changelog *changelog, Relation table)
{
	Encoder *encoder = encoder_create(table, changelog);
	const AttrNumber *key;

	if (encoder_key_columns(encoder, &key) == 0 && !changelog_options(changelog)->has_envelope)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot verify changelog \"%s\", whose records have neither a key nor an old row",
				report->address));
	return encoder;
}

/* The lock comes first, so that no DDL changes rows between the point of the log and the scan. */
static Verdict
verify(const Report *report)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "cdc verified row", ALLOCSET_DEFAULT_SIZES);
	Oid source = report->changelog->source;
	Verdict verdict = {0};
	const Changelog *changelog;
	Comparison *comparison;
	Difference difference;
	CopyTable *table;
	XLogRecPtr since;
	Encoder *encoder;
	int guc_level;

	/* A copy needs the table, and would wait behind DDL that waits for us. */
	(void) await_delivery(report);
	LockRelationOid(source, AccessShareLock);
	(void) find_all_inheritors(source, AccessShareLock, NULL);
	since = await_delivery(report);
	changelog = changelog_by_topic(report->topic->id);
	table = still_there(
		changelog && changelog->source == source ? copy_table_open(source, AccessShareLock) : NULL,
		"changelog", report->address);

	guc_level = encoder_pin_settings(false);
	encoder = encoder_for(report, changelog, table->root);
	comparison = comparison_begin(changelog, encoder, since, false);
	verdict.rows = add_rows(comparison, table, encoder, scratch);
	AtEOXact_GUC(false, guc_level);
	copy_table_close(table);

	(void) await_delivery(report);
	verdict.is_complete = add_records(comparison, report, scratch);
	while ((difference = comparison_next(comparison)).kind != DIFFERENCE_END)
		if (difference.kind != DIFFERENCE_NONE_YET)
			verdict.counts[difference.kind] += difference.rows;
	comparison_end(comparison);
	return verdict;
}

Datum
cdc_changelog_verify(PG_FUNCTION_ARGS)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc verify", ALLOCSET_DEFAULT_SIZES);
	List *reports = selected_changelogs(fcinfo);
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, reports)
	{
		const Report *report = lfirst(cell);
		MemoryContext caller = MemoryContextSwitchTo(context);
		Verdict verdict;

		check_source_of(report);
		stream_check_right(report->stream, GetUserId(), RIGHT_CONSUME);
		verdict = verify(report);
		result_add(fcinfo, arg_text(report->address), arg_int64(verdict.rows),
				   arg_int64(verdict.is_complete ? verdict.counts[DIFFERENCE_MISSING] : 0),
				   arg_int64(verdict.counts[DIFFERENCE_EXTRA]),
				   arg_int64(verdict.counts[DIFFERENCE_CHANGED]), arg_bool(verdict.is_complete));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	return (Datum) 0;
}
