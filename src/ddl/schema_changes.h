/*
 * schema_changes.h
 *		The records of the topic schema-changes.
 */
#ifndef CDC_SCHEMA_CHANGES_H
#define CDC_SCHEMA_CHANGES_H

#include "definition/history.h"

/* What a changelog does about rows that DDL has changed. */
typedef enum RowsOutcome
{
	ROWS_UNCHANGED,
	ROWS_DELETED,
	ROWS_COPY,
	ROWS_TRUNCATE_AND_COPY,
	ROWS_ANNOUNCED
} RowsOutcome;

/*
 * Sends the version that the changelog names to its stream, if its option
 * include.schema.changes is set.
 */
extern void publish_schema_change(const Changelog *changelog, const FollowedTable *table,
								  RowsOutcome rows);

/* The same when the changelog starts to need the topic, which this creates if it is missing. */
extern void publish_present_version(const Changelog *changelog);

#endif
