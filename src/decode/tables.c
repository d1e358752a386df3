/*
 * tables.c
 *		What decoding knows of each table, as of the change at hand.
 *
 * Invalidations can arrive in the middle of a change, so they only mark an
 * entry. It is rebuilt at its next use.
 */
#include "postgres.h"

#include "access/attmap.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "replication/origin.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "decode/tables.h"
#include "decode/toast.h"
#include "definition/partition_tree.h"
#include "encode/row.h"

/* The way from a table's rows to those of itself or of one of its ancestors. */
typedef struct AncestorLink
{
	Oid target;
	AttrMap *map; /* NULL if the columns are the same */
	Bitmapset *identity;
	RowImage before; /* room for the mapped rows */
	RowImage after;
} AncestorLink;

typedef struct Table
{
	Oid oid;
	bool valid;
	bool is_parent; /* links of its partitions depend on its columns */
	bool is_partition;
	MemoryContext context;
	List *targets;
	List *links;
	RowImage before; /* room for the rows as they were logged */
	RowImage after;
} Table;

static const TableHandler *handler;
static MemoryContext cache_context;
static HTAB *tables;
static bool any_invalid;

static Table *get_table(Oid oid);

void
tables_invalidate(Oid oid)
{
	HASH_SEQ_STATUS scan;
	Table *table;

	if (tables == NULL)
		return;
	if (OidIsValid(oid))
	{
		table = hash_search(tables, &oid, HASH_FIND, NULL);
		if (table == NULL || !table->valid)
			return;
		table->valid = false;
		any_invalid = true;
		if (!table->is_parent)
			return;
	}

	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		if (!OidIsValid(oid) || table->is_partition)
			table->valid = false;
	}
	any_invalid = true;
}

static void
on_relation_change(Datum arg, Oid oid)
{
	tables_invalidate(oid);
}

/* Encoders also hold the names of schemas and the labels of enums. */
static void
on_name_change(Datum arg, int cache, uint32 hash)
{
	tables_invalidate(InvalidOid);
}

static void
forget_cache(void *context)
{
	if (cache_context == context)
		tables = NULL;
}

void
tables_begin(const TableHandler *new_handler, MemoryContext context)
{
	static bool registered;
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Table), .hcxt = context};
	MemoryContextCallback *callback = MemoryContextAlloc(context, sizeof(MemoryContextCallback));

	*callback = (MemoryContextCallback){.func = forget_cache, .arg = context};
	MemoryContextRegisterResetCallback(context, callback);
	handler = new_handler;
	cache_context = context;
	tables = hash_create("cdc tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	if (registered)
		return;
	CacheRegisterRelcacheCallback(on_relation_change, 0);
	CacheRegisterSyscacheCallback(NAMESPACEOID, on_name_change, 0);
	CacheRegisterSyscacheCallback(ENUMOID, on_name_change, 0);
	registered = true;
}

void
tables_sweep(void)
{
	HASH_SEQ_STATUS scan;
	Table *table;

	if (!any_invalid)
		return;
	any_invalid = false;
	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		if (table->valid)
			continue;
		MemoryContextDelete(table->context);
		(void) hash_search(tables, &table->oid, HASH_REMOVE, NULL);
	}
}

static RowImage
make_row(int columns)
{
	return (RowImage){palloc(columns * sizeof(Datum)), palloc(columns * sizeof(bool))};
}

static AttrNumber
find_column(TupleDesc desc, Form_pg_attribute wanted)
{
	for (int i = 0; i < desc->natts && !wanted->attisdropped; i++)
	{
		/* Most often it is in the same place. */
		Form_pg_attribute column = TupleDescAttr(desc, (wanted->attnum - 1 + i) % desc->natts);

		if (strcmp(NameStr(column->attname), NameStr(wanted->attname)) == 0 &&
			column->atttypid == wanted->atttypid && column->atttypmod == wanted->atttypmod)
			return column->attnum;
	}
	return InvalidAttrNumber;
}

