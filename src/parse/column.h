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

/*
 * The text for the column's type, or NULL for a null. It lasts until the next call.
 * "json_null" says that a null is JSON's, if the column can hold that.
 */
extern char *column_text(ColumnReader *reader, const Value *value, bool json_null);

/* Call it for a null too, which a domain may refuse. */
extern Datum column_input(ColumnReader *reader, char *text);

/* Whether it is one of the forms in which Debezium says that a TOAST value did not change. */
extern bool value_is_placeholder(const Value *value, const char *placeholder);

/* decode_meaning.c */

/* Appends the text of what the schema says that a value stands for. False if it says nothing. */
extern bool append_meaning(StringInfo out, const Value *value, const Schema *schema);

#endif
