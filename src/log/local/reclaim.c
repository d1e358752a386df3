/*
 * reclaim.c
 *		Gives space back, by moving the live rows out of a segment and truncating it.
 *
 * Unlike DELETE and VACUUM, that works beside a long transaction. A segment's turn
 * comes when it is mostly garbage, so no more is moved than is freed. A move is one
 * transaction, and readers take their snapshot under their locks, so they see each
 * row once. No lock is waited for: that would queue the publisher behind it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_tablespace_d.h"
#include "commands/tablecmds.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/settings.h"
#include "catalog/sql.h"
#include "log/local/upkeep.h"

#define ROW_OVERHEAD 100
#define MIN_GARBAGE ((int64) 64 * 1024)

/* The active segment gives way to an empty one at this share of the ring, so that it can age. */
#define ROTATE_SHARE 4
#define MIN_ROTATE_BYTES ((int64) 16 * 1024 * 1024)

#define SURVEY_STEP_BLOCKS 512
#define MOVE_STEP_BYTES ((int64) 4 * 1024 * 1024)

/* How long others may keep a segment in use before it is left for the next pass. */
#define LOCK_ATTEMPTS 100
#define LOCK_PAUSE_MS 10
#define SNAPSHOT_PAUSE_MS 100

typedef enum Stage
{
	STAGE_PREPARE, /* of the whole ring; the others are of one segment */
	STAGE_SURVEY,
	STAGE_RETIRE,
	STAGE_MOVE,
	STAGE_TRUNCATE,
	STAGE_DONE
} Stage;

/* The entries of a series are garbage up to a next_offset. It only rises, so it can be kept. */
typedef struct Horizon
{
	Series series;
	int64 dead_through;
} Horizon;

struct Reclaim
{
	const RingSpec *spec;
	HTAB *horizons;
	Oid tablespace; /* InvalidOid to leave each segment where it is */

	int segment;
	Stage stage;
	TimestampTz stage_began;
	int attempts;
	bool retired;			/* it gets no more rows */
	ItemPointerData cursor; /* the first row not yet visited */
	int64 size;
	int64 live_bytes;
};

