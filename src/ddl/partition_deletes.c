/*
 * partition_deletes.c
 *		Sending the rows that leave a table by a truncate or with a partition as deletes.
 *
 * The statement holds ACCESS EXCLUSIVE on the leaves, so SnapshotSelf shows
 * exactly the rows that the topic has been or will be told of. It also takes no
 * predicate locks, which could fail a serializable transaction.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/settings.h"
#include "catalog/outbox.h"
#include "ddl/adapt.h"
#include "ddl/ancestors.h"
#include "ddl/follow.h"
#include "ddl/partition_deletes.h"
#include "definition/partition_tree.h"
#include "encode/encoder.h"
#include "format/options.h"

typedef struct Leaving
{
	Affected *affected;
	const List *partitions;
	bool is_truncated; /* the table itself is among them */
} Leaving;

/* The deletes of one changelog. */
typedef struct Deletes
{
	const Changelog *changelog;
	Relation table;
	const List *leaves;
	Encoder *encoder;
	ChangeSource source;
	int64 sent;
	Batch batch;
} Deletes;

static List *
leaves_of(const List *partitions)
{
	List *leaves = NIL;
	const ListCell *partition;
	ListCell *cell;

	foreach (partition, partitions)
	{
		Oid table = lfirst_oid(partition);
		List *tree = get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE ?
						 find_all_inheritors(table, AccessShareLock, NULL) :
						 list_make1_oid(table);

		foreach (cell, tree)
			if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
				leaves = lappend_oid(leaves, lfirst_oid(cell));
	}
	list_sort(leaves, list_oid_cmp);
	list_deduplicate_oid(leaves);
	return leaves;
}

/* Stops counting at "enough". */
static int64
count_rows(const List *leaves, int64 enough)
{
	int64 rows = 0;
	const ListCell *cell;

	foreach (cell, leaves)
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);
		TableScanDesc scan = table_beginscan(leaf, SnapshotSelf, 0, NULL);
		TupleTableSlot *slot = table_slot_create(leaf, NULL);

		while (rows < enough && table_scan_getnextslot(scan, ForwardScanDirection, slot))
		{
			CHECK_FOR_INTERRUPTS();
			rows++;
		}
		ExecDropSingleTupleTableSlot(slot);
		table_endscan(scan);
		table_close(leaf, NoLock);
	}
	return rows;
}

bool
partitions_have_rows(const List *partitions)
{
	return count_rows(leaves_of(partitions), 1) > 0;
}

/* The numbers of the table's columns that the leaf's identity index has. */
static Bitmapset *
identity_of(Relation table, Relation leaf)
{
	Bitmapset *in_leaf = RelationGetIndexAttrBitmap(leaf, INDEX_ATTR_BITMAP_IDENTITY_KEY);
	Bitmapset *identity = NULL;

	for (int bit = -1; (bit = bms_next_member(in_leaf, bit)) >= 0;)
	{
		AttrNumber number = (AttrNumber) (bit + FirstLowInvalidHeapAttributeNumber);
		const char *name = get_attname(RelationGetRelid(leaf), number, false);

		identity = bms_add_member(identity, get_attnum(RelationGetRelid(table), name));
	}
	return identity;
}

/* The old row is what a DELETE would log, or the whole row if that would lack the key. */
static void
choose_identity(const Deletes *deletes, Relation leaf, Change *change)
{
	const AttrNumber *key;
	int nkeys = encoder_key_columns(deletes->encoder, &key);

	change->identity_is_full = leaf->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
	if (nkeys == 0 && !change->identity_is_full)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the rows of \"%s\" have no identity", RelationGetRelationName(leaf)));

	change->identity = identity_of(deletes->table, leaf);
	for (int i = 0; i < nkeys; i++)
		change->identity_is_full |= !bms_is_member(key[i], change->identity);
	if (change->identity_is_full)
		change->identity = NULL;
}

/* For each column of the table, its number in the leaf, or 0 if the old row lacks it. */
static AttrNumber *
map_old_row(TupleDesc desc, Relation leaf, const Change *change)
{
	AttrNumber *map = palloc0(sizeof(AttrNumber) * desc->natts);

	for (int i = 0; i < desc->natts; i++)
		if (change->identity_is_full || bms_is_member(i + 1, change->identity))
			map[i] = get_attnum(RelationGetRelid(leaf), NameStr(TupleDescAttr(desc, i)->attname));
	return map;
}

