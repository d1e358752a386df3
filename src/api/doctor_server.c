/*
 * doctor_server.c
 *		cdc.doctor()'s checks of the server's settings.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/varlena.h"

#include "api/doctor.h"
#include "base/settings.h"
#include "ipc/directory.h"
#include "log/local/upkeep.h"

/* Left over after a fix, so that the next database needs no restart. */
#define SPARE_SLOTS 4

typedef struct ServerSetting
{
	const char *name;
	const char *running; /* for the server, whatever this session has set */
	const char *next;	 /* after a restart, as the files stand */
	bool needs_restart;
	bool on_command_line;
} ServerSetting;

/* NULL if this release has no such setting. */
static ServerSetting *
read_setting(const char *name)
{
	Row *row = sql_row("SELECT reset_val, context = 'postmaster' AS needs_restart, "
					   "source = 'command line' AS on_command_line, coalesce((SELECT setting "
					   "FROM pg_file_settings f WHERE lower(f.name) = $1 "
					   "ORDER BY seqno DESC LIMIT 1), reset_val) AS next "
					   "FROM pg_settings WHERE name = $1",
					   arg_text(name));
	ServerSetting *setting;

	if (row == NULL)
		return NULL;
	setting = palloc(sizeof(ServerSetting));
	*setting = (ServerSetting){name, row_text(row, "reset_val"), row_text(row, "next"),
							   row_bool(row, "needs_restart"), row_bool(row, "on_command_line")};
	return setting;
}

/* "value" is SQL for what to set it to unless it is ok. */
static void
add_setting(Doctor *doctor, const ServerSetting *setting, bool ok, const char *need,
			const char *value)
{
	const char *detail = psprintf("is '%s'", setting->running);

	if (ok)
		add_item(doctor, setting->name, true, detail, NULL);
	else if (setting->on_command_line)
		add_item(doctor, setting->name, false,
				 psprintf("%s and %s; change it on the server's command line", detail, need), NULL);
	else
	{
		add_item(doctor, setting->name, false, psprintf("%s and %s", detail, need),
				 psprintf("ALTER SYSTEM SET %s = %s", setting->name, value));
		doctor->needs_reload = true;
		doctor->needs_restart |= setting->needs_restart;
	}
}

static List *
libraries_in(const char *value)
{
	List *libraries;

	return SplitDirectoriesString(pstrdup(value), ',', &libraries) ? libraries : NIL;
}

static bool
lists_cdc(const char *value)
{
	ListCell *cell;

	foreach (cell, libraries_in(value))
		if (strcmp(lfirst(cell), "cdc") == 0)
			return true;
	return false;
}

/* A new value replaces the whole list, so it repeats the entries of others. */
static char *
with_cdc(const char *value)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach (cell, libraries_in(value))
		if (strcmp(lfirst(cell), "cdc") != 0 && *(char *) lfirst(cell))
			appendStringInfo(&list, "%s, ", quote_literal_cstr(lfirst(cell)));
	appendStringInfoString(&list, "'cdc'");
	return list.data;
}

static void
check_libraries(Doctor *doctor)
{
	const ServerSetting *preload = read_setting("shared_preload_libraries");
	const ServerSetting *plugins = read_setting("output_plugin_libraries");

	/* Setting it for another library easily drops ours, which shows only at the next restart. */
	bool is_dropped = !preload->on_command_line && lists_cdc(preload->running) &&
					  strstr(preload->next, "cdc") == NULL;

	add_setting(doctor, preload, shared_is_loaded() && !is_dropped,
				is_dropped ? "would lose cdc at the next restart" : "must include cdc",
				with_cdc(preload->next));
	if (plugins)
		add_setting(doctor, plugins, lists_cdc(plugins->running), "must include cdc",
					with_cdc(plugins->next));
}

static void
add_count_setting(Doctor *doctor, const char *name, int needed)
{
	const ServerSetting *setting = read_setting(name);
	long next = strtol(setting->next, NULL, 10);

	add_setting(doctor, setting, strtol(setting->running, NULL, 10) >= needed,
				psprintf("must be at least %d", needed),
				psprintf("%ld", Max(next, needed + SPARE_SLOTS)));
}

/* This database counts as one that captures, whether or not it does yet. So does each that waits to
 * be looked at. */
static int
count_databases(void)
{
	int unvisited;
	List *databases = list_append_unique_oid(directory_databases(&unvisited), MyDatabaseId);
	ListCell *cell;

	foreach (
		cell,
		sql_query(
			"SELECT datoid FROM pg_replication_slots WHERE plugin = 'cdc' AND slot_name ~ ('^cdc_' || datoid)"))
		databases = list_append_unique_oid(databases, row_oid(lfirst(cell), "datoid"));
	return list_length(databases) + unvisited;
}

static void
check_slots(Doctor *doctor)
{
	int databases = count_databases();
	Row *row = sql_row(
		"SELECT (SELECT count(*) FROM pg_replication_slots WHERE datoid IS NULL OR slot_name !~ ('^cdc_' || datoid))::integer AS other_slots, "
		"(SELECT count(*) FROM pg_stat_activity WHERE backend_type !~ '^(cdc |client backend|"
		"autovacuum|wal|checkpointer|background writer|archiver|startup|parallel worker|"
		"io worker|slotsync worker)')::integer AS other_workers");

	add_count_setting(doctor, "max_replication_slots", row_int32(row, "other_slots") + databases);
	add_count_setting(doctor, "max_worker_processes",
					  row_int32(row, "other_workers") + 1 + WORKER_KINDS * databases);
}

/* It invalidates the slot of workers that stay away for that long. */
static void
check_idle_timeout(const Doctor *doctor)
{
	const char *name = "idle_replication_slot_timeout";
	const char *value =
		GetConfigOption(name, true, false) ? GetConfigOptionByName(name, NULL, false) : "0";

	if (strcmp(value, "0") != 0)
		add_item(doctor, name, doctor->health->obstacle == NULL,
				 psprintf("is '%s': the changelogs are lost if capture does not run for that long",
						  value),
				 NULL);
}

void
check_server(Doctor *doctor)
{
	add_setting(doctor, read_setting("wal_level"), wal_level >= WAL_LEVEL_LOGICAL,
				"must be logical", "logical");
	check_libraries(doctor);
	check_slots(doctor);
	if (doctor->needs_reload)
		add_item(doctor, doctor->needs_restart ? "restart" : "reload", false,
				 doctor->needs_restart ? "restart the server after the fixes above" :
										 "reload the configuration after the fixes above",
				 "SELECT pg_catalog.pg_reload_conf()");

	add_item(doctor, "cdc.enabled", cdc_enabled,
			 cdc_enabled ?
				 "is on" :
				 "is off; unless this is a clone, ALTER SYSTEM RESET cdc.enabled and reload",
			 NULL);
	if (*cdc_tablespace)
	{
		bool usable = OidIsValid(storage_tablespace());

		add_item(doctor, "cdc.tablespace", usable,
				 psprintf("is '%s'%s", cdc_tablespace,
						  usable ? "" : ", which is no tablespace for tables; create or change it"),
				 NULL);
	}
	check_idle_timeout(doctor);
}
