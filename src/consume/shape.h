/*
 * shape.h
 *		Which column takes each field of a record, and the columns that are missing.
 */
#ifndef CDC_SHAPE_H
#define CDC_SHAPE_H

#include "consume/options.h"
#include "encode/source_table.h"
#include "consume/target.h"

/* What it takes to place the fields of one event. */
typedef struct Placing
{
	const Consumer *consumer;
	const ConsumeOptions *options;
	const Target *target;
	const SourceTable *source; /* or NULL */
	int32 version;			   /* of the source, in the record */
} Placing;

#define FIELD_IGNORED (-1)
#define FIELD_HAS_NO_COLUMN (-2)

/* The column of that name, or else the only one that has it in another letter case. From 0. */
extern int find_column(TupleDesc desc, const char *name);

/* Whether a list of C strings has the name, in any letter case. */
extern bool names_include(const List *names, const char *name);

/* A column, or one of the two above. "row" is the object that the field is in. */
extern int place_field(const Placing *placing, const Value *row, const Value *field);

/* The statements that take the columns' names from the consumer's source_version to the newest. */
extern List *statements_to_rename(const Placing *placing);

/* The statements that make the table fit a row and its key. Either may be null. */
extern List *statements_to_fit(const Placing *placing, Document row, Document key);

#endif
