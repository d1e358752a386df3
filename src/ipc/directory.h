/*
 * directory.h
 *		The shared memory that holds a DatabaseState for each database in use.
 */
#ifndef CDC_DIRECTORY_H
#define CDC_DIRECTORY_H

#include "nodes/pg_list.h"

#include "ipc/shared.h"

extern void directory_init(void);

extern int directory_size(void);
extern DatabaseState *directory_entry(int index);

/*
 * Has the launcher start the database's publisher, which finds out what else is
 * needed. Returns false if there is no room. Raises no error, so it may be
 * called after a commit.
 */
extern bool directory_request(Oid database);

/* Keeps the database's workers from starting. NULL if there is no room: then it has none. */
extern DatabaseState *directory_hold(Oid database);
extern void directory_unhold(DatabaseState *state);

/* For the launcher: frees the entry, unless something runs, is due, is halted or holds it. */
extern void directory_leave(DatabaseState *state);

/* For the launcher: whether a request was turned away since the last call. */
extern bool directory_overflowed(void);

extern void launcher_announce(Latch *latch);
extern void launcher_wake(void);

/* For the launcher: how many databases it has yet to send a publisher to. */
extern void directory_set_unvisited(int count);

/* The databases that have workers or wait for them, which they may turn out not to need. */
extern List *directory_databases(int *unvisited);

#endif
