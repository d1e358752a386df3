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

	if (affected->dropped || affected->truncated)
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
	const AttrNumber *key = NULL;
	int nkeys = encoder ? encoder_key_columns(encoder, &key) : 0;
	Divergence divergence = {.stale_rows = nkeys == 0};
	ListCell *cell;

	/* These decide which records there are, and not only what the records hold. */
	List *selecting = changelog->filter ? filter_columns(changelog->filter) : NIL;

	for (int i = 0; i < nkeys; i++)
		selecting = lappend(selecting, get_attname(changelog->source, key[i], false));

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
	if (rewrite->left_unseen ||
		(rewrite->rows_left &&
		 !list_member_int(rewrite->affected->partition_deletes.topic_ids, changelog->topic_id)))
		divergence = (Divergence){.cause = "rows left with a partition", .stale_rows = true};
	return divergence;
}

/* The warning is for what a subscription did, which has no session to be warned. */
static void
warn_of_stale_rows(Changelog *changelog, Divergence divergence, const char *address)
{
	changelog_note_divergence(
		changelog,
		psprintf("%s and the format has no truncate record, so the topic may keep rows "
				 "that the table no longer has; empty its consumers' copies, then call "
				 "cdc.changelog_resync()",
				 divergence.cause),
		divergence.stale_rows);
	ereport(WARNING, errmsg("topic \"%s\" may keep rows that the table no longer has", address),
			errdetail("Its format has no truncate record."),
			errhint("Empty its consumers' copies, or send the table to a new topic."));
}

static RowsOutcome
copy_again(Changelog *changelog, Divergence divergence, bool can_reset, const char *address)
{
	request_copy(changelog, divergence.stale_rows && can_reset);
	ereport(NOTICE,
			errmsg("changelog \"%s\" will copy table %s again, because %s", address,
				   changelog->source_name, divergence.cause),
			changelog->copy_reset ? errdetail("The copy starts with a truncate record.") : 0);
	return changelog->copy_reset ? ROWS_TRUNCATE_AND_COPY : ROWS_COPY;
}

static RowsOutcome
announce(Changelog *changelog, Divergence divergence, bool can_reset, const char *address)
{
	const char *how = divergence.stale_rows && can_reset ? " with reset => true" : "";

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
	bool can_reset = encoder == NULL || encoder_carries_truncates(encoder);

	if (divergence.cause && divergence.stale_rows && !can_reset)
		warn_of_stale_rows(changelog, divergence, address);
	if (divergence.cause && changelog_options(changelog)->copy_on_rewrite)
		return copy_again(changelog, divergence, can_reset, address);
	if (divergence.cause)
		return announce(changelog, divergence, can_reset, address);
	if (!rewrite->rows_left)
		return ROWS_UNCHANGED;

	ereport(NOTICE, errmsg("changelog \"%s\" will send the rows that leave table %s as deletes",
						   address, changelog->source_name));
	return ROWS_DELETED;
}
