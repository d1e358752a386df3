/*
 * identity.h
 *		What a changelog needs its table to log of old rows.
 */
#ifndef CDC_ENCODE_IDENTITY_H
#define CDC_ENCODE_IDENTITY_H

#include "utils/relcache.h"

#include "catalog/changelog.h"

/* The OIDs of the leaves among "members" of the table whose replica identity logs too little. */
extern List *leaves_lacking_identity(Relation table, const Changelog *changelog,
									 const List *members);

/* For such a leaf: the index that will do as its identity, or InvalidOid if it takes FULL. */
extern Oid identity_index_for(Relation table, const Changelog *changelog, Oid leaf);

#endif
