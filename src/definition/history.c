/*
 * history.c
 *		The tables that are followed, and the versions of their definitions.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/xact.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/record.h"
#include "catalog/rows.h"
#include "definition/history.h"
#include "definition/share.h"

#define Anum_followed_table_source 2
#define Anum_table_version_table_id 1

/*
 * The stored definition of a version that only attaches or removes partitions has this
 * one field. An element is as in "partitions", or the name of a partition that is gone.
 */
#define PARTITION_CHANGES "partition_changes"

/* The last whole definition of table $1 up to version $2, with the changes since applied. */
#define APPLY_CHANGES(versions) \
	"WITH RECURSIVE whole AS (SELECT * FROM " versions " WHERE table_id = $1" \
	"  AND version <= $2 AND NOT definition ? '" PARTITION_CHANGES \
	"' ORDER BY version DESC LIMIT 1)," \
	" latest AS MATERIALIZED (SELECT DISTINCT ON (name) name, p ->> 'parent' AS parent, p" \
	"  FROM " versions "," \
	"   jsonb_array_elements(coalesce(definition -> '" PARTITION_CHANGES "'," \
	"    definition -> 'partitions')) p," \
	"   coalesce(quote_ident(p ->> 'schema') || '.' || quote_ident(p ->> 'name'), p #>> '{}') name" \
	"  WHERE table_id = $1 AND version BETWEEN (SELECT version FROM whole) AND $2" \
	"  ORDER BY name, version DESC)," \
	" tree AS (SELECT name, p, 1 AS depth FROM latest" \
	"  WHERE parent = (SELECT format('%I.%I', schema_name, relation_name) FROM whole) COLLATE \"C\"" \
	"  UNION ALL SELECT latest.name, latest.p, depth + 1 FROM tree JOIN latest" \
	"  ON parent = tree.name AND tree.p ? 'partition_key')" \
	" SELECT jsonb_strip_nulls(definition || jsonb_build_object('partitions'," \
	"  (SELECT jsonb_agg(p ORDER BY depth, p ->> 'name' COLLATE \"C\"," \
	"   quote_ident(p ->> 'schema') COLLATE \"C\") FROM tree))) AS definition FROM whole"

/* Every DDL asks, several times, and most releases have no cache of extensions. */
static bool
is_of_installed_extension(Oid relation)
{
	static Oid known;

	if (relation != known || creating_extension)
		known = extension_is_installed() ? relation : InvalidOid;
	return OidIsValid(known);
}

