/*
 * locks.h
 *		Which of the definition locks a version needs.
 */
#ifndef CDC_LOCKS_H
#define CDC_LOCKS_H

#include "definition/locks.h"

/* The OIDs of the followed tables whose definitions mention the objects, a list of addresses. */
extern List *followed_dependents(const List *objects);

/* For these tables, the objects that the caller has altered, and the tables that use those. */
extern DefinitionLocks definition_locks_for(const List *tables, const List *altered);

/* Takes them. Nobody can then commit a change to any of those tables' definitions. */
extern DefinitionLocks lock_definitions(const List *tables, const List *altered);

#endif
