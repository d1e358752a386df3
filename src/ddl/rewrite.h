/*
 * rewrite.h
 *		DDL that changes rows without logging them: the option on.rewrite.
 */
#ifndef CDC_REWRITE_H
#define CDC_REWRITE_H

#include "ddl/adapt.h"
#include "ddl/schema_changes.h"
#include "encode/encoder.h"

typedef struct Rewrite
{
	const Affected *affected;
	List *columns; /* C strings: those whose values changed */

	bool rows_arrived; /* with a partition */
	bool rows_left;	   /* with a partition */
	bool left_unseen;  /* some of them before they could be read */
} Rewrite;

/* NULL if WAL tells all that happened to the table's rows. */
extern Rewrite *find_rewrite(const TableEvent *event);

/* False for a truncate that its record or its deletes have told. */
extern bool rewrite_concerns(const Rewrite *rewrite, const Changelog *changelog);

/*
 * Asks for a copy or leaves a warning in "changelog", which the caller stores,
 * and tells the user. "encoder" is NULL if none can be built.
 */
extern RowsOutcome settle_rewrite(const Rewrite *rewrite, Changelog *changelog,
								  const Encoder *encoder, const char *address);

#endif