/* As in a logged old row, TOAST values are in line. */
static void
read_old_row(TupleTableSlot *slot, const AttrNumber *map, TupleDesc desc, const RowImage *row)
{
	for (int i = 0; i < desc->natts; i++)
	{
		row->nulls[i] = true;
		if (map[i] != 0)
			row->values[i] = slot_getattr(slot, map[i], &row->nulls[i]);
		if (!row->nulls[i] && TupleDescAttr(desc, i)->attlen == -1)
			row->values[i] = PointerGetDatum(PG_DETOAST_DATUM(row->values[i]));
	}
}

static void
send_batch(Deletes *deletes)
{
	if (deletes->batch.len > 0)
		outbox_send(deletes->changelog->topic_id, &deletes->batch);
	resetStringInfo(&deletes->batch);
}

static void
delete_rows_of(Deletes *deletes, Relation leaf)
{
	TupleDesc desc = RelationGetDescr(deletes->table);
	RowImage row = {palloc0(sizeof(Datum) * desc->natts), palloc0(sizeof(bool) * desc->natts)};
	Change change = {
		.op = 'd', .before = &row, .source = &deletes->source, .lsn = deletes->source.commit_lsn};
	const AttrNumber *map;
	TableScanDesc scan = table_beginscan(leaf, SnapshotSelf, 0, NULL);
	TupleTableSlot *slot = table_slot_create(leaf, NULL);
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext per_row = AllocSetContextCreate(caller, "cdc row", ALLOCSET_DEFAULT_SIZES);

	choose_identity(deletes, leaf, &change);
	map = map_old_row(desc, leaf, &change);
	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(per_row);
		read_old_row(slot, map, desc, &row);
		change.total_order = change.collection_order = deletes->sent;
		deletes->sent += encoder_encode(deletes->encoder, &change, &deletes->batch);
		if (deletes->batch.len >= BATCH_BYTES)
			send_batch(deletes);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	MemoryContextDelete(per_row);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
}

static void
send_deletes(void *argument)
{
	Deletes *deletes = argument;
	int guc_level = encoder_pin_settings(false);
	TimestampTz now = GetCurrentTimestamp();
	const ListCell *cell;

	deletes->encoder = encoder_create(deletes->table, deletes->changelog);
	if (encoder_key_signature(deletes->encoder) != deletes->changelog->key_signature)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the key of table \"%s\" has changed", RelationGetRelationName(deletes->table)));

	/* The commit has no place or time yet, so these are the statement's. */
	deletes->source = (ChangeSource){.serial = 1,
									 .xid = GetTopTransactionId(),
									 .commit_lsn = GetXLogInsertRecPtr(),
									 .commit_time = now,
									 .now = now};
	deletes->sent = 0;
	initStringInfo(&deletes->batch);
	encoder_append_schemas(deletes->encoder, &deletes->batch);

	foreach (cell, deletes->leaves)
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		delete_rows_of(deletes, leaf);
		table_close(leaf, NoLock);
	}
	send_batch(deletes);
	AtEOXact_GUC(false, guc_level);
}

bool
needs_deletes(const Changelog *changelog, bool is_truncated)
{
	const ChangelogOptions *options = changelog_options(changelog);

	return !changelog->removed && !keeps_departed_rows(options) &&
		   (!is_truncated || options->truncate_mode == TRUNCATE_AS_DELETES);
}

static void
send_to_changelogs(Affected *affected, bool is_truncated)
{
	Relation table = table_open(affected->table, AccessShareLock);
	PartitionDeletes *partition_deletes = &affected->partition_deletes;
	const ListCell *cell;

	/* The deletes name a version, which must not change under them. */
	(void) followed_table_lock(affected->table);
	foreach (cell, changelogs_of_table(affected->table))
	{
		const Changelog *changelog = lfirst(cell);
		Deletes deletes = {
			.changelog = changelog, .table = table, .leaves = partition_deletes->leaves};

		if (!needs_deletes(changelog, is_truncated) || awaits_resync(changelog) ||
			!(is_truncated || changelog_options(changelog)->copy_on_rewrite))
			continue;
		if (try_for_ddl(send_deletes, &deletes) == NULL)
			partition_deletes->topic_ids =
				lappend_int(partition_deletes->topic_ids, changelog->topic_id);
	}
	table_close(table, NoLock);
}

