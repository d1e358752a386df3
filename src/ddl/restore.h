/*
 * restore.h
 *		Letting a dump be restored in peace.
 */
#ifndef CDC_RESTORE_H
#define CDC_RESTORE_H

#include "nodes/nodes.h"

/* Whether the command loads one of the extension's tables, as psql and pg_restore do from a dump.
 */
extern bool is_restore_of_own_table(const Node *command);

/*
 * Keeps the workers away until this session ends, and turns foreign key checks
 * off. Pass the result to AtEOXact_GUC() after the command.
 */
extern int prepare_for_restore(void);

#endif
