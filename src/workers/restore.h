/*
 * restore.h
 *		Letting pg_restore load the extension's tables in any order.
 */
#ifndef CDC_RESTORE_H
#define CDC_RESTORE_H

#include "nodes/nodes.h"

/* Whether the command is pg_restore loading one of the extension's tables. */
extern bool is_restore_of_own_table(const Node *command);

/*
 * Keeps the workers away until this session ends, and turns foreign key checks
 * off. Pass the result to AtEOXact_GUC() after the command.
 */
extern int prepare_for_restore(void);

#endif
