/*
 * rule.c
 *		SQL functions that manage rules.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/acl.h"
#include "utils/guc.h"

#include "api/args.h"
#include "api/changelog_add.h"
#include "api/result.h"
#include "api/rule_apply.h"
#include "api/setup.h"
#include "api/source.h"
#include "base/pattern.h"
#include "catalog/names.h"
#include "catalog/rule.h"
#include "catalog/secret.h"
#include "catalog/sql.h"
#include "encode/codec.h"
#include "encode/mask.h"
#include "format/options.h"

enum
{
	ARG_RULE,
	ARG_STREAM,
	ARG_INCLUDE,
	ARG_EXCLUDE
};

/* rule_add has so many more arguments than changelog_add. rule_edit has no stream. */
#define ADD_SHIFT 2
#define EDIT_INCLUDE 1
#define EDIT_CHOICES 3

PG_FUNCTION_INFO_V1(cdc_rule_add);
PG_FUNCTION_INFO_V1(cdc_rule_edit);
PG_FUNCTION_INFO_V1(cdc_rule_remove);
PG_FUNCTION_INFO_V1(cdc_rule_list);

static void
check_patterns(const List *patterns, const char *argument)
{
	const ListCell *cell;

	foreach (cell, patterns)
		pattern_check(lfirst(cell), psprintf("argument \"%s\"", argument));
	if (patterns)
		(void) pattern_list_matches(patterns, "");
}

/* What is wrong with the rule itself is an error, and not a failure of each table. */
static void
check_rule(const Rule *rule)
{
	ListCell *cell;

	if (pattern_split(rule->include) == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"include\" has no pattern"),
				errhint("Give regular expressions for schema.table, such as 'public\\..*'."));
	check_patterns(pattern_split(rule->include), "include");
	check_patterns(pattern_split(rule->exclude), "exclude");
	check_patterns(rule->definition.columns, "columns");
	check_patterns(rule->definition.exclude_columns, "exclude_columns");
	foreach (cell, settings_of_object(rule->definition.mask, "mask"))
	{
		Setting *setting = lfirst(cell);

		check_patterns(list_make1(setting->name), "mask");
		codec_use_mask(codec_begin(setting->name, TEXTOID, -1, NULL),
					   setting->value ? setting->value : "", rule->definition.mask_salt, false);
	}
	(void) changelog_options(&rule->definition);
}

static void
check_may_change(const Rule *rule)
{
	if (!has_privs_of_role(GetUserId(), rule->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of rule \"%s\"", rule->name),
				errhint("A rule captures tables with the rights of the role that made it."));
}

static Rule *
locked_rule_arg(FunctionCallInfo fcinfo)
{
	const char *name = text_arg(fcinfo, ARG_RULE);
	Rule *rule;

	require_writable(fcinfo);
	rule = rule_by_name(name);
	if (rule == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("rule \"%s\" does not exist", abbreviated(name)),
				errhint("See cdc.rule_list()."));
	check_may_change(rule);
	await_slot(true);
	rules_lock_for_change();
	return still_there(rule_by_name(name), "rule", name);
}

/* What "given" says of pausing, copying and taking over is for the tables that exist now. */
static int
store_and_apply(Rule *rule, const AddRequest *given)
{
	AddRequest request;
	SavedUser saved = {.guc_level = NewGUCNestLevel()};
	int added;

	check_rule(rule);
	rule_store(rule);
	request = rule_request(rule);
	if (given)
	{
		request.copy = given->copy;
		request.definition.paused = given->definition.paused;
		request.definition.take_over = given->definition.take_over;
	}
	GetUserIdAndSecContext(&saved.user, &saved.security_context);
	SetUserIdAndSecContext(rule->owner, saved.security_context | SECURITY_LOCAL_USERID_CHANGE);
	added = rule_apply(rule, &request);
	restore_user(saved);
	salts_sweep();
	return added;
}

static bool
hides_the_same(const Rule *a, const Rule *b)
{
	const List *before = rule_request(a).definition.hidden_patterns;
	ListCell *cell;

	foreach (cell, rule_request(b).definition.hidden_patterns)
		if (!has_name(before, lfirst(cell)))
			return false;
	return (!b->definition.filter ||
			(a->definition.filter && strcmp(a->definition.filter, b->definition.filter) == 0)) &&
		   (!b->exclude || (a->exclude && strcmp(a->exclude, b->exclude) == 0));
}

