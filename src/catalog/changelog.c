/*
 * changelog.c
 *		The table of changelogs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "mb/pg_wchar.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "catalog/changelog.h"
#include "catalog/provenance.h"
#include "catalog/outbox.h"
#include "catalog/names.h"

#define ANUM_TOPIC_ID 1
#define ANUM_SOURCE 3

/* What a page has room for besides a row's header, fixed columns, skip_through and padding. */
#define MAX_ROW_BYTES 7900

#define COLUMNS \
	"(topic_id, kind, source, source_name, epoch, removed, format, server_name, external_name, " \
	"compact, columns, exclude_columns, key_columns, once_nullable, filter, mask, options, " \
	"mask_salt, key_signature, table_version, transaction_topic_id, copy_id, copy_reset, " \
	"paused, attempt, use_existing_topic, take_over, stale_rows, skip_through, lost_reason, " \
	"misfit, divergence)"
#define PARAMETERS \
	"($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, " \
	"$20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32)"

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
							 .misfit = row_text(row, "misfit"),
							 .divergence = row_text(row, "divergence"),
							 .stale_rows = row_bool(row, "stale_rows")};
	return changelog;
}

/*
 * Under a historic snapshot the server finds the present file of a user catalog
 * table, but not those of its indexes. After VACUUM FULL or REINDEX, the file
 * that an index had at the time is gone. The caller has locked the index.
 */
static bool
index_is_readable(Oid oid)
{
	Relation index;
	Relation classes;
	Snapshot present;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool readable;

	if (!HistoricSnapshotActive())
		return true;
	index = index_open(oid, NoLock);
	classes = table_open(RelationRelationId, AccessShareLock);
	present = RegisterSnapshot(GetNonHistoricCatalogSnapshot(RelationRelationId));
	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(oid));
	scan = systable_beginscan(classes, ClassOidIndexId, true, present, 1, &key);
	tuple = systable_getnext(scan);
	readable = HeapTupleIsValid(tuple) &&
			   ((Form_pg_class) GETSTRUCT(tuple))->relfilenode == index->rd_rel->relfilenode;
	systable_endscan(scan);
	UnregisterSnapshot(present);
	table_close(classes, AccessShareLock);
	index_close(index, NoLock);
	return readable;
}

/* Reads under the catalog snapshot: the historic one while decoding, else the latest. */
static List *
scan_changelogs(const char *index_name, AttrNumber column, RegProcedure equals, Datum value)
{
	Oid relid = own_relation("changelog");
	List *changelogs = NIL;
	Oid index;
	ScanKeyData key;
	SysScanDesc scan;
	Relation table;
	Row row;

	table = OidIsValid(relid) ? try_table_open(relid, AccessShareLock) : NULL;
	if (table == NULL)
		return NIL;
	row.desc = RelationGetDescr(table);
	ScanKeyInit(&key, column, BTEqualStrategyNumber, equals, value);
	index = own_relation(index_name);
	LockRelationOid(index, AccessShareLock);
	scan = systable_beginscan(table, index, index_is_readable(index), NULL, 1, &key);
	while ((row.tuple = systable_getnext(scan)) != NULL)
		changelogs = lappend(changelogs, changelog_from_row(&row));
	systable_endscan(scan);
	UnlockRelationOid(index, AccessShareLock);
	table_close(table, AccessShareLock);
	return changelogs;
}

Changelog *
changelog_by_topic(int32 topic_id)
{
	List *found =
		scan_changelogs("changelog_pkey", ANUM_TOPIC_ID, F_INT4EQ, Int32GetDatum(topic_id));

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
	List *found =
		scan_changelogs("changelog_source", ANUM_SOURCE, F_OIDEQ, ObjectIdGetDatum(source));

	list_sort(found, compare_topic_ids);
	return found;
}

List *
changelogs_all(void)
{
	List *changelogs = sql_query("SELECT * FROM cdc.changelog ORDER BY topic_id");
	ListCell *cell;

	foreach (cell, changelogs)
		lfirst(cell) = changelog_from_row(lfirst(cell));
	return changelogs;
}

Changelog *
changelog_lock(int32 topic_id)
{
	const Changelog *unlocked = changelog_by_topic(topic_id);

	/* DDL locks the table and then this row. The same order here avoids a deadlock with it. */
	if (unlocked && OidIsValid(unlocked->source))
		LockRelationOid(unlocked->source, AccessShareLock);
	return changelog_from_row(sql_row(
		"SELECT * FROM cdc.changelog WHERE topic_id = $1 FOR NO KEY UPDATE", arg_int32(topic_id)));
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
	const char *notes[] = {changelog->lost_reason, changelog->misfit, changelog->divergence};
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

static void
invalidate_source(Oid source)
{
	if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(source)))
		CacheInvalidateRelcacheByRelid(source);
}

void
changelog_store(const Changelog *changelog)
{
	const Changelog *former = changelog_by_topic(changelog->topic_id);
	SqlArg args[] = {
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
		arg_int64(changelog->copy_id),
		arg_bool(changelog->copy_reset),
		arg_bool(changelog->paused),
		arg_int32(changelog->attempt),
		arg_bool(changelog->use_existing_topic),
		arg_bool(changelog->take_over),
		arg_bool(changelog->stale_rows),
		arg_text(changelog->skip_through.epoch ? position_to_text(changelog->skip_through) : NULL),
		arg_text(changelog->lost_reason),
		arg_text(changelog->misfit),
		arg_text(changelog->divergence)};

	fit_in_line(changelog, args, lengthof(args));
	if (former && former->epoch != changelog->epoch)
		outbox_lock_topic(changelog->topic_id);

	/* A table that serves as a catalog takes no ON CONFLICT. */
	sql_count(former ? "UPDATE cdc.changelog SET " COLUMNS " = " PARAMETERS " WHERE topic_id = $1" :
					   "INSERT INTO cdc.changelog " COLUMNS " VALUES " PARAMETERS,
			  args, lengthof(args));

	/* After the insertion, which has waited for anyone who is claiming the topic. */
	if (former == NULL)
		topic_check_writable(changelog->topic_id);

	invalidate_source(changelog->source);
	if (former)
		invalidate_source(former->source);
}

bool
changelog_sends_column(const Changelog *changelog, const char *column)
{
	return (changelog->columns == NIL || has_name(changelog->columns, column)) &&
		   !has_name(changelog->exclude_columns, column);
}
