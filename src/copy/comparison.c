/*
 * comparison.c
 *		Comparing the rows of a table with a replay of its topic, in bounded memory.
 *
 * It is a hash aggregation by key. The keys that do not fit in work_mem go to files by
 * some bits of their hash, and each file is then aggregated in the same way.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/buffile.h"
#include "utils/memutils.h"

#include "catalog/route_topic.h"
#include "copy/comparison.h"
#include "parse/event.h"

#define FANOUT_BITS 6
#define FANOUT (1 << FANOUT_BITS)

/* How many entries comparison_next() goes through before it returns. */
#define ENTRIES_PER_CALL 100000

typedef enum EntryKind
{
	ENTRY_ROW,
	ENTRY_UPSERT,
	ENTRY_DELETE
} EntryKind;

typedef struct KeyHash
{
	uint64 halves[2];
} KeyHash;

/* A row of the table or a record of the topic. Without a key, a row's digest stands for one. */
typedef struct Entry
{
	KeyHash key;
	uint64 digest;
	int64 offset;	/* of a record; of a row, its TID */
	XLogRecPtr lsn; /* of a record; of a row, its leaf */
	int64 key_at;	/* where a record's key is kept */
	uint16 partition;
	uint8 kind;
	bool is_recent;
} Entry;

/* All that is known of one key. */
typedef struct KeyState
{
	KeyHash key;
	Entry last; /* the latest record; of kind ENTRY_ROW if there is none */
	uint64 row_digest;
	int64 row_tid;
	Oid row_leaf;
	int32 rows;
	int32 replayed;		  /* rows that the earlier records add up to, or with a key, records */
	int32 recent_upserts; /* these two say how far recent records may move that */
	int32 recent_deletes;
	char status; /* simplehash's */
} KeyState;

#define SH_PREFIX groups
#define SH_ELEMENT_TYPE KeyState
#define SH_KEY_TYPE KeyHash
#define SH_KEY key
#define SH_HASH_KEY(table, hash) ((uint32) (hash).halves[0])
#define SH_EQUAL(table, a, b) (memcmp(&(a), &(b), sizeof(KeyHash)) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Run
{
	BufFile *file;
	int depth; /* how many times its entries were split */
} Run;

struct Comparison
{
	MemoryContext context;
	Digester *digester;
	bool is_keyed;
	Position since;
	uint64 seeds[2];
	int64 *truncated_at; /* for each partition, the offset of its last truncate */

	BufFile *keys; /* each with its length in front; or NULL */
	int64 keys_size;

	/* Entries wait in memory until they exceed work_mem, since a truncate may yet come. */
	Entry *held;
	int nheld;
	int max_held;

	Run input;				   /* being aggregated */
	BufFile *overflow[FANOUT]; /* of that */
	List *runs;				   /* to come */
	groups_hash *groups;
	groups_iterator iterator;
	bool is_reporting;
};

static void
close_files(const Comparison *comparison)
{
	ListCell *cell;

	foreach (cell, comparison->runs)
		BufFileClose(((Run *) lfirst(cell))->file);
	for (int i = 0; i < FANOUT; i++)
		if (comparison->overflow[i])
			BufFileClose(comparison->overflow[i]);
	if (comparison->input.file)
		BufFileClose(comparison->input.file);
	if (comparison->keys)
		BufFileClose(comparison->keys);
}

/* In a worker the files outlast its transactions. In a backend they go with one that fails. */
static BufFile *
create_file(const Comparison *comparison)
{
	MemoryContext caller = MemoryContextSwitchTo(comparison->context);
	BufFile *file = BufFileCreateTemp(MyBgworkerEntry != NULL);

	MemoryContextSwitchTo(caller);
	return file;
}

Comparison *
comparison_begin(const Changelog *changelog, const Encoder *encoder, XLogRecPtr since,
				 bool keeps_keys)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc comparison", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Comparison *comparison = palloc0(sizeof(Comparison));
	const AttrNumber *key;

	comparison->context = context;
	comparison->digester = digester_create(changelog, encoder);
	comparison->is_keyed = encoder_key_columns(encoder, &key) > 0;
	comparison->since =
		(Position){changelog_by_topic(records_topic_id(changelog))->epoch, since, 0};
	for (size_t i = 0; i < lengthof(comparison->seeds); i++)
		comparison->seeds[i] = pg_prng_uint64(&pg_global_prng_state);
	comparison->truncated_at = palloc0(sizeof(int64) * (PG_UINT16_MAX + 1));
	comparison->max_held =
		(int) (Min((Size) work_mem * 1024, MaxAllocSize) / 2 / (sizeof(Entry) + sizeof(KeyState)));
	comparison->held = palloc(sizeof(Entry) * comparison->max_held);
	comparison->groups = groups_create(context, 256, NULL);
	comparison->keys = keeps_keys ? create_file(comparison) : NULL;
	MemoryContextSwitchTo(caller);
	return comparison;
}

