/*
 * rule_apply.h
 *		Bringing the changelogs into line with the rules.
 */
#ifndef CDC_API_RULE_APPLY_H
#define CDC_API_RULE_APPLY_H

#include "api/changelog_add.h"
#include "catalog/rule.h"

/* What the rule asks for a table that is created now. */
extern AddRequest rule_request(const Rule *rule);

/*
 * For a call: adds, changes and removes changelogs of all tables, as the current user.
 * A table that cannot be captured gets a warning. Returns how many were added.
 */
extern int rule_apply(const Rule *rule, AddRequest *request);

/* For DDL: the same for all rules and these relations, as each rule's owner. */
extern void rules_apply_to(const List *rules, const List *relations);

/* The rule's changelogs that are not removed. */
extern List *changelogs_of_rule(const Rule *rule);

/* A table that matches a rule and has no changelog. */
typedef struct Uncaptured
{
	char *table;
	const char *reason;
} Uncaptured;

extern List *rule_uncaptured(const Rule *rule);

#endif
