/*
 * changelog_add.c
 *		SQL functions that add changelogs.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "api/args.h"
#include "api/changelog_add.h"
#include "api/circle.h"
#include "api/report.h"
#include "api/setup.h"
#include "api/source.h"
#include "catalog/names.h"
#include "catalog/secret.h"
#include "ddl/inheritance.h"
#include "ddl/replica_identity.h"
#include "ddl/schema_changes.h"
#include "definition/partition_tree.h"
#include "encode/hidden.h"
#include "format/options.h"

enum
{
	ARG_SOURCE, /* or the schema */
	ARG_CHANGELOG,
	ARG_USE_EXISTING_TOPIC,
	ARG_PROPAGATE_EXISTING_DATA,
	ARG_PAUSE,
	ARG_FORMAT,
	ARG_CHOICES,
	ARG_TAKE_OVER = ARG_CHOICES + 6,
	ARG_IF_NOT_EXISTS
};

PG_FUNCTION_INFO_V1(cdc_changelog_add);
PG_FUNCTION_INFO_V1(cdc_changelog_add_schema);

AddRequest
parse_add_request(FunctionCallInfo fcinfo, int shift)
{
	AddRequest request = {.copy = bool_arg(fcinfo, shift + ARG_PROPAGATE_EXISTING_DATA),
						  .on_conflict = on_conflict_arg(fcinfo, shift + ARG_IF_NOT_EXISTS)};
	const char *format = abbreviated(text_arg(fcinfo, shift + ARG_FORMAT));

	require_writable(fcinfo);
	request.stream = address_arg(fcinfo, ARG_CHANGELOG, RIGHT_PRODUCE, true, &request.topic_name);
	if (!request.stream->is_changelog)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("stream \"%s\" is not a changelog stream", request.stream->name),
				errhint("Use a stream that was created with is_changelog => true."));
	if (request.topic_name)
		check_name("topic", request.topic_name, MAX_TOPIC_NAME_LEN);

	request.definition =
		(Changelog){.kind = CHANGELOG_TABLE,
					.format = asc_tolower(format, strlen(format)),
					.compact = request.stream->compact,
					.options = empty_object(),
					.mask_salt = request.stream->mask_salt,
					.paused = bool_arg(fcinfo, shift + ARG_PAUSE),
					.use_existing_topic = bool_arg(fcinfo, shift + ARG_USE_EXISTING_TOPIC),
					.take_over = bool_arg(fcinfo, shift + ARG_TAKE_OVER)};
	take_choices(fcinfo, shift + ARG_CHOICES, &request.definition);
	(void) changelog_options(&request.definition);
	if (request.definition.take_over)
		changelog_keep_former_defaults(&request.definition);
	return request;
}

/* schema.table, with "_" for each character that a name cannot have, as in Debezium. */
char *
default_topic_name(Oid table)
{
	const char *wanted =
		psprintf("%s.%s", get_namespace_name(get_rel_namespace(table)), get_rel_name(table));
	char *name = palloc0(strlen(wanted) + 1);
	char *end = name;

	for (const char *c = wanted; *c; c += pg_mblen(c))
		*end++ = is_name_character(*c) ? *c : '_';
	return name;
}

static const char *
topic_name_for(const AddRequest *request, Oid table)
{
	return request->topic_name ? request->topic_name : default_topic_name(table);
}

/* Debezium's topic.prefix, which it joins to the rest of a topic's name with a dot. */
static char *
server_name_of(const Stream *stream)
{
	size_t len = strlen(stream->topic_prefix);

	if (len > 0 && stream->topic_prefix[len - 1] == '.')
		len--;
	return len > 0 ? pnstrdup(stream->topic_prefix, len) : stream->name;
}

/* The request's definition as it would be for a changelog that exists. Names hidden there stay so.
 */
static Changelog
definition_in_place_of(const AddRequest *request, const Changelog *present)
{
	Relation table = table_open(present->source, AccessShareLock);
	Changelog wanted = request->definition;

	wanted.source = present->source;
	hide_unnamed_columns(&wanted, table);
	add_hidden_patterns(&wanted, present->hidden_patterns);
	forget_overridden_patterns(&wanted, table);
	hide_unnamed_columns(&wanted, table);
	table_close(table, AccessShareLock);
	if (wanted.mask_salt == request->stream->mask_salt ||
		strcmp(salt_value(wanted.mask_salt), salt_value(present->mask_salt)) == 0)
		wanted.mask_salt = present->mask_salt;
	return wanted;
}

