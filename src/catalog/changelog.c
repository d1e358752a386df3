/*
 * changelog.c
 *		The table of changelogs.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/json.h"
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

/* The most that changelog_keep_former_defaults() adds. */
#define FORMER_DEFAULTS_BYTES 128

static char *
member_text(Jsonb *object, const char *name)
{
	const JsonbValue *value =
		object ? getKeyJsonValueFromContainer(&object->root, name, (int) strlen(name), NULL) : NULL;

	return value && value->type == jbvString ?
			   pnstrdup(value->val.string.val, value->val.string.len) :
			   NULL;
}

static Jsonb *
with_member(Jsonb *object, const char *name, const char *value)
{
	StringInfoData json;
	Datum member;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	escape_json(&json, name);
	appendStringInfoChar(&json, ':');
	escape_json(&json, value);
	appendStringInfoChar(&json, '}');
	member = DirectFunctionCall1(jsonb_in, CStringGetDatum(json.data));
	return DatumGetJsonbP(
		object ? DirectFunctionCall2(jsonb_concat, JsonbPGetDatum(object), member) : member);
}

char *
changelog_mask_of(const Changelog *changelog, const char *column)
{
	return member_text(changelog->mask, column);
}

void
changelog_set_mask(Changelog *changelog, const char *column, const char *rule)
{
	changelog->mask = with_member(changelog->mask, column, rule);
}

static bool
option_is(const Changelog *changelog, const char *name, const char *value)
{
	const char *given = member_text(changelog->options, name);

	return given && pg_strcasecmp(given, value) == 0;
}

void
changelog_default_option(Changelog *changelog, const char *name, const char *value)
{
	if (member_text(changelog->options, name) == NULL)
		changelog->options = with_member(changelog->options, name, value);
}

void
changelog_keep_former_defaults(Changelog *changelog)
{
	bool has_schemas =
		strcmp(changelog->format, "debezium") == 0 || strcmp(changelog->format, "avro") == 0;
	bool has_envelope =
		strcmp(changelog->format, "delimited") != 0 && !option_is(changelog, "envelope", "row");
	bool chose_operations = member_text(changelog->options, "skipped.operations") != NULL;

	if (member_text(changelog->options, "truncate.handling.mode"))
		return;
	if (has_schemas)
		changelog_default_option(changelog, "on.rewrite", "announce");
	if (has_schemas && !chose_operations && option_is(changelog, "on.rewrite", "announce"))
		changelog_default_option(changelog, "skipped.operations", "t");

	if (has_envelope && has_schemas &&
		(chose_operations || option_is(changelog, "on.rewrite", "announce")))
		changelog_default_option(changelog, "truncate.handling.mode", "record");
	else if (has_schemas || !has_envelope)
		changelog_default_option(changelog, "truncate.handling.mode", "skip");
}

/* A row of 1.0 is in WAL or a dump, or is read before the update. */
static void
read_later_columns(Changelog *changelog, const Row *row)
{
	changelog->is_of_1_0 = !row_has(row, "release") || row_is_null(row, "release");
	if (changelog->is_of_1_0 && changelog->kind == CHANGELOG_TABLE)
		changelog_keep_former_defaults(changelog);
	if (!row_has(row, "release"))
		return;
	changelog->hidden_patterns = row_text_list(row, "hidden_patterns");
	changelog->key_schemas = row_text_list(row, "key_schemas");
	changelog->copy_differences = row_bool(row, "copy_differences");
	changelog->copy_strict = row_bool(row, "copy_strict");
	changelog->copy_condition = row_text(row, "copy_condition");
	changelog->rule_id = row_int32(row, "rule_id");
	changelog->route_topic_id = row_int32(row, "route_topic_id");
	changelog->routed_from = row_int32(row, "routed_from");
}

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

							 .copy_id = row_int64(row, "copy_id"),
							 .copy_reset = row_bool(row, "copy_reset"),

							 .paused = row_bool(row, "paused"),
							 .attempt = row_int32(row, "attempt"),
							 .skip_through = position_from_text(row_text(row, "skip_through")),
							 .use_existing_topic = row_bool(row, "use_existing_topic"),
							 .take_over = row_bool(row, "take_over"),
							 .lost_reason = row_text(row, "lost_reason"),
							 .schema_mismatch = row_text(row, "misfit"),
							 .divergence = row_text(row, "divergence"),
							 .stale_rows = row_bool(row, "stale_rows")};
	read_later_columns(changelog, row);
	return changelog;
}

/* As this transaction sees them. Under one snapshot, since a draft may be deleted meanwhile. */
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

static Row *
lock_row(int32 topic_id)
{
	const Row *row = row_find("changelog", "changelog_pkey", arg_int32(topic_id));

	return row ? row_lock(row, LockWaitBlock) : NULL;
}

Changelog *
changelog_lock(int32 topic_id)
{
	const Row *row = lock_row(topic_id);

	return row ? drafts_apply(changelog_from_row(row), NULL) : NULL;
}

static Size
size_of(const NamedArg *columns, int count)
{
	Size size = 0;

	for (int i = 0; i < count; i++)
		if (!columns[i].arg.isnull && get_typlen(columns[i].arg.type) == -1)
			size += VARSIZE_ANY(DatumGetPointer(columns[i].arg.value));
	return size;
}