/* SnapshotSelf takes no predicate locks, which could fail a serializable transaction. */
static bool
probe_followed(StrategyNumber strategy, RegProcedure procedure, Oid source)
{
	Oid index = own_relation("followed_table_source_key");
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	if (!OidIsValid(index) || !is_of_installed_extension(index))
		return false;
	catalog = try_table_open(own_relation("followed_table"), AccessShareLock);
	if (catalog == NULL)
		return false;

	/* Looked up again, since REINDEX CONCURRENTLY may have replaced it before the lock. */
	index = own_relation("followed_table_source_key");
	ScanKeyInit(&key, Anum_followed_table_source, strategy, procedure, ObjectIdGetDatum(source));
	scan = systable_beginscan(catalog, index, OidIsValid(index), SnapshotSelf, 1, &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

bool
any_table_is_followed(void)
{
	return probe_followed(BTGreaterStrategyNumber, F_OIDGT, InvalidOid);
}

bool
table_is_followed(Oid source)
{
	return probe_followed(BTEqualStrategyNumber, F_OIDEQ, source);
}

static FollowedTable *
followed_from_row(const Row *row)
{
	FollowedTable *table;

	if (row == NULL)
		return NULL;
	table = palloc(sizeof(FollowedTable));
	*table = (FollowedTable){row_int32(row, "id"), row_oid(row, "source"), row_oid(row, "owner")};
	return table;
}

static List *
followed_from_rows(List *rows)
{
	ListCell *cell;

	foreach (cell, rows)
		lfirst(cell) = followed_from_row(lfirst(cell));
	return rows;
}

List *
followed_tables_all(void)
{
	return followed_from_rows(
		rows_lookup(NULL, "followed_table", "followed_table_pkey", false, NULL, 0));
}

FollowedTable *
followed_table_by_id(int32 id)
{
	return followed_from_row(row_find("followed_table", "followed_table_pkey", arg_int32(id)));
}

FollowedTable *
followed_table_by_source(Oid source)
{
	return followed_from_row(
		row_find("followed_table", "followed_table_source_key", arg_oid(source)));
}

FollowedTable *
followed_table_lock(Oid source)
{
	const Row *row = row_find("followed_table", "followed_table_source_key", arg_oid(source));
	FollowedTable *table = followed_from_row(row ? row_lock(row, LockWaitBlock) : NULL);

	/* Unlike a table's lock, a row's does not bring the caches up to date. */
	AcceptInvalidationMessages();
	return table && table->source == source ? table : NULL;
}

List *
followed_tables_named(const char *schema, const char *name)
{
	return followed_from_rows(
		sql_query("SELECT * FROM cdc.followed_table WHERE id IN ("
				  " SELECT table_id FROM cdc.table_version"
				  " WHERE schema_name = $1::name AND relation_name = $2::name) ORDER BY id",
				  arg_text(schema), arg_text(name)));
}

List *
schemas_with_followed_name(const char *name)
{
	return row_text_list(sql_row("SELECT array_agg(DISTINCT schema_name::text) AS schemas"
								 " FROM cdc.table_version WHERE relation_name = $1::name",
								 arg_text(name)),
						 "schemas");
}

FollowedTable *
followed_table_of_changelog(const Changelog *changelog)
{
	if (OidIsValid(changelog->source))
		return followed_table_by_source(changelog->source);

	/* Of the tables dropped under this name, it is the first to go after the epoch began. */
	return followed_from_row(
		sql_row("SELECT f.* FROM cdc.followed_table f JOIN cdc.table_version v ON table_id = id"
				" WHERE source IS NULL AND version = $1"
				"  AND ARRAY[schema_name, relation_name]::text[] COLLATE \"C\" = parse_ident($2)"
				" ORDER BY changed_at < $3, changed_at LIMIT 1",
				arg_int32(changelog->table_version), arg_text(changelog->source_name),
				arg_timestamptz(record_time_to_timestamptz(changelog->epoch))));
}

FollowedTable *
followed_table_insert(Oid source)
{
	return followed_from_row(sql_row(
		"INSERT INTO cdc.followed_table (source) VALUES ($1) RETURNING *", arg_oid(source)));
}

void
followed_table_set_dropped(const FollowedTable *table, Oid owner)
{
	const Row *former = row_find("followed_table", "followed_table_pkey", arg_int32(table->id));
	Row row = *former;

	row_set(&row, (NamedArg[]){{"source", arg_oid(InvalidOid)}, {"owner", arg_oid(owner)}}, 2);
	row_replace(former, &row);
}

void
followed_table_delete(const FollowedTable *table)
{
	sql_execute("DELETE FROM cdc.followed_table WHERE id = $1", arg_int32(table->id));
	sql_execute("DELETE FROM cdc.table_version WHERE table_id = $1", arg_int32(table->id));
	share_forgetting(table->id);
}

/* "others" holds the table's versions as JSON, or is NULL for those of this database. */
static Jsonb *
whole_definition(const Row *version, Jsonb *others)
{
	Jsonb *stored = row_jsonb(version, "definition");
	SqlArg table = arg_int32(row_int32(version, "table_id"));
	SqlArg number = arg_int32(row_int32(version, "version"));
	const Row *applied;
	int level;

	if (!JB_ROOT_IS_OBJECT(stored) ||
		!getKeyJsonValueFromContainer(&stored->root, PARTITION_CHANGES, strlen(PARTITION_CHANGES),
									  NULL))
		return stored;
	level = pin_definition_settings();
	if (others)
		applied = sql_row(APPLY_CHANGES("jsonb_populate_recordset(NULL::cdc.table_version, $3)"),
						  table, number, arg_pointer(JSONBOID, others));
	else
		applied = sql_row(APPLY_CHANGES("cdc.table_version"), table, number);
	AtEOXact_GUC(false, level);
	return applied && !row_is_null(applied, "definition") ? row_jsonb(applied, "definition") :
															stored;
}

TableVersion *
table_version_among(Jsonb *versions, const Row *row)
{
	TableVersion *version;
	bool isnull;

	if (row == NULL)
		return NULL;
	version = palloc(sizeof(TableVersion));
	version->version = row_int32(row, "version");
	version->changed_at = row_int64(row, "changed_at");
	version->changed_by = pstrdup(NameStr(*DatumGetName(row_datum(row, "changed_by", &isnull))));
	version->change = row_text(row, "change");
	version->definition = definition_from_json(whole_definition(row, versions));
	version->columns_from = row_int32(row, "columns_from");
	return version;
}

/* SnapshotSelf takes no predicate locks. */
int32
table_version_newest(const FollowedTable *table)
{
	Relation versions = own_table_open("table_version", AccessShareLock, false);
	Relation index = index_open(own_relation("table_version_pkey"), AccessShareLock);
	Row row = {.desc = RelationGetDescr(versions)};
	int32 number;
	ScanKeyData key;
	SysScanDesc scan;

	ScanKeyInit(&key, Anum_table_version_table_id, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(table->id));
	scan = systable_beginscan_ordered(versions, index, SnapshotSelf, 1, &key);
	row.tuple = systable_getnext_ordered(scan, BackwardScanDirection);
	number = row.tuple ? row_int32(&row, "version") : 0;
	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(versions, NoLock);
	return number;
}

TableVersion *
table_version_get(const FollowedTable *table, int32 version)
{
	if (version == 0)
		version = table_version_newest(table);
	return table_version_among(NULL, row_find("table_version", "table_version_pkey",
											  arg_int32(table->id), arg_int32(version)));
}

List *
table_versions_of_columns(const FollowedTable *table)
{
	List *rows =
		sql_query("SELECT version FROM (SELECT version, change, max(version) OVER () AS newest,"
				  "  columns_from <> lag(columns_from) OVER (ORDER BY version) AS has_other_names"
				  " FROM cdc.table_version WHERE table_id = $1) versions"
				  " WHERE version IN (1, newest) OR has_other_names OR change LIKE '%column%'"
				  " ORDER BY version",
				  arg_int32(table->id));
	List *numbers = NIL;
	ListCell *cell;

	foreach (cell, rows)
		numbers = lappend_int(numbers, row_int32(lfirst(cell), "version"));
	return numbers;
}

bool
table_versions_are_complete(const FollowedTable *table)
{
	return row_bool(
		sql_row("SELECT min(version) = 1 AND array_agg(greatest(previous, 1)) <@ array_agg(version)"
				" AS complete FROM cdc.table_version WHERE table_id = $1",
				arg_int32(table->id)),
		"complete");
}

TableVersion *
table_version_add(const FollowedTable *table, const TableVersion *base, const char *change,
				  TableDefinition *definition)
{
	int32 number = base ? base->version + 1 : 1;
	bool keeps_columns = base && column_names_equal(base->definition, definition);
	const Row *row =
		sql_row("INSERT INTO cdc.table_version"
				" VALUES ($1, $2, $3, $4, clock_timestamp(), $5, $6, $7, $8, $9) RETURNING *",
				arg_int32(table->id), arg_int32(number), arg_text(definition->schema),
				arg_text(definition->name), arg_text(GetUserNameFromId(GetOuterUserId(), false)),
				arg_text(change), arg_pointer(JSONBOID, definition->json), arg_int32(number - 1),
				arg_int32(keeps_columns ? base->columns_from : number));

	share_version(table->id, number);
	return table_version_among(NULL, row);
}

int32
table_version_add_partitions(const FollowedTable *table, const List *attached, const List *removed)
{
	int32 newest = table_version_newest(table);
	const Row *base =
		row_find("table_version", "table_version_pkey", arg_int32(table->id), arg_int32(newest));
	Datum changes = DirectFunctionCall1(jsonb_in, CStringGetDatum("[]"));
	const ListCell *cell;
	int level;

	Assert(base && (attached || removed));
	foreach (cell, attached)
		changes = DirectFunctionCall2(jsonb_concat, changes,
									  JsonbPGetDatum(describe_partition(lfirst_oid(cell))));
	level = pin_definition_settings();
	sql_execute("INSERT INTO cdc.table_version SELECT $1, $2 + 1, $3, $4, clock_timestamp(), $5,"
				" string_agg(coalesce('attach partition ' || quote_ident(p ->> 'schema') || '.' ||"
				"  quote_ident(p ->> 'name'), 'detach partition ' || (p #>> '{}')), '; '),"
				" jsonb_build_object('" PARTITION_CHANGES "', jsonb_agg(p)), $2, $6"
				" FROM jsonb_array_elements($7 || coalesce(to_jsonb($8), '[]')) p",
				arg_int32(table->id), arg_int32(newest),
				arg_text(get_namespace_name(get_rel_namespace(table->source))),
				arg_text(get_rel_name(table->source)),
				arg_text(GetUserNameFromId(GetOuterUserId(), false)),
				arg_int32(row_int32(base, "columns_from")),
				arg_pointer(JSONBOID, DatumGetPointer(changes)), arg_text_list(removed));
	AtEOXact_GUC(false, level);
	share_version(table->id, newest + 1);
	return newest + 1;
}

const char *
definition_catalog_fault(void)
{
	return row_text(
		sql_row("SELECT CASE"
				" WHEN EXISTS (SELECT table_id FROM cdc.table_version"
				"  EXCEPT SELECT id FROM cdc.followed_table)"
				" THEN 'there are versions of a table that is not followed'"
				" WHEN EXISTS (SELECT FROM cdc.changelog c"
				"  WHERE source IS NOT NULL AND NOT removed AND table_version IS DISTINCT FROM ("
				"   SELECT max(version) FROM cdc.followed_table f"
				"   JOIN cdc.table_version ON table_id = id WHERE f.source = c.source)"
				"  AND topic_id NOT IN (SELECT topic_id FROM cdc.changelog_draft))"
				" THEN 'a changelog does not name the newest version of its table'"
				" WHEN (SELECT count(*) < 4 FROM pg_index WHERE indisvalid"
				"  AND indrelid IN ('cdc.followed_table'::regclass, 'cdc.table_version'::regclass))"
				" THEN 'an index of the catalog is missing or invalid' END AS fault"),
		"fault");
}

const char *
definition_catalog_indexes(void)
{
	return row_text(
		sql_row("SELECT string_agg(pg_get_indexdef(indexrelid) || E';\\n', ''"
				"  ORDER BY indexrelid::regclass::text) AS ddl FROM pg_index WHERE NOT indisprimary"
				" AND indrelid IN ('cdc.followed_table'::regclass, 'cdc.table_version'::regclass)"),
		"ddl");
}

/* Asked when it is to be shown, so that CREATE TABLE pays nothing and it is never stale. */
char *
changelog_taken_name(const Changelog *changelog)
{
	FollowedTable *table;
	Row *row;

	if (changelog->kind != CHANGELOG_TABLE)
		return NULL;
	table = followed_table_of_changelog(changelog);
	if (table == NULL)
		return NULL;

	row = sql_row("SELECT format('%I.%I', nspname, relname) AS name FROM cdc.table_version v"
				  " JOIN pg_namespace n ON nspname = schema_name"
				  " JOIN pg_class c ON relnamespace = n.oid AND relname = relation_name"
				  " WHERE table_id = $1 AND relkind IN ('r', 'p') AND c.oid IS DISTINCT FROM $2"
				  "  AND NOT EXISTS (SELECT FROM cdc.table_version next WHERE next.table_id = $1"
				  "   AND next.version > v.version AND next.changed_at < $3)"
				  " ORDER BY version DESC LIMIT 1",
				  arg_int32(table->id), arg_oid(table->source),
				  arg_timestamptz(record_time_to_timestamptz(changelog->epoch)));
	return row ? row_text(row, "name") : NULL;
}

static char *
name_warning(const Changelog *changelog, const char *name)
{
	if (OidIsValid(changelog->source))
		return psprintf("another table has taken the name %s, and this changelog still follows %s;"
						" cdc.changelog_move() takes it over to the new table",
						name, changelog->source_name);
	return psprintf("its table was dropped, and another table has taken the name %s;"
					" cdc.changelog_move() takes the changelog over to the new table",
					name);
}

char *
changelog_warnings(const Changelog *changelog, const char *taken_name)
{
	char *warnings[] = {taken_name ? name_warning(changelog, taken_name) : NULL,
						changelog->schema_mismatch, changelog->divergence};
	char *joined = NULL;

	for (Size i = 0; i < lengthof(warnings); i++)
		if (warnings[i])
			joined = joined ? psprintf("%s; also, %s", joined, warnings[i]) : warnings[i];
	return joined;
}
