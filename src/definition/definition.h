/*
 * definition.h
 *		What a table looks like, as far as it matters to capture.
 *
 * A definition holds names and never OIDs or column numbers, so it is the same
 * after a dump and restore. docs/schema-changes.md describes its JSON form.
 */
#ifndef CDC_DEFINITION_H
#define CDC_DEFINITION_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* Types, collations and expressions are SQL text. What does not apply is NULL. */
typedef struct ColumnDefinition
{
	char *name;
	char *type;
	char *collation;
	bool not_null;
	char *expression; /* its default, or what it is generated from */
	char *generated;  /* "stored" or "virtual" */
	char *identity;	  /* "always" or "by default" */
	bool serial;
	char *type_details;	   /* of the enums, domains and composite types in it */
	JsonbContainer *types; /* the same, for column_type_named() */
} ColumnDefinition;

/* One of an enum, a domain and a composite type. The lists hold C strings. */
typedef struct TypeDefinition
{
	List *labels;
	char *base;
	List *attributes;
	List *attribute_types; /* in step */
} TypeDefinition;

typedef struct TableDefinition
{
	Jsonb *json; /* NULL in a partition */
	char *schema;
	char *name;
	char *qualified_name;
	bool unlogged;
	bool foreign;
	char *replica_identity; /* "default", "full", "index" or "nothing" */
	List *identity_columns; /* C strings, for "index" */
	char *partition_key;

	/* Only in the table itself. */
	List *columns;	   /* ColumnDefinition */
	List *primary_key; /* C strings */
	char *key_timing;  /* "immediate" or "deferred" if the key is deferrable */
	List *partitions;  /* TableDefinition: all levels, parents first */

	/* Only in a partition. */
	char *parent; /* qualified */
	char *bound;
} TableDefinition;

/* The caller has locked the table. */
extern TableDefinition *definition_of_table(Oid table);

/* The elements that a partition and those below it have in a definition's "partitions". */
extern Jsonb *describe_partition(Oid partition);

/* The settings that its texts depend on. Pass the result to AtEOXact_GUC(). */
extern int pin_definition_settings(void);

extern TableDefinition *definition_from_json(Jsonb *json);
extern bool definitions_equal(const TableDefinition *a, const TableDefinition *b);
extern bool column_names_equal(const TableDefinition *a, const TableDefinition *b);

/* NULL if there is none of that name. */
extern ColumnDefinition *definition_column(const TableDefinition *definition, const char *name);

/* A type within the column's, by its name in that definition. NULL if it is none of the three. */
extern TypeDefinition *column_type_named(const ColumnDefinition *column, const char *name);

/* The names that it knows, as C strings. */
extern List *column_type_names(const ColumnDefinition *column);

/* diff.c */

typedef struct DefinitionDiff
{
	char *summary;		  /* names what changed, and quotes no expression or bound */
	bool affects_keys;	  /* the key, a replica identity or the set of partitions grew or changed */
	bool only_lacks_keys; /* nothing changed, except that keys or identity indexes are gone */
} DefinitionDiff;

extern DefinitionDiff definition_diff(const TableDefinition *old, const TableDefinition *new);

/* types.c */

#define NEW_ATTRIBUTE (-1)

/* Whether a composite type has the same attributes in the same places, whatever their names. */
extern bool attributes_stay(const TypeDefinition *old, const TypeDefinition *new);

/* For each attribute of "new", its place in "old" or NEW_ATTRIBUTE. */
extern List *attribute_sources(const TypeDefinition *old, const TypeDefinition *new);

/* dump.c */

/* Appends the statements that create the table and its partitions. */
extern void definition_dump(const TableDefinition *definition, StringInfo out);

#endif
