/*
 * hidden.c
 *		Columns that are hidden without being named: by a pattern, or with their origin.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/pattern.h"
#include "catalog/names.h"
#include "encode/hidden.h"
#include "encode/key.h"
#include "format/options.h"

const char *
hiding_rule_of(const Changelog *changelog, const char *column)
{
	return has_name(changelog->exclude_columns, column) ? HIDE_BY_EXCLUDING :
														  changelog_mask_of(changelog, column);
}

void
add_hidden_patterns(Changelog *changelog, const List *patterns)
{
	for (int i = 0; i < list_length(patterns); i += 2)
		if (!has_name(changelog->hidden_patterns, list_nth(patterns, i)))
			changelog->hidden_patterns =
				list_concat_copy(changelog->hidden_patterns,
								 list_make2(list_nth(patterns, i), list_nth(patterns, i + 1)));
}

void
hide_name(Changelog *changelog, const char *column)
{
	const char *rule = hiding_rule_of(changelog, column);

	if (rule)
		add_hidden_patterns(changelog,
							list_make2(psprintf(".*\\.%s", pattern_quote(column)), pstrdup(rule)));
}

void
hide_names_of(Changelog *changelog, const Changelog *former)
{
	Changelog names = *former;
	ListCell *cell;

	foreach (cell, former->exclude_columns)
		hide_name(&names, lfirst(cell));
	foreach (cell, settings_of_object(former->mask, "mask"))
		hide_name(&names, ((Setting *) lfirst(cell))->name);
	add_hidden_patterns(changelog, names.hidden_patterns);
}

static char *
full_name(Relation table, const char *column)
{
	return psprintf("%s.%s.%s", get_namespace_name(RelationGetNamespace(table)),
					RelationGetRelationName(table), column);
}

/* Excluding goes before any mask. */
static const char *
rule_by_pattern(const List *patterns, const char *name)
{
	const char *rule = NULL;

	for (int i = 0; i < list_length(patterns); i += 2)
		if ((rule == NULL || strcmp(list_nth(patterns, i + 1), HIDE_BY_EXCLUDING) == 0) &&
			pattern_matches(list_nth(patterns, i), name))
			rule = list_nth(patterns, i + 1);
	return rule;
}

/*
 * How to hide a generated column, going by those that it reads. The start of its value
 * may be any part of theirs, so a mask that truncates will not do.
 */
static const char *
rule_by_origin(const Changelog *changelog, Relation table, AttrNumber number)
{
	const char *rule = NULL;
	Bitmapset *read = NULL;

	pull_varattnos(build_column_default(table, number), 1, &read);
	for (int bit = -1; (bit = bms_next_member(read, bit)) >= 0;)
	{
		int other = bit + FirstLowInvalidHeapAttributeNumber;
		const char *own =
			other > 0 ? hiding_rule_of(changelog, NameStr(*attnumAttName(table, other))) : NULL;

		if (own && strcmp(own, HIDE_BY_EXCLUDING) == 0)
			return own;
		if (own)
			rule = pg_strcasecmp(own, "sha256") == 0 ? own : "redact";
	}
	return rule;
}

static void
hide(Changelog *changelog, const char *column, const char *rule)
{
	if (rule && strcmp(rule, HIDE_BY_EXCLUDING) == 0)
		changelog->exclude_columns =
			lappend(list_copy(changelog->exclude_columns), pstrdup(column));
	else if (rule)
		changelog_set_mask(changelog, column, rule);
}

void
hide_unnamed_columns(Changelog *changelog, Relation table)
{
	TupleDesc desc = RelationGetDescr(table);

	for (int i = 0; changelog->hidden_patterns && i < desc->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(desc, i)->attname);

		if (column_is_stored(TupleDescAttr(desc, i)) && !hiding_rule_of(changelog, name))
			hide(changelog, name,
				 rule_by_pattern(changelog->hidden_patterns, full_name(table, name)));
	}

	/* A list of columns has named what is to be sent. */
	for (int i = 0; changelog->columns == NIL && i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		const char *name = NameStr(column->attname);

		if (column_is_stored(column) && column->attgenerated && !hiding_rule_of(changelog, name))
			hide(changelog, name, rule_by_origin(changelog, table, column->attnum));
	}
}

static bool
is_overridden(const Changelog *changelog, Relation table, const char *pattern)
{
	TupleDesc desc = RelationGetDescr(table);

	for (int i = 0; i < desc->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(desc, i)->attname);

		if (column_is_stored(TupleDescAttr(desc, i)) && !hiding_rule_of(changelog, name) &&
			pattern_matches(pattern, full_name(table, name)))
			return true;
	}
	return false;
}

void
forget_overridden_patterns(Changelog *changelog, Relation table)
{
	const List *patterns = changelog->hidden_patterns;

	changelog->hidden_patterns = NIL;
	for (int i = 0; i < list_length(patterns); i += 2)
		if (!is_overridden(changelog, table, list_nth(patterns, i)))
			changelog->hidden_patterns =
				list_concat(changelog->hidden_patterns,
							list_make2(list_nth(patterns, i), list_nth(patterns, i + 1)));
}
