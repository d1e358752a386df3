/*
 * hidden.h
 *		Columns that are hidden without being named: by a pattern, or with their origin.
 *
 * Changelog.hidden_patterns has regular expressions and rules in turn. An expression
 * must match the whole of schema.table.column. A rule is a mask's, or HIDE_BY_EXCLUDING.
 */
#ifndef CDC_ENCODE_HIDDEN_H
#define CDC_ENCODE_HIDDEN_H

#include "utils/relcache.h"

#include "catalog/changelog.h"

#define HIDE_BY_EXCLUDING "exclude"

/* HIDE_BY_EXCLUDING or the mask, if exclude_columns or the mask names the column. Else NULL. */
extern const char *hiding_rule_of(const Changelog *changelog, const char *column);

/* Keeps a name hidden that its column is about to give up. */
extern void hide_name(Changelog *changelog, const char *column);

/* Adds those of these patterns that it does not have. */
extern void add_hidden_patterns(Changelog *changelog, const List *patterns);

/* Keeps hidden all the names that another changelog hides. */
extern void hide_names_of(Changelog *changelog, const Changelog *former);

/* Adds those columns to exclude_columns and the mask. Works under a historic snapshot. */
extern void hide_unnamed_columns(Changelog *changelog, Relation table);

/* After a call has set exclude_columns or the mask: drops the patterns that would undo it. */
extern void forget_overridden_patterns(Changelog *changelog, Relation table);

#endif
