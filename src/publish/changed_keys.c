/*
 * changed_keys.c
 *		The latest live record of each key that changed during a copy.
 *
 * A key can be kilobytes long, so a 128-bit digest stands for it. The seeds are
 * random, so no pair of keys can be chosen to collide.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "publish/changed_keys.h"

typedef struct Digest
{
	uint64 halves[2];
} Digest;

typedef struct KeyEntry
{
	Digest digest;
	KeyChange change;
	char status; /* simplehash's */
} KeyEntry;

#define SH_PREFIX keys
#define SH_ELEMENT_TYPE KeyEntry
#define SH_KEY_TYPE Digest
#define SH_KEY digest
#define SH_HASH_KEY(table, key) ((uint32) (key).halves[0])
#define SH_EQUAL(table, a, b) (memcmp(&(a), &(b), sizeof(Digest)) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static uint64 seeds[2];
static Size total_entries;

/* Without an Avro key's schema id, which may be the local or the published one. */
static Span
row_key_of(const Record *record)
{
	Span key = {record_key(record), record->key_len};
	int32 id;

	if ((record->flags & RECORD_ROUTED) && route_header_of(record).row_key.data)
		return route_header_of(record).row_key;
	if ((record->flags & RECORD_LOCAL_SCHEMA) && avro_frame_id(key.data, key.len, &id))
		return (Span){key.data + AVRO_FRAME_SIZE, key.len - AVRO_FRAME_SIZE};
	return key;
}

static Digest
digest_of(const Record *record)
{
	Span key = row_key_of(record);
	Digest digest;

	for (int i = 0; i < 2; i++)
	{
		if (unlikely(seeds[i] == 0))
			seeds[i] = pg_prng_uint64(&pg_global_prng_state) | 1;
		digest.halves[i] = hash_bytes_extended((const unsigned char *) key.data, key.len, seeds[i]);
	}
	return digest;
}

void
changed_keys_note(ChangedKeys *keys, const Record *record, KeyChangeKind kind)
{
	bool known;

	if (!keys->table)
		keys->table = keys_create(TopMemoryContext, 16, NULL);
	keys_insert(keys->table, digest_of(record), &known)->change =
		(KeyChange){record->position.lsn, kind};
	total_entries += !known;
}

const KeyChange *
changed_keys_find(const ChangedKeys *keys, const Record *record)
{
	KeyEntry *entry = keys->table ? keys_lookup(keys->table, digest_of(record)) : NULL;

	return entry ? &entry->change : NULL;
}

void
changed_keys_forget(ChangedKeys *keys, XLogRecPtr lsn)
{
	if (!keys->table)
		return;
	total_entries -= keys->table->members;
	keys_destroy(keys->table);
	keys->table = NULL;
	keys->forgotten_lsn = lsn;
}

/* A table may be half empty, so this comes to at most a quarter of the publisher's memory. */
bool
changed_keys_overflow(void)
{
	return total_entries * sizeof(KeyEntry) > (Size) cdc_publisher_memory * 1024 / 8;
}
