/*
 * adapt.c
 *		What DDL on a table means for its changelogs.
 *
 * Capture reads a changelog's row as of each change, so what is stored here
 * holds from this point of the transaction on.
 */
#include "postgres.h"

#include "access/table.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/instance.h"
#include "catalog/names.h"
#include "catalog/topic.h"
#include "catalog/topic_state.h"
#include "ddl/adapt.h"
#include "ddl/follow.h"
#include "ddl/rewrite.h"
#include "definition/partition_tree.h"
#include "encode/filter.h"
#include "encode/hidden.h"
#include "format/options.h"

typedef struct Fitting
{
	TableEvent *event;
	Changelog *changelog;
	Encoder *encoder; /* NULL if none can be built */
} Fitting;

static char *
address_of(const Changelog *changelog)
{
	const Topic *topic = topic_by_id(changelog->topic_id);

	return topic_address(stream_by_id(topic->stream_id), topic);
}

static void
rename_in_list(List *names, const char *from, const char *to)
{
	ListCell *cell;

	foreach (cell, names)
		if (strcmp(lfirst(cell), from) == 0)
			lfirst(cell) = pstrdup(to);
}

static void
rename_column(Changelog *changelog, const char *from, const char *to)
{
	hide_name(changelog, from);
	rename_in_list(changelog->columns, from, to);
	rename_in_list(changelog->exclude_columns, from, to);
	rename_in_list(changelog->key_columns, from, to);
	rename_in_list(changelog->once_nullable, from, to);
	if (changelog->filter)
		changelog->filter = filter_rename_column(changelog->filter, from, to);
	if (changelog->copy_condition)
		changelog->copy_condition = filter_rename_column(changelog->copy_condition, from, to);
	if (changelog->mask)
		changelog->mask = row_jsonb(
			sql_row("SELECT CASE WHEN $1 ? $2 THEN $1 - $2 || jsonb_build_object($3, $1 -> $2)"
					" ELSE $1 END AS mask",
					arg_pointer(JSONBOID, changelog->mask), arg_text(from), arg_text(to)),
			"mask");
}

static List *
without_name(List *names, const char *name)
{
	ListCell *cell;

	foreach (cell, names)
		if (strcmp(lfirst(cell), name) == 0)
			names = foreach_delete_current(names, cell);
	return names;
}

/*
 * A key or a filter keeps the name, and so does a list of columns that would
 * come to mean all of them. No encoder can then be built, which is loud.
 */
static void
forget_column(Changelog *changelog, const char *name)
{
	List *others = without_name(list_copy(changelog->columns), name);

	hide_name(changelog, name);
	if (others)
		changelog->columns = others;
	changelog->exclude_columns = without_name(changelog->exclude_columns, name);
	changelog->once_nullable = without_name(changelog->once_nullable, name);
	if (changelog->mask)
		changelog->mask = row_jsonb(sql_row("SELECT nullif($1 - $2, '{}') AS mask",
											arg_pointer(JSONBOID, changelog->mask), arg_text(name)),
									"mask");
}

/* To Avro, a field that ceases to be optional is an incompatible change. */
static void
remember_nullable(Changelog *changelog, const TableEvent *event)
{
	ListCell *cell;

	foreach (cell, event->after->columns)
	{
		const ColumnDefinition *new = lfirst(cell);
		const ColumnDefinition *old = definition_column(event->before, new->name);

		/* So is a new field without a default, and Connect cannot read that of a record. */
		bool was_optional =
			old ? !old->not_null :
				  strcmp(new->type, "numeric") == 0 || strcmp(new->type, "point") == 0;

		if (was_optional && new->not_null && !has_name(changelog->once_nullable, new->name))
			changelog->once_nullable = lappend(changelog->once_nullable, new->name);
	}
}

static void
follow_names(Changelog *changelog, const TableEvent *event)
{
	const Affected *affected = event->affected;
	const TableDefinition *definition = event->after;
	ListCell *cell;

	changelog->source_name = definition->qualified_name;
	if (affected->dropped)
		changelog_end_with_table(changelog);

	/* A rule gives the topic to the next table of that name. */
	changelog->removed |= affected->dropped && changelog->rule_id != 0;
	if (affected->renamed_from)
		rename_column(changelog, affected->renamed_from, affected->renamed_to);
	foreach (cell, affected->dropped_columns)
		if (definition_column(definition, lfirst(cell)) == NULL)
			forget_column(changelog, lfirst(cell));
	if (event->table)
		hide_unnamed_columns(changelog, event->table);
	if (changelog_options(changelog)->format == RECORD_FORMAT_AVRO)
		remember_nullable(changelog, event);
}

