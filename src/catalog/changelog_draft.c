/*
 * changelog_draft.c
 *		What DDL has made of a changelog, before that is in the changelog's row.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/changelog_draft.h"
#include "catalog/rows.h"
#include "catalog/topic_state.h"
#include "ipc/shared.h"

/* The place of an open transaction's draft. Nobody else can see it, and it applies last. */
#define PLACE_OWN PG_INT32_MAX

/* The revision of a draft that stands for one whose changelog has been set anew since. */
#define OUTDATED (-1)

typedef struct Draft
{
	const Row *row; /* NULL until it is stored */
	Changelog changelog;
	int32 place; /* committed ones count from 1 */
	int32 parts;
	int64 stamp;
} Draft;

/* In TopTransactionContext. A rolled-back savepoint only leaves a needless entry. */
static List *drafted_topics;

static int
compare_places(const ListCell *a, const ListCell *b)
{
	return ((Draft *) lfirst(a))->place - ((Draft *) lfirst(b))->place;
}

/* In the order in which they apply. */
static List *
find_drafts(int32 topic_id, Snapshot snapshot)
{
	List *drafts =
		rows_find_under(snapshot, "changelog_draft", "changelog_draft_pkey", arg_int32(topic_id));
	ListCell *cell;

	foreach (cell, drafts)
	{
		const Row *row = lfirst(cell);
		Draft *draft = palloc(sizeof(Draft));

		*draft = (Draft){row, *changelog_from_row(row), row_int32(row, "place"),
						 row_int32(row, "parts"), row_int64(row, "stamp")};
		lfirst(cell) = draft;
	}
	list_sort(drafts, compare_places);
	return drafts;
}

/* Takes the transaction's own off the list, and returns it or NULL. */
static Draft *
take_own(List **drafts)
{
	Draft *last = *drafts ? llast(*drafts) : NULL;

	if (last == NULL || last->place != PLACE_OWN)
		return NULL;
	*drafts = list_delete_last(*drafts);
	return last;
}

/* Another transaction may have dropped the table, or moved the changelog on. */
static bool
is_of_same_table(const Changelog *changelog, const Changelog *draft)
{
	return OidIsValid(changelog->source) &&
		   (draft->source == changelog->source || !OidIsValid(draft->source));
}

/*
 * An empty one, if the transaction has none for the table that the changelog now has.
 * A drop keeps the draft, since a move goes on with the columns' last names.
 */
static Draft
own_draft(const Changelog *changelog)
{
	List *drafts = find_drafts(changelog->topic_id, NULL);
	const Draft *own = take_own(&drafts);

	if (own && (own->changelog.source == changelog->source || !OidIsValid(changelog->source)))
		return *own;
	return (Draft){.row = own ? own->row : NULL, .changelog = *changelog, .place = PLACE_OWN};
}

static void
write_draft(const Draft *draft, bool is_stamping)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	SqlArg values[CHANGELOG_COLUMNS + 5];

	drafted_topics = list_append_unique_int(drafted_topics, draft->changelog.topic_id);
	MemoryContextSwitchTo(caller);

	changelog_to_values(&draft->changelog, values);
	values[CHANGELOG_COLUMNS] = arg_int64((int64) GetTopTransactionId());
	values[CHANGELOG_COLUMNS + 1] = arg_int32(draft->place);
	values[CHANGELOG_COLUMNS + 2] = arg_int32(draft->parts);
	values[CHANGELOG_COLUMNS + 3] = arg_int64(draft->stamp);
	values[CHANGELOG_COLUMNS + 4] = arg_bool(is_stamping);
	if (draft->row)
		row_update(draft->row, values, lengthof(values));
	else
		row_insert("changelog_draft", values, lengthof(values));
}

void
draft_store(const Changelog *changelog, int parts)
{
	Draft draft = own_draft(changelog);

	draft.changelog = *changelog;
	draft.parts |= parts;
	write_draft(&draft, false);
	changelog_invalidate_source(changelog->source);
}

void
draft_stamp(const Changelog *changelog, int64 stamp)
{
	Draft draft = own_draft(changelog);

	draft.stamp = stamp;
	write_draft(&draft, true);
}

