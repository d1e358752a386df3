/*
 * target.h
 *		Finding and writing the rows of a consumer's table.
 *
 * A table with nothing but indexes, checks and keys to other live tables is written
 * through the executor. Any other is written with SQL, so that triggers, rules, partitions,
 * generated columns and row security work as they do for everyone else.
 */
#ifndef CDC_TARGET_H
#define CDC_TARGET_H

#include "executor/execdesc.h"
#include "utils/plancache.h"
#include "utils/rel.h"

/* By attribute number, from 0. */
typedef struct TargetRow
{
	Datum *values;
	bool *nulls;
	bool *given; /* the others take their defaults, or keep what is stored */
} TargetRow;

/* How to find a row. */
typedef struct TargetKey
{
	const List *columns; /* of int, from 0 */
	bool by_image;		 /* not by their types' equality, which they may lack */
} TargetKey;

#define TARGET_BUFFERED_ROWS 256

typedef struct Target
{
	Relation relation;
	TupleDesc desc;
	char *name; /* qualified and quoted */
	List *primary_key;
	bool can_buffer;		/* target_insert_later() may be used */
	bool defers;			/* it has a deferrable constraint: see target_check_deferred() */
	int rewrites;			/* updates of rows that this transaction has written */
	TupleTableSlot *stored; /* the row that target_find() found, and locked */

	/* private */
	MemoryContext context;
	bool direct;
	bool is_live;
	bool as_replica;
	bool adjusts_triggers; /* so that not just those fire that would for anyone */
	bool has_deferred;
	List *live_tables; /* at the other ends of its foreign keys */
	List *other_tables;
	ModifyTableState *router;
	struct PartitionTupleRouting *routing;
	EState *estate;
	ResultRelInfo *result;
	TupleTableSlot *found_by_index;
	TupleTableSlot *found_by_sql;
	TupleTableSlot *slot;
	ExprState **defaults;
	TupleTableSlot *buffer[TARGET_BUFFERED_ROWS];
	int buffered;
	List *plans;
	Oid found_table;
	ItemPointerData found_tid;
} Target;

/* Of a table that the caller has locked, as the current user, in the current memory context. */
extern Target *target_open(Oid table, bool as_replica);
extern void target_close(Target *target);

extern TargetRow target_new_row(const Target *target);
extern bool target_is_primary_key(const Target *target, const List *columns);

extern bool target_find(Target *target, const TargetRow *row, TargetKey key);
extern void target_insert(Target *target, const TargetRow *row);

/* Inserts together with later rows, as COPY does, so an error may come from any later call. */
extern void target_insert_later(Target *target, const TargetRow *row);

/* These are about the row that was just found. */
extern TupleTableSlot *target_merge(Target *target, const TargetRow *row);
extern void target_update(Target *target, const TargetRow *row);
extern void target_delete(Target *target);

extern void target_delete_all(Target *target);

/* The qualified name of the partition that takes the row. */
extern char *target_partition_for(Target *target, const TargetRow *row);

/* target_triggers.c */

/* Sets what the table's triggers mean for the target. Returns whether any would fire. */
extern bool target_survey_triggers(Target *target);

/* The name of a trigger that would fire and can change a row, or NULL. */
extern const char *target_altering_trigger(Target *target);

/* Runs a statement that writes, with the triggers that are to fire on applied rows. */
extern void target_run_write(Target *target, CachedPlanSource *source, ParamListInfo parameters);

/*
 * In a table that defers, constraints and other AFTER triggers wait for this, as they do
 * for the end of a statement that writes many rows. target_close() calls it too.
 */
extern void target_check_deferred(Target *target);

/* target_sql.c */

extern bool target_sql_find(Target *target, const TargetRow *row, TargetKey key);
extern void target_sql_insert(Target *target, const TargetRow *row);
extern void target_sql_update(Target *target, const TargetRow *row);
extern void target_sql_delete(Target *target);
extern void target_sql_delete_all(Target *target);

/* Runs a statement that has no parameters, as the current user. */
extern void run_statement(const char *text);

#endif
