/*
 * history.h
 *		The tables that are followed, and the versions of their definitions.
 */
#ifndef CDC_DEFINITION_HISTORY_H
#define CDC_DEFINITION_HISTORY_H

#include "datatype/timestamp.h"

#include "catalog/changelog.h"
#include "definition/definition.h"

typedef struct FollowedTable
{
	int32 id;
	Oid source; /* InvalidOid once it is dropped */
	Oid owner;	/* only once it is dropped */
} FollowedTable;

typedef struct TableVersion
{
	int32 version; /* from 1 */
	TimestampTz changed_at;
	char *changed_by;
	char *change;
	TableDefinition *definition;
	int32 columns_from; /* the version that gave the columns these names: it, or one it builds on */
} TableVersion;

/*
 * These two are asked about everybody's DDL, so they run no query and keep no
 * lock. They say no where the extension is not installed.
 */
extern bool any_table_is_followed(void);
extern bool table_is_followed(Oid source);

extern List *followed_tables_all(void);
extern FollowedTable *followed_table_by_id(int32 id);
extern FollowedTable *followed_table_by_source(Oid source);

/* Those that have had the name, in order of id. */
extern List *followed_tables_named(const char *schema, const char *name);

/* The schemas in which a followed table has had the name. */
extern List *schemas_with_followed_name(const char *name);

/* The followed table that a changelog reads or read, or NULL. */
extern FollowedTable *followed_table_of_changelog(const Changelog *changelog);

/*
 * Locks the table's entry until commit, which whoever adds a version must do. The
 * caller has locked the table. NULL if it is not followed, or no longer.
 */
extern FollowedTable *followed_table_lock(Oid source);

extern FollowedTable *followed_table_insert(Oid source);
extern void followed_table_set_dropped(const FollowedTable *table, Oid owner);
extern void followed_table_delete(const FollowedTable *table);

/* With 0 the newest. NULL if there is none, as halfway through a restore. */
extern TableVersion *table_version_get(const FollowedTable *table, int32 version);

/* The number of the newest, or 0. */
extern int32 table_version_newest(const FollowedTable *table);

/* The numbers of the first, the newest, and those between that differ in a column. In order. */
extern List *table_versions_of_columns(const FollowedTable *table);

/* Whether each has the one that came before it. A number that was rolled back may be missing. */
extern bool table_versions_are_complete(const FollowedTable *table);

/* "base" is the newest version, or NULL. The caller has locked the table's entry. */
extern TableVersion *table_version_add(const FollowedTable *table, const TableVersion *base,
									   const char *change, TableDefinition *definition);

/*
 * The same for a version in which only these partitions come (OIDs) or go (qualified
 * names). It stores no more than that, and reads no definition. Returns its number.
 */
extern int32 table_version_add_partitions(const FollowedTable *table, const List *attached,
										  const List *removed);

/* What is wrong with the catalog's own tables, or NULL. Names no user's table. */
extern const char *definition_catalog_fault(void);

/* CREATE INDEX for each index of those tables but their primary keys. */
extern const char *definition_catalog_indexes(void);

/* A name that the changelog's table gave up during this epoch and another table now has, or NULL.
 */
extern char *changelog_taken_name(const Changelog *changelog);

/* Its stored warnings, and one for that name. NULL if there is none. */
extern char *changelog_warnings(const Changelog *changelog, const char *taken_name);

/* From a row of cdc.table_version. For that of another database, pass all its table's as JSON. */
extern TableVersion *table_version_among(Jsonb *versions, const Row *row);

#endif
