/*
 * transaction.h
 *		Keeping a transaction's versions true until it commits.
 */
#ifndef CDC_TRANSACTION_H
#define CDC_TRANSACTION_H

#include "catalog/definition_history.h"
#include "ddl/statement.h"

extern void transaction_init(void);

/* Call this with the versions still locked, after storing anything about the table. */
extern void transaction_note_table(const FollowedTable *followed,
								   const TableDefinition *definition);
extern bool transaction_has_followed(void);

/* Remembers the statement's types, functions and schemas: a table may yet come to use them. */
extern void transaction_note_objects(const Statement *statement);

/* The table's newest versions, among them this transaction's if others have passed that. */
extern VersionHeads transaction_version_heads(const FollowedTable *followed);

/* Whether this transaction has followed the table since that version was committed. */
extern bool transaction_has_seen(const FollowedTable *followed, int32 committed);

/* Before records are written: follows each table anew that another transaction has altered too. */
extern void transaction_catch_up(void);

/* After that. Others add no version for a type that only this transaction has made a table use. */
extern void transaction_catch_up_with_types(Oid written);

#endif