/*
 * A parent's DDL passes by a partition whose concurrent detach is unfinished.
 * The server's own maps refuse a column without a match; here it is null.
 */
static AttrMap *
map_columns(TupleDesc own, TupleDesc target)
{
	AttrMap *map = make_attrmap(target->natts);
	bool same = own->natts == target->natts;

	for (int i = 0; i < target->natts; i++)
	{
		map->attnums[i] = find_column(own, TupleDescAttr(target, i));
		same &= map->attnums[i] == i + 1;
	}
	return same ? NULL : map;
}

static AncestorLink *
make_link(Relation table, Relation target)
{
	AncestorLink *link = palloc0(sizeof(AncestorLink));
	Bitmapset *identity = RelationGetIdentityKeyBitmap(table);
	int columns = RelationGetNumberOfAttributes(target);

	link->target = RelationGetRelid(target);
	if (target != table)
		link->map = map_columns(RelationGetDescr(table), RelationGetDescr(target));
	if (link->map)
	{
		link->before = make_row(columns);
		link->after = make_row(columns);
	}
	for (int column = 1; column <= columns; column++)
	{
		int own = link->map ? link->map->attnums[column - 1] : column;

		if (own != 0 && bms_is_member(own - FirstLowInvalidHeapAttributeNumber, identity))
			link->identity = bms_add_member(link->identity, column);
	}
	return link;
}

static List *
make_links(Relation table)
{
	List *links = list_make1(make_link(table, table));
	ListCell *cell;

	if (!table->rd_rel->relispartition)
		return links;
	for_each_from (cell, table_and_ancestors(RelationGetRelid(table)), 1)
	{
		Relation ancestor = RelationIdGetRelation(lfirst_oid(cell));

		if (!RelationIsValid(ancestor))
			elog(ERROR, "could not open relation with OID %u", lfirst_oid(cell));
		links = lappend(links, make_link(table, ancestor));
		RelationClose(ancestor);

		/* Only a table that has an entry hears of invalidations. */
		(void) get_table(lfirst_oid(cell));
	}
	return links;
}

/* Marked valid first, so that an invalidation that arrives meanwhile is not lost. */
static void
build_table(Table *table, Relation relation)
{
	MemoryContext caller = MemoryContextSwitchTo(table->context);

	MemoryContextReset(table->context);
	table->valid = true;
	table->is_parent = relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	table->is_partition = relation->rd_rel->relispartition;
	table->targets = handler->open_encoders(relation);
	table->links = make_links(relation);
	table->before = make_row(RelationGetNumberOfAttributes(relation));
	table->after = make_row(RelationGetNumberOfAttributes(relation));
	MemoryContextSwitchTo(caller);
}

/* NULL if there is no such table at this point. Like the server, takes no lock on it. */
static Table *
get_table(Oid oid)
{
	Table *table = hash_search(tables, &oid, HASH_FIND, NULL);
	Relation relation;

	if (likely(table && table->valid))
		return table;

	relation = RelationIdGetRelation(oid);
	if (!RelationIsValid(relation))
		return NULL;
	if (table == NULL)
	{
		table = hash_search(tables, &oid, HASH_ENTER, NULL);
		table->context = AllocSetContextCreate(cache_context, "cdc table", ALLOCSET_SMALL_SIZES);
	}
	build_table(table, relation);
	RelationClose(relation);
	return table;
}

List *
tables_open(Oid oid)
{
	const Table *table = get_table(oid);

	return table ? table->targets : NIL;
}

static const RowImage *
deform_row(HeapTuple tuple, Relation relation, RowImage *row)
{
	if (tuple == NULL)
		return NULL;
	heap_deform_tuple(tuple, RelationGetDescr(relation), row->values, row->nulls);
	return row;
}

static const RowImage *
map_row(const RowImage *row, const AttrMap *map, RowImage *mapped)
{
	if (row == NULL || map == NULL)
		return row;
	for (int i = 0; i < map->maplen; i++)
	{
		int own = map->attnums[i] - 1;

		mapped->nulls[i] = own < 0 || row->nulls[own];
		mapped->values[i] = own < 0 ? (Datum) 0 : row->values[own];
	}
	return mapped;
}

