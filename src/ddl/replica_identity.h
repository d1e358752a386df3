/*
 * replica_identity.h
 *		Giving a table the replica identity that a changelog needs.
 */
#ifndef CDC_DDL_REPLICA_IDENTITY_H
#define CDC_DDL_REPLICA_IDENTITY_H

#include "catalog/changelog.h"

/* The leaves among "members" that set_replica_identities() would alter. */
extern List *leaves_needing_identity(const Changelog *changelog, const List *members);

/*
 * Alters them, under ACCESS EXCLUSIVE, and says so. Refuses if that would break a
 * publication. None of them may be open.
 */
extern void set_replica_identities(const Changelog *changelog, const List *members);

#endif
