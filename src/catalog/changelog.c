/*
 * changelog.c
 *		The table of changelogs.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "catalog/changelog_draft.h"
#include "catalog/names.h"
#include "catalog/outbox.h"
#include "catalog/provenance.h"
#include "catalog/rows.h"
#include "ipc/shared.h"

/* What a page has room for besides a row's header, fixed columns, skip_through and padding. */
#define MAX_ROW_BYTES 7900

#define PARAMETERS \
	"($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, " \
	"$20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34)"

Changelog *
changelog_from_row(const Row *row)
{
	Changelog *changelog;
	bool isnull;

	if (row == NULL)
		return NULL;
	changelog = palloc(sizeof(Changelog));
	*changelog = (Changelog){.topic_id = row_int32(row, "topic_id"),
							 .kind = DatumGetChar(row_datum(row, "kind", &isnull)),
							 .source = row_oid(row, "source"),
							 .source_name = row_text(row, "source_name"),
							 .epoch = row_int64(row, "epoch"),
							 .removed = row_bool(row, "removed"),
							 .format = row_text(row, "format"),
							 .server_name = row_text(row, "server_name"),
							 .external_name = row_text(row, "external_name"),
							 .compact = row_bool(row, "compact"),
							 .columns = row_text_list(row, "columns"),
							 .exclude_columns = row_text_list(row, "exclude_columns"),
							 .key_columns = row_text_list(row, "key_columns"),
							 .once_nullable = row_text_list(row, "once_nullable"),
							 .filter = row_text(row, "filter"),
							 .mask = row_jsonb(row, "mask"),
							 .options = row_jsonb(row, "options"),
							 .mask_salt = row_text(row, "mask_salt"),
							 .key_signature = row_int64(row, "key_signature"),
							 .table_version = row_int32(row, "table_version"),
							 .transaction_topic_id = row_int32(row, "transaction_topic_id"),
							 .revision = row_int32(row, "revision"),
							 .copy_id = row_int64(row, "copy_id"),
							 .copy_reset = row_bool(row, "copy_reset"),
							 .copy_awaits_writers = row_bool(row, "copy_awaits_writers"),
							 .paused = row_bool(row, "paused"),
							 .attempt = row_int32(row, "attempt"),
							 .skip_through = position_from_text(row_text(row, "skip_through")),
							 .use_existing_topic = row_bool(row, "use_existing_topic"),
							 .take_over = row_bool(row, "take_over"),
							 .lost_reason = row_text(row, "lost_reason"),
							 .schema_mismatch = row_text(row, "misfit"),
							 .divergence = row_text(row, "divergence"),
							 .stale_rows = row_bool(row, "stale_rows")};
	return changelog;
}

/* As this transaction sees them. Under one snapshot, since a draft may be folded meanwhile. */
static List *
find_changelogs(const char *index, SqlArg key)
{
	Snapshot snapshot = rows_snapshot();
	List *rows = rows_find_under(snapshot, "changelog", index, key);
	List *changelogs = NIL;
	ListCell *cell;

	foreach (cell, rows)
		changelogs = lappend(changelogs, drafts_apply(changelog_from_row(lfirst(cell)), snapshot));
	rows_free(rows);
	UnregisterSnapshot(snapshot);
	return changelogs;
}

Changelog *
changelog_by_topic(int32 topic_id)
{
	List *found = find_changelogs("changelog_pkey", arg_int32(topic_id));

	return found ? linitial(found) : NULL;
}

static int
compare_topic_ids(const ListCell *a, const ListCell *b)
{
	return ((Changelog *) lfirst(a))->topic_id - ((Changelog *) lfirst(b))->topic_id;
}

/* In order of topic, so that all who lock several do it in one order. */
List *
changelogs_of_table(Oid source)
{
	List *found = find_changelogs("changelog_source", arg_oid(source));
	ListCell *cell;

	/* A draft may say that the table is dropped. */
	foreach (cell, found)
		if (((Changelog *) lfirst(cell))->source != source)
			found = foreach_delete_current(found, cell);
	list_sort(found, compare_topic_ids);
	return found;
}

List *
changelogs_all(void)
{
	List *rows = sql_query("SELECT *, topic_id IN (SELECT topic_id FROM cdc.changelog_draft)"
						   " AS has_draft FROM cdc.changelog ORDER BY topic_id");
	List *changelogs = NIL;
	ListCell *cell;

	foreach (cell, rows)
	{
		Changelog *changelog = changelog_from_row(lfirst(cell));

		if (row_bool(lfirst(cell), "has_draft"))
			changelog = changelog_by_topic(changelog->topic_id);
		if (changelog)
			changelogs = lappend(changelogs, changelog);
	}
	return changelogs;
}

/* DDL may commit a draft at any time, and one that is not folded here must not be stored. */
Changelog *
changelog_lock(int32 topic_id)
{
	const Row *row = changelog_lock_row(topic_id, LockWaitBlock);

	if (row == NULL)
		return NULL;
	drafts_fold(topic_id);
	return draft_apply_own(changelog_from_row(changelog_lock_row(topic_id, LockWaitBlock)));
}

static Size
size_of(const SqlArg *args, int nargs)
{
	Size size = 0;

	for (int i = 0; i < nargs; i++)
		if (!args[i].isnull && get_typlen(args[i].type) == -1)
			size += VARSIZE_ANY(DatumGetPointer(args[i].value));
	return size;
}