/*
 * Replaces pointers in the change's new row by their values, for one encoder.
 * "logged" is that row in the relation's own column order.
 */
static void
read_unchanged_values(Change *change, const Encoder *encoder, Relation relation,
					  const RowImage *logged, const AttrMap *map)
{
	const Bitmapset *columns = encoder_toast_to_read(encoder);
	size_t size = sizeof(Datum) * (map ? map->maplen : RelationGetNumberOfAttributes(relation));
	RowImage *row = palloc(sizeof(RowImage));

	*row = (RowImage){memcpy(palloc(size), change->after->values, size), change->after->nulls};
	change->after = row;
	for (int number = 0; (number = bms_next_member(columns, number)) > 0;)
	{
		AttrNumber own = (AttrNumber) (map ? map->attnums[number - 1] : number);

		/* The old row has those of the replica identity. */
		if (is_unchanged_toast(row, (AttrNumber) number) &&
			!(change->before && bms_is_member(number, change->identity)))
			change->is_locked_out |= toast_read_unchanged(relation, logged, own,
														  &row->values[number - 1]) == TOAST_LOCKED;
	}
}

static char
op_of(const ReorderBufferChange *change)
{
	if (change->action == REORDER_BUFFER_CHANGE_INSERT)
		return 'c';
	return change->action == REORDER_BUFFER_CHANGE_UPDATE ? 'u' : 'd';
}

void
tables_take_change(Relation relation, ReorderBufferChange *logged, const ChangeSource *source)
{
	Table *table = get_table(RelationGetRelid(relation));
	HeapTuple old_tuple = cdc_change_tuple(logged->data.tp.oldtuple);
	HeapTuple new_tuple = cdc_change_tuple(logged->data.tp.newtuple);
	bool is_full = relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
	bool may_lack_values = op_of(logged) == 'u' && !is_full && HeapTupleHasExternal(new_tuple);
	ListCell *cell;
	ListCell *each;

	foreach (cell, table->links)
	{
		AncestorLink *link = lfirst(cell);
		Table *target = link->target == table->oid ? table : get_table(link->target);
		const RowImage *before;
		const RowImage *after;

		if (target == NULL || target->targets == NIL)
			continue;
		before = map_row(deform_row(old_tuple, relation, &table->before), link->map, &link->before);
		after = map_row(deform_row(new_tuple, relation, &table->after), link->map, &link->after);
		foreach (each, target->targets)
		{
			ChangelogEncoder *taker = lfirst(each);
			Change change = {.op = op_of(logged),
							 .before = before,
							 .after = after,
							 .identity = link->identity,
							 .identity_is_full = is_full,
							 .source = source,
							 .lsn = logged->lsn};

			if (unlikely(may_lack_values) && taker->encoder)
				read_unchanged_values(&change, taker->encoder, relation, &table->after, link->map);
			handler->take_change(taker, &change);
		}
	}
}

void
tables_take_truncate(Relation relation, XLogRecPtr lsn, const ChangeSource *source)
{
	ListCell *cell;

	foreach (cell, get_table(RelationGetRelid(relation))->targets)
		handler->take_change(lfirst(cell), &(Change){.op = 't', .source = source, .lsn = lsn});
}

ChangeSource
change_source_of(const ReorderBufferTXN *txn)
{
	static uint64 serial;
	ChangeSource source = {.serial = ++serial,
						   .xid = txn->xid,
						   .commit_lsn = txn->final_lsn,
						   .commit_time = txn->xact_time.commit_time,
						   .now = GetCurrentTimestamp(),
						   .origin_lsn = txn->origin_lsn};
	char *origin;

	if (txn->origin_id != InvalidRepOriginId && replorigin_by_oid(txn->origin_id, true, &origin))
		source.origin = origin;
	return source;
}
