/*
 * key.c
 *		Finding a table's columns by name, and choosing its key.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_index.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "encode/key.h"

typedef enum IndexRank
{
	RANK_UNFIT,
	RANK_UNIQUE,
	RANK_IDENTITY,
	RANK_PRIMARY
} IndexRank;

typedef struct KeyCandidate
{
	IndexRank rank;
	const char *name;
	TableKey key;
} KeyCandidate;

bool
column_is_stored(Form_pg_attribute column)
{
	return !column->attisdropped &&
		   (column->attgenerated == '\0' || column->attgenerated == ATTRIBUTE_GENERATED_STORED);
}

AttrNumber
column_number(Relation table, const char *name, const char *argument)
{
	TupleDesc desc = RelationGetDescr(table);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not contain NULL", argument));

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (column->attisdropped || strcmp(NameStr(column->attname), name) != 0)
			continue;
		if (!column_is_stored(column))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("%s names the virtual generated column \"%s\"", argument, name),
					errhint("Only stored columns are captured."));
		return column->attnum;
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" of table \"%s\" does not exist", name,
				   RelationGetRelationName(table)),
			errhint("Correct %s. Names are matched exactly, with their case.", argument));
	return InvalidAttrNumber;
}

static void
add_to_key(TableKey *key, AttrNumber number)
{
	if (bms_is_member(number, key->set))
		return;
	key->numbers[key->count++] = number;
	key->set = bms_add_member(key->set, number);
}

static KeyCandidate
read_index(Relation table, Oid index_id)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index_id));
	KeyCandidate candidate = {.rank = RANK_UNFIT};
	Form_pg_index index;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", index_id);
	index = (Form_pg_index) GETSTRUCT(tuple);

	if (index->indisprimary)
		candidate.rank = RANK_PRIMARY;
	else if (index->indisunique && index->indisvalid &&
			 heap_attisnull(tuple, Anum_pg_index_indpred, NULL))
		candidate.rank = index->indisreplident ? RANK_IDENTITY : RANK_UNIQUE;

	for (int i = 0; i < index->indnkeyatts && candidate.rank != RANK_UNFIT; i++)
	{
		AttrNumber number = index->indkey.values[i];

		if (number > 0 && TupleDescAttr(RelationGetDescr(table), number - 1)->attnotnull)
			add_to_key(&candidate.key, number);
		else
			candidate.rank = RANK_UNFIT;
	}
	candidate.key.is_deferrable = !index->indimmediate;
	candidate.name = get_rel_name(index_id);
	ReleaseSysCache(tuple);

	if (candidate.name == NULL)
		elog(ERROR, "cache lookup failed for index %u", index_id);
	return candidate;
}

static TableKey
named_key(Relation table, const List *names)
{
	TableKey key = {0};
	const ListCell *cell;

	if (list_length(names) > INDEX_MAX_KEYS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("key_columns takes at most %d columns", INDEX_MAX_KEYS));
	foreach (cell, names)
	{
		AttrNumber number = column_number(table, lfirst(cell), "key_columns");

		if (bms_is_member(number, key.set))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("key_columns names column \"%s\" twice", (char *) lfirst(cell)));
		add_to_key(&key, number);
	}
	return key;
}

TableKey
choose_key(Relation table, const List *names)
{
	TableKey named = named_key(table, names);
	List *indexes = RelationGetIndexList(table);
	KeyCandidate best = {.rank = RANK_UNFIT};
	ListCell *cell;

	foreach (cell, indexes)
	{
		KeyCandidate candidate = read_index(table, lfirst_oid(cell));

		if (candidate.rank == RANK_UNFIT)
			continue;
		if (bms_is_subset(candidate.key.set, named.set))
			named.is_deferrable |= candidate.key.is_deferrable;
		if (candidate.rank > best.rank ||
			(candidate.rank == best.rank && strcmp(candidate.name, best.name) < 0))
			best = candidate;
	}
	return names != NIL ? named : best.key;
}
