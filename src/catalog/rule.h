/*
 * rule.h
 *		Rules: which tables get a changelog by themselves, and what kind.
 */
#ifndef CDC_CATALOG_RULE_H
#define CDC_CATALOG_RULE_H

#include "catalog/changelog.h"

typedef struct Rule
{
	int32 id;
	char *name;
	int32 stream_id;
	Oid owner;	   /* with whose rights it adds changelogs */
	char *include; /* lists of patterns for schema.table */
	char *exclude; /* or NULL */

	/* What changelog_add() would be given, but that hidden columns are patterns. */
	Changelog definition;
} Rule;

/*
 * DDL that makes or renames a table locks the rules to read them, and a call that
 * changes one locks them to write. So neither misses what the other has not committed.
 * The first returns NIL until the extension is updated, and takes no predicate locks.
 */
extern List *rules_lock_and_read(void);
extern void rules_lock_for_change(void);

extern List *rules_all(void);
extern Rule *rule_by_name(const char *name);

/* Inserts it, or updates the one of its name. Sets the id, and forgets its failures. */
extern void rule_store(Rule *rule);
extern void rule_delete(const Rule *rule);

/* Whether the relation is a table that rules consider, and its name is among the rule's. */
extern bool rule_matches(const Rule *rule, Oid relation);

/* The OIDs of all such tables. */
extern List *rule_matching_tables(const Rule *rule);

/* Why the rule could not capture the table, or NULL. */
extern char *rule_failure(const Rule *rule, Oid table);
extern void rule_set_failure(const Rule *rule, Oid table, const char *reason);

#endif