bool
draft_row_is_stamping(const Row *row)
{
	return row_bool(row, "is_stamping");
}

static void
take_copy(Changelog *changelog, const Changelog *from)
{
	changelog->copy_id = from->copy_id;
	changelog->copy_reset = from->copy_reset;
	changelog->copy_awaits_writers = from->copy_awaits_writers;
}

/* The row takes over the warnings and names. The version stays above those of others' drafts. */
Changelog *
draft_rebase(const Changelog *changelog, const Row *row)
{
	Changelog *stored = memcpy(palloc(sizeof(Changelog)), changelog, sizeof(Changelog));
	const Changelog *former = changelog_from_row(row);
	Draft draft = own_draft(changelog);
	int32 revision = changelog->has_outdated_draft ? OUTDATED : changelog->revision;

	draft.changelog = *changelog;
	draft.changelog.revision = revision;

	/* One that is added again without its rows is owed no copy. */
	draft.parts &= DRAFT_VERSION | (changelog->copy_id ? DRAFT_COPY : 0);
	if (changelog->copy_id > former->copy_id && OidIsValid(changelog->source))
		draft.parts |= DRAFT_COPY;
	if (draft.parts & DRAFT_COPY)
		take_copy(stored, former);
	if (draft.row || draft.parts)
		write_draft(&draft, false);
	return stored;
}

/* These are drafted only under a lock on the table that keeps out all who could change them. */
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
take_warnings(Changelog *changelog, const Changelog *draft, int parts)
{
	if ((parts & DRAFT_LOSS) && changelog->lost_reason == NULL)
		changelog->lost_reason = draft->lost_reason;
	if (parts & DRAFT_MISFIT)
		changelog->schema_mismatch = draft->schema_mismatch;
	if ((parts & DRAFT_DIVERGENCE) && draft->divergence)
		changelog_note_divergence(changelog, draft->divergence, draft->stale_rows);
}

/* "changelog" may hold what others have committed since the draft was made. */
static void
merge(Changelog *changelog, const Draft *draft)
{
	const Changelog *drafted = &draft->changelog;

	if (!is_of_same_table(changelog, drafted))
		return;
	changelog->has_outdated_draft |= drafted->revision != changelog->revision;
	changelog->stamp = draft->stamp;
	if (draft->parts & DRAFT_VERSION)
	{
		changelog->source_name = drafted->source_name;
		changelog->table_version = drafted->table_version;
	}
	if (draft->parts & DRAFT_NAMES)
		take_names(changelog, drafted);
	if (draft->parts & DRAFT_COPY)
		take_copy(changelog, drafted);
	take_warnings(changelog, drafted, draft->parts);
	if (!OidIsValid(drafted->source))
		changelog_end_with_table(changelog);
}

static Changelog *
merge_all(Changelog *changelog, const List *drafts)
{
	const ListCell *cell;

	foreach (cell, drafts)
		merge(changelog, lfirst(cell));
	return changelog;
}

Changelog *
drafts_apply(Changelog *changelog, Snapshot snapshot)
{
	if (!OidIsValid(changelog->source))
		return changelog;
	return merge_all(changelog, find_drafts(changelog->topic_id, snapshot));
}

Changelog *
draft_apply_own(Changelog *changelog)
{
	List *drafts = find_drafts(changelog->topic_id, NULL);
	const Draft *own = take_own(&drafts);

	if (own)
		merge(changelog, own);
	return changelog;
}

static void
delete_drafts(const List *drafts)
{
	const ListCell *cell;

	foreach (cell, drafts)
		row_delete(((const Draft *) lfirst(cell))->row);
}

/* The caller has locked the row, which entitles it to delete committed drafts. */
static Changelog *
fold(const Row *row, const List *drafts)
{
	Changelog *changelog = merge_all(changelog_from_row(row), drafts);

	changelog_update(row, changelog);
	delete_drafts(drafts);
	return changelog;
}

static List *
committed_drafts(int32 topic_id)
{
	List *drafts = find_drafts(topic_id, NULL);

	(void) take_own(&drafts);
	return drafts;
}