void
comparison_end(Comparison *comparison)
{
	close_files(comparison);
	MemoryContextDelete(comparison->context);
}

Digester *
comparison_digester(const Comparison *comparison)
{
	return comparison->digester;
}

static void
spill(Comparison *comparison, Entry *entry)
{
	uint64 i = (entry->key.halves[1] >> (comparison->input.depth * FANOUT_BITS % 60)) % FANOUT;

	if (comparison->overflow[i] == NULL)
		comparison->overflow[i] = create_file(comparison);
	BufFileWrite(comparison->overflow[i], entry, sizeof(Entry));
}

/* Once one is spilled all are, or a key could be both in memory and in a file. */
static void
add_entry(Comparison *comparison, Entry *entry, Span key)
{
	if (!comparison->is_keyed)
		key = (Span){(const char *) &entry->digest, sizeof(entry->digest)};
	for (int i = 0; i < 2; i++)
		entry->key.halves[i] =
			hash_bytes_extended((const unsigned char *) key.data, key.len, comparison->seeds[i]);

	if (comparison->held && comparison->nheld == comparison->max_held)
	{
		while (comparison->nheld > 0)
			spill(comparison, &comparison->held[--comparison->nheld]);
		pfree(comparison->held);
		comparison->held = NULL;
	}
	if (comparison->held)
		comparison->held[comparison->nheld++] = *entry;
	else
		spill(comparison, entry);
}

int
comparison_add_row(Comparison *comparison, Batch *records, Oid leaf, ItemPointerData tid)
{
	int rows = 0;

	foreach_record (record, records)
	{
		Entry entry = {.kind = ENTRY_ROW, .lsn = leaf, .offset = itemptr_encode(&tid)};
		RecordDigest digest;

		if (record->kind == RECORD_SCHEMA)
			digester_add_schema(comparison->digester, (int32) record->offset,
								(Span){record_value(record), record->value_len});
		else if (digest_record(comparison->digester, record, &digest))
		{
			entry.digest = digest.after;
			add_entry(comparison, &entry, digest.key);
			rows++;
		}
	}
	resetStringInfo(records);
	return rows;
}

static int64
keep_key(Comparison *comparison, const Record *record)
{
	int64 start = comparison->keys_size;
	int32 len = record->key_len;

	BufFileWrite(comparison->keys, &len, sizeof(len));
	BufFileWrite(comparison->keys, unconstify(char *, &record->data[0]), len);
	comparison->keys_size += (int64) sizeof(len) + len;
	return start;
}

void
comparison_add_record(Comparison *comparison, const Record *record)
{
	Position position = record_position(record);
	Entry entry = {.offset = record->offset,
				   .lsn = position.lsn,
				   .partition = (uint16) record->partition,
				   .is_recent = position_cmp(position, comparison->since) >= 0};
	RecordDigest digest;

	if (!digest_record(comparison->digester, record, &digest))
		return;
	if (digest.is_truncate)
		comparison->truncated_at[entry.partition] = record->offset;
	if (digest.is_truncate || (comparison->is_keyed && digest.key.data == NULL))
		return;

	if (comparison->is_keyed ? !digest.has_after : digest.has_before)
	{
		entry.kind = ENTRY_DELETE;
		entry.digest = digest.before;
		add_entry(comparison, &entry, digest.key);
	}
	if (digest.has_after)
	{
		entry.kind = ENTRY_UPSERT;
		entry.digest = digest.after;
		entry.key_at = comparison->keys ? keep_key(comparison, record) : 0;
		add_entry(comparison, &entry, digest.key);
	}
}

/* A key is on one partition, unless the topic was given more of them. */
static bool
is_later(const Entry *a, const Entry *b)
{
	return a->partition == b->partition ? a->offset > b->offset : a->lsn > b->lsn;
}

static void
aggregate(Comparison *comparison, Entry *entry)
{
	KeyState *group;
	bool found;

	if (entry->kind != ENTRY_ROW && entry->offset < comparison->truncated_at[entry->partition])
		return;
	if (comparison->groups->members >= (uint32) comparison->max_held &&
		groups_lookup(comparison->groups, entry->key) == NULL)
	{
		spill(comparison, entry);
		return;
	}
	group = groups_insert(comparison->groups, entry->key, &found);
	if (!found)
		*group = (KeyState){.key = entry->key, .last.kind = ENTRY_ROW, .status = group->status};

	if (entry->kind == ENTRY_ROW)
	{
		group->rows++;
		group->row_digest = entry->digest;
		group->row_tid = entry->offset;
		group->row_leaf = (Oid) entry->lsn;
	}
	else if (entry->is_recent)
		(*(entry->kind == ENTRY_UPSERT ? &group->recent_upserts : &group->recent_deletes))++;
	else if (!comparison->is_keyed)
		group->replayed += entry->kind == ENTRY_UPSERT ? 1 : -1;
	else if (group->last.kind == ENTRY_ROW || is_later(entry, &group->last))
		group->last = *entry;
}

