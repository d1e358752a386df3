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
#include "nodes/pg_list.h"

/* The rows of leaves that were looked at before they left a table. */
typedef struct PartitionDeletes
{
	List *leaves;	 /* OIDs */
	int64 rows;		 /* counted no further than one past the limit for deletes */
	List *topic_ids; /* the changelogs that were sent their deletes */
	int64 writes;	 /* how many of their rows the transaction had written by then */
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

	const char *renamed_from; /* a column, or NULL */
	const char *renamed_to;
	List *dropped_columns;
	List *rewritten_columns; /* their values changed, and WAL says nothing of it */
	List *widened_columns;	 /* those among them that only became another kind of integer */
	List *reshaped_types;	 /* OIDs of enums and composite types whose values read otherwise */

	List *attached; /* OIDs of partitions */
	List *detached;
	List *emptied; /* OIDs of leaves whose rows have left */
	PartitionDeletes partition_deletes;
} Affected;

/* What a statement has altered that tables can come to use without waiting for it. */
typedef struct SharedObjects
{
	List *addresses;
	List *reshaped_types; /* as in Affected */
} SharedObjects;

typedef struct Statement
{
	struct Statement *outer; /* the one that it runs in, or NULL */
	const Node *tree;
	MemoryContext context; /* made when first needed; outlives the statement's transactions */
	List *notes;
	List *affected;
	bool has_dropped; /* anything, so far */
	bool was_traced;  /* before an event trigger */

	/* As the statement began. A trigger's function may run with others. */
	Oid user;
	int min_messages;
	char *search_path; /* only of an AlterTableStmt */
} Statement;

extern MemoryContext statement_context(Statement *statement);

/* Takes the arguments of the object access hook. */
extern void statement_note(Statement *statement, ObjectAccessType access, Oid class_id,
						   Oid object_id, int sub_id, const void *argument);

/* Whether statement_trace() could find anything. */
extern bool statement_has_news(const Statement *statement);

/* Once its work is done: returns statement->affected, completed, and forgets it and the notes. */
extern List *statement_trace(Statement *statement);

/* Before its work is done: only what it has made of each table's definition. Forgets nothing. */
extern List *statement_trace_so_far(const Statement *statement);

/* From the notes, in the current memory context. */
extern SharedObjects statement_shared_objects(const Statement *statement);

/* The table's entry in statement->affected, added if need be. */
extern Affected *statement_affected(Statement *statement, Oid table);

#endif
