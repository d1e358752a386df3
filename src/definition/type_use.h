/*
 * type_use.h
 *		The user-defined types that a table uses, and the locks on them.
 *
 * One transaction may alter a type while another makes a table use it. Neither would
 * see the other, so both lock the type, and the later one finds the earlier one's work.
 */
#ifndef CDC_DEFINITION_TYPE_USE_H
#define CDC_DEFINITION_TYPE_USE_H

#include "definition/definition.h"

/* Adds to a list of OIDs the user-defined types that a type is or contains, at any depth. */
extern List *add_types_within(List *found, Oid type);

/* Whether the type is one of "types", a list of OIDs, or contains one. */
extern bool type_contains_any(Oid type, const List *types);

/* Call this before searching for the tables that use the type. */
extern void lock_altered_type(Oid type);

/* Locks the table's types that "previous", which may be NULL, does not have. */
extern void lock_new_types(Oid table, const TableDefinition *previous);

#endif
