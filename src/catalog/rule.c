/*
 * rule.c
 *		The table of rules.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/pattern.h"
#include "catalog/rows.h"
#include "catalog/rule.h"
#include "catalog/secret.h"

static Rule *
rule_from_row(const Row *row)
{
	Rule *rule = palloc(sizeof(Rule));

	*rule = (Rule){.id = row_int32(row, "id"),
				   .name = row_text(row, "name"),
				   .stream_id = row_int32(row, "stream_id"),
				   .owner = row_oid(row, "owner"),
				   .include = row_text(row, "include"),
				   .exclude = row_text(row, "exclude"),
				   .definition = {.kind = CHANGELOG_TABLE,
								  .use_existing_topic = row_bool(row, "use_existing_topic"),
								  .format = row_text(row, "format"),
								  .columns = row_text_list(row, "columns"),
								  .exclude_columns = row_text_list(row, "exclude_columns"),
								  .key_columns = row_text_list(row, "key_columns"),
								  .filter = row_text(row, "filter"),
								  .mask = row_jsonb(row, "mask"),
								  .options = row_jsonb(row, "options"),
								  .mask_salt = row_text(row, "mask_salt")}};
	return rule;
}

List *
rules_all(void)
{
	List *rules = rows_lookup(NULL, "rule", "rule_pkey", true, NULL, 0);
	ListCell *cell;

	foreach (cell, rules)
		lfirst(cell) = rule_from_row(lfirst(cell));
	return rules;
}

List *
rules_lock_and_read(void)
{
	Oid table = own_relation("rule");
	List *rules;

	if (!OidIsValid(table))
		return NIL;
	LockDatabaseObject(table, InvalidOid, 0, RowShareLock);
	rules = rules_all();

	/* No row is written, and anybody's DDL comes here. */
	UnlockRelationOid(table, AccessShareLock);
	return rules;
}

void
rules_lock_for_change(void)
{
	LockDatabaseObject(own_relation("rule"), InvalidOid, 0, ExclusiveLock);
}

Rule *
rule_by_name(const char *name)
{
	const Row *row = row_find("rule", "rule_name_key", arg_text(name));

	return row ? rule_from_row(row) : NULL;
}

void
rule_store(Rule *rule)
{
	const Changelog *definition = &rule->definition;

	rule->id = row_int32(
		sql_row(
			"INSERT INTO cdc.rule VALUES (DEFAULT, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)"
			" ON CONFLICT (name) DO UPDATE SET (owner, include, exclude, use_existing_topic, columns,"
			"  exclude_columns, key_columns, filter, mask, options, mask_salt)"
			" = ($3, $4, $5, $6, $8, $9, $10, $11, $12, $13, $14) RETURNING id",
			arg_text(rule->name), arg_int32(rule->stream_id), arg_oid(rule->owner),
			arg_text(rule->include), arg_text(rule->exclude),
			arg_bool(definition->use_existing_topic), arg_text(definition->format),
			arg_text_list(definition->columns), arg_text_list(definition->exclude_columns),
			arg_text_list(definition->key_columns), arg_text(definition->filter),
			arg_pointer(JSONBOID, definition->mask), arg_pointer(JSONBOID, definition->options),
			arg_text(definition->mask_salt)),
		"id");
	sql_execute("DELETE FROM cdc.rule_failure WHERE rule_id = $1", arg_int32(rule->id));
}

void
rule_delete(const Rule *rule)
{
	sql_execute("DELETE FROM cdc.rule WHERE id = $1", arg_int32(rule->id));
	salts_sweep();
}

/* pg_repack and TimescaleDB keep the rows of others' tables in theirs, whatever those hide. */
static bool
is_tools_schema(const char *name)
{
	return strcmp(name, "cdc") == 0 || strcmp(name, "repack") == 0 ||
		   strcmp(name, "_timescaledb_internal") == 0;
}

bool
rule_matches(const Rule *rule, Oid relation)
{
	char kind = get_rel_relkind(relation);
	const char *schema;
	const char *name;

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		relation < FirstNormalObjectId || get_rel_relispartition(relation) ||
		get_rel_persistence(relation) == RELPERSISTENCE_TEMP)
		return false;
	schema = get_namespace_name(get_rel_namespace(relation));
	name = psprintf("%s.%s", schema, get_rel_name(relation));
	return !is_tools_schema(schema) && pattern_list_matches(pattern_split(rule->include), name) &&
		   !pattern_list_matches(pattern_split(rule->exclude), name) &&
		   !OidIsValid(getExtensionOfObject(RelationRelationId, relation));
}

List *
rule_matching_tables(const Rule *rule)
{
	List *tables = NIL;
	ListCell *cell;

	foreach (cell,
			 sql_query("SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition"
					   " ORDER BY relnamespace, relname"))
	{
		CHECK_FOR_INTERRUPTS();
		if (rule_matches(rule, row_oid(lfirst(cell), "oid")))
			tables = lappend_oid(tables, row_oid(lfirst(cell), "oid"));
	}
	return tables;
}

char *
rule_failure(const Rule *rule, Oid table)
{
	const Row *row =
		row_find("rule_failure", "rule_failure_pkey", arg_int32(rule->id), arg_oid(table));

	return row ? row_text(row, "reason") : NULL;
}

void
rule_set_failure(const Rule *rule, Oid table, const char *reason)
{
	sql_execute("INSERT INTO cdc.rule_failure VALUES ($1, $2, $3)"
				" ON CONFLICT (rule_id, source) DO UPDATE SET reason = $3",
				arg_int32(rule->id), arg_oid(table), arg_text(reason));
}
