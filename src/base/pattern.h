/*
 * pattern.h
 *		Regular expressions that must match a whole name.
 */
#ifndef CDC_BASE_PATTERN_H
#define CDC_BASE_PATTERN_H

#include "nodes/pg_list.h"

/* It may stand at the start of an expression. */
#define IGNORE_CASE "(?i)"

/* Raises an error if the expression is not valid. */
extern bool pattern_matches(const char *pattern, const char *name);

/* The expressions of a list as Debezium takes one: commas part them, outside any brackets. */
extern List *pattern_split(const char *list);
extern bool pattern_list_matches(const List *patterns, const char *name);

/* "before", a group that matches what any of the expressions does, and "after". */
extern char *pattern_embed(const char *before, const List *patterns, const char *after);

/* The expression that matches just this text. */
extern char *pattern_quote(const char *text);

/*
 * The name replaced as by Java's Matcher: $1 or ${name} in the replacement stands for a
 * group. NULL if it does not match.
 */
extern char *pattern_replace(const char *pattern, const char *replacement, const char *name);

/* Refuses an expression that is invalid, or that Java would read otherwise than the server. */
extern void pattern_check(const char *pattern, const char *what);

#endif
