/*
 * tenancy.h
 *		Which rows a transaction has put under which deferrable keys.
 *
 * Under such a key, a row may arrive before the one that had it has left. The
 * delete for the leaver would then erase the newcomer, so it must not be sent.
 */
#ifndef CDC_TENANCY_H
#define CDC_TENANCY_H

#include "encode/encoder.h"

typedef struct Tenant
{
	int32 topic_id;
	int32 table_version; /* under another, the same row has another hash */
	uint64 key;			 /* a hash, seeded with the topic */
	uint64 row;			 /* a hash, seeded with the key's */
} Tenant;

extern void tenant_arrives(const ChangeSource *source, Tenant tenant);

/* An update that keeps the key. */
extern void tenant_changes(const ChangeSource *source, Tenant before, Tenant after);

/* Returns whether another row has the key now. Raises an error if that cannot be made right. */
extern bool tenant_leaves(const ChangeSource *source, Tenant tenant);

/* A truncate. */
extern void all_tenants_leave(const ChangeSource *source, int32 topic_id);

#endif