static Datum
add_rule(PG_FUNCTION_ARGS)
{
	AddRequest request = parse_add_request(fcinfo, ADD_SHIFT);
	Rule rule = {.name = text_arg(fcinfo, ARG_RULE),
				 .stream_id = request.stream->id,
				 .owner = GetUserId(),
				 .include = text_arg(fcinfo, ARG_INCLUDE),
				 .exclude = optional_text_arg(fcinfo, ARG_EXCLUDE),
				 .definition = request.definition};
	const Rule *present;

	check_name("rule", rule.name, MAX_NAME_LEN);
	if (request.topic_name)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a rule takes a stream, and not topic \"%s\"", request.topic_name),
				errhint("The option \"topic.regex\" sends several tables to one topic."));
	await_slot(request.copy);
	rules_lock_for_change();
	present = rule_by_name(rule.name);
	if (present && request.on_conflict == CONFLICT_SKIP && !hides_the_same(present, &rule))
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("rule \"%s\" already exists, and may send what this call would hide", rule.name),
			errhint("Pass or_replace => true, or call cdc.rule_edit()."));
	if (present && request.on_conflict != CONFLICT_REPLACE)
	{
		report_duplicate("rule", rule.name, request.on_conflict == CONFLICT_SKIP);
		PG_RETURN_INT32(0);
	}
	if (present)
	{
		check_may_change(present);
		if (present->stream_id != rule.stream_id ||
			strcmp(present->definition.format, rule.definition.format) != 0)
			refuse_to_replace("rule", rule.name,
							  present->stream_id != rule.stream_id ? "stream" : "format");
		rule.owner = present->owner;
	}
	PG_RETURN_INT32(store_and_apply(&rule, &request));
}

Datum
cdc_rule_add(PG_FUNCTION_ARGS)
{
	return call_with_secrets(add_rule, fcinfo);
}

static Datum
edit_rule(PG_FUNCTION_ARGS)
{
	Rule *rule = locked_rule_arg(fcinfo);

	if (!PG_ARGISNULL(EDIT_INCLUDE))
		rule->include = text_arg(fcinfo, EDIT_INCLUDE);
	if (!PG_ARGISNULL(EDIT_INCLUDE + 1))
		rule->exclude = optional_text_arg(fcinfo, EDIT_INCLUDE + 1);
	take_choices(fcinfo, EDIT_CHOICES, &rule->definition);
	PG_RETURN_INT32(store_and_apply(rule, NULL));
}

Datum
cdc_rule_edit(PG_FUNCTION_ARGS)
{
	return call_with_secrets(edit_rule, fcinfo);
}

Datum
cdc_rule_remove(PG_FUNCTION_ARGS)
{
	bool removes_changelogs = bool_arg(fcinfo, 1);
	const Rule *rule = locked_rule_arg(fcinfo);
	List *changelogs = changelogs_of_rule(rule);
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, removes_changelogs ? changelogs : NIL)
		tables = lappend_oid(tables, ((Changelog *) lfirst(cell))->source);
	sources_lock(tables, NIL);
	foreach (cell, changelogs)
	{
		Changelog *changelog = changelog_lock(((Changelog *) lfirst(cell))->topic_id);

		CHECK_FOR_INTERRUPTS();
		changelog->rule_id = 0;
		changelog->removed |= removes_changelogs;
		changelog->paused &= !removes_changelogs;
		changelog_store(changelog);
	}
	if (changelogs && !removes_changelogs)
		ereport(NOTICE, errmsg("the changelogs of rule \"%s\" go on", rule->name),
				errhint("cdc.changelog_remove() ends one."));
	rule_delete(rule);
	PG_RETURN_VOID();
}

static SqlArg
uncaptured_arg(const Rule *rule)
{
	List *tables = NIL;
	List *reasons = NIL;
	ListCell *cell;

	foreach (cell, rule_uncaptured(rule))
	{
		tables = lappend(tables, ((Uncaptured *) lfirst(cell))->table);
		reasons = lappend(reasons, unconstify(char *, ((Uncaptured *) lfirst(cell))->reason));
	}
	return arg_pointer(JSONBOID,
					   row_jsonb(sql_row("SELECT coalesce(jsonb_object($1, $2), '{}') AS reasons",
										 arg_text_list(tables), arg_text_list(reasons)),
								 "reasons"));
}

Datum
cdc_rule_list(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, rules_all())
	{
		const Rule *rule = lfirst(cell);
		const Changelog *definition = &rule->definition;
		const Stream *stream = stream_by_id(rule->stream_id);

		if (stream && stream_is_visible(stream))
			result_add(
				fcinfo, arg_text(rule->name), arg_text(stream->name), arg_text(rule->include),
				arg_text(rule->exclude), arg_int32(list_length(changelogs_of_rule(rule))),
				uncaptured_arg(rule), arg_text(GetUserNameFromId(rule->owner, true)),
				arg_text(definition->format), arg_text_list(definition->columns),
				arg_text_list(definition->exclude_columns), arg_text_list(definition->key_columns),
				arg_text(definition->filter), arg_pointer(JSONBOID, definition->mask),
				arg_pointer(JSONBOID, definition->options));
	}
	return (Datum) 0;
}
