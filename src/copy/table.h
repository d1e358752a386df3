/*
 * table.h
 *		The table of a copy, locked and opened for one chunk.
 */
#ifndef CDC_TABLE_H
#define CDC_TABLE_H

#include "access/attmap.h"
#include "executor/tuptable.h"
#include "storage/lock.h"
#include "utils/rel.h"

#include "encode/encoder.h"

/* A relation that holds rows: a partition, or the table itself. */
typedef struct Leaf
{
	Relation relation;
	AttrMap *columns; /* its numbers for the root's columns; NULL if they are the same */
} Leaf;

typedef struct CopyTable
{
	Relation root;
	List *relations; /* the oids of the root and all below it */
	Leaf *leaves;	 /* in order of oid */
	int nleaves;
	RowImage image; /* room for a row in the root's order */
} CopyTable;

/* The transactions that were in the way of the last try to keep writers out. */
typedef struct Blockers
{
	VirtualTransactionId ids[16];
	int count;
} Blockers;

/*
 * Locks the table. A writer's lock keeps its changelog from being edited.
 * Never queues: raises ERRCODE_LOCK_NOT_AVAILABLE. NULL if it is gone.
 */
extern CopyTable *copy_table_open(Oid source, LOCKMODE mode);
extern void copy_table_close(CopyTable *table);

/* Keeps writers out for the rest of the transaction, or raises the same error. */
extern void copy_table_exclude_writers(const CopyTable *table, Blockers *blockers);

/* A leaf's row in the root's column order. It holds while the slot does, until the next call. */
extern RowImage copy_table_row(const CopyTable *table, const Leaf *leaf, TupleTableSlot *slot);

extern bool copy_table_has_toasted_values(const CopyTable *table);
extern double copy_table_estimate_rows(const CopyTable *table);

#endif
