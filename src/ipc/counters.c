/*
 * counters.c
 *		Figures of a topic that change too often to be kept in a table.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "base/settings.h"
#include "ipc/counters.h"

typedef struct CountersKey
{
	Oid database;
	int32 topic_id;
} CountersKey;

typedef struct CountersEntry
{
	CountersKey key;
	TopicCounters counters;
} CountersEntry;

static HTAB *entries;
static LWLock *entries_lock;

Size
topic_counters_size(void)
{
	return hash_estimate_size(cdc_max_topics, sizeof(CountersEntry));
}

void
topic_counters_attach(void)
{
	HASHCTL control = {.keysize = sizeof(CountersKey), .entrysize = sizeof(CountersEntry)};

	entries_lock = &GetNamedLWLockTranche("cdc")[1].lock;
	entries = ShmemInitHash("cdc topics", cdc_max_topics, cdc_max_topics, &control,
							HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
}

TopicCounters *
topic_counters(int32 topic_id, bool create)
{
	CountersKey key = {MyDatabaseId, topic_id};
	CountersEntry *entry;
	bool found;

	if (entries == NULL)
		return NULL;
	LWLockAcquire(entries_lock, create ? LW_EXCLUSIVE : LW_SHARED);
	entry = hash_search(entries, &key, create ? HASH_ENTER_NULL : HASH_FIND, &found);
	if (entry && !found)
		entry->counters = (TopicCounters){0};
	LWLockRelease(entries_lock);
	return entry ? &entry->counters : NULL;
}

void
topic_counters_forget(Oid database, int32 topic_id)
{
	CountersKey key = {database, topic_id};
	HASH_SEQ_STATUS scan;
	CountersEntry *entry;

	LWLockAcquire(entries_lock, LW_EXCLUSIVE);
	if (topic_id != 0)
		(void) hash_search(entries, &key, HASH_REMOVE, NULL);
	else
	{
		hash_seq_init(&scan, entries);
		while ((entry = hash_seq_search(&scan)) != NULL)
		{
			if (entry->key.database == database)
				(void) hash_search(entries, &entry->key, HASH_REMOVE, NULL);
		}
	}
	LWLockRelease(entries_lock);
}
