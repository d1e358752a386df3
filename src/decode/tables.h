/*
 * tables.h
 *		What decoding knows of each table, as of the change at hand.
 */
#ifndef CDC_TABLES_H
#define CDC_TABLES_H

#include "replication/reorderbuffer.h"

#include "encode/encoder.h"

/* One changelog of a table. It lasts until the table's next change of definition. */
typedef struct ChangelogEncoder
{
	Changelog *changelog;
	Encoder *encoder;
	const char *fault; /* why it has no encoder */

	void *output; /* for the TableHandler */
} ChangelogEncoder;

/* What differs between capture and the plugin used alone. */
typedef struct TableHandler
{
	/* The table's own encoders, allocated in the current memory context. */
	List *(*open_encoders)(Relation table);

	/* Called with the row in the column order of the encoder's table. */
	void (*take_change)(ChangelogEncoder *target, Change *change);
} TableHandler;

/* The cache lasts as long as the memory context. A process has one at a time. */
extern void tables_begin(const TableHandler *handler, MemoryContext context);

/* Gives a change to the encoders of its table and of each table that it is a partition of. */
extern void tables_take_change(Relation relation, ReorderBufferChange *logged,
							   const ChangeSource *source);

/* Gives a truncate to the table's own encoders: emptying a partition does not empty its parent. */
extern void tables_take_truncate(Relation relation, XLogRecPtr lsn, const ChangeSource *source);

/* Opens the table's encoders now, if it exists and they are not open, and returns them. */
extern List *tables_open(Oid oid);
extern void tables_invalidate(Oid oid);

/* Frees what was invalidated. Call it between transactions. */
extern void tables_sweep(void);

extern ChangeSource change_source_of(const ReorderBufferTXN *txn);

#endif
