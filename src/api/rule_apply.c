/*
 * rule_apply.c
 *		Bringing the changelogs into line with the rules.
 *
 * Under a rule a topic goes with a name. A table that leaves the name leaves the topic, and
 * the next table to have the name takes the topic over, with a copy that replaces its rows.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "api/rule_apply.h"
#include "api/source.h"
#include "base/pattern.h"
#include "base/settings.h"
#include "catalog/instance.h"
#include "ddl/follow.h"
#include "ddl/replica_identity.h"
#include "definition/partition_tree.h"
#include "encode/hidden.h"
#include "format/options.h"

typedef struct Capture
{
	const Rule *rule;
	AddRequest request;
	Oid table;
	int captured; /* how many tables the rule has */
} Capture;

/* A column's pattern may leave out the schema and table. */
static List *
hidden_patterns_of(const Changelog *definition)
{
	List *patterns = NIL;
	ListCell *cell;

	if (definition->exclude_columns)
		patterns = list_make2(pattern_embed("(?:.*\\.)?", definition->exclude_columns, ""),
							  HIDE_BY_EXCLUDING);
	if (definition->columns)
		patterns = list_concat(patterns, list_make2(pattern_embed("(?!(?:[^.]*\\.[^.]*\\.)?",
																  definition->columns, "$).*"),
													HIDE_BY_EXCLUDING));
	foreach (cell, settings_of_object(definition->mask, "mask"))
	{
		Setting *setting = lfirst(cell);

		patterns = list_concat(
			patterns, list_make2(pattern_embed("(?:.*\\.)?", list_make1(setting->name), ""),
								 setting->value ? setting->value : ""));
	}
	return patterns;
}

AddRequest
rule_request(const Rule *rule)
{
	AddRequest request = {.stream = stream_by_id(rule->stream_id),
						  .definition = rule->definition,
						  .copy = true,
						  .on_conflict = CONFLICT_SKIP};

	request.definition.rule_id = rule->id;
	request.definition.compact = request.stream && request.stream->compact;
	request.definition.hidden_patterns = hidden_patterns_of(&rule->definition);
	request.definition.columns = request.definition.exclude_columns = NIL;
	request.definition.mask = NULL;
	return request;
}

List *
changelogs_of_rule(const Rule *rule)
{
	List *changelogs = sql_query(
		"SELECT * FROM cdc.changelog WHERE rule_id = $1 AND NOT removed ORDER BY topic_id",
		arg_int32(rule->id));
	ListCell *cell;

	foreach (cell, changelogs)
		lfirst(cell) = changelog_from_row(lfirst(cell));
	return changelogs;
}

static int
count_changelogs(const Rule *rule)
{
	return row_int32(
		sql_row(
			"SELECT count(*)::integer AS tables FROM cdc.changelog WHERE rule_id = $1 AND NOT removed",
			arg_int32(rule->id)),
		"tables");
}

static bool
still_belongs(const Rule *rule, const Changelog *changelog)
{
	return rule_matches(rule, changelog->source) &&
		   strcmp(topic_by_id(changelog->topic_id)->name, default_topic_name(changelog->source)) ==
			   0;
}

/* Unlike one that the user has removed, it forgets its table, which the rule may capture again. */
static void
leave_topic(const Changelog *found)
{
	Changelog *changelog;

	lock_out_writers(found->source);
	changelog = changelog_lock(found->topic_id);
	changelog->removed = true;
	changelog->paused = false;
	changelog_end_with_table(changelog);
	changelog_store(changelog);
}

static bool
was_removed_by_user(const Rule *rule, Oid table)
{
	ListCell *cell;

	foreach (cell, changelogs_of_table(table))
		if (((Changelog *) lfirst(cell))->removed &&
			((Changelog *) lfirst(cell))->rule_id == rule->id)
			return true;
	return false;
}

static bool
is_wanting(const Rule *rule, const Stream *stream, Oid table)
{
	return changelog_in_stream(table, stream) == NULL && !was_removed_by_user(rule, table);
}

static void
check_table(void *argument)
{
	const Capture *capture = argument;

	if (capture->captured >= cdc_max_rule_tables)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("the rule has the %d tables that cdc.max_rule_tables allows",
					   cdc_max_rule_tables));
	source_check(capture->table);
}

/* Whatever would fail the locking of all tables together. */
static void
check_before_locking(void *argument)
{
	const Capture *capture = argument;
	Changelog changelog = capture->request.definition;

	check_table(argument);
	changelog.source = capture->table;
	(void) leaves_needing_identity(&changelog, partition_tree(capture->table));
}