/* The relations that the event may have changed: the whole tree, or only what was attached. */
static List *
changed_relations(const TableEvent *event)
{
	List *relations = NIL;
	ListCell *cell;

	if (!event->affected->only_partitions)
		return partition_tree(event->affected->table);
	foreach (cell, event->affected->attached)
		relations = list_concat(relations, partition_tree(lfirst_oid(cell)));
	return relations;
}

/* Why some changes of the table never reach WAL, or NULL. */
static char *
cause_of_gap(const TableEvent *event)
{
	ListCell *cell;

	foreach (cell, changed_relations(event))
	{
		Oid relation = lfirst_oid(cell);
		bool is_foreign = get_rel_relkind(relation) == RELKIND_FOREIGN_TABLE;

		if (is_foreign || get_rel_persistence(relation) == RELPERSISTENCE_UNLOGGED)
			return psprintf("%s %s is %s, so its changes cannot be captured",
							relation == event->affected->table ? "table" : "partition",
							qualified_relation_name(relation),
							is_foreign ? "a foreign table" : "unlogged");
	}
	return NULL;
}

bool
awaits_resync(const Changelog *changelog)
{
	const Instance *instance = instance_get();
	const Topic *topic = topic_by_id(changelog->topic_id);

	/* A restore has not loaded them yet. */
	if (topic == NULL || stream_by_id(topic->stream_id) == NULL)
		return true;
	return changelog->lost_reason || instance->status == INSTANCE_NONE ||
		   instance->status == INSTANCE_LOST || changelog->epoch < instance->valid_from;
}

static void
lose(Changelog *changelog, char *reason, const char *remedy)
{
	changelog->lost_reason = reason;
	ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("changelog \"%s\" is lost: %s", address_of(changelog), reason),
			errhint("%s, then call cdc.changelog_resync().", remedy));
}

/*
 * Goes over to the table's new key if no consumer can hold a row under the former: there
 * was none, or the table is empty. The new epoch lets the key's schema have another id.
 */
static bool
adopt_key(Changelog *changelog, TableEvent *event, const Encoder *encoder)
{
	const AttrNumber *key;
	bool is_empty;

	if (encoder_key_columns(encoder, &key) == 0)
		return false;
	lock_out_writers(changelog->source);
	is_empty = table_is_known_empty(changelog->source);
	if (!is_empty && changelog->key_signature != keyless_signature())
		return false;

	changelog->key_signature = encoder_key_signature(encoder);
	changelog->epoch = epoch_after(changelog->epoch);
	if (!is_empty)
	{
		request_copy(changelog, (CopyRequest){.reset = encoder_carries_truncates(encoder)});
		ereport(NOTICE,
				errmsg("changelog \"%s\" will copy table %s again, because it now has a key",
					   address_of(changelog), changelog->source_name));
	}
	event->has_new_key = true;
	return true;
}

/* Raises what keeps capture from going on. */
static void
check_fit(void *argument)
{
	Fitting *fitting = argument;
	Changelog *changelog = fitting->changelog;
	Relation table = fitting->event->table;
	int guc_level = encoder_pin_settings(false);

	fitting->encoder = encoder_create(table, changelog);
	if (encoder_key_signature(fitting->encoder) != changelog->key_signature &&
		!adopt_key(changelog, fitting->event, fitting->encoder))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the key of table %s has changed, so its rows would get other key bytes",
					   changelog->source_name),
				errhint("Undo the change, or call cdc.changelog_resync() to send the table again "
						"under its new key."));
	changelog->key_schemas = encoder_key_schemas(fitting->encoder);

	/* A new key is checked once it has been given its replica identity. */
	if (!fitting->event->has_new_key && changelog->schema_mismatch)
		encoder_check_table(fitting->encoder, table, partition_tree(changelog->source));
	else if (!fitting->event->has_new_key && fitting->event->keys_changed)
		encoder_check_table(fitting->encoder, table, changed_relations(fitting->event));
	AtEOXact_GUC(false, guc_level);
}

/* Sets or clears the schema mismatch, and returns the encoder if one can be built. */
static Encoder *
fit_to_table(Changelog *changelog, TableEvent *event)
{
	Fitting fitting = {.event = event, .changelog = changelog};
	const ErrorData *error = try_for_ddl(check_fit, &fitting);

	if (error)
	{
		changelog->schema_mismatch =
			psprintf("the table no longer fits the changelog: %s", error->message);
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("changelog \"%s\" cannot follow its table: %s", address_of(changelog),
					   error->message),
				errdetail("It fails at the first change that it cannot send."),
				errhint("%s", error->hint ? error->hint :
											"Undo the change, or call cdc.changelog_edit()."));
	}
	else
		changelog->schema_mismatch = NULL;
	return fitting.encoder;
}

