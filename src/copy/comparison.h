/*
 * comparison.h
 *		Comparing the rows of a table with a replay of its topic, in bounded memory.
 *
 * Add the rows and the records in any order, then take the differences. A key that has a
 * record from "since" on counts as right: that record has its whole row, and the table may
 * have been read before or after it. Nothing here belongs to a transaction.
 */
#ifndef CDC_COPY_COMPARISON_H
#define CDC_COPY_COMPARISON_H

#include "copy/digest.h"

typedef struct Comparison Comparison;

typedef enum DifferenceKind
{
	DIFFERENCE_MISSING,
	DIFFERENCE_EXTRA,
	DIFFERENCE_CHANGED,
	DIFFERENCE_NONE_YET, /* a share of the work is done; call again */
	DIFFERENCE_END
} DifferenceKind;

typedef struct Difference
{
	DifferenceKind kind;
	int64 rows;			 /* above 1 only in a table without a key */
	Oid leaf;			 /* where the table has the row, unless it is extra */
	ItemPointerData tid; /* likewise */
	Span key;			 /* of an extra row, if keys are kept */
} Difference;

/*
 * In a child of the current memory context.
 * Every commit before "since" is in the table as it will be read.
 */
extern Comparison *comparison_begin(const Changelog *changelog, const Encoder *encoder,
									XLogRecPtr since, bool keeps_keys);
extern void comparison_end(Comparison *comparison);
extern Digester *comparison_digester(const Comparison *comparison);

/* What the encoder has made of one row. Empties the batch. Returns how many rows that is. */
extern int comparison_add_row(Comparison *comparison, Batch *records, Oid leaf,
							  ItemPointerData tid);

/* The digester must have the record's schemas. */
extern void comparison_add_record(Comparison *comparison, const Record *record);

extern Difference comparison_next(Comparison *comparison);

#endif