static void
add_table(void *argument)
{
	Capture *capture = argument;

	check_table(capture);
	capture->captured += add_locked_table(&capture->request, capture->table);
}

/* The owner's rights are for capturing, and for nothing that the table's DDL could bring along. */
static void
add_as_owner(void *argument)
{
	Capture *capture = argument;
	SavedUser saved = {.guc_level = NewGUCNestLevel()};

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(capture->rule->owner)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the role that made the rule was dropped"));
	GetUserIdAndSecContext(&saved.user, &saved.security_context);
	SetUserIdAndSecContext(capture->rule->owner,
						   saved.security_context | SECURITY_RESTRICTED_OPERATION);
	check_table(capture);
	lock_out_writers(capture->table);
	add_table(capture);
	restore_user(saved);
}

static bool
try_step(void (*step)(void *), Capture *capture)
{
	const ErrorData *error = try_for_ddl(step, capture);
	const char *known = error ? rule_failure(capture->rule, capture->table) : NULL;

	if (error && (known == NULL || strcmp(known, error->message) != 0))
	{
		rule_set_failure(capture->rule, capture->table, error->message);
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("rule \"%s\" cannot capture table %s: %s", capture->rule->name,
					   qualified_relation_name(capture->table), error->message),
				error->hint ? errhint("%s", error->hint) : 0);
	}
	return error == NULL;
}

int
rule_apply(const Rule *rule, AddRequest *request)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc rule", ALLOCSET_DEFAULT_SIZES);
	Capture capture = {.rule = rule, .request = *request};
	List *tables = rule_matching_tables(rule);
	MemoryContext caller;
	ListCell *cell;
	int before;

	foreach (cell, changelogs_of_rule(rule))
	{
		const Changelog *changelog = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (still_belongs(rule, changelog))
			replace_if_different(request, changelog);
		else
			leave_topic(changelog);
	}
	before = capture.captured = count_changelogs(rule);
	foreach (cell, tables)
	{
		capture.table = lfirst_oid(cell);
		if (is_wanting(rule, request->stream, capture.table) &&
			try_step(check_before_locking, &capture))
			capture.captured++;
		else
			tables = foreach_delete_current(tables, cell);
	}
	if (tables == NIL)
		return 0;

	lock_tables_to_add(request, tables);
	capture = (Capture){rule, *request, InvalidOid, before};
	caller = MemoryContextSwitchTo(context);
	foreach (cell, tables)
	{
		CHECK_FOR_INTERRUPTS();
		capture.table = lfirst_oid(cell);
		(void) try_step(add_table, &capture);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	return capture.captured - before;
}

static void
apply_to_relation(const Rule *rule, Oid relation)
{
	Capture capture = {.rule = rule, .request = rule_request(rule), .table = relation};
	ListCell *cell;

	foreach (cell, changelogs_of_table(relation))
	{
		const Changelog *changelog = lfirst(cell);

		if (changelog->rule_id != rule->id || changelog->removed || still_belongs(rule, changelog))
			continue;
		hide_names_of(&capture.request.definition, changelog);
		leave_topic(changelog);
	}
	if (capture.request.stream && rule_matches(rule, relation) &&
		is_wanting(rule, capture.request.stream, relation))
	{
		capture.captured = count_changelogs(rule);
		(void) try_step(add_as_owner, &capture);
	}
}

/* Only a call may make a copy of the database send, so DDL leaves a lost one alone. */
void
rules_apply_to(const List *rules, const List *relations)
{
	InstanceStatus status = instance_get()->status;
	const ListCell *rule;
	const ListCell *relation;

	if (status != INSTANCE_STARTING && status != INSTANCE_READY)
		return;
	foreach (relation, relations)
	{
		CHECK_FOR_INTERRUPTS();
		foreach (rule, rules)
			apply_to_relation(lfirst(rule), lfirst_oid(relation));
	}
}

List *
rule_uncaptured(const Rule *rule)
{
	const Stream *stream = stream_by_id(rule->stream_id);
	List *found = NIL;
	ListCell *cell;

	foreach (cell, stream ? rule_matching_tables(rule) : NIL)
	{
		Oid table = lfirst_oid(cell);
		Uncaptured *uncaptured;
		const char *reason;

		if (!is_wanting(rule, stream, table))
			continue;
		reason = rule_failure(rule, table);
		uncaptured = palloc(sizeof(Uncaptured));
		*uncaptured = (Uncaptured){qualified_relation_name(table),
								   reason ? reason : "the rule was not applied to it"};
		found = lappend(found, uncaptured);
	}
	return found;
}
