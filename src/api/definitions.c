/*
 * definitions.c
 *		The catalog_*() functions.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "api/args.h"
#include "api/definitions.h"
#include "api/result.h"
#include "api/shared_catalog.h"
#include "base/compat.h"
#include "catalog/changelog.h"
#include "catalog/names.h"
#include "ddl/follow.h"
#include "definition/definition.h"
#include "definition/history.h"
#include "definition/partition_tree.h"
#include "ipc/shared.h"

PG_FUNCTION_INFO_V1(cdc_catalog_list);
PG_FUNCTION_INFO_V1(cdc_catalog_history);
PG_FUNCTION_INFO_V1(cdc_catalog_dump);
PG_FUNCTION_INFO_V1(cdc_catalog_snapshot);
PG_FUNCTION_INFO_V1(cdc_catalog_unregister);
PG_FUNCTION_INFO_V1(cdc_catalog_verify);
PG_FUNCTION_INFO_V1(cdc_catalog_ddl);

static bool
relation_exists(Oid relation)
{
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relation));
}

static bool
is_owner(const FollowedTable *table)
{
	if (relation_exists(table->source))
		return cdc_is_owner_of_relation(table->source, GetUserId());
	return has_privs_of_role(GetUserId(), table->owner);
}

/* To those who may use the whole table. Of a dropped one, only the owner is known. */
static bool
is_visible(const FollowedTable *table)
{
	bool missing = false;

	return is_owner(table) || has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_DATA) ||
		   pg_class_aclcheck_ext(table->source, GetUserId(),
								 ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE,
								 &missing) == ACLCHECK_OK;
}

static List *
only_visible(List *tables)
{
	ListCell *cell;

	foreach (cell, tables)
		if (!is_visible(lfirst(cell)))
			tables = foreach_delete_current(tables, cell);
	return tables;
}

static bool
same_tables(const List *a, const List *b)
{
	const ListCell *left;
	const ListCell *right;

	forboth (left, a, right, b)
		if (((FollowedTable *) lfirst(left))->id != ((FollowedTable *) lfirst(right))->id)
			return false;
	return list_length(a) == list_length(b);
}

/* Looks along the search path, and then for a single other schema, which may be gone. */
static List *
tables_of_bare_name(const char *name)
{
	List *path = fetch_search_path(false);
	List *schemas = schemas_with_followed_name(name);
	List *found = NIL;
	ListCell *cell;

	foreach (cell, path)
	{
		const char *schema = get_namespace_name(lfirst_oid(cell));
		List *tables = only_visible(followed_tables_named(schema, name));

		if (tables)
			return tables;
	}
	foreach (cell, schemas)
	{
		List *tables = only_visible(followed_tables_named(lfirst(cell), name));

		if (found && tables && !same_tables(tables, found))
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
					errmsg("tables of several schemas have been called \"%s\"", name),
					errhint("Qualify the name with its schema."));
		if (tables)
			found = tables;
	}
	return found;
}

/* The visible tables that have had this name, oldest first, or the one with this id. */
static List *
tables_arg(FunctionCallInfo fcinfo, int n)
{
	const char *text = text_arg(fcinfo, n);
	List *tables;

	if (strspn(text, "0123456789") == strlen(text))
	{
		FollowedTable *table = followed_table_by_id(pg_strtoint32(text));

		tables = table ? only_visible(list_make1(table)) : NIL;
	}
	else
	{
		RangeVar *name = makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(text)));

		tables = name->schemaname ?
					 only_visible(followed_tables_named(name->schemaname, name->relname)) :
					 tables_of_bare_name(name->relname);
	}
	if (tables == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("no definition of table \"%s\" is recorded", abbreviated(text)),
				errhint("cdc.catalog_list() shows those that you may see, and "
						"cdc.catalog_snapshot() records one."));
	return tables;
}

/* Of those, the table that has the name now, or else the one that was followed last. */
static FollowedTable *
table_arg(FunctionCallInfo fcinfo, int n)
{
	List *tables = tables_arg(fcinfo, n);
	List *name = textToQualifiedNameList(cstring_to_text(text_arg(fcinfo, n)));
	ListCell *cell;

	foreach (cell, tables)
	{
		FollowedTable *table = lfirst(cell);
		const char *present = get_rel_name(table->source);

		if (present && strcmp(present, strVal(llast(name))) == 0)
			return table;
	}
	return llast(tables);
}