static bool
has_same_choices(const Changelog *a, const Changelog *b)
{
	return row_bool(
		sql_row(
			"SELECT (coalesce($1 @> $2 AND $2 @> $1, coalesce($1, $2) IS NULL)"
			" AND coalesce($3 @> $4 AND $4 @> $3, coalesce($3, $4) IS NULL)"
			" AND ($5, $7, $9, $11, $13, $15) IS NOT DISTINCT FROM ($6, $8, $10, $12, $14, $16)) AS same",
			arg_text_list(a->columns), arg_text_list(b->columns), arg_text_list(a->exclude_columns),
			arg_text_list(b->exclude_columns), arg_text_list(a->key_columns),
			arg_text_list(b->key_columns), arg_text(a->filter), arg_text(b->filter),
			arg_pointer(JSONBOID, a->mask), arg_pointer(JSONBOID, b->mask),
			arg_pointer(JSONBOID, a->options), arg_pointer(JSONBOID, b->options),
			arg_text(a->mask_salt), arg_text(b->mask_salt), arg_text_list(a->hidden_patterns),
			arg_text_list(b->hidden_patterns)),
		"same");
}

void
replace_if_different(const AddRequest *request, const Changelog *present)
{
	Changelog wanted = definition_in_place_of(request, present);

	if (!has_same_choices(present, &wanted))
		replace_choices(report_on(present), &wanted);
}

static void
meet_existing(const AddRequest *request, const Changelog *present, const char *address)
{
	Changelog wanted;

	if (request->on_conflict == CONFLICT_REFUSE)
		report_duplicate("changelog", address, false);
	wanted = definition_in_place_of(request, present);
	if (request->on_conflict == CONFLICT_SKIP && hides_more(present, &wanted))
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("changelog \"%s\" already exists, and sends what this call would hide", address),
			errhint("Pass or_replace => true, or call cdc.changelog_edit()."));
	if (request->on_conflict == CONFLICT_SKIP)
		report_duplicate("changelog", address, true);
	else if (strcmp(present->format, wanted.format) != 0)
		refuse_to_replace("changelog", address, "format");
	else
		replace_if_different(request, present);
}

Changelog *
changelog_in_stream(Oid table, const Stream *stream)
{
	ListCell *cell;

	foreach (cell, changelogs_of_table(table))
	{
		Changelog *changelog = lfirst(cell);

		if (!changelog->removed && topic_by_id(changelog->topic_id)->stream_id == stream->id)
			return changelog;
	}
	return NULL;
}

static bool
is_added(const AddRequest *request, Oid table)
{
	const Topic *topic = topic_by_name(request->stream->id, topic_name_for(request, table));
	const Changelog *changelog = topic ? changelog_by_topic(topic->id) : NULL;

	/* Of two tables whose names give one topic, one was added under a name of its own. */
	if (request->topic_name == NULL &&
		(changelog ? changelog->source != table : !is_valid_name(get_rel_name(table), NAMEDATALEN)))
		changelog = changelog_in_stream(table, request->stream);
	if (changelog == NULL || changelog->removed || changelog->source != table)
		return false;
	meet_existing(request, changelog,
				  topic_address(request->stream, topic_by_id(changelog->topic_id)));
	return true;
}

/* A table that took the name of the one that was dropped counts as the same. */
static bool
was_fed_by(const Changelog *former, Oid table)
{
	if (OidIsValid(former->source))
		return former->source == table;
	return former->source_name && strcmp(former->source_name, qualified_relation_name(table)) == 0;
}

static void
check_existing_topic(const AddRequest *request, Oid table, const Topic *topic,
					 const Changelog *former)
{
	const char *address = topic_address(request->stream, topic);

	/* Under a rule, a topic goes with the name that its table has given up. */
	if (former && request->definition.rule_id != 0 && former->kind == CHANGELOG_TABLE &&
		(former->removed || changelog_is_dropped(former)) &&
		(former->rule_id == request->definition.rule_id || was_fed_by(former, table)))
		return;
	if (former && (!former->removed || !was_fed_by(former, table)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot send %s to topic \"%s\", which holds %s %s",
					   qualified_relation_name(table), address,
					   former->source_name ? "the changes of" : "other",
					   former->source_name ? former->source_name : "records"),
				errhint("A topic has one table. Name another topic, as '%s:name'%s.",
						request->stream->name,
						former->removed || !former->source_name ? "" :
																  ", or use cdc.changelog_move()"));
	if (!request->definition.use_existing_topic && !request->definition.take_over)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("topic \"%s\" already exists", address),
				errhint("Pass use_existing_topic => true, or name another topic."));
}

/* The new changelog takes over the row of a removed one, whose records may still be under way. */
static void
follow_former(Changelog *changelog, const Changelog *former)
{
	changelog->epoch = former->epoch;
	changelog->once_nullable = former->once_nullable;
	changelog->key_schemas = former->key_schemas;
	if (changelog->rule_id != 0)
		hide_names_of(changelog, former);
	changelog->attempt = former->attempt;
	changelog->skip_through = former->skip_through;
}

