/*
 * deferrable_keys.h
 *		Which rows a transaction has put under which deferrable keys.
 *
 * Under such a key, a row may arrive before the one that had it has left. The
 * delete for the leaver would then erase the newcomer, so it must not be sent.
 */
#ifndef CDC_ENCODE_DEFERRABLE_KEYS_H
#define CDC_ENCODE_DEFERRABLE_KEYS_H

#include "encode/encoder.h"

typedef struct KeyedRow
{
	int32 topic_id;
	int32 table_version; /* under another, the same row has another hash */
	uint64 key;			 /* a hash, seeded with the topic */
	uint64 row;			 /* a hash, seeded with the key's */
} KeyedRow;

extern void deferrable_key_insert(const ChangeSource *source, KeyedRow keyed);

/* An update that keeps the key. */
extern void deferrable_key_update(const ChangeSource *source, KeyedRow before, KeyedRow after);

/* Returns whether another row has the key now. Raises an error if that cannot be made right. */
extern bool deferrable_key_delete(const ChangeSource *source, KeyedRow keyed);

/* A truncate. */
extern void deferrable_keys_truncate(const ChangeSource *source, int32 topic_id);

#endif