void
add_catalog_entry(FunctionCallInfo fcinfo, int32 table_id, bool is_dropped,
				  const TableVersion *newest)
{
	if (newest)
		result_add(fcinfo, arg_text(newest->definition->qualified_name), arg_int32(newest->version),
				   arg_timestamptz(newest->changed_at), arg_text(newest->change),
				   arg_bool(is_dropped), arg_int32(table_id));
}

Datum
cdc_catalog_list(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	if (names_instance(fcinfo, 0))
		return shared_catalog_list(fcinfo);
	result_begin(fcinfo);
	foreach (cell, only_visible(followed_tables_all()))
	{
		const FollowedTable *table = lfirst(cell);

		add_catalog_entry(fcinfo, table->id, !OidIsValid(table->source),
						  table_version_get(table, 0));
	}
	return (Datum) 0;
}

void
add_history_entry(FunctionCallInfo fcinfo, int32 table_id, const TableVersion *version)
{
	if (version)
		result_add(fcinfo, arg_int32(version->version), arg_timestamptz(version->changed_at),
				   arg_text(version->change), arg_pointer(JSONBOID, version->definition->json),
				   arg_text(version->changed_by), arg_text(version->definition->qualified_name),
				   arg_int32(table_id));
}

/* A table that has had thousands of partitions has as many versions, and each lists them all. */
static void
add_history(FunctionCallInfo fcinfo, const FollowedTable *table)
{
	const TableVersion *newest = table_version_get(table, 0);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc version", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int32 number = 1; newest && number <= newest->version; number++)
	{
		add_history_entry(fcinfo, table->id, table_version_get(table, number));
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

Datum
cdc_catalog_history(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	if (names_instance(fcinfo, 1))
		return shared_catalog_history(fcinfo);
	result_begin(fcinfo);
	foreach (cell, tables_arg(fcinfo, 0))
		add_history(fcinfo, lfirst(cell));
	return (Datum) 0;
}

static void
dump_separately(const TableDefinition *definition, StringInfo out)
{
	if (out->len > 0)
		appendStringInfoChar(out, '\n');
	definition_dump(definition, out);
}

static bool
has_followed_ancestor(Oid source)
{
	ListCell *cell;

	for_each_from (cell, table_and_ancestors(source), 1)
	{
		const FollowedTable *ancestor = followed_table_by_source(lfirst_oid(cell));

		if (ancestor && is_visible(ancestor))
			return true;
	}
	return false;
}

/* Leaves out dropped tables, and partitions that come with their parent. */
static void
dump_all(StringInfo out)
{
	ListCell *cell;

	foreach (cell, only_visible(followed_tables_all()))
	{
		const FollowedTable *table = lfirst(cell);
		const TableVersion *newest = table_version_get(table, 0);

		if (newest && OidIsValid(table->source) && !has_followed_ancestor(table->source))
			dump_separately(newest->definition, out);
	}
}

int32
version_arg(FunctionCallInfo fcinfo)
{
	int32 number = PG_ARGISNULL(1) ? 0 : int_arg(fcinfo, 1, 1, PG_INT32_MAX);

	if (number != 0 && PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("version %d is given without a table", number),
				errhint("Each table has its own versions. Give table_name too."));
	return number;
}

void
dump_version(FunctionCallInfo fcinfo, const TableVersion *version, StringInfo out)
{
	if (version == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s\" has no version %d", text_arg(fcinfo, 0), version_arg(fcinfo)),
				errhint("cdc.catalog_history() shows its versions."));
	dump_separately(version->definition, out);
}

Datum
cdc_catalog_dump(PG_FUNCTION_ARGS)
{
	int32 number = version_arg(fcinfo);
	StringInfoData out;

	if (names_instance(fcinfo, 2))
		return shared_catalog_dump(fcinfo);
	initStringInfo(&out);
	if (PG_ARGISNULL(0))
		dump_all(&out);
	else
		dump_version(fcinfo, table_version_get(table_arg(fcinfo, 0), number), &out);
	PG_RETURN_TEXT_P(cstring_to_text_with_len(out.data, out.len));
}

static void
check_can_follow(Oid source)
{
	const char *name = get_rel_name(source);
	char kind = get_rel_relkind(source);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", source));
	if (!cdc_is_owner_of_relation(source, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, name);
	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		get_rel_persistence(source) == RELPERSISTENCE_TEMP || IsCatalogRelationOid(source) ||
		own_relation(name) == source)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot follow the definition of \"%s\"", name),
				errhint("Name an ordinary or partitioned table that is not temporary, and belongs "
						"neither to the system nor to cdc."));
}

