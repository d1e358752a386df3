/*
 * nothing.c
 *		An output plugin that does nothing: no capture can be faster.
 */
#include "postgres.h"

#include "fmgr.h"
#include "replication/logical.h"
#include "replication/output_plugin.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM < 160000
extern void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);
#endif

static void
ignore_begin(LogicalDecodingContext *ctx, ReorderBufferTXN *txn)
{
}

static void
ignore_change(LogicalDecodingContext *ctx, ReorderBufferTXN *txn, Relation relation,
			  ReorderBufferChange *change)
{
}

static void
ignore_commit(LogicalDecodingContext *ctx, ReorderBufferTXN *txn, XLogRecPtr commit_lsn)
{
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	callbacks->begin_cb = ignore_begin;
	callbacks->change_cb = ignore_change;
	callbacks->commit_cb = ignore_commit;
}
