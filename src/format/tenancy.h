/*
 * tenancy.h
 *		Which rows a transaction has put under which deferrable keys.
 *
 * Under such a key, a row may arrive before the one that had it has left. The
 * delete for the leaver would then erase the newcomer, so it must not be sent.
 */
#ifndef CDC_TENANCY_H
#define CDC_TENANCY_H

#include "format/encoder.h"

/* Hashes of a row's key, seeded with its topic, and of the row, seeded with that. */
typedef struct Tenant
{
	uint64 key;
	uint64 row;
} Tenant;

extern void tenant_arrives(const ChangeSource *source, Tenant tenant);

/* An update that keeps the key. */
extern void tenant_changes(const ChangeSource *source, Tenant before, Tenant after);

/* Returns whether another row has the key now. Raises an error if that cannot be made right. */
extern bool tenant_leaves(const ChangeSource *source, Tenant tenant);

#endif
