/*
 * source_table.c
 *		Following a source table's columns through the versions of its definition.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "encode/source_table.h"
#include "definition/history.h"
#include "encode/output.h"
#include "encode/schema.h"

typedef struct SourceVersion
{
	int32 version;
	List *definitions; /* of ColumnDefinition */
	List *columns;	   /* of SourceColumn, in step */
} SourceVersion;

static bool
has_string(const List *strings, const char *wanted)
{
	ListCell *cell;

	foreach (cell, strings)
	{
		if (strcmp(lfirst(cell), wanted) == 0)
			return true;
	}
	return false;
}

bool
field_is_named_for(const char *field, const char *column)
{
	if (strcmp(field, column) == 0)
		return true;
	return strchr(field, '_') && strcmp(field, avro_field_name(utf8_copy(column))) == 0;
}

static SourceColumn *
column_named(const SourceVersion *version, const char *name, bool as_field)
{
	ListCell *definition;
	ListCell *column;

	forboth (definition, version->definitions, column, version->columns)
	{
		const char *own = ((ColumnDefinition *) lfirst(definition))->name;

		if (as_field ? field_is_named_for(name, own) : strcmp(name, own) == 0)
			return lfirst(column);
	}
	return NULL;
}

static bool
is_chosen(const Changelog *changelog, const char *name)
{
	return (changelog->columns == NIL || has_string(changelog->columns, name)) &&
		   !has_string(changelog->exclude_columns, name);
}

/* A rename is a command of its own, and leaves each column in its place. */
static SourceVersion *
follow_version(const SourceVersion *previous, const TableVersion *recorded,
			   const Changelog *changelog)
{
	SourceVersion *next = palloc0(sizeof(SourceVersion));
	bool renames = previous && strstr(recorded->change, "rename column") == recorded->change &&
				   list_length(previous->columns) == list_length(recorded->definition->columns);
	ListCell *cell;

	next->version = recorded->version;
	next->definitions = recorded->definition->columns;
	foreach (cell, next->definitions)
	{
		const ColumnDefinition *definition = lfirst(cell);
		char *name = definition->name;
		SourceColumn *column = previous ? column_named(previous, name, false) : NULL;

		if (column == NULL && renames)
		{
			column = list_nth(previous->columns, foreach_current_index(cell));
			column->former_names = lcons(column->name, column->former_names);
		}
		else if (column == NULL)
			column = palloc0(sizeof(SourceColumn));
		column->name = name;
		column->was_retyped |=
			column->declared_as && strcmp(column->declared_as, definition->type) != 0;
		column->declared_as = definition->type;
		column->is_sent = is_chosen(changelog, name);
		next->columns = lappend(next->columns, column);
	}
	return next;
}

static void
describe_column(SourceColumn *column, const SourceVersion *newest, const Changelog *changelog)
{
	AttrNumber number = get_attnum(changelog->source, column->name);
	Oid collation;
	ListCell *cell;

	foreach (cell, column->former_names)
	{
		if (column_named(newest, lfirst(cell), false))
			column->former_names = foreach_delete_current(column->former_names, cell);
	}
	if (number <= 0)
		return;
	get_atttypetypmodcoll(changelog->source, number, &column->type, &column->typmod, &collation);
	if (changelog->mask && getKeyJsonValueFromContainer(&changelog->mask->root, column->name,
														(int) strlen(column->name), NULL))
	{
		column->type = TEXTOID;
		column->typmod = -1;
		column->was_retyped = true;
	}
	column->is_sent &= get_attgenerated(changelog->source, number) != 'v';
}

static const SourceVersion *
columns_as_of(const SourceTable *table, int32 version)
{
	ListCell *cell;

	foreach (cell, table && version <= table->version ? table->history : NIL)
	{
		if (((const SourceVersion *) lfirst(cell))->version <= version)
			return lfirst(cell);
	}
	return NULL;
}

/* Its transaction did not see another that was changing the columns, under an earlier number. */
static SourceVersion *
version_beside(const SourceTable *table, const TableVersion *recorded)
{
	const SourceVersion *seen = columns_as_of(table, recorded->columns_from);
	SourceVersion *version = palloc0(sizeof(SourceVersion));

	if (seen)
		*version = *seen;
	version->version = recorded->version;
	return version;
}