static void
examine(void *argument)
{
	const Leaving *leaving = argument;
	PartitionDeletes *partition_deletes = &leaving->affected->partition_deletes;
	bool is_needed = false;
	ListCell *cell;

	foreach (cell, changelogs_of_table(leaving->affected->table))
		is_needed |= needs_deletes(lfirst(cell), leaving->is_truncated);
	if (!is_needed)
		return;
	*partition_deletes = (PartitionDeletes){.leaves = leaves_of(leaving->partitions)};
	partition_deletes->rows =
		count_rows(partition_deletes->leaves, (int64) cdc_max_partition_deletes + 1);
	if (partition_deletes->rows > 0 && partition_deletes->rows <= cdc_max_partition_deletes)
		send_to_changelogs(leaving->affected, leaving->is_truncated);
}

static void
leave_to_copy(Affected *affected)
{
	affected->partition_deletes = (PartitionDeletes){.rows = PG_INT64_MAX};
}

static void
send_or_leave_to_copy(Affected *affected, const List *partitions)
{
	Leaving leaving = {affected, partitions, list_member_oid(partitions, affected->table)};

	if (try_for_ddl(examine, &leaving) != NULL)
		leave_to_copy(affected);
}

void
partition_deletes_after_detach(Affected *affected)
{
	send_or_leave_to_copy(affected, affected->detached);
	affected->emptied = affected->partition_deletes.leaves;
}

/* "tables" are the OIDs of all that the statement names, locked. */
static void
send_before_statement(Statement *statement, const List *tables, const List *followed)
{
	MemoryContext caller = MemoryContextSwitchTo(statement_context(statement));
	const ListCell *root;

	foreach (root, followed)
	{
		List *partitions = NIL;
		const ListCell *cell;

		foreach (cell, tables)
			if (list_member_oid(table_and_ancestors(lfirst_oid(cell)), lfirst_oid(root)))
				partitions = lappend_oid(partitions, lfirst_oid(cell));
		send_or_leave_to_copy(statement_affected(statement, lfirst_oid(root)), partitions);
	}
	MemoryContextSwitchTo(caller);
}

void
partition_deletes_before_drop(Statement *statement)
{
	List *tables = tables_named_by((const DropStmt *) statement->tree);

	send_before_statement(statement, tables, followed_above(tables));
}

/* The error is the one that TRUNCATE would raise. */
static void
check_may_truncate(const RangeVar *name, Oid table, Oid former, void *unused)
{
	AclResult result =
		OidIsValid(table) ? pg_class_aclcheck(table, GetUserId(), ACL_TRUNCATE) : ACLCHECK_OK;

	if (result != ACLCHECK_OK)
		aclcheck_error(result, get_relkind_objtype(get_rel_relkind(table)), name->relname);
}

/* All that the statement will empty, locked as it would lock them and in its order. */
static List *
lock_truncated_tables(const TruncateStmt *truncate)
{
	List *tables = NIL;
	List *referencing;
	ListCell *cell;

	foreach (cell, truncate->relations)
	{
		const RangeVar *name = lfirst(cell);
		Oid table =
			RangeVarGetRelidExtended(name, AccessExclusiveLock, 0, check_may_truncate, NULL);

		tables =
			list_concat(tables, name->inh ? find_all_inheritors(table, AccessExclusiveLock, NULL) :
											list_make1_oid(table));
	}
	while (truncate->behavior == DROP_CASCADE &&
		   (referencing = heap_truncate_find_FKs(tables)) != NIL)
	{
		foreach (cell, referencing)
			LockRelationOid(lfirst_oid(cell), AccessExclusiveLock);
		tables = list_concat(tables, referencing);
	}
	return tables;
}

void
partition_deletes_before_truncate(Statement *statement)
{
	List *followed = NIL;
	List *tables;
	ListCell *cell;

	if (!any_table_is_followed())
		return;
	tables = lock_truncated_tables((const TruncateStmt *) statement->tree);
	foreach (cell, tables)
		followed = list_concat_unique_oid(followed, followed_among_ancestors(lfirst_oid(cell)));
	send_before_statement(statement, tables, followed);
}

void
partition_deletes_note_write(Statement *statement, Oid table)
{
	List *family = list_concat(table_and_ancestors(table), partition_tree(table));
	ListCell *cell;

	foreach (cell, statement->affected)
	{
		Affected *affected = lfirst(cell);
		const List *leaves = affected->partition_deletes.leaves;

		if (list_length(list_difference_oid(leaves, family)) < list_length(leaves))
			leave_to_copy(affected);
	}
}