Reclaim *
reclaim_begin(const RingSpec *spec)
{
	Reclaim *reclaim = palloc0(sizeof(Reclaim));
	HASHCTL control = {
		.keysize = sizeof(Series), .entrysize = sizeof(Horizon), .hcxt = CurrentMemoryContext};

	reclaim->spec = spec;
	reclaim->horizons =
		hash_create("cdc horizons", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return reclaim;
}

static void
enter_stage(Reclaim *reclaim, Stage stage)
{
	reclaim->stage = stage;
	reclaim->stage_began = GetCurrentTimestamp();
	reclaim->attempts = 0;
	ItemPointerSet(&reclaim->cursor, 0, FirstOffsetNumber);
}

/* Of the table and its TOAST table. */
static int64
relation_size(Oid relation)
{
	Relation table = relation_open(relation, AccessShareLock);
	Oid toast = table->rd_rel->reltoastrelid;
	int64 size = (int64) RelationGetNumberOfBlocks(table) * BLCKSZ;

	if (OidIsValid(toast))
	{
		Relation chunks = relation_open(toast, AccessShareLock);

		size += (int64) RelationGetNumberOfBlocks(chunks) * BLCKSZ;
		relation_close(chunks, AccessShareLock);
	}
	relation_close(table, AccessShareLock);
	return size;
}

Oid
storage_tablespace(void)
{
	Oid tablespace =
		cdc_tablespace[0] ? get_tablespace_oid(cdc_tablespace, true) : MyDatabaseTableSpace;

	return tablespace == GLOBALTABLESPACE_OID ? InvalidOid : tablespace;
}

static bool
is_misplaced(const Reclaim *reclaim, Oid relation)
{
	Oid tablespace = get_rel_tablespace(relation);

	return OidIsValid(reclaim->tablespace) &&
		   (OidIsValid(tablespace) ? tablespace : MyDatabaseTableSpace) != reclaim->tablespace;
}

/* For an empty segment, under an exclusive lock. */
static void
move_to_tablespace(const Reclaim *reclaim, Oid relation)
{
	Relation table = relation_open(relation, NoLock);
	Oid index = cdc_primary_key_index(table);
	AlterTableCmd *command = makeNode(AlterTableCmd);

	relation_close(table, NoLock);
	command->subtype = AT_SetTableSpace;
	command->name = get_tablespace_name(reclaim->tablespace);
	AlterTableInternal(relation, list_make1(command), false);
	AlterTableInternal(index, list_make1(command), false);
}

static void
place_empty_segments(Reclaim *reclaim)
{
	reclaim->tablespace = storage_tablespace();
	for (int i = 0; i < reclaim->spec->segments; i++)
	{
		Oid relation = segment_relation(reclaim->spec, i);

		if (is_misplaced(reclaim, relation) && relation_size(relation) == 0 &&
			ConditionalLockRelationOid(relation, AccessExclusiveLock))
			move_to_tablespace(reclaim, relation);
	}
}

/* The segment that had best take new rows instead of "active". */
static int
successor(const Reclaim *reclaim, int active, int64 *size)
{
	int best = -1;

	*size = PG_INT64_MAX;
	for (int i = 1; i < reclaim->spec->segments; i++)
	{
		int segment = (active + i) % reclaim->spec->segments;
		Oid relation = segment_relation(reclaim->spec, segment);
		int64 cost = is_misplaced(reclaim, relation) ? PG_INT64_MAX : relation_size(relation);

		if (best < 0 || cost < *size)
		{
			best = segment;
			*size = cost;
		}
	}
	return best;
}

static void
activate(const RingSpec *spec, int segment)
{
	sql_execute("UPDATE cdc.ring SET active = $2 WHERE name = $1", arg_text(spec->name),
				arg_int32(segment));
}

static void
rotate_if_large(const Reclaim *reclaim)
{
	int active = ring_active_segment(reclaim->spec);
	int64 size = relation_size(segment_relation(reclaim->spec, active));
	int64 total = 0;
	int64 successor_size;
	int next;

	if (size < MIN_ROTATE_BYTES)
		return;
	for (int i = 0; i < reclaim->spec->segments; i++)
		total += relation_size(segment_relation(reclaim->spec, i));
	next = successor(reclaim, active, &successor_size);
	if (size >= total / ROTATE_SHARE && successor_size < MIN_GARBAGE)
		activate(reclaim->spec, next);
}

static bool
is_live(Reclaim *reclaim, Ring *ring, const Entry *entry)
{
	Series series = entry->series;
	Horizon *horizon = hash_search(reclaim->horizons, &series, HASH_FIND, NULL);

	if (horizon == NULL)
	{
		int64 dead_through;

		if (sql_row("SELECT FROM cdc.deleted_topic WHERE topic_id = $1",
					arg_int32(series.topic_id)))
			dead_through = PG_INT64_MAX;
		else if (series.kind == SERIES_BATCHES)
			dead_through = partition_floor(ring, series.topic_id, series.partition);
		else
			dead_through = series_end(ring, series) - 1;
		horizon = hash_search(reclaim->horizons, &series, HASH_ENTER, NULL);
		horizon->dead_through = dead_through;
	}
	return entry->next_offset > horizon->dead_through;
}

static void
move_entry(Ring *ring, Entry *entry)
{
	entry->note = entry_note(entry);
	entry->batch = entry_batch(entry);
	ring_delete(ring, entry);
	ring_insert(ring, entry);
}

/* Counts or moves the live rows of the next part of the segment. Returns whether more remains. */
static bool
visit_rows(Reclaim *reclaim, bool move)
{
	Ring *ring = ring_open(reclaim->spec);
	Relation table = ring->tables[reclaim->segment];
	BlockNumber end = ItemPointerGetBlockNumber(&reclaim->cursor) + SURVEY_STEP_BLOCKS;
	bool more = end < RelationGetNumberOfBlocks(table);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	int64 bytes = 0;
	ItemPointerData last;
	TableScanDesc scan;

	ItemPointerSet(&last, end - 1, MaxOffsetNumber);
	scan = table_beginscan_tidrange(table, ring->snapshot, &reclaim->cursor, &last);
	ItemPointerSet(&reclaim->cursor, end, FirstOffsetNumber);
	while (table_scan_getnextslot_tidrange(scan, ForwardScanDirection, slot))
	{
		Entry *entry =
			entry_from_tuple(ring, reclaim->segment, ExecFetchSlotHeapTuple(slot, false, NULL));

		CHECK_FOR_INTERRUPTS();
		if (move && bytes >= MOVE_STEP_BYTES)
		{
			reclaim->cursor = entry->tid;
			more = true;
			break;
		}
		if (is_live(reclaim, ring, entry))
		{
			bytes += entry_size(entry) + ROW_OVERHEAD;
			if (move)
				move_entry(ring, entry);
		}
		pfree(entry);
	}
	reclaim->live_bytes += bytes;
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	ring_close(ring);
	return more;
}

static void
survey(Reclaim *reclaim, Oid relation)
{
	Stage next = reclaim->retired ? STAGE_MOVE : STAGE_RETIRE;

	/* The size comes first, so that rows written meanwhile do not pass for garbage. */
	if (ItemPointerGetBlockNumber(&reclaim->cursor) == 0)
	{
		reclaim->size = relation_size(relation);
		reclaim->live_bytes = 0;
	}

	if (is_misplaced(reclaim, relation))
		enter_stage(reclaim, next);
	else if (reclaim->size <= MIN_GARBAGE)
		enter_stage(reclaim, STAGE_DONE);
	else if (!visit_rows(reclaim, false))
		enter_stage(reclaim,
					reclaim->size > 2 * reclaim->live_bytes + MIN_GARBAGE ? next : STAGE_DONE);
}

static void
leave_for_later(Reclaim *reclaim, Upkeep *upkeep)
{
	waiter_wake_in(&upkeep->next_pass, UPKEEP_RETRY_MS);
	enter_stage(reclaim, STAGE_DONE);
}

/* Repeats the stage shortly, but not for ever. */
static void
try_again(Reclaim *reclaim, Upkeep *upkeep, int pause_ms)
{
	upkeep->pause_ms = pause_ms;
	if (++reclaim->attempts >= LOCK_ATTEMPTS)
		leave_for_later(reclaim, upkeep);
}

/* Sessions that have a snapshot, and may read the segment $1. */
#define READERS \
	"SELECT pid FROM pg_stat_activity a WHERE datname = current_database() " \
	"AND backend_type = 'client backend' AND backend_xmin IS NOT NULL AND EXISTS (" \
	"SELECT FROM pg_roles r WHERE pg_has_role(usesysid, r.oid, 'MEMBER') " \
	"AND has_table_privilege(r.oid, $1, 'SELECT')) "

/*
 * Truncation ignores snapshots, and pg_dump does not lock an extension's table
 * until it gets there. It would find moved rows neither in their new place nor
 * in the old. Its name can be changed, but it always holds a lock on pg_extension.
 */
static bool
yield_to_dump(Reclaim *reclaim, Upkeep *upkeep, Oid relation)
{
	static int32 reported;
	Row *dump = sql_row(READERS "AND (application_name = 'pg_dump' OR pid IN (SELECT pid "
								"FROM pg_locks WHERE relation = 'pg_extension'::regclass)) "
								"ORDER BY backend_start LIMIT 1",
						arg_oid(relation));

	if (dump == NULL)
		return false;
	if (reported != row_int32(dump, "pid"))
	{
		reported = row_int32(dump, "pid");
		ereport(LOG, errmsg("cdc gives no space back until the dump of process %d ends", reported));
	}
	leave_for_later(reclaim, upkeep);
	return true;
}

/* One that took its snapshot before the rows moved, and cannot be told from others yet. */
static bool
dump_may_be_starting(Oid relation, TimestampTz moved_at)
{
	return sql_row(READERS "AND xact_start < $2 AND xact_start > now() - interval '3 s' LIMIT 1",
				   arg_oid(relation), arg_timestamptz(moved_at)) != NULL;
}

/*
 * The lock shows that no writer is left. What looked like garbage may have been
 * a write in progress, so the survey is repeated.
 */
static void
retire(Reclaim *reclaim, Upkeep *upkeep, Oid relation)
{
	int64 size;

	/* Moving rows while nothing can be truncated would only take more space. */
	if (yield_to_dump(reclaim, upkeep, relation))
		return;
	if (!ConditionalLockRelationOid(relation, AccessExclusiveLock))
	{
		try_again(reclaim, upkeep, LOCK_PAUSE_MS);
		return;
	}
	if (ring_active_segment(reclaim->spec) == reclaim->segment)
		activate(reclaim->spec, successor(reclaim, reclaim->segment, &size));
	reclaim->retired = true;
	enter_stage(reclaim, STAGE_SURVEY);
}

static void
truncate_segment(Reclaim *reclaim, Upkeep *upkeep, Oid relation)
{
	TruncateStmt *statement = makeNode(TruncateStmt);

	if (yield_to_dump(reclaim, upkeep, relation))
		return;
	if (dump_may_be_starting(relation, reclaim->stage_began))
	{
		try_again(reclaim, upkeep, SNAPSHOT_PAUSE_MS);
		return;
	}
	if (!ConditionalLockRelationOid(relation, AccessExclusiveLock))
	{
		try_again(reclaim, upkeep, LOCK_PAUSE_MS);
		return;
	}
	statement->relations = list_make1(makeRangeVar("cdc", get_rel_name(relation), -1));
	statement->behavior = DROP_RESTRICT;
	ExecuteTruncate(statement);
	CommandCounterIncrement();
	if (is_misplaced(reclaim, relation))
		move_to_tablespace(reclaim, relation);
	enter_stage(reclaim, STAGE_DONE);
}

bool
reclaim_step(Reclaim *reclaim, Upkeep *upkeep)
{
	Oid relation = segment_relation(reclaim->spec, reclaim->segment);

	switch (reclaim->stage)
	{
		case STAGE_PREPARE:
			rotate_if_large(reclaim);
			place_empty_segments(reclaim);
			enter_stage(reclaim, STAGE_SURVEY);
			break;
		case STAGE_SURVEY:
			upkeep->only_looked = true;
			survey(reclaim, relation);
			break;
		case STAGE_RETIRE:
			retire(reclaim, upkeep, relation);
			break;
		case STAGE_MOVE:
			if (!visit_rows(reclaim, true))
				enter_stage(reclaim, STAGE_TRUNCATE);
			break;
		case STAGE_TRUNCATE:
			truncate_segment(reclaim, upkeep, relation);
			break;
		case STAGE_DONE:
			break;
	}
	if (reclaim->stage != STAGE_DONE)
		return true;
	reclaim->retired = false;
	enter_stage(reclaim, STAGE_SURVEY);
	return ++reclaim->segment < reclaim->spec->segments;
}
