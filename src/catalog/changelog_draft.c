/*
 * changelog_draft.c
 *		What the DDL of an open transaction has made of a changelog.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/changelog_draft.h"
#include "catalog/rows.h"
#include "catalog/topic_state.h"

/* In TopTransactionContext. A rolled-back savepoint only leaves a needless entry. */
static List *drafted_topics;

/* No draft outlives its transaction, so one that can be seen is ours. */
static Row *
find_draft(int32 topic_id)
{
	if (!HistoricSnapshotActive() && !list_member_int(drafted_topics, topic_id))
		return NULL;
	return sql_first(
		rows_find_if_installed("changelog_draft", "changelog_draft_pkey", arg_int32(topic_id)));
}

void
draft_store(const Changelog *changelog, int parts)
{
	const Row *former = find_draft(changelog->topic_id);
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	SqlArg values[CHANGELOG_COLUMNS + 2];

	drafted_topics = list_append_unique_int(drafted_topics, changelog->topic_id);
	MemoryContextSwitchTo(caller);

	changelog_to_values(changelog, values);
	values[CHANGELOG_COLUMNS] = arg_int64((int64) GetTopTransactionId());
	values[CHANGELOG_COLUMNS + 1] = arg_int32(parts | (former ? row_int32(former, "parts") : 0));
	if (former)
		row_update(former, values, lengthof(values));
	else
		row_insert("changelog_draft", values, lengthof(values));
	changelog_invalidate_source(changelog->source);
}

/* Only DDL under ACCESS EXCLUSIVE changes these, so nobody has done so since. */
static void
take_names(Changelog *changelog, const Changelog *draft)
{
	changelog->columns = draft->columns;
	changelog->exclude_columns = draft->exclude_columns;
	changelog->key_columns = draft->key_columns;
	changelog->once_nullable = draft->once_nullable;
	changelog->filter = draft->filter;
	changelog->mask = draft->mask;
}

static void
take_remarks(Changelog *changelog, const Changelog *draft, int parts)
{
	if (changelog->lost_reason == NULL)
		changelog->lost_reason = draft->lost_reason;
	if (parts & DRAFT_MISFIT)
		changelog->misfit = draft->misfit;
	if (draft->divergence)
		changelog_note_divergence(changelog, draft->divergence, draft->stale_rows);
}

/* Another transaction may have dropped the table, and moved the changelog on. */
static bool
is_of_same_table(const Changelog *changelog, const Changelog *draft)
{
	return OidIsValid(changelog->source) &&
		   (draft->source == changelog->source || !OidIsValid(draft->source));
}

/* "changelog" may hold what others have committed since the draft was made. */
static void
merge(Changelog *changelog, const Changelog *draft, int parts)
{
	if (!is_of_same_table(changelog, draft))
		return;
	if (parts & DRAFT_VERSION)
	{
		changelog->source_name = draft->source_name;
		changelog->table_version = draft->table_version;
	}
	if (parts & DRAFT_NAMES)
		take_names(changelog, draft);
	if (parts & DRAFT_COPY)
	{
		changelog->copy_id = draft->copy_id;
		changelog->copy_reset = draft->copy_reset;
		changelog->copy_awaits_writers = draft->copy_awaits_writers;
	}
	take_remarks(changelog, draft, parts);
	if (!OidIsValid(draft->source))
		changelog_end_with_table(changelog);
}

Changelog *
draft_apply(Changelog *changelog)
{
	const Row *draft = find_draft(changelog->topic_id);

	if (draft)
		merge(changelog, changelog_from_row(draft), row_int32(draft, "parts"));
	return changelog;
}

/* Another transaction's copy may have overtaken ours, or still owe its truncate record. */
static void
renew_copy(Changelog *merged, Changelog *committed)
{
	bool is_overtaken = committed->copy_id >= merged->copy_id;

	request_copy(committed, merged->copy_reset);
	merged->copy_reset = committed->copy_reset;
	merged->copy_awaits_writers |= committed->copy_awaits_writers;
	if (is_overtaken)
		merged->copy_id = committed->copy_id;
}

void
draft_settle(int32 topic_id)
{
	const Row *draft = find_draft(topic_id);
	const Row *row = draft ? changelog_lock_row(topic_id) : NULL;

	if (row && is_of_same_table(changelog_from_row(row), changelog_from_row(draft)))
	{
		Changelog *merged = draft_apply(changelog_from_row(row));

		if ((row_int32(draft, "parts") & DRAFT_COPY) && OidIsValid(merged->source))
			renew_copy(merged, changelog_from_row(row));
		changelog_update(row, merged);
	}
	if (draft)
		row_delete(draft);
}

void
draft_discard(int32 topic_id)
{
	const Row *draft = find_draft(topic_id);

	if (draft)
		row_delete(draft);
}

bool
drafts_may_exist(void)
{
	return drafted_topics != NIL;
}

/* In order of topic, as all who lock several rows do. */
static void
for_each_draft(void (*action)(int32 topic_id))
{
	ListCell *cell;

	list_sort(drafted_topics, list_int_cmp);
	foreach (cell, drafted_topics)
	{
		CHECK_FOR_INTERRUPTS();
		action(lfirst_int(cell));
	}
}

static void
lock_if_drafted(int32 topic_id)
{
	if (find_draft(topic_id))
		(void) changelog_lock_row(topic_id);
}

void
drafts_lock_changelogs(void)
{
	for_each_draft(lock_if_drafted);
}

void
drafts_settle(void)
{
	for_each_draft(draft_settle);
}

void
drafts_forget(void)
{
	drafted_topics = NIL;
}
