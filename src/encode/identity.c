/*
 * identity.c
 *		Holding a changelog's definition against what its table logs of old rows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "encode/encoder_internal.h"

#define MAX_NAMED_LEAVES 10

/* The tables, of those that hold the rows, that lack something. */
typedef struct Shortfall
{
	int count;
	StringInfoData names;
	const char *first;
} Shortfall;

typedef struct IdentityCheck
{
	Shortfall key;
	Shortfall filter;
	Shortfall whole_row;
	const char *filter_column; /* one that is not logged */
	bool has_toast;			   /* among those that lack the whole row */
} IdentityCheck;

static char *
qualified_name(Form_pg_class table)
{
	return quote_qualified_identifier(get_namespace_name(table->relnamespace),
									  NameStr(table->relname));
}

static void
add_shortfall(Shortfall *shortfall, Form_pg_class leaf)
{
	if (++shortfall->count == 1)
	{
		shortfall->first = qualified_name(leaf);
		initStringInfo(&shortfall->names);
		appendStringInfoString(&shortfall->names, shortfall->first);
	}
	else if (shortfall->count <= MAX_NAMED_LEAVES)
		appendStringInfo(&shortfall->names, ", %s", qualified_name(leaf));
	else if (shortfall->count == MAX_NAMED_LEAVES + 1)
		appendStringInfoString(&shortfall->names, " and others");
}

static int
hint_full_identity(const Shortfall *shortfall)
{
	if (shortfall->count == 1)
		return errhint("Run ALTER TABLE %s REPLICA IDENTITY FULL.", shortfall->first);
	return errhint("Run ALTER TABLE ... REPLICA IDENTITY FULL for each of them.");
}

/* The numbers of the columns in the index that is the leaf's replica identity, if any. */
static Bitmapset *
logged_columns(Form_pg_class leaf)
{
	Relation pg_index = table_open(IndexRelationId, AccessShareLock);
	Bitmapset *logged = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(leaf->oid));
	scan = systable_beginscan(pg_index, IndexIndrelidIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);
		bool is_identity =
			leaf->relreplident == REPLICA_IDENTITY_DEFAULT ?
				index->indisprimary :
				leaf->relreplident == REPLICA_IDENTITY_INDEX && index->indisreplident;

		if (is_identity && index->indisvalid && index->indimmediate)
			for (int i = 0; i < index->indnkeyatts; i++)
				logged = bms_add_member(logged, index->indkey.values[i]);
	}
	systable_endscan(scan);
	table_close(pg_index, AccessShareLock);
	return logged;
}

/* The name of one of the root's columns that the leaf does not log, or NULL. */
static const char *
unlogged_column(Relation root, const Bitmapset *columns, Oid leaf, const Bitmapset *logged)
{
	for (int number = 0; (number = bms_next_member(columns, number)) > 0;)
	{
		const char *name = NameStr(TupleDescAttr(RelationGetDescr(root), number - 1)->attname);

		if (!bms_is_member(get_attnum(leaf, name), logged))
			return name;
	}
	return NULL;
}

static bool
sends_toastable_column(const Layout *layout, Relation root)
{
	const ListCell *cell;

	foreach (cell, layout->columns)
	{
		AttrNumber number = ((LayoutColumn *) lfirst(cell))->number;

		if (TupleDescAttr(RelationGetDescr(root), number - 1)->attstorage != TYPSTORAGE_PLAIN &&
			!bms_is_member(number, layout->key.set))
			return true;
	}
	return false;
}

static void
survey_leaf(IdentityCheck *survey, const Encoder *encoder, Relation root, Form_pg_class leaf)
{
	const Bitmapset *logged;
	const char *column;

	if (leaf->relkind != RELKIND_RELATION || leaf->relreplident == REPLICA_IDENTITY_FULL)
		return;

	logged = logged_columns(leaf);
	add_shortfall(&survey->whole_row, leaf);
	survey->has_toast |= OidIsValid(leaf->reltoastrelid);
	if (unlogged_column(root, encoder->layout->key.set, leaf->oid, logged))
		add_shortfall(&survey->key, leaf);
	if (encoder->filter &&
		(column = unlogged_column(root, filter_column_numbers(encoder->filter), leaf->oid, logged)))
	{
		add_shortfall(&survey->filter, leaf);
		survey->filter_column = column;
	}
}

/* Reads only catalogs, so that DDL on one partition waits for no other. */
static IdentityCheck
survey_table(const Encoder *encoder, Relation root, const List *members)
{
	IdentityCheck survey = {0};
	const ListCell *cell;

	foreach (cell, members)
	{
		HeapTuple member = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (HeapTupleIsValid(member))
			survey_leaf(&survey, encoder, root, (Form_pg_class) GETSTRUCT(member));
	}
	return survey;
}

static void
report_keyless(const Encoder *encoder, Relation table)
{
	ereport(encoder->compact ? ERROR : WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table %s has no key", qualified_name(table->rd_rel)),
			encoder->compact ?
				errdetail("A compacted stream needs one.") :
				errdetail("Its updates and deletes are sent, but cannot be matched to a row."),
			errhint("Add a primary key, or pass key_columns and set REPLICA IDENTITY FULL."));
}

static void
report_missing_old_rows(const Encoder *encoder, Relation table, const IdentityCheck *survey)
{
	const Shortfall *lacking = &survey->whole_row;

	if (table->rd_rel->relreplident == REPLICA_IDENTITY_FULL)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("REPLICA IDENTITY FULL of table %s does not hold for %s",
					   qualified_name(table->rd_rel), lacking->names.data),
				errdetail("Each partition has a replica identity of its own."),
				hint_full_identity(lacking));
	else if (encoder->options->skip_unchanged)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("option \"skip.messages.without.change\" has no effect on %s",
					   lacking->names.data),
				errdetail("The old rows are not logged."), hint_full_identity(lacking));

	if (survey->has_toast && sends_toastable_column(encoder->layout, table))
		ereport(NOTICE,
				errmsg("an update of %s sends a placeholder for a large (TOAST) value that it "
					   "does not change",
					   lacking->names.data),
				errdetail("The placeholder is \"%s\". With the old row logged, the value is sent.",
						  encoder->options->placeholder),
				hint_full_identity(lacking));
}

void
encoder_check_table(const Encoder *encoder, Relation table, const List *members)
{
	bool sends_updates = !operation_is_skipped(encoder->options, 'u');
	bool needs_old_rows = sends_updates || !operation_is_skipped(encoder->options, 'd');
	IdentityCheck survey;

	if (encoder->layout->key.count == 0 && (needs_old_rows || encoder->compact))
		report_keyless(encoder, table);
	if (!needs_old_rows)
		return;

	survey = survey_table(encoder, table, members);
	if (survey.filter.count > 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("the filter reads column \"%s\", which the replica identity of %s does not "
					   "log",
					   survey.filter_column, survey.filter.names.data),
				errdetail("An update or delete could not tell whether the old row was sent."),
				hint_full_identity(&survey.filter));
	if (survey.key.count > 0)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the replica identity of %s does not log the key", survey.key.names.data),
				errdetail("%sDeletes are sent with a null key, and an update of the key does not "
						  "delete the old one.",
						  encoder->layout->key.is_deferrable ? "The key is deferrable. " : ""),
				hint_full_identity(&survey.key));
	if (survey.whole_row.count > 0 && sends_updates)
		report_missing_old_rows(encoder, table, &survey);
}
