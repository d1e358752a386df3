/*
 * rewrite.c
 *		DDL that changes rows without logging them: the option on.rewrite.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/names.h"
#include "catalog/topic_state.h"
#include "ddl/dependents.h"
#include "ddl/partition_deletes.h"
#include "ddl/rewrite.h"
#include "definition/type_use.h"
#include "encode/filter.h"
#include "format/options.h"

/* How a topic has come to differ from its table. */
typedef struct Divergence
{
	const char *cause; /* NULL if it has not */
	bool stale_rows;   /* it may hold rows that no copied row would replace */
	bool lacks_rows;   /* or rows that a copy would bring */
} Divergence;

/* The columns whose values read otherwise since a type in them was altered. */
static List *
columns_of_altered_types(const TableEvent *event)
{
	TupleDesc desc = RelationGetDescr(event->table);
	List *names = NIL;

	for (int i = 0; event->affected->reshaped_types && i < desc->natts; i++)
		if (type_contains_any(TupleDescAttr(desc, i)->atttypid, event->affected->reshaped_types))
			names = lappend(names, pstrdup(NameStr(TupleDescAttr(desc, i)->attname)));
	return names;
}

Rewrite *
find_rewrite(const TableEvent *event)
{
	const Affected *affected = event->affected;
	const PartitionDeletes *partition_deletes = &affected->partition_deletes;
	Rewrite *rewrite;

	if (affected->dropped)
		return NULL;

	rewrite = palloc(sizeof(Rewrite));
	rewrite->affected = affected;
	rewrite->columns = columns_of_altered_types(event);
	rewrite->columns = list_concat(rewrite->columns, affected->rewritten_columns);
	rewrite->rows_arrived = partitions_have_rows(affected->attached);
	rewrite->left_unseen =
		list_difference_oid(affected->emptied, partition_deletes->leaves) != NIL ||
		list_difference_oid(partition_deletes->leaves, affected->emptied) != NIL;
	rewrite->rows_left = rewrite->left_unseen || partition_deletes->rows > 0;
	return rewrite->columns || rewrite->rows_arrived || rewrite->rows_left ? rewrite : NULL;
}

static Divergence
find_divergence(const Rewrite *rewrite, const Changelog *changelog, const Encoder *encoder)
{
	const Affected *affected = rewrite->affected;
	const AttrNumber *key = NULL;
	int nkeys = encoder ? encoder_key_columns(encoder, &key) : 0;
	Divergence divergence = {.stale_rows = nkeys == 0};
	ListCell *cell;

	/* These decide which records there are, and not only what the records hold. */
	List *selecting = changelog->filter ? filter_columns(changelog->filter) : NIL;

	for (int i = 0; i < nkeys; i++)
		selecting = lappend(selecting, get_attname(changelog->source, key[i], false));

	/* A copy would send an outbox's events again. */
	if (changelog->route_topic_id == ROUTED_BY_ROW)
		return divergence;
	foreach (cell, rewrite->columns)
	{
		const char *name = lfirst(cell);

		if (has_name(selecting, name) || changelog_sends_column(changelog, name))
			divergence.cause = psprintf("the values of column %s changed", quote_identifier(name));
		if (has_name(selecting, name))
			divergence.stale_rows = true;
	}
	if (rewrite->rows_arrived)
		divergence.cause = "rows arrived with a partition";
	divergence.lacks_rows = divergence.cause != NULL;
	if (needs_deletes(changelog, affected->truncated) &&
		(rewrite->left_unseen ||
		 (rewrite->rows_left &&
		  !list_member_int(affected->partition_deletes.topic_ids, changelog->topic_id))))
	{
		divergence.cause =
			affected->truncated ? "the table was truncated" : "rows left with a partition";
		divergence.stale_rows = true;
	}
	return divergence;
}

/* A truncate record takes a whole copy behind it. Deletes take only a comparison. */
static RowsOutcome
copy_again(Changelog *changelog, Divergence divergence, const char *address)
{
	bool truncates = changelog_options(changelog)->truncate_mode == TRUNCATE_AS_RECORD;

	request_copy(changelog, (CopyRequest){.reset = divergence.stale_rows,
										  .strict = divergence.stale_rows,
										  .differences = !truncates && !divergence.lacks_rows});
	ereport(
		NOTICE,
		changelog->copy_differences ?
			errmsg("changelog \"%s\" will be repaired, because %s", address, divergence.cause) :
			errmsg("changelog \"%s\" will copy table %s again, because %s", address,
				   changelog->source_name, divergence.cause),
		!changelog->copy_reset ?
			0 :
		truncates && !changelog->copy_differences ?
			errdetail("The copy starts with a truncate record.") :
			errdetail(
				"A worker reads the topic, and deletes the rows that the table no longer has."));
	if (changelog->copy_differences)
		return ROWS_DELETED;
	return changelog->copy_reset && truncates ? ROWS_TRUNCATE_AND_COPY : ROWS_COPY;
}

static RowsOutcome
announce(Changelog *changelog, Divergence divergence, const char *address)
{
	const char *how = divergence.stale_rows ? " with reset => true" : "";

	changelog_note_divergence(
		changelog,
		psprintf("%s and on.rewrite is \"announce\", so the topic differs from "
				 "the table until cdc.changelog_resync()%s",
				 divergence.cause, how),
		divergence.stale_rows);
	ereport(NOTICE,
			errmsg("changelog \"%s\" will only announce that %s", address, divergence.cause),
			errdetail("Its option on.rewrite is \"announce\", so no records are sent for them."),
			errhint("To bring the topic into line, call cdc.changelog_resync()%s.", how));
	return ROWS_ANNOUNCED;
}

RowsOutcome
settle_rewrite(const Rewrite *rewrite, Changelog *changelog, const Encoder *encoder,
			   const char *address)
{
	Divergence divergence = find_divergence(rewrite, changelog, encoder);
	bool is_truncated = rewrite->affected->truncated;

	if (divergence.cause && (is_truncated || changelog_options(changelog)->copy_on_rewrite))
		return copy_again(changelog, divergence, address);
	if (divergence.cause)
		return announce(changelog, divergence, address);
	if (!rewrite->rows_left || is_truncated || !needs_deletes(changelog, false))
		return ROWS_UNCHANGED;

	ereport(NOTICE, errmsg("changelog \"%s\" will send the rows that leave table %s as deletes",
						   address, changelog->source_name));
	return ROWS_DELETED;
}

bool
rewrite_concerns(const Rewrite *rewrite, const Changelog *changelog)
{
	return !rewrite->affected->truncated || find_divergence(rewrite, changelog, NULL).cause != NULL;
}
