/*
 * cdc.c
 *		Change data capture for PostgreSQL: the library's entry point.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "api/rule_apply.h"
#include "base/clock.h"
#include "base/settings.h"
#include "ddl/extension.h"
#include "ddl/hooks.h"
#include "ddl/stop_workers.h"
#include "ipc/commit.h"
#include "ipc/directory.h"
#include "workers/worker.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	clock_init();
	settings_init();
	ddl_init(rules_apply_to);
	extension_hooks_init();

	/* Loaded on demand, the library serves as an output plugin, and for cdc.doctor(). */
	if (!process_shared_preload_libraries_in_progress)
		return;
	directory_init();
	commit_init();
	stop_workers_init();
	launcher_init();
}
