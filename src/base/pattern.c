/*
 * pattern.c
 *		Regular expressions that must match a whole name.
 *
 * They are written for Java, as Debezium's are. The server reads most of them alike.
 * Of the rest, named groups and a leading (?i) are translated, and the others refused.
 */
#include "postgres.h"

#include <ctype.h>

#include "catalog/pg_collation.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "regex/regex.h"
#include "utils/builtins.h"

#include "base/pattern.h"

#define MAX_PATTERN_BYTES 4000

/* Escapes that mean the same to both. Any other letter or digit does not. */
#define COMMON_ESCAPES "dDsSwWtnr"

/* The server's form. Adds to "groups" the name of each capturing group, or NULL for none. */
static text *
server_form_of(const char *pattern, List **groups)
{
	bool ignores_case = strncmp(pattern, IGNORE_CASE, strlen(IGNORE_CASE)) == 0;
	bool in_class = false;
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfo(&out, "%s^(?:", ignores_case ? IGNORE_CASE : "");
	for (const char *c = pattern + (ignores_case ? strlen(IGNORE_CASE) : 0); *c; c++)
	{
		appendStringInfoChar(&out, *c);
		if (*c == '\\' && c[1])
			appendStringInfoChar(&out, *++c);
		else if (*c == '[' || *c == ']')
			in_class = *c == '[';
		else if (*c == '(' && !in_class && c[1] != '?')
			*groups = lappend(*groups, NULL);
		else if (*c == '(' && !in_class && c[2] == '<' && isalpha((unsigned char) c[3]) &&
				 strchr(c, '>'))
		{
			*groups = lappend(*groups, pnstrdup(c + 3, strcspn(c + 3, ">")));
			c = strchr(c, '>');
		}
	}
	appendStringInfoString(&out, ")$");
	return cstring_to_text_with_len(out.data, out.len);
}

bool
pattern_matches(const char *pattern, const char *name)
{
	List *groups = NIL;

	return RE_compile_and_execute(server_form_of(pattern, &groups), unconstify(char *, name),
								  (int) strlen(name), REG_ADVANCED, C_COLLATION_OID, 0, NULL);
}

static List *
add_trimmed(List *patterns, const char *start, const char *end)
{
	start += strspn(start, " \t\r\n");
	while (end > start && isspace((unsigned char) end[-1]))
		end--;
	return end > start ? lappend(patterns, pnstrdup(start, end - start)) : patterns;
}

List *
pattern_split(const char *list)
{
	const char *start = list;
	const char *c = list;
	List *patterns = NIL;
	int depth = 0;

	for (; c && *c; c++)
	{
		if (*c == '\\' && c[1])
			c++;
		else if (*c == ',' && depth <= 0)
		{
			patterns = add_trimmed(patterns, start, c);
			start = c + 1;
		}
		else
			depth += (strchr("([{", *c) != NULL) - (strchr(")]}", *c) != NULL);
	}
	return list ? add_trimmed(patterns, start, c) : NIL;
}

/* One expression for all, since the server keeps only a few compiled. */
bool
pattern_list_matches(const List *patterns, const char *name)
{
	return patterns && pattern_matches(pattern_embed("", patterns, ""), name);
}

/* A leading (?i) can only stand at the very start, so that of one expression holds for all. */
char *
pattern_embed(const char *before, const List *patterns, const char *after)
{
	bool ignores_case = false;
	StringInfoData group;
	const ListCell *cell;

	initStringInfo(&group);
	for (cell = list_head(patterns); cell; cell = lnext(patterns, cell))
	{
		const char *pattern = lfirst(cell);
		bool has_flag = strncmp(pattern, IGNORE_CASE, strlen(IGNORE_CASE)) == 0;

		ignores_case |= has_flag;
		appendStringInfo(&group, "%s%s", cell == list_head(patterns) ? "" : "|",
						 pattern + (has_flag ? strlen(IGNORE_CASE) : 0));
	}
	return psprintf("%s%s(?:%s)%s", ignores_case ? IGNORE_CASE : "", before, group.data, after);
}

char *
pattern_quote(const char *text)
{
	StringInfoData out;

	initStringInfo(&out);
	for (const char *c = text; *c; c++)
	{
		if (strchr("\\.[]{}()*+?^$|", *c))
			appendStringInfoChar(&out, '\\');
		appendStringInfoChar(&out, *c);
	}
	return out.data;
}

/* The number of the group that the reference at "next" names. Moves past it. */
static int
read_reference(const char **next, const List *groups)
{
	const char *start = *next;
	size_t len = strcspn(start, "}");
	const ListCell *cell;

	if (isdigit((unsigned char) *start) && *start - '0' <= list_length(groups))
		return *(*next)++ - '0';
	foreach (cell, groups)
	{
		const char *name = lfirst(cell);

		if (*start == '{' && start[len] == '}' && name && strlen(name) == len - 1 &&
			strncmp(name, start + 1, len - 1) == 0)
		{
			*next += len + 1;
			return foreach_current_index(cell) + 1;
		}
	}
	ereport(
		ERROR, errcode(ERRCODE_INVALID_REGULAR_EXPRESSION),
		errmsg("the replacement refers to a group that its pattern does not have: \"$%s\"", start));
}

char *
pattern_replace(const char *pattern, const char *replacement, const char *name)
{
	List *groups = NIL;
	text *expression = server_form_of(pattern, &groups);
	StringInfoData server_form;

	initStringInfo(&server_form);
	for (const char *c = replacement; *c;)
	{
		if (*c == '$')
		{
			int group;

			c++;
			group = read_reference(&c, groups);
			appendStringInfo(&server_form, "\\%c", group == 0 ? '&' : '0' + group);
			continue;
		}
		c += *c == '\\' && c[1];
		if (*c == '\\')
			appendStringInfoChar(&server_form, '\\');
		appendStringInfoChar(&server_form, *c++);
	}
	if (!pattern_matches(pattern, name))
		return NULL;
	return TextDatumGetCString(DirectFunctionCall3Coll(
		textregexreplace_noopt, C_COLLATION_OID, CStringGetTextDatum(name),
		PointerGetDatum(expression), CStringGetTextDatum(server_form.data)));
}

static void
refuse_pattern(const char *pattern, const char *what, const char *part)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_REGULAR_EXPRESSION),
			errmsg("%s has the pattern \"%.100s\", in which \"%.2s\" is not supported", what,
				   pattern, part),
			errdetail("Java and PostgreSQL read that differently."));
}

void
pattern_check(const char *pattern, const char *what)
{
	int depth = 0;
	bool in_class = false;

	if (strlen(pattern) > MAX_PATTERN_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s has a pattern of more than %d bytes", what, MAX_PATTERN_BYTES),
				errhint("Give several shorter ones, separated by commas."));
	for (const char *c = pattern; *c; c++)
	{
		if (*c == '\\' &&
			(c[1] == '\0' || (isalnum((unsigned char) c[1]) && !strchr(COMMON_ESCAPES, c[1]))))
			refuse_pattern(pattern, what, c);
		else if (*c == '\\')
			c++;
		else if (in_class && (*c == '[' || (*c == '&' && c[1] == '&')))
			refuse_pattern(pattern, what, c);
		else if (*c == '[' || *c == ']')
			in_class = *c == '[';

		/* One that closes too early would get out of the group that anchors it. */
		else if (!in_class && (depth += (*c == '(') - (*c == ')')) < 0)
			refuse_pattern(pattern, what, c);
	}
	(void) pattern_matches(pattern, "");
}