/* DDL that began before a table was followed would add no version. Writers may go on. */
static void
lock_against_ddl(Oid source)
{
	LockRelationOid(source, ShareUpdateExclusiveLock);
	if (get_rel_relkind(source) == RELKIND_PARTITIONED_TABLE)
		(void) find_all_inheritors(source, ShareUpdateExclusiveLock, NULL);
}

Datum
cdc_catalog_snapshot(PG_FUNCTION_ARGS)
{
	Oid source = DatumGetObjectId(required_arg(fcinfo, 0));

	require_writable(fcinfo);
	check_can_follow(source);
	lock_against_ddl(source);
	check_can_follow(source);
	if (!shared_is_loaded())
		ereport(WARNING, errmsg("other sessions' DDL is not recorded until cdc is preloaded"),
				errhint("cdc.doctor() gives the fix."));
	PG_RETURN_INT32(follow_table(source));
}

static bool
has_changelog(const FollowedTable *table)
{
	List *changelogs =
		OidIsValid(table->source) ? changelogs_of_table(table->source) : changelogs_all();
	ListCell *cell;

	foreach (cell, changelogs)
	{
		const Changelog *changelog = lfirst(cell);
		const FollowedTable *followed;

		if (changelog->removed || changelog->kind != CHANGELOG_TABLE ||
			changelog->source != table->source)
			continue;
		followed = followed_table_of_changelog(changelog);
		if (followed && followed->id == table->id)
			return true;
	}
	return false;
}

Datum
cdc_catalog_unregister(PG_FUNCTION_ARGS)
{
	const FollowedTable *table;

	if (names_instance(fcinfo, 1))
		return shared_catalog_unregister(fcinfo);
	table = table_arg(fcinfo, 0);
	require_writable(fcinfo);
	if (!is_owner(table))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, text_arg(fcinfo, 0));

	/* Waits for a changelog that is being added, and for DDL. */
	if (OidIsValid(table->source))
	{
		lock_against_ddl(table->source);
		(void) followed_table_lock(table->source);
	}
	if (has_changelog(table))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("table \"%s\" has a changelog", text_arg(fcinfo, 0)),
				errhint("Call cdc.changelog_remove() first."));
	followed_table_delete(table);
	PG_RETURN_VOID();
}

/* The lock makes the table and its newest version stand still for the comparison. */
static const char *
find_fault(const FollowedTable *table, const TableVersion **newest)
{
	Relation relation = try_table_open(table->source, AccessShareLock);
	const TableDefinition *present = relation ? definition_of_table(table->source) : NULL;

	*newest = table_version_get(table, 0);
	if (relation)
		table_close(relation, AccessShareLock);

	if (*newest == NULL)
		return "it has no version; cdc.catalog_snapshot() records one";
	if (present == NULL && table_is_followed(table->source))
		return "the table was dropped unseen; cdc.catalog_unregister() forgets it";
	if (present && !definitions_equal((*newest)->definition, present))
		return psprintf("the table was altered unseen (%s); cdc.catalog_snapshot() records that",
						definition_diff((*newest)->definition, present).summary);
	return table_versions_are_complete(table) ? NULL : "some of its versions are missing";
}

static void
add_check(FunctionCallInfo fcinfo, const char *item, const char *fault, const char *otherwise)
{
	result_add(fcinfo, arg_text(item), arg_bool(fault == NULL),
			   arg_text(fault ? fault : otherwise));
}

Datum
cdc_catalog_verify(PG_FUNCTION_ARGS)
{
	List *tables = only_visible(followed_tables_all());
	ListCell *cell;

	result_begin(fcinfo);
	add_check(fcinfo, "catalog", definition_catalog_fault(), "its tables agree with each other");
	foreach (cell, tables)
	{
		const FollowedTable *table = lfirst(cell);
		const TableVersion *newest;
		const char *fault = find_fault(table, &newest);

		add_check(
			fcinfo, newest ? newest->definition->qualified_name : psprintf("%d", table->id), fault,
			psprintf(OidIsValid(table->source) ? "matches version %d" : "dropped in version %d",
					 newest ? newest->version : 0));
	}
	return (Datum) 0;
}

Datum
cdc_catalog_ddl(PG_FUNCTION_ARGS)
{
	StringInfoData out;

	initStringInfo(&out);
	dump_separately(definition_of_table(own_relation("followed_table")), &out);
	dump_separately(definition_of_table(own_relation("table_version")), &out);
	appendStringInfo(&out, "\n%s", definition_catalog_indexes());
	PG_RETURN_TEXT_P(cstring_to_text_with_len(out.data, out.len));
}
