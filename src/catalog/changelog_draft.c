/*
 * changelog_draft.c
 *		Reading the drafts of release 1.0.
 */
#include "postgres.h"

#include "catalog/changelog_draft.h"
#include "catalog/rows.h"

/* The bits of column "parts": what counts of a draft. That its table was dropped always does. */
#define DRAFT_VERSION 0x01
#define DRAFT_NAMES 0x02
#define DRAFT_COPY 0x04
#define DRAFT_SCHEMA_MISMATCH 0x08
#define DRAFT_LOSS 0x10
#define DRAFT_DIVERGENCE 0x20

static List *
find_drafts(int32 topic_id, Snapshot snapshot)
{
	return rows_find_under(snapshot, "changelog_draft", "changelog_draft_pkey",
						   arg_int32(topic_id));
}

static int
compare_order(const ListCell *a, const ListCell *b)
{
	return row_int32(lfirst(a), "place") - row_int32(lfirst(b), "place");
}

static void
apply_draft(Changelog *changelog, const Changelog *draft, int parts)
{
	if (parts & DRAFT_VERSION)
	{
		changelog->source_name = draft->source_name;
		changelog->table_version = draft->table_version;
	}
	if (parts & DRAFT_NAMES)
	{
		changelog->columns = draft->columns;
		changelog->exclude_columns = draft->exclude_columns;
		changelog->key_columns = draft->key_columns;
		changelog->once_nullable = draft->once_nullable;
		changelog->filter = draft->filter;
		changelog->mask = draft->mask;
	}
	if (parts & DRAFT_COPY)
	{
		changelog->copy_id = draft->copy_id;
		changelog->copy_reset = draft->copy_reset;
	}
	if (parts & DRAFT_SCHEMA_MISMATCH)
		changelog->schema_mismatch = draft->schema_mismatch;
	if ((parts & DRAFT_LOSS) && changelog->lost_reason == NULL)
		changelog->lost_reason = draft->lost_reason;
	if ((parts & DRAFT_DIVERGENCE) && draft->divergence)
		changelog_note_divergence(changelog, draft->divergence, draft->stale_rows);
	if (!OidIsValid(draft->source))
		changelog_end_with_table(changelog);
}

Changelog *
drafts_apply(Changelog *changelog, Snapshot snapshot)
{
	List *drafts = OidIsValid(changelog->source) ? find_drafts(changelog->topic_id, snapshot) : NIL;
	ListCell *cell;

	list_sort(drafts, compare_order);
	foreach (cell, drafts)
	{
		const Changelog *draft = changelog_from_row(lfirst(cell));

		/* The changelog may have been moved to another table since. */
		if (OidIsValid(changelog->source) &&
			(draft->source == changelog->source || !OidIsValid(draft->source)))
			apply_draft(changelog, draft, row_int32(lfirst(cell), "parts"));
	}
	return changelog;
}

void
drafts_delete(int32 topic_id)
{
	ListCell *cell;

	foreach (cell, find_drafts(topic_id, NULL))
		row_delete(lfirst(cell));
}