static SqlArg
clipped_text(const char *text, Size room)
{
	return arg_text(text ? pnstrdup(text, pg_mbcliplen(text, (int) strlen(text), (int) room)) :
						   NULL);
}

/* The last arguments are not the user's. They share the rest of the page, so DDL can add them. */
static void
fit_in_line(const Changelog *changelog, SqlArg *args, int nargs)
{
	const char *notes[] = {changelog->lost_reason, changelog->schema_mismatch,
						   changelog->divergence};
	int first_note = nargs - (int) lengthof(notes);
	Size size = size_of(args, first_note - 1);

	if (size > CHANGELOG_MAX_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("changelog definition is too large: %zu bytes, and the limit is %d", size,
					   CHANGELOG_MAX_BYTES),
				errhint("Shorten its filter, mask or lists of columns."));
	for (int i = first_note; i < nargs; i++)
		args[i] = clipped_text(notes[i - first_note], (MAX_ROW_BYTES - size) / lengthof(notes));
}

/* The table need not be locked, so it may just have been dropped. */
void
changelog_invalidate_source(Oid source)
{
	HeapTuple table = SearchSysCache1(RELOID, ObjectIdGetDatum(source));

	if (!HeapTupleIsValid(table))
		return;
	CacheInvalidateRelcacheByTuple(table);
	ReleaseSysCache(table);
}

void
changelog_to_values(const Changelog *changelog, SqlArg *values)
{
	SqlArg args[CHANGELOG_COLUMNS] = {
		arg_int32(changelog->topic_id),
		{CHAROID, CharGetDatum((char) changelog->kind), false},
		arg_oid(changelog->source),
		arg_text(changelog->source_name),
		arg_int64(changelog->epoch),
		arg_bool(changelog->removed),
		arg_text(changelog->format),
		arg_text(changelog->server_name),
		arg_text(changelog->external_name),
		arg_bool(changelog->compact),
		arg_text_list(changelog->columns),
		arg_text_list(changelog->exclude_columns),
		arg_text_list(changelog->key_columns),
		arg_text_list(changelog->once_nullable),
		arg_text(changelog->filter),
		arg_pointer(JSONBOID, changelog->mask),
		arg_pointer(JSONBOID, changelog->options),
		arg_text(changelog->mask_salt),
		arg_int64(changelog->key_signature),
		arg_int32(changelog->table_version),
		arg_int32(changelog->transaction_topic_id),
		arg_int32(changelog->revision),
		arg_int64(changelog->copy_id),
		arg_bool(changelog->copy_reset),
		arg_bool(changelog->copy_awaits_writers),
		arg_bool(changelog->paused),
		arg_int32(changelog->attempt),
		arg_bool(changelog->use_existing_topic),
		arg_bool(changelog->take_over),
		arg_bool(changelog->stale_rows),
		arg_text(changelog->skip_through.epoch ? position_to_text(changelog->skip_through) : NULL),
		arg_text(changelog->lost_reason),
		arg_text(changelog->schema_mismatch),
		arg_text(changelog->divergence)};

	fit_in_line(changelog, args, lengthof(args));
	memcpy(values, args, sizeof(args));
}

void
changelog_update(const Row *row, const Changelog *changelog)
{
	SqlArg values[CHANGELOG_COLUMNS];

	changelog_to_values(changelog, values);
	row_update(row, values, CHANGELOG_COLUMNS);
	config_changed_at_commit();
	changelog_invalidate_source(row_oid(row, "source"));
	changelog_invalidate_source(changelog->source);
}

static void
insert_changelog(const Changelog *changelog)
{
	SqlArg values[CHANGELOG_COLUMNS];

	changelog_to_values(changelog, values);
	sql_count("INSERT INTO cdc.changelog VALUES " PARAMETERS, values, CHANGELOG_COLUMNS);

	/* After the insertion, which has waited for anyone who is claiming the topic. */
	topic_check_writable(changelog->topic_id);
	changelog_invalidate_source(changelog->source);
}

Row *
changelog_lock_row(int32 topic_id, LockWaitPolicy policy)
{
	const Row *row = row_find("changelog", "changelog_pkey", arg_int32(topic_id));

	return row ? row_lock(row, policy) : NULL;
}

void
changelog_store(const Changelog *changelog)
{
	const Row *former = changelog_lock_row(changelog->topic_id, LockWaitBlock);

	if (former && row_int64(former, "epoch") != changelog->epoch)
		outbox_lock_topic(changelog->topic_id);
	if (former)
		changelog_update(former, draft_rebase(changelog, former));
	else
		insert_changelog(changelog);
}

bool
changelog_sends_column(const Changelog *changelog, const char *column)
{
	return (changelog->columns == NIL || has_name(changelog->columns, column)) &&
		   !has_name(changelog->exclude_columns, column);
}

/* The first warning stays, unless its remedy would no longer do. */
void
changelog_note_divergence(Changelog *changelog, char *warning, bool stale_rows)
{
	if (changelog->divergence == NULL || (stale_rows && !changelog->stale_rows))
		changelog->divergence = warning;
	changelog->stale_rows |= stale_rows;
}

void
changelog_end_with_table(Changelog *changelog)
{
	changelog->source = InvalidOid;
	changelog->schema_mismatch = changelog->divergence = NULL;
	changelog->stale_rows = false;
}
