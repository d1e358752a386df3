/*
 * partition_deletes.h
 *		Sending the rows that leave a table by a truncate or with a partition as deletes.
 *
 * The functions partition_deletes_*() fill in Affected.partition_deletes. What they
 * could not send is left to a copy with a reset.
 */
#ifndef CDC_DDL_PARTITION_DELETES_H
#define CDC_DDL_PARTITION_DELETES_H

#include "catalog/changelog.h"
#include "ddl/statement.h"

/* Whether rows that leave must leave its topic so. "is_truncated": the whole table is emptied. */
extern bool needs_deletes(const Changelog *changelog, bool is_truncated);

/* Before a TruncateStmt runs. Takes its locks. */
extern void partition_deletes_before_truncate(Statement *statement);

/* When one of its triggers is about to write to a table, which the deletes may then miss. */
extern void partition_deletes_note_write(Statement *statement, Oid table);

/* When a DropStmt has checked and locked what it names, and has dropped nothing yet. */
extern void partition_deletes_before_drop(Statement *statement);

/* After the partitions in affected->detached were detached. */
extern void partition_deletes_after_detach(Affected *affected);

/* Whether any of these partitions has a row. Locks them against DDL. */
extern bool partitions_have_rows(const List *partitions);

#endif