static void
rewind_to(BufFile *file, int64 at)
{
	/* BufFile has segments of 1 GB, and moves on to the right one by itself. */
	if (BufFileSeek(file, 0, (off_t) at, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not seek in a temporary file of a comparison"));
}

static Span
kept_key(const Comparison *comparison, int64 at)
{
	int32 len = 0;
	char *key;

	rewind_to(comparison->keys, at);
	if (BufFileRead(comparison->keys, &len, sizeof(len)) != sizeof(len))
		len = 0;
	key = palloc(len);
	if (len == 0 || BufFileRead(comparison->keys, key, len) != (size_t) len)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read a temporary file of a comparison"));
	return (Span){key, len};
}

static Difference
judge(const Comparison *comparison, const KeyState *group)
{
	Difference difference = {.kind = DIFFERENCE_NONE_YET, .rows = 1, .leaf = group->row_leaf};
	int64 fewest = group->replayed - group->recent_deletes;
	int64 most = Max(group->replayed + group->recent_upserts, 0);

	itemptr_decode(&difference.tid, group->row_tid);
	if (!comparison->is_keyed)
	{
		if (group->rows > most || group->rows < fewest)
			difference.kind = group->rows > most ? DIFFERENCE_MISSING : DIFFERENCE_EXTRA;
		difference.rows = Max(group->rows - most, fewest - group->rows);
	}
	else if (group->recent_upserts > 0 || group->recent_deletes > 0)
		return difference;
	else if (group->last.kind != ENTRY_UPSERT)
		difference.kind = group->rows > 0 ? DIFFERENCE_MISSING : DIFFERENCE_NONE_YET;
	else if (group->rows == 0)
	{
		difference.kind = DIFFERENCE_EXTRA;
		difference.key = comparison->keys ? kept_key(comparison, group->last.key_at) : (Span){0};
	}
	else if (group->row_digest != group->last.digest)
		difference.kind = DIFFERENCE_CHANGED;
	return difference;
}

/* Goes on from one input to the next. Returns false if there is none. */
static bool
next_run(Comparison *comparison)
{
	MemoryContext caller = MemoryContextSwitchTo(comparison->context);

	for (int i = 0; i < FANOUT; i++)
	{
		if (comparison->overflow[i])
			comparison->runs = lappend(
				comparison->runs,
				memcpy(palloc(sizeof(Run)),
					   &(Run){comparison->overflow[i], comparison->input.depth + 1}, sizeof(Run)));
		comparison->overflow[i] = NULL;
	}
	MemoryContextSwitchTo(caller);
	if (comparison->input.file)
		BufFileClose(comparison->input.file);
	comparison->input.file = NULL;
	if (comparison->runs == NIL)
		return false;

	comparison->input = *(Run *) llast(comparison->runs);
	pfree(llast(comparison->runs));
	comparison->runs = list_delete_last(comparison->runs);
	rewind_to(comparison->input.file, 0);
	groups_reset(comparison->groups);
	comparison->is_reporting = false;
	return true;
}

static bool
next_entry(Comparison *comparison, Entry *entry)
{
	if (comparison->input.file)
		return BufFileRead(comparison->input.file, entry, sizeof(Entry)) == sizeof(Entry);
	if (comparison->nheld == 0)
		return false;
	*entry = comparison->held[--comparison->nheld];
	return true;
}

Difference
comparison_next(Comparison *comparison)
{
	for (int i = 0; i < ENTRIES_PER_CALL; i++)
	{
		const KeyState *group;
		Entry entry;

		CHECK_FOR_INTERRUPTS();
		if (!comparison->is_reporting && next_entry(comparison, &entry))
			aggregate(comparison, &entry);
		else if (!comparison->is_reporting)
		{
			groups_start_iterate(comparison->groups, &comparison->iterator);
			comparison->is_reporting = true;
		}
		else if ((group = groups_iterate(comparison->groups, &comparison->iterator)) != NULL)
		{
			Difference difference = judge(comparison, group);

			if (difference.kind != DIFFERENCE_NONE_YET)
				return difference;
		}
		else if (!next_run(comparison))
			return (Difference){.kind = DIFFERENCE_END};
	}
	return (Difference){.kind = DIFFERENCE_NONE_YET};
}
