/*
 * column.h
 *		Decoded values to the values of a column.
 *
 * Each goes through the text that the column's type reads, so that no bytes
 * from a topic become a datum unchecked.
 */
#ifndef CDC_PARSE_COLUMN_H
#define CDC_PARSE_COLUMN_H

#include "format/options.h"
#include "parse/schema.h"

typedef struct ColumnReader ColumnReader;

/*
 * Without a schema, values are taken to be what a changelog with these options
 * writes for the type. May change a setting, at the caller's nesting level.
 */
extern ColumnReader *column_reader_create(Oid type, int32 typmod, const Schema *schema,
										  const ChangelogOptions *dialect);

/* Whose rules give the unit of a time that comes as a count, with no schema. */
typedef enum TimeWriter
{
	WRITER_POSTGRESQL, /* the precision of the source's column, which the target's stands for */
	WRITER_MYSQL,	   /* a time of day is in microseconds */
	WRITER_UNKNOWN
} TimeWriter;

#define PER_DAY (-1)

typedef struct CountRule
{
	TimeWriter writer;
	int per_second;	 /* as the user has said, or PER_DAY; else 0 */
	bool is_trusted; /* the source is in this database */
	Oid source_type; /* if that is known */
	int32 source_typmod;
} CountRule;

extern void column_reader_set_counts(ColumnReader *reader, CountRule rule);

/* For text from where a point may part the thousands. */
extern void column_reader_doubt_points(ColumnReader *reader);

/*
 * The text for the column's type, or NULL for a null. It lasts until the next call.
 * "json_null" says that a null is JSON's, if the column can hold that.
 */
extern char *column_text(ColumnReader *reader, const Value *value, bool json_null);

/* Call it for a null too, which a domain may refuse. */
extern Datum column_input(ColumnReader *reader, char *text);

/* Whether it is one of the forms in which Debezium says that a TOAST value did not change. */
extern bool value_is_placeholder(const Value *value, const char *placeholder);

/* meaning.c */

/* Appends the text of what the schema says that a value stands for. False if it says nothing. */
extern bool append_meaning(StringInfo out, const Value *value, const Schema *schema);

#endif
