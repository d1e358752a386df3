/*
 * transaction.h
 *		Keeping a transaction's versions true until it commits.
 */
#ifndef CDC_TRANSACTION_H
#define CDC_TRANSACTION_H

#include "ddl/xact_state.h"

extern void transaction_init(void);

/* If not, none of the following has anything to do. */
extern bool transaction_has_altered(void);

/* Follows a followed table anew if another transaction's DDL has met with this one's. */
extern void transaction_catch_up(Oid table);

/* That for all that may get the rows which are about to be written to a table. */
extern void transaction_before_write(Oid written);

/* These have capture send the rows that it holds back, while they still fit their changelogs. */
extern void transaction_before_ddl(void);
extern void transaction_before_call(const List *tables);

/* note_objects(), once the statement's work is done. */
extern void transaction_note_statement(const Statement *statement);

/* note_table(), and tells capture if it needs to know. */
extern void transaction_note_table(const FollowedTable *followed, bool takes_in_types);

#endif