static SqlArg
clipped_text(const char *text, Size room)
{
	return arg_text(text ? pnstrdup(text, pg_mbcliplen(text, (int) strlen(text), (int) room)) :
						   NULL);
}

/* The table need not be locked, so it may just have been dropped. */
static void
invalidate_source(Oid source)
{
	HeapTuple table = SearchSysCache1(RELOID, ObjectIdGetDatum(source));

	if (!HeapTupleIsValid(table))
		return;
	CacheInvalidateRelcacheByTuple(table);
	ReleaseSysCache(table);
}

/* The warnings share what the definition leaves of the page, so that DDL can always add them. */
static Row *
changelog_to_row(const Changelog *changelog)
{
	Position skip = changelog->skip_through;
	Row *row = row_begin("changelog");
	Size room;

	const NamedArg definition[] = {
		{"source_name", arg_text(changelog->source_name)},
		{"format", arg_text(changelog->format)},
		{"server_name", arg_text(changelog->server_name)},
		{"external_name", arg_text(changelog->external_name)},
		{"columns", arg_text_list(changelog->columns)},
		{"exclude_columns", arg_text_list(changelog->exclude_columns)},
		{"key_columns", arg_text_list(changelog->key_columns)},
		{"once_nullable", arg_text_list(changelog->once_nullable)},
		{"filter", arg_text(changelog->filter)},
		{"mask", arg_pointer(JSONBOID, changelog->mask)},
		{"options", arg_pointer(JSONBOID, changelog->options)},
		{"mask_salt", arg_text(changelog->mask_salt)},
		{"hidden_patterns", arg_text_list(changelog->hidden_patterns)},
		{"key_schemas", arg_text_list(changelog->key_schemas)},
		{"copy_condition", arg_text(changelog->copy_condition)},
	};
	const NamedArg state[] = {
		{"topic_id", arg_int32(changelog->topic_id)},
		{"kind", arg_char(changelog->kind)},
		{"source", arg_oid(changelog->source)},
		{"epoch", arg_int64(changelog->epoch)},
		{"removed", arg_bool(changelog->removed)},
		{"compact", arg_bool(changelog->compact)},
		{"key_signature", arg_int64(changelog->key_signature)},
		{"table_version", arg_int32(changelog->table_version)},
		{"transaction_topic_id", arg_int32(changelog->transaction_topic_id)},
		{"copy_id", arg_int64(changelog->copy_id)},
		{"copy_reset", arg_bool(changelog->copy_reset)},
		{"copy_strict", arg_bool(changelog->copy_strict)},
		{"copy_differences", arg_bool(changelog->copy_differences)},
		{"rule_id", arg_int32(changelog->rule_id)},
		{"route_topic_id", arg_int32(changelog->route_topic_id)},
		{"routed_from", arg_int32(changelog->routed_from)},
		{"release", arg_text(changelog->is_of_1_0 ? NULL : CDC_VERSION)},
		{"paused", arg_bool(changelog->paused)},
		{"attempt", arg_int32(changelog->attempt)},
		{"use_existing_topic", arg_bool(changelog->use_existing_topic)},
		{"take_over", arg_bool(changelog->take_over)},
		{"stale_rows", arg_bool(changelog->stale_rows)},
		{"skip_through", arg_text(skip.epoch ? position_to_text(skip) : NULL)},

		/* Not read. The table keeps them, since a dump of 1.0 names them. */
		{"revision", arg_int32(0)},
		{"copy_awaits_writers", arg_bool(false)},
	};

	room = size_of(definition, lengthof(definition));
	if (room > CHANGELOG_MAX_BYTES + (changelog->is_of_1_0 ? FORMER_DEFAULTS_BYTES : 0))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("changelog definition is too large: %zu bytes, and the limit is %d", room,
					   CHANGELOG_MAX_BYTES),
				errhint("Shorten its filter, mask or lists of columns."));
	room = (MAX_ROW_BYTES - room) / 3;

	row_set(row, definition, lengthof(definition));
	row_set(row, state, lengthof(state));
	row_set(row,
			(NamedArg[]){{"lost_reason", clipped_text(changelog->lost_reason, room)},
						 {"misfit", clipped_text(changelog->schema_mismatch, room)},
						 {"divergence", clipped_text(changelog->divergence, room)}},
			3);
	return row;
}

void
changelog_store(const Changelog *changelog)
{
	const Row *former = lock_row(changelog->topic_id);
	const Row *row = changelog_to_row(changelog);

	if (former)
	{
		if (row_int64(former, "epoch") != changelog->epoch)
			outbox_lock_topic(changelog->topic_id);
		row_replace(former, row);
		drafts_delete(changelog->topic_id);
		config_changed_at_commit();
		invalidate_source(row_oid(former, "source"));
	}
	else
	{
		sql_execute("INSERT INTO cdc.changelog SELECT ($1).*", arg_row(row));

		/* After the insertion, which has waited for anyone who is claiming the topic. */
		topic_check_writable(changelog->topic_id);
	}
	invalidate_source(changelog->source);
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
