/*
 * event_row.h
 *		A consumer's table, open for one transaction, and events as its rows.
 *
 * While it is open, the current user is the table's owner, in a
 * security-restricted operation.
 */
#ifndef CDC_CONSUME_EVENT_ROW_H
#define CDC_CONSUME_EVENT_ROW_H

#include "consume/compare.h"
#include "consume/shape.h"

typedef struct RowBuilder
{
	/* Set by the caller. */
	Consumer *consumer;
	const ConsumeOptions *options;
	SourceCache *source;

	/* These change whenever row_builder_fit() alters the table. */
	Target *target;
	int op_column; /* from 0, or negative */
	int timestamp_column;

	const char *reading; /* the column being read, for whoever catches an error */

	MemoryContext context; /* private */
	SavedUser saved;
	List *layouts;
	List *key_columns;
	Compare *compare;
} RowBuilder;

/* The caller has locked the table. Lives in the current memory context. */
extern void row_builder_open(RowBuilder *builder);
extern void row_builder_close(RowBuilder *builder);

/* Alters the table, if need be, so that it takes this row and key of the event. */
extern void row_builder_fit(RowBuilder *builder, const Event *event, Document row);

/*
 * Gives the row those fields of an object of the event that it has not yet, but
 * no placeholder. Returns the columns of all the fields, as a list of int.
 */
extern const List *row_builder_read(RowBuilder *builder, const Event *event, Document object,
									TargetRow *row);

/* The columns that "key_columns" names. */
extern const List *row_builder_key_columns(RowBuilder *builder);

/* NULL if the consumer has no such expression. */
extern Compare *row_builder_compare(RowBuilder *builder);

/* An object of a list of names, as C strings, and the values that follow "first". */
extern Document name_values(const List *names, const Value *first);

#endif