static SourceTable *
load_table(const Changelog *changelog)
{
	FollowedTable *followed =
		changelog && OidIsValid(changelog->source) ? followed_table_of_changelog(changelog) : NULL;
	List *recorded = followed ? table_versions_of_columns(followed) : NIL;
	SourceVersion *newest = NULL;
	SourceTable *table = palloc0(sizeof(SourceTable));
	int32 columns_from = 0;
	ListCell *cell;

	foreach (cell, recorded)
	{
		const TableVersion *version = table_version_get(followed, lfirst_int(cell));
		bool is_behind = version->columns_from < columns_from;

		if (!is_behind)
			newest = follow_version(newest, version, changelog);
		table->history = lcons(is_behind ? version_beside(table, version) : newest, table->history);
		table->version = version->version;
		columns_from = Max(columns_from, version->columns_from);
	}
	if (newest == NULL)
		return NULL;
	table->columns = newest->columns;
	foreach (cell, table->columns)
		describe_column(lfirst(cell), newest, changelog);
	return table;
}

/*
 * The names come from the history and the types from the system's caches. Only
 * under a lock are both of one moment: a commit shows before it invalidates.
 */
static SourceTable *
load_under_lock(int32 topic_id)
{
	const Changelog *changelog = changelog_by_topic(topic_id);
	Oid source = changelog ? changelog->source : InvalidOid;
	SourceTable *table;

	if (!OidIsValid(source))
		return NULL;
	LockRelationOid(source, AccessShareLock);
	table = load_table(changelog_by_topic(topic_id));
	UnlockRelationOid(source, AccessShareLock);
	return table;
}

const SourceTable *
source_table(SourceCache *cache, int32 version)
{
	if (cache->topic_id != 0 && version > cache->asked_version)
	{
		MemoryContext caller = MemoryContextSwitchTo(cache->context);

		cache->asked_version = 0;
		cache->table = NULL;
		MemoryContextReset(cache->context);
		cache->table = load_under_lock(cache->topic_id);
		cache->asked_version = cache->table ? Max(version, cache->table->version) : version;
		MemoryContextSwitchTo(caller);
	}
	return cache->topic_id != 0 ? cache->table : NULL;
}

const SourceColumn *
source_column(const SourceTable *table, int32 version, const char *field)
{
	const SourceVersion *then = columns_as_of(table, version);
	const SourceColumn *column = then ? column_named(then, field, false) : NULL;

	return then && !column ? column_named(then, field, true) : column;
}

List *
source_field_names(const SourceTable *table, int32 version)
{
	const SourceVersion *then = columns_as_of(table, version);
	List *names = NIL;
	ListCell *definition;
	ListCell *column;

	if (then == NULL)
		return NIL;
	forboth (definition, then->definitions, column, then->columns)
	{
		if (((const SourceColumn *) lfirst(column))->is_sent)
			names = lappend(names, ((ColumnDefinition *) lfirst(definition))->name);
	}
	return names;
}

static ColumnDefinition *
definition_in(const SourceVersion *then, const SourceColumn *column)
{
	ListCell *cell;

	foreach (cell, then ? then->columns : NIL)
	{
		if (lfirst(cell) == column)
			return list_nth(then->definitions, foreach_current_index(cell));
	}
	return NULL;
}

char *
source_name_as_of(const SourceTable *table, int32 version, const SourceColumn *column)
{
	const ColumnDefinition *definition = definition_in(columns_as_of(table, version), column);

	return definition ? definition->name : NULL;
}

List *
source_definitions_since(const SourceTable *table, int32 version, const SourceColumn *column)
{
	List *definitions = NIL;
	ListCell *cell;

	foreach (cell, table->history)
	{
		const SourceVersion *then = lfirst(cell);
		ColumnDefinition *definition = definition_in(then, column);

		if (definition)
			definitions = lcons(definition, definitions);
		if (then->version <= version)
			break;
	}
	return definitions;
}

bool
source_had_name(const SourceTable *table, int32 version, const char *name)
{
	ListCell *cell;

	foreach (cell, table->history)
	{
		const SourceVersion *then = lfirst(cell);

		if (then->version <= version && column_named(then, name, false))
			return true;
	}
	return false;
}
