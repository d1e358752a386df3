/*
 * source_table.h
 *		What this database knows of the table that feeds a topic.
 *
 * That is only names and types, which pg_attribute shows to everyone.
 */
#ifndef CDC_SOURCE_TABLE_H
#define CDC_SOURCE_TABLE_H

#include "catalog/changelog.h"

/* One column, through its renames. */
typedef struct SourceColumn
{
	char *name;			/* now, or when it was dropped */
	List *former_names; /* those that no other column has now */
	Oid type;			/* of what the records hold; InvalidOid if it was dropped */
	int32 typmod;
	char *declared_as; /* private */
	bool was_retyped;  /* by DDL or a mask */
	bool is_sent;	   /* by the changelog as it is now */
} SourceColumn;

typedef struct SourceTable
{
	int32 version; /* the newest */
	List *columns; /* of SourceColumn, as of that */
	List *history; /* private; newest first */
} SourceTable;

/* Set the context and the topic; it is filled on demand. */
typedef struct SourceCache
{
	MemoryContext context; /* its own */
	int32 topic_id;		   /* of the changelog, or 0 */
	int32 asked_version;   /* 0 to have it read again */
	SourceTable *table;
} SourceCache;

/* The table, as of that version or later. NULL without a changelog, or once it is dropped. */
extern const SourceTable *source_table(SourceCache *cache, int32 version);

/* The column that a field of a record of that version stands for, or NULL. */
extern const SourceColumn *source_column(const SourceTable *table, int32 version,
										 const char *field);

/* The names of the fields of a record of that version, if the changelog chose as it does now. */
extern List *source_field_names(const SourceTable *table, int32 version);

/* What a column was called in that version, or NULL if it was not there. */
extern char *source_name_as_of(const SourceTable *table, int32 version, const SourceColumn *column);

/* A column's ColumnDefinitions from that version on, oldest first. */
extern List *source_definitions_since(const SourceTable *table, int32 version,
									  const SourceColumn *column);

/* Whether any column had the name, up to that version. */
extern bool source_had_name(const SourceTable *table, int32 version, const char *name);

/* Whether a field is named for the column, as it is or in its Avro form. */
extern bool field_is_named_for(const char *field, const char *column);

#endif