void
drafts_fold(int32 topic_id)
{
	const Row *row = committed_drafts(topic_id) ? changelog_lock_row(topic_id, LockWaitSkip) : NULL;
	const Changelog *folded = row ? fold(row, committed_drafts(topic_id)) : NULL;

	/* This transaction has set it anew, and has yet to judge that DDL by what it has set. */
	if (folded && folded->has_outdated_draft)
	{
		Draft own = own_draft(folded);

		own.changelog.revision = OUTDATED;
		write_draft(&own, false);
	}
}

/* Only the publisher calls this, so nobody else deletes the drafts of a changelog that is gone. */
void
drafts_sweep(void)
{
	List *rows = sql_query("SELECT DISTINCT topic_id FROM cdc.changelog_draft");
	ListCell *cell;

	foreach (cell, rows)
	{
		int32 topic_id = row_int32(lfirst(cell), "topic_id");

		CHECK_FOR_INTERRUPTS();
		if (changelog_by_topic(topic_id))
			drafts_fold(topic_id);
		else
			delete_drafts(committed_drafts(topic_id));
	}
}

/* Another transaction's copy may have overtaken ours, or still owe its truncate record. */
static void
renew_copy(Changelog *drafted, Changelog *committed)
{
	bool is_overtaken = committed->copy_id >= drafted->copy_id;

	request_copy(committed, drafted->copy_reset);
	drafted->copy_reset = committed->copy_reset;
	drafted->copy_awaits_writers |= committed->copy_awaits_writers;
	if (is_overtaken)
		drafted->copy_id = committed->copy_id;
}

/* A draft that has only a stamp has no effect. */
static bool
has_effect(const Draft *draft, const Changelog *committed)
{
	return is_of_same_table(committed, &draft->changelog) &&
		   (draft->parts != 0 || !OidIsValid(draft->changelog.source));
}

/* Commits its draft, behind those that are committed. */
static void
leave_draft(Draft *own, const List *others)
{
	own->place = others ? ((const Draft *) llast(others))->place + 1 : 1;
	own->stamp = 0;
	write_draft(own, false);
	config_changed_at_commit();
}

/* Whoever holds the row may fold the others at any time, so both are read as of one moment. */
static void
settle(int32 topic_id)
{
	const Row *locked = changelog_lock_row(topic_id, LockWaitSkip);
	Snapshot snapshot = rows_snapshot();
	const Row *row =
		sql_first(rows_find_under(snapshot, "changelog", "changelog_pkey", arg_int32(topic_id)));
	List *others = find_drafts(topic_id, snapshot);
	Draft *own = take_own(&others);
	Changelog *committed = row ? merge_all(changelog_from_row(row), others) : NULL;

	UnregisterSnapshot(snapshot);
	if (committed == NULL || !has_effect(own, committed))
	{
		row_delete(own->row);
		return;
	}
	if (own->parts & DRAFT_COPY)
		renew_copy(&own->changelog, committed);
	if (locked)
		(void) fold(locked, lappend(others, own));
	else
		leave_draft(own, others);
}

static List *
own_drafts(void)
{
	List *found = NIL;
	ListCell *cell;

	foreach (cell, drafted_topics)
	{
		List *drafts = find_drafts(lfirst_int(cell), NULL);
		Draft *own = take_own(&drafts);

		CHECK_FOR_INTERRUPTS();
		if (own)
			found = lappend(found, own);
	}
	return found;
}

bool
drafts_may_exist(void)
{
	return drafted_topics != NIL;
}

List *
drafted_tables(void)
{
	List *drafts = own_drafts();
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, drafts)
		if (OidIsValid(((Draft *) lfirst(cell))->changelog.source))
			tables = lappend_oid(tables, ((Draft *) lfirst(cell))->changelog.source);
	return tables;
}

void
drafts_settle(void)
{
	List *drafts = own_drafts();
	ListCell *cell;

	foreach (cell, drafts)
	{
		CHECK_FOR_INTERRUPTS();
		settle(((Draft *) lfirst(cell))->changelog.topic_id);
	}
}

void
drafts_forget(void)
{
	drafted_topics = NIL;
}
