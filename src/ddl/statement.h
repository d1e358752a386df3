/*
 * statement.h
 *		What one utility statement does to the tables that are followed.
 *
 * While it runs, the hooks only take notes. When its work is done, the notes
 * are traced to the followed tables that they bear on.
 */
#ifndef CDC_STATEMENT_H
#define CDC_STATEMENT_H

#include "catalog/objectaccess.h"
#include "nodes/parsenodes.h"
#include "nodes/pg_list.h"

/* The leaves whose rows were read before they left a table. */
typedef struct PartitionDeletes
{
	List *leaves;	 /* OIDs */
	int64 rows;		 /* counted no further than one past the limit for deletes */
	List *topic_ids; /* the changelogs that were sent their deletes */
} PartitionDeletes;

/* What became of one followed table. Lists of columns hold C strings. */
typedef struct Affected
{
	Oid table;
	bool dropped;
	Oid owner; /* if it was dropped */
	bool truncated;
	bool may_lose_key;	  /* the statement is of a kind that takes keys away */
	bool lost_index;	  /* it or a partition */
	bool indexes_changed; /* one of which may serve as the key */
	bool only_partitions; /* nothing changed but what the last group of fields says */

	const char *renamed_from; /* a column, or NULL */
	const char *renamed_to;
	List *dropped_columns;
	List *rewritten_columns; /* their values changed, and WAL says nothing of it */

	List *reshaped_types; /* OIDs of enums and composite types whose values read otherwise */

	List *attached; /* OIDs of partitions */
	List *detached;
	List *removed_names; /* qualified, of the partitions that were detached or dropped */
	List *emptied;		 /* OIDs of leaves whose rows have left */
	PartitionDeletes partition_deletes;
} Affected;

typedef struct Statement
{
	struct Statement *outer; /* the one that it runs in, or NULL */
	const Node *tree;
	MemoryContext context; /* made when first needed; outlives the statement's transactions */
	List *notes;
	List *affected;
	bool has_dropped; /* anything, so far */
	bool was_traced;

	/* Set by tracing: the rules, and if there are any, the relations that it has made or altered.
	 */
	List *rules;
	List *relations;
} Statement;

extern MemoryContext statement_context(Statement *statement);

/* Takes the arguments of the object access hook. */
extern void statement_note(Statement *statement, ObjectAccessType access, Oid class_id,
						   Oid object_id, int sub_id, const void *argument);

/* Whether statement_trace() could find anything. */
extern bool statement_has_news(const Statement *statement);

/*
 * Returns statement->affected, completed, and forgets it and the notes. Locks the
 * types that the statement has altered.
 */
extern List *statement_trace(Statement *statement);

/* Whether an ALTER TABLE may have changed columns and not yet their values. */
extern bool statement_may_rewrite(const Statement *statement);

/* For such a one: only what it has made of each table's definition. Forgets nothing. */
extern List *statement_trace_so_far(const Statement *statement);

extern bool statement_has_command(const Statement *statement, AlterTableType type);

/* The table's entry in statement->affected, added if need be. */
extern Affected *statement_affected(Statement *statement, Oid table);

#endif
