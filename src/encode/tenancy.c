/*
 * tenancy.c
 *		Which rows a transaction has put under which deferrable keys.
 *
 * This is not part of an Encoder, since an invalidation may replace that in the
 * middle of a transaction.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "encode/tenancy.h"

/* About 60 MB. */
#define MAX_ARRIVALS 500000

/* How many of this transaction's rows have a key, or are alike. */
typedef struct Tally
{
	uint64 hash;
	int64 count;
	Tenant latest; /* of a key: the row that the topic has under it */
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
count_in(uint64 hash, Tenant tenant)
{
	bool found;
	Tally *tally = hash_search(tallies, &hash, HASH_ENTER, &found);

	tally->count = found ? tally->count + 1 : 1;
	tally->latest = tenant;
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
forget(Tenant tenant)
{
	const Tally *key = find_tally(tenant.key);

	if (key != NULL && key->latest.table_version != tenant.table_version)
		give_up();

	/* A row that was there before the transaction has no tally. */
	if (find_tally(tenant.row) == NULL)
		return;
	count_out(tenant.row);
	count_out(tenant.key);
}

void
tenant_arrives(const ChangeSource *source, Tenant tenant)
{
	follow_source(source);
	if (++arrivals > MAX_ARRIVALS)
		return;
	count_in(tenant.row, tenant);
	count_in(tenant.key, tenant);
}

void
tenant_changes(const ChangeSource *source, Tenant before, Tenant after)
{
	follow_source(source);
	if (find_tally(before.key) == NULL)
		return;
	forget(before);
	tenant_arrives(source, after);
}

bool
tenant_leaves(const ChangeSource *source, Tenant tenant)
{
	const Tally *key;

	follow_source(source);
	forget(tenant);
	key = find_tally(tenant.key);
	if (arrivals > MAX_ARRIVALS || (key != NULL && find_tally(key->latest.row) == NULL))
		give_up();
	return key != NULL;
}

void
all_tenants_leave(const ChangeSource *source, int32 topic_id)
{
	HASH_SEQ_STATUS scan;
	Tally *tally;

	follow_source(source);
	hash_seq_init(&scan, tallies);
	while ((tally = hash_seq_search(&scan)) != NULL)
		if (tally->latest.topic_id == topic_id)
			hash_search(tallies, &tally->hash, HASH_REMOVE, NULL);
}