static RowsOutcome
decide_future(Changelog *changelog, TableEvent *event, const Rewrite *rewrite)
{
	char *gap = event->table ? cause_of_gap(event) : NULL;

	if (event->table == NULL)
		ereport(NOTICE, errmsg("changelog \"%s\" ends with its table", address_of(changelog)),
				errhint("Call cdc.changelog_move() to go on with another table, or "
						"cdc.changelog_remove()."));
	else if (changelog->lost_reason == NULL && gap)
		lose(changelog, gap, "Undo that");
	else if (!awaits_resync(changelog))
	{
		const Encoder *encoder = fit_to_table(changelog, event);

		if (rewrite)
			return settle_rewrite(rewrite, changelog, encoder, address_of(changelog));
	}
	return ROWS_UNCHANGED;
}

/* The caller has locked the changelog. */
static void
adapt_changelog(Changelog *changelog, TableEvent *event, const Rewrite *rewrite)
{
	bool has_new_version = changelog->table_version != event->version;
	RowsOutcome rows;

	Assert(changelog->source == event->affected->table);
	changelog->table_version = event->version;
	if (event->after)
		follow_names(changelog, event);
	rows = changelog->removed ? ROWS_UNCHANGED : decide_future(changelog, event, rewrite);
	changelog_store(changelog);
	if (!changelog->removed && (has_new_version || rows != ROWS_UNCHANGED))
		publish_schema_change(changelog, event->followed, rows);
}

/* The table's changelogs, locked. One that is moved to another table meanwhile is left out. */
static List *
lock_changelogs(Oid table)
{
	List *changelogs = changelogs_of_table(table);
	ListCell *cell;

	foreach (cell, changelogs)
	{
		Changelog *changelog = changelog_lock(((Changelog *) lfirst(cell))->topic_id);

		if (changelog && changelog->source == table)
			lfirst(cell) = changelog;
		else
			changelogs = foreach_delete_current(changelogs, cell);
	}
	return changelogs;
}

/* The names count apart from the version, which may have been recorded for a trigger's write. */
static bool
changes_names_or_keys(const TableEvent *event)
{
	const Affected *affected = event->affected;

	return event->is_new_version || affected->indexes_changed || affected->renamed_from ||
		   affected->dropped_columns;
}

void
adapt_changelogs(TableEvent *event)
{
	const Rewrite *rewrite = find_rewrite(event);
	bool is_due = changes_names_or_keys(event);
	ListCell *cell;

	foreach (cell, rewrite ? changelogs_of_table(event->affected->table) : NIL)
		is_due |= rewrite_concerns(rewrite, lfirst(cell));
	foreach (cell, is_due ? lock_changelogs(event->affected->table) : NIL)
		adapt_changelog(lfirst(cell), event, rewrite);
}

/* Only a copy with a reset removes the rows that have left. */
static bool
was_settled_since(const Changelog *changelog, int64 copy_id)
{
	return changelog->copy_id > copy_id && changelog->copy_reset;
}

void
adapt_to_unseen_truncate(int32 topic_id, int64 copy_id, bool is_whole)
{
	Changelog *changelog = changelog_lock(topic_id);
	Affected affected = {.only_partitions = true, .truncated = is_whole};
	TableEvent event = {.affected = &affected};
	Rewrite rewrite = {.affected = &affected, .rows_left = true, .left_unseen = true};

	if (changelog == NULL || changelog->removed || !OidIsValid(changelog->source) ||
		awaits_resync(changelog) || was_settled_since(changelog, copy_id))
		return;
	affected.table = changelog->source;
	event.table = table_open(affected.table, AccessShareLock);
	event.followed = followed_table_of_changelog(changelog);
	event.version = changelog->table_version;
	adapt_changelog(changelog, &event, &rewrite);
	table_close(event.table, NoLock);
}

void
abandon_changelogs(const Affected *affected, const ErrorData *error)
{
	char *reason = psprintf("a change of its table could not be followed: %s", error->message);
	List *changelogs = lock_changelogs(affected->table);
	ListCell *cell;

	ereport(WARNING, errcode(error->sqlerrcode),
			errmsg("could not record the definition of a table: %s", error->message),
			errhint("cdc.catalog_verify() shows the tables that differ from their definitions."));
	foreach (cell, changelogs)
	{
		Changelog *changelog = lfirst(cell);

		if (affected->dropped)
			changelog_end_with_table(changelog);
		else if (!changelog->removed)
			lose(changelog, reason, "Check its columns, filter and mask");
		changelog_store(changelog);
	}
}
