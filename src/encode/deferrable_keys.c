/*
 * deferrable_keys.c
 *		Which rows a transaction has put under which deferrable keys.
 *
 * This is not part of an Encoder, since an invalidation may replace that in the
 * middle of a transaction.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "encode/deferrable_keys.h"

/* About 60 MB. */
#define MAX_ARRIVALS 500000

/* How many of this transaction's rows have a key, or are alike. */
typedef struct Tally
{
	uint64 hash;
	int64 count;
	KeyedRow latest; /* of a key: the row that the topic has under it */
} Tally;

static HTAB *tallies = NULL;
static uint64 tallied_serial;
static int64 arrivals;

static void
follow_source(const ChangeSource *source)
{
	HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(Tally)};

	if (tallies != NULL && tallied_serial == source->serial)
		return;
	hash_destroy(tallies);
	tallies = NULL;
	tallies = hash_create("cdc deferrable keys", 16, &control, HASH_ELEM | HASH_BLOBS);
	tallied_serial = source->serial;
	arrivals = 0;
}

static Tally *
find_tally(uint64 hash)
{
	return hash_search(tallies, &hash, HASH_FIND, NULL);
}

static void
count_in(uint64 hash, KeyedRow keyed)
{
	bool found;
	Tally *tally = hash_search(tallies, &hash, HASH_ENTER, &found);

	tally->count = found ? tally->count + 1 : 1;
	tally->latest = keyed;
}

static void
count_out(uint64 hash)
{
	if (--find_tally(hash)->count == 0)
		hash_search(tallies, &hash, HASH_REMOVE, NULL);
}

static void
give_up(void)
{
	ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
			errmsg("could not tell which row a transaction left under a deferrable key"),
			errhint("Call cdc.changelog_resync() with reset => true."));
}

static void
forget(KeyedRow keyed)
{
	const Tally *key = find_tally(keyed.key);

	if (key != NULL && key->latest.table_version != keyed.table_version)
		give_up();

	/* A row that was there before the transaction has no tally. */
	if (find_tally(keyed.row) == NULL)
		return;
	count_out(keyed.row);
	count_out(keyed.key);
}

void
deferrable_key_insert(const ChangeSource *source, KeyedRow keyed)
{
	follow_source(source);
	if (++arrivals > MAX_ARRIVALS)
		return;
	count_in(keyed.row, keyed);
	count_in(keyed.key, keyed);
}

void
deferrable_key_update(const ChangeSource *source, KeyedRow before, KeyedRow after)
{
	follow_source(source);
	if (find_tally(before.key) == NULL)
		return;
	forget(before);
	deferrable_key_insert(source, after);
}

bool
deferrable_key_delete(const ChangeSource *source, KeyedRow keyed)
{
	const Tally *key;

	follow_source(source);
	forget(keyed);
	key = find_tally(keyed.key);
	if (arrivals > MAX_ARRIVALS || (key != NULL && find_tally(key->latest.row) == NULL))
		give_up();
	return key != NULL;
}

void
deferrable_keys_truncate(const ChangeSource *source, int32 topic_id)
{
	HASH_SEQ_STATUS scan;
	Tally *tally;

	follow_source(source);
	hash_seq_init(&scan, tallies);
	while ((tally = hash_seq_search(&scan)) != NULL)
		if (tally->latest.topic_id == topic_id)
			hash_search(tallies, &tally->hash, HASH_REMOVE, NULL);
}
