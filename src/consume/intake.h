/*
 * intake.h
 *		A consumer's table, open for one transaction, and events as its rows.
 *
 * While it is open, the current user is the table's owner, in a
 * security-restricted operation.
 */
#ifndef CDC_INTAKE_H
#define CDC_INTAKE_H

#include "consume/compare.h"
#include "consume/shape.h"

typedef struct Intake
{
	/* Set by the caller. */
	Consumer *consumer;
	const ConsumeOptions *options;
	SourceCache *source;

	/* These change whenever intake_fit() alters the table. */
	Target *target;
	int op_column; /* from 0, or negative */
	int timestamp_column;

	const char *reading; /* the column being read, for whoever catches an error */

	MemoryContext context; /* private */
	SavedUser saved;
	List *layouts;
	List *key_columns;
	Compare *compare;
} Intake;

/* The caller has locked the table. Lives in the current memory context. */
extern void intake_open(Intake *intake);
extern void intake_close(Intake *intake);

/* Alters the table, if need be, so that it takes this row and key of the event. */
extern void intake_fit(Intake *intake, const Event *event, Document row);

/*
 * Gives the row those fields of an object of the event that it has not yet, but
 * no placeholder. Returns the columns of all the fields, as a list of int.
 */
extern const List *intake_read(Intake *intake, const Event *event, Document object, TargetRow *row);

/* The columns that "key_columns" names. */
extern const List *intake_key_columns(Intake *intake);

/* NULL if the consumer has no such expression. */
extern Compare *intake_compare(Intake *intake);

/* An object of a list of names, as C strings, and the values that follow "first". */
extern Document name_values(const List *names, const Value *first);

#endif
