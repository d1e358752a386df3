/*
 * commit.h
 *		What a backend tells the workers when its transaction ends.
 */
#ifndef CDC_COMMIT_H
#define CDC_COMMIT_H

extern void commit_init(void);

/* Has the launcher look at a database once the current transaction commits. */
extern void look_at_database_at_commit(Oid database);

/* Stops a database's workers, waits for that, and keeps them away until the transaction ends. */
extern void stop_workers_for_transaction(Oid database);

/* The same for a drop. A halted worker is let back afterwards, or nobody would clear up. */
extern void stop_workers_for_drop(Oid database);

#endif
