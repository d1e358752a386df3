/*
 * settings.c
 *		The cdc.* server settings.
 */
#include "postgres.h"

#include <limits.h>

#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/varlena.h"

#include "base/settings.h"

bool cdc_enabled = true;
int cdc_max_bucket_size = 10 * 1024 * 1024;
int cdc_publisher_memory = 64 * 1024;
char *cdc_tablespace = NULL;
char *cdc_synchronized_standby_slots = NULL;
int cdc_outage_timeout = 5000;
int cdc_max_batch_delay = 100;
int cdc_crash_window = 5 * 60 * 1000;
int cdc_copy_chunk_rows = 10000;
int cdc_max_partition_deletes = 1000000;
int cdc_max_topics = 16384;
int cdc_max_rule_tables = 5000;
int cdc_compaction_lag = 10000;
int cdc_tombstone_retention = 24 * 60 * 60;

static bool
check_slot_names(char **value, void **extra, GucSource source)
{
	List *names;

	if (SplitIdentifierString(pstrdup(*value), ',', &names))
		return true;
	GUC_check_errdetail("List syntax is invalid.");
	return false;
}

List *
synchronized_standby_slot_names(void)
{
	List *names = NIL;

	(void) SplitIdentifierString(pstrdup(cdc_synchronized_standby_slots), ',', &names);
	return names;
}

void
settings_init(void)
{
	DefineCustomBoolVariable("cdc.enabled", "Runs the workers of cdc.",
							 "While it is off nothing is sent, and replication slots hold WAL.",
							 &cdc_enabled, cdc_enabled, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("cdc.max_bucket_size",
							"Limits the size of all of a database's buckets together.",
							"Past it, the changelog with the largest bucket is lost. "
							"-1 means no limit.",
							&cdc_max_bucket_size, cdc_max_bucket_size, -1, INT_MAX, PGC_SIGHUP,
							GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"cdc.publisher_memory", "Limits the memory for a database's unacknowledged records.",
		"A transaction of up to a quarter of it is delivered at once.", &cdc_publisher_memory,
		cdc_publisher_memory, 1024, 1024 * 1024, PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomStringVariable("cdc.tablespace", "Sets the tablespace of buckets and local topics.",
							   "Empty means the database's default.", &cdc_tablespace, "",
							   PGC_SIGHUP, GUC_IS_NAME, NULL, NULL, NULL);
	DefineCustomStringVariable("cdc.synchronized_standby_slots",
							   "Lists the physical slots of the standbys that capture waits for.",
							   "Nothing is published that one of them lacks.",
							   &cdc_synchronized_standby_slots, "", PGC_SIGHUP, GUC_LIST_INPUT,
							   check_slot_names, NULL, NULL);
	DefineCustomIntVariable("cdc.outage_timeout",
							"Sets how long a destination may take before its changelogs buffer.",
							NULL, &cdc_outage_timeout, cdc_outage_timeout, 100, 600000, PGC_SIGHUP,
							GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"cdc.max_batch_delay",
		"Limits how long a busy database's changes wait, to be written together.",
		"Below 2000 changes a second they do not wait.", &cdc_max_batch_delay, cdc_max_batch_delay,
		0, 1000, PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("cdc.crash_window",
							"Sets how long a worker must run for its crashes to be forgotten.",
							NULL, &cdc_crash_window, cdc_crash_window, 0, INT_MAX, PGC_SIGHUP,
							GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"cdc.copy_chunk_rows", "Limits the rows that a copy reads under one snapshot.", NULL,
		&cdc_copy_chunk_rows, cdc_copy_chunk_rows, 1, 1000000, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"cdc.max_partition_deletes",
		"Limits the rows that a statement sends as deletes, for a truncate or a partition.",
		"Past it, a worker repairs the topic or copies the table again.",
		&cdc_max_partition_deletes, cdc_max_partition_deletes, 0, INT_MAX, PGC_USERSET, 0, NULL,
		NULL, NULL);
	DefineCustomIntVariable(
		"cdc.compaction_lag",
		"Sets how long a new record of a local topic is spared from compaction.", NULL,
		&cdc_compaction_lag, cdc_compaction_lag, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL,
		NULL);
	DefineCustomIntVariable(
		"cdc.tombstone_retention", "Sets how long a compacted local topic keeps a tombstone.",
		"A reader that is further behind misses the delete.", &cdc_tombstone_retention,
		cdc_tombstone_retention, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomIntVariable("cdc.max_rule_tables", "Limits the tables that one rule captures.",
							"Further ones show in cdc.rule_list().", &cdc_max_rule_tables,
							cdc_max_rule_tables, 0, INT_MAX, PGC_SIGHUP, 0, NULL, NULL, NULL);

	/* The server accepts a setting of this kind only at its start. */
	if (!process_shared_preload_libraries_in_progress)
		return;
	DefineCustomIntVariable("cdc.max_topics",
							"Sets how many topics of all databases have live counters.",
							"Further ones work, but their counters lag.", &cdc_max_topics,
							cdc_max_topics, 64, 1000000, PGC_POSTMASTER, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("cdc");
}

void
setting_override(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}
