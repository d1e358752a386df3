/*
 * identity.c
 *		What a changelog needs its table to log of old rows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/skey.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "catalog/names.h"
#include "definition/partition_tree.h"
#include "encode/encoder_internal.h"
#include "encode/identity.h"

#define MAX_NAMED_LEAVES 10

/* The names of the columns that must be logged, or NIL if the whole row must. */
static List *
needed_columns(Relation table, const TableKey *key, const Bitmapset *filtered)
{
	Bitmapset *numbers = bms_union(key->set, filtered);
	List *names = NIL;

	if (key->count == 0 || key->is_deferrable)
		return NIL;
	for (int number = 0; (number = bms_next_member(numbers, number)) > 0;)
		names = lappend(names, pstrdup(NameStr(*attnumAttName(table, number))));
	return names;
}

static List *
columns_needed_by(Relation table, const Changelog *changelog)
{
	TableKey key = choose_key(table, changelog->key_columns);
	Bitmapset *filtered = NULL;
	ListCell *cell;

	foreach (cell, changelog->filter ? filter_columns(changelog->filter) : NIL)
		if (attnameAttNum(table, lfirst(cell), false) > 0)
			filtered = bms_add_member(filtered, attnameAttNum(table, lfirst(cell), false));
	return needed_columns(table, &key, filtered);
}

/* Copies of the leaf's rows of pg_index that could be a replica identity. Takes no lock on it. */
static List *
candidate_indexes(Oid leaf)
{
	Relation pg_index = table_open(IndexRelationId, AccessShareLock);
	List *indexes = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(leaf));
	scan = systable_beginscan(pg_index, IndexIndrelidIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT(heap_copytuple(tuple));

		if (index->indisunique && index->indisvalid && index->indimmediate &&
			heap_attisnull(tuple, Anum_pg_index_indpred, NULL))
			indexes = lappend(indexes, index);
	}
	systable_endscan(scan);
	table_close(pg_index, AccessShareLock);
	return indexes;
}

static bool
index_logs(Form_pg_index index, const List *columns)
{
	List *names = NIL;
	const ListCell *cell;

	for (int i = 0; i < index->indnkeyatts; i++)
	{
		HeapTuple tuple = SearchSysCacheCopyAttNum(index->indrelid, index->indkey.values[i]);

		if (!HeapTupleIsValid(tuple) || !((Form_pg_attribute) GETSTRUCT(tuple))->attnotnull)
			return false;
		names = lappend(names, NameStr(((Form_pg_attribute) GETSTRUCT(tuple))->attname));
	}
	foreach (cell, columns)
		if (!has_name(names, lfirst(cell)))
			return false;
	return columns != NIL;
}

/* REPLICA_IDENTITY_FULL also for what holds no rows. */
static char
identity_of(Oid relation)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relation));
	Form_pg_class form = HeapTupleIsValid(tuple) ? (Form_pg_class) GETSTRUCT(tuple) : NULL;

	return (char) (form && form->relkind == RELKIND_RELATION ? form->relreplident :
															   REPLICA_IDENTITY_FULL);
}

/* The index that is the leaf's replica identity, or NULL. */
static Form_pg_index
identity_index(Oid leaf)
{
	char identity = identity_of(leaf);
	ListCell *cell;

	foreach (cell, candidate_indexes(leaf))
	{
		Form_pg_index index = lfirst(cell);

		if ((identity == REPLICA_IDENTITY_DEFAULT && index->indisprimary) ||
			(identity == REPLICA_IDENTITY_INDEX && index->indisreplident))
			return index;
	}
	return NULL;
}

/* NIL for "columns" stands for the whole row. */
static List *
leaves_not_logging(const List *members, const List *columns)
{
	List *leaves = NIL;
	const ListCell *cell;

	foreach (cell, members)
	{
		Form_pg_index index;

		CHECK_FOR_INTERRUPTS();
		if (identity_of(lfirst_oid(cell)) == REPLICA_IDENTITY_FULL)
			continue;
		index = identity_index(lfirst_oid(cell));
		if (index == NULL || !index_logs(index, columns))
			leaves = lappend_oid(leaves, lfirst_oid(cell));
	}
	return leaves;
}

List *
leaves_lacking_identity(Relation table, const Changelog *changelog, const List *members)
{
	if (!needs_old_rows(changelog_options(changelog)))
		return NIL;
	return leaves_not_logging(members, columns_needed_by(table, changelog));
}

/* Whoever reads the present identity must go on getting its columns, so only FULL replaces one. */
Oid
identity_index_for(Relation table, const Changelog *changelog, Oid leaf)
{
	List *columns = columns_needed_by(table, changelog);
	ListCell *cell;

	foreach (cell, identity_index(leaf) ? NIL : candidate_indexes(leaf))
		if (index_logs(lfirst(cell), columns))
			return ((Form_pg_index) lfirst(cell))->indexrelid;
	return InvalidOid;
}

static char *
names_of(const List *leaves)
{
	StringInfoData names;

	initStringInfo(&names);
	for (int i = 0; i < Min(list_length(leaves), MAX_NAMED_LEAVES); i++)
		appendStringInfo(&names, "%s%s", i > 0 ? ", " : "",
						 qualified_relation_name(list_nth_oid(leaves, i)));
	if (list_length(leaves) > MAX_NAMED_LEAVES)
		appendStringInfoString(&names, " and others");
	return names.data;
}

static int
hint_full_identity(const List *leaves)
{
	if (list_length(leaves) == 1)
		return errhint("Run ALTER TABLE %s REPLICA IDENTITY FULL.", names_of(leaves));
	return errhint("Run ALTER TABLE ... REPLICA IDENTITY FULL for each of them.");
}

void
encoder_check_table(const Encoder *encoder, Relation table, const List *members)
{
	const TableKey *key = &encoder->layout->key;
	const char *name = qualified_relation_name(RelationGetRelid(table));
	bool wants_whole_rows = table->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
	List *leaves;

	if (key->count == 0 && (needs_old_rows(encoder->options) || encoder->compact))
		ereport(encoder->compact ? ERROR : WARNING,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s has no key", name),
				encoder->compact ?
					errdetail("A compacted stream needs one.") :
					errdetail("Its updates and deletes are told apart only by the whole old row."),
				errhint("Add a primary key, or pass key_columns."));
	if (!needs_old_rows(encoder->options))
		return;

	leaves = leaves_not_logging(
		members, needed_columns(table, key,
								encoder->filter ? filter_column_numbers(encoder->filter) : NULL));
	if (leaves)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the replica identity of %s does not log %s", names_of(leaves),
					   encoder->filter ? "the key and the columns of the filter" : "the key"),
				hint_full_identity(leaves));

	if (!wants_whole_rows && !encoder->options->skip_unchanged)
		return;
	leaves = leaves_not_logging(members, NIL);
	if (leaves && wants_whole_rows)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("REPLICA IDENTITY FULL of table %s does not hold for %s", name,
					   names_of(leaves)),
				errdetail("Each partition has a replica identity of its own."),
				hint_full_identity(leaves));
	else if (leaves)
		ereport(
			WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("option \"skip.messages.without.change\" has no effect on %s", names_of(leaves)),
			errdetail("The old rows are not logged."), hint_full_identity(leaves));
}
