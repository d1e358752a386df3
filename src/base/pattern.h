/*
 * pattern.h
 *		Regular expressions that must match a whole name.
 */
#ifndef CDC_BASE_PATTERN_H
#define CDC_BASE_PATTERN_H

/* Raises an error if the expression is not valid. */
extern bool pattern_matches(const char *pattern, const char *name);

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
