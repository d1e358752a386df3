/*
 * changelog_edit.c
 *		SQL functions that change what a changelog captures, or remove it.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/rel.h"

#include "api/args.h"
#include "api/circle.h"
#include "api/flush.h"
#include "api/selection.h"
#include "api/setup.h"
#include "api/source.h"
#include "catalog/secret.h"
#include "ddl/schema_changes.h"
#include "encode/hidden.h"
#include "format/options.h"
#include "log/local/bucket.h"

/* For the last few changes, while writers wait. */
#define LOCKED_SETTLE_MS 250

PG_FUNCTION_INFO_V1(cdc_changelog_edit);
PG_FUNCTION_INFO_V1(cdc_changelog_remove);

/* Afterwards, as far as workers can be waited for, all that is undelivered is in the buckets. */
static void
settle_and_lock(const List *reports)
{
	bool settled = settle(SETTLE_MS);

	lock_sources_of(reports);
	if (settled)
		(void) settle(LOCKED_SETTLE_MS);
}

/* Any new rule counts, since there is no telling whether it lets more through than the old. */
static bool
is_new_rule(const char *before, const char *after)
{
	return after && (before == NULL || strcmp(before, after) != 0);
}

bool
hides_more(const Changelog *before, const Changelog *after)
{
	Relation table = table_open(before->source, AccessShareLock);
	bool hides = is_new_rule(before->filter, after->filter);

	for (int i = 0; !hides && i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), i);
		const char *column = NameStr(attribute->attname);

		hides = !attribute->attisdropped && changelog_sends_column(before, column) &&
				(!changelog_sends_column(after, column) ||
				 is_new_rule(changelog_mask_of(before, column), changelog_mask_of(after, column)));
	}
	table_close(table, AccessShareLock);
	return hides;
}

/* Gaps show nothing. They are all that a changelog has whose filter has lost its column. */
static bool
has_no_data(const Batch *batch, void *arg)
{
	foreach_record (record, batch)
	{
		if (record->kind == RECORD_DATA)
			return false;
	}
	return true;
}

/* What was encoded under the old definition shows what the new one hides. */
static void
forget_shown_values(const Report *report)
{
	if (!bucket_read(report->topic->id, (Position){0}, has_no_data, NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot hide more of changelog \"%s\" while its bucket holds records",
					   report->address),
				errdetail("They would be sent as they are."),
				errhint("Resume it and call cdc.flush() first, or remove it with force => true and "
						"add it again."));
	sql_execute("DELETE FROM cdc.skipped_record WHERE topic_id = $1", arg_int32(report->topic->id));
	ereport(WARNING, errmsg("topic \"%s\" keeps the values that were sent before", report->address),
			errhint("They stay until they expire or the topic is purged."));
}

/* "after" is "before" with the new choices. */
static void
store_choices(const Report *report, const Changelog *before, Changelog after)
{
	Relation table = table_open(before->source, NoLock);
	Encoding encoding;

	forget_overridden_patterns(&after, table);
	table_close(table, NoLock);
	encoding = prepare_changelog(&after, report->stream);
	if (hides_more(before, &after))
		forget_shown_values(report);
	if (hides_more(&after, before))
		ereport(
			NOTICE,
			errmsg("the edit of changelog \"%s\" applies only to later changes", report->address),
			errhint("To send the existing rows by the new rules, call cdc.changelog_resync()."));

	/* The stored signature stays, so capture fails the changelog rather than move a key. */
	if (encoding.key_signature != before->key_signature)
		ereport(WARNING,
				errmsg("the keys of changelog \"%s\" change, so it fails until it is resynced",
					   report->address),
				errhint("Run cdc.changelog_resync(changelog => '%s', reset => true), best in this "
						"transaction.",
						report->address));
	else
		after.schema_mismatch = NULL;
	if (encoding.key_signature != before->key_signature)
		after.key_schemas = before->key_schemas;
	changelog_store(&after);
	check_no_circle(after.source);
	if (!changelog_options(before)->include_schema_changes)
		publish_present_version(&after);
}

static void
edit_changelog(FunctionCallInfo fcinfo, const Report *report)
{
	const Changelog *before = lock_changelog(report);
	Changelog after = *before;

	take_choices(fcinfo, 2, &after);
	store_choices(report, before, after);
}

void
replace_choices(const Report *report, const Changelog *wanted)
{
	const Changelog *before;
	Changelog after;

	settle_and_lock(list_make1(unconstify(Report *, report)));
	before = lock_changelog(report);
	after = *before;
	after.columns = wanted->columns;
	after.exclude_columns = wanted->exclude_columns;
	after.key_columns = wanted->key_columns;
	after.filter = wanted->filter;
	after.mask = wanted->mask;
	after.mask_salt = wanted->mask_salt;
	after.options = wanted->options;
	after.hidden_patterns = wanted->hidden_patterns;
	store_choices(report, before, after);
}

static Datum
edit_changelogs(PG_FUNCTION_ARGS)
{
	List *reports = selected_changelogs(fcinfo);
	ListCell *cell;

	foreach (cell, reports)
		check_source_of(lfirst(cell));
	settle_and_lock(reports);
	foreach (cell, reports)
		edit_changelog(fcinfo, lfirst(cell));
	salts_sweep();
	PG_RETURN_VOID();
}

Datum
cdc_changelog_edit(PG_FUNCTION_ARGS)
{
	return call_with_secrets(edit_changelogs, fcinfo);
}

static void
remove_changelog(const Report *report, bool force)
{
	Changelog *changelog = lock_changelog(report);

	if (!changelog->removed)
		check_is_of_table(report);
	if (force)
		changelog->skip_through = (Position){changelog->epoch, PG_UINT64_MAX, POSITION_MAX_ORDINAL};
	else
		check_bucket_empty(changelog, report->address);
	changelog->removed = true;
	changelog->paused = false;
	changelog_store(changelog);
}

Datum
cdc_changelog_remove(PG_FUNCTION_ARGS)
{
	bool force = bool_arg(fcinfo, 2);
	List *reports = selected_changelogs(fcinfo);
	ListCell *cell;

	if (force)
		lock_sources_of(reports);
	else
		settle_and_lock(reports);
	foreach (cell, reports)
		remove_changelog(lfirst(cell), force);
	PG_RETURN_VOID();
}