bool
add_locked_table(const AddRequest *request, Oid table)
{
	const Stream *stream = request->stream;
	const char *name = topic_name_for(request, table);
	const Topic *topic = topic_try_insert(stream, name, 0);
	Changelog changelog = request->definition;
	const Changelog *former = NULL;
	Encoding encoding;
	bool reset;

	if (topic == NULL)
	{
		topic = still_there(topic_lock(find_topic(stream, name)->id), "topic", name);
		if (is_added(request, table))
			return false;
		former = changelog_lock(topic->id);
		check_existing_topic(request, table, topic, former);
	}
	if (former)
		follow_former(&changelog, former);

	changelog.topic_id = topic->id;
	changelog.source = table;
	changelog.server_name = server_name_of(stream);
	changelog.external_name = topic->external_name;
	changelog.compact = stream->compact;
	encoding = prepare_changelog(&changelog, stream);
	changelog.key_signature = encoding.key_signature;
	begin_epoch(&changelog);

	/* Rows that were deleted while the table was not captured must leave the topic too. */
	reset = former && (encoding.carries_truncates || encoding.resets_by_default) &&
			!changelog.take_over;
	if (request->copy &&
		(reset || instance_get()->status != INSTANCE_READY || !table_is_known_empty(table)))
	{
		changelog.copy_id = former ? former->copy_id : 0;
		request_copy(&changelog, (CopyRequest){.reset = reset});
	}
	changelog_store(&changelog);
	check_no_circle(table);
	publish_present_version(&changelog);

	if (get_rel_relkind(table) == RELKIND_RELATION && find_inheritance_children(table, NoLock))
		notice_uncaptured_children(table);
	return true;
}

void
lock_tables_to_add(AddRequest *request, const List *tables)
{
	List *altered = NIL;
	const ListCell *cell;

	foreach (cell, tables)
	{
		Changelog changelog = request->definition;

		changelog.source = lfirst_oid(cell);
		altered = list_concat(
			altered, leaves_needing_identity(&changelog, partition_tree(changelog.source)));
	}

	await_slot(request->copy);
	sources_lock(tables, altered);
	request->stream =
		still_there(stream_share(request->stream->id), "stream", request->stream->name);
}

/* Returns how many it added. */
static int
add_tables(AddRequest *request, const List *candidates)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc changelog_add", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	List *tables = NIL;
	ListCell *cell;
	int added = 0;

	foreach (cell, candidates)
	{
		source_check(lfirst_oid(cell));
		if (!is_added(request, lfirst_oid(cell)))
			tables = lappend_oid(tables, lfirst_oid(cell));
	}
	if (tables == NIL)
	{
		if (request->definition.mask_salt != request->stream->mask_salt)
			salts_sweep();
		return 0;
	}
	lock_tables_to_add(request, tables);

	caller = MemoryContextSwitchTo(context);
	foreach (cell, tables)
	{
		CHECK_FOR_INTERRUPTS();
		source_check(lfirst_oid(cell));
		added += add_locked_table(request, lfirst_oid(cell));
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	return added;
}

static Datum
add_changelog(PG_FUNCTION_ARGS)
{
	Oid table = DatumGetObjectId(required_arg(fcinfo, ARG_SOURCE));
	AddRequest request = parse_add_request(fcinfo, 0);

	(void) add_tables(&request, list_make1_oid(table));
	return CStringGetTextDatum(
		psprintf("%s:%s", request.stream->name, topic_name_for(&request, table)));
}

Datum
cdc_changelog_add(PG_FUNCTION_ARGS)
{
	return call_with_secrets(add_changelog, fcinfo);
}

/* A partition is part of its root's changelog, and an extension's table is that extension's. */
static List *
tables_of_schema(Oid schema)
{
	List *rows = sql_query("SELECT oid FROM pg_class c WHERE relnamespace = $1 "
						   "AND relkind IN ('r', 'p') AND NOT relispartition AND NOT EXISTS ("
						   "SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass "
						   "AND objid = c.oid AND deptype = 'e') ORDER BY relname",
						   arg_oid(schema));
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, rows)
	{
		Oid table = row_oid(lfirst(cell), "oid");

		if (get_rel_persistence(table) == RELPERSISTENCE_UNLOGGED)
			ereport(WARNING, errmsg("skipping unlogged table %s", qualified_relation_name(table)),
					errhint("Run ALTER TABLE ... SET LOGGED, and add it then."));
		else
			tables = lappend_oid(tables, table);
	}
	if (tables == NIL)
		ereport(WARNING,
				errmsg("schema \"%s\" has no table to capture", get_namespace_name(schema)),
				errhint("cdc.rule_add() also captures the tables that are created later."));
	else
		ereport(NOTICE, errmsg("tables that are created later are not captured"),
				errhint("cdc.rule_add() captures them too."));
	return tables;
}

static Datum
add_schema(PG_FUNCTION_ARGS)
{
	Oid schema = schema_arg(fcinfo, ARG_SOURCE);
	AddRequest request = parse_add_request(fcinfo, 0);

	if (request.topic_name)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the tables of a schema cannot share topic \"%s\"", request.topic_name),
				errhint("Give only the stream, '%s'.", request.stream->name));
	PG_RETURN_INT32(add_tables(&request, tables_of_schema(schema)));
}

Datum
cdc_changelog_add_schema(PG_FUNCTION_ARGS)
{
	return call_with_secrets(add_schema, fcinfo);
}
