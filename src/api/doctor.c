/*
 * doctor.c
 *		What keeps cdc from working, and the SQL that fixes it.
 *
 * People run the fixes unread, with \gexec. So a remedy that takes a decision,
 * such as a resync, which would let a staging copy write to production topics,
 * is only named in the detail.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "api/health.h"
#include "api/result.h"
#include "api/rule_apply.h"
#include "base/settings.h"
#include "catalog/gateway.h"
#include "catalog/rule.h"
#include "ipc/crashes.h"
#include "log/local/upkeep.h"

/* Left over after a fix, so that the next database needs no restart. */
#define SPARE_SLOTS 4

typedef struct Doctor
{
	FunctionCallInfo fcinfo;
	const Health *health;
	bool needs_restart;
	bool needs_reload;
} Doctor;

typedef struct ServerSetting
{
	const char *name;
	const char *running; /* for the server, whatever this session has set */
	const char *next;	 /* after a restart, as the files stand */
	bool needs_restart;
	bool on_command_line;
} ServerSetting;

PG_FUNCTION_INFO_V1(cdc_doctor);

static void
add_item(const Doctor *doctor, const char *item, bool ok, const char *detail, const char *fix)
{
	result_add(doctor->fcinfo, arg_text(item), arg_bool(ok), arg_text(detail), arg_text(fix));
}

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

/* This database counts as one that captures, whether or not it does yet. */
static void
check_slots(Doctor *doctor)
{
	Row *row = sql_row(
		"SELECT count(*)::integer AS slots, count(DISTINCT database) FILTER (WHERE plugin = 'cdc' "
		"AND database <> current_database())::integer + 1 AS databases, "
		"(SELECT count(*) FROM pg_stat_activity WHERE backend_type !~ '^(cdc |client backend|"
		"autovacuum|wal|checkpointer|background writer|archiver|startup|parallel worker|"
		"io worker|slotsync worker)')::integer AS other_workers FROM pg_replication_slots");

	add_count_setting(doctor, "max_replication_slots",
					  row_int32(row, "slots") + !doctor->health->slot.exists);
	add_count_setting(doctor, "max_worker_processes",
					  row_int32(row, "other_workers") + 1 +
						  WORKER_KINDS * row_int32(row, "databases"));
}

static void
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
	if (RecoveryInProgress())
		add_item(doctor, "primary", false, "this is a standby; changes are captured on the primary",
				 NULL);
}

static char *
size_text(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

static void
check_capture(const Doctor *doctor)
{
	const Health *health = doctor->health;
	const SlotHealth *slot = &health->slot;
	const char *task_error = health->workers[WORKER_TASK].last_error;

	if (health->instance->status == INSTANCE_NONE || RecoveryInProgress())
		return;
	add_item(doctor, "workers", health->obstacle == NULL && task_error == NULL,
			 health->obstacle ? health->obstacle :
			 task_error		  ? task_error :
								"are running",
			 NULL);
	add_item(doctor, "replication slot", health->instance->status == INSTANCE_READY && slot->exists,
			 health->instance->status == INSTANCE_LOST ? health->instance->lost_reason :
			 slot->exists ? psprintf("%s holds %s of WAL", health->instance->slot_name,
									 size_text(slot->held_bytes)) :
							"does not exist",
			 NULL);
	if (slot->exists)
		add_item(doctor, "WAL headroom",
				 !slot->has_limit || slot->headroom_bytes > slot->held_bytes,
				 slot->has_limit ?
					 psprintf("%s until max_slot_wal_keep_size loses the slot",
							  size_text(slot->headroom_bytes)) :
					 "max_slot_wal_keep_size sets no limit, so stopped workers can fill the disk",
				 NULL);
	add_item(doctor, "buckets", health->bucket_percent < 50,
			 health->bucket_limit < 0 ?
				 psprintf("hold %s", size_text(health->bucket_bytes)) :
				 psprintf("hold %s, %.1f%% of cdc.max_bucket_size", size_text(health->bucket_bytes),
						  health->bucket_percent),
			 NULL);
}

/* Trying again may crash the server once more, so it is no fix. */
static void
check_halted_workers(const Doctor *doctor)
{
	for (int kind = 0; kind < WORKER_KINDS; kind++)
	{
		if (doctor->health->workers[kind].is_halted)
			add_item(doctor, psprintf("%s worker", worker_kind_names[kind]), false, HALTED_ERROR,
					 NULL);
	}
}

static const char *
remedy_for(const Report *report)
{
	switch (report->state)
	{
		case STATE_BUFFERING:
			return "it recovers by itself; see cdc.gateway_check()";
		case STATE_FAILED:
			return "use cdc.changelog_resume(), cdc.changelog_skip() or cdc.changelog_resync()";
		case STATE_LOST:
			return "use cdc.changelog_resync()";
		case STATE_DROPPED:
			return "use cdc.changelog_move() or cdc.changelog_remove()";
		default:
			return NULL;
	}
}

static void
check_changelogs(const Doctor *doctor)
{
	int well = 0;
	ListCell *cell;

	foreach (cell, doctor->health->reports)
	{
		const Report *report = lfirst(cell);
		const char *remedy = remedy_for(report);
		const char *error = report->last_error;

		if (report->found->unused_partitions > 0 && report->changelog->kind == CHANGELOG_TABLE)
			add_item(doctor, psprintf("partitions of %s", report->address), true,
					 psprintf("its topic has %d more than the %d that it keeps to, so that no key "
							  "moves; to use them, send the table to a new topic",
							  report->found->unused_partitions, report->found->partitions),
					 NULL);

		/* Only "on.rewrite": "announce" makes a topic differ, and that is the user's choice. */
		if (remedy == NULL && error && error == report->changelog->divergence)
			add_item(doctor, psprintf("changelog %s", report->address), true, error, NULL);

		/* What holds up all of them alike has an item of its own. */
		else if (remedy == NULL &&
				 (error == NULL || doctor->health->obstacle || report->state == STATE_STARTING))
			well++;
		else
			add_item(doctor, psprintf("changelog %s", report->address), false,
					 psprintf("is %s%s%s%s%s", changelog_state_names[report->state],
							  error ? ": " : "", error ? error : "", remedy ? "; " : "",
							  remedy ? remedy : ""),
					 NULL);
	}
	if (well > 0)
		add_item(doctor, "changelogs", true, psprintf("%d without a fault of their own", well),
				 NULL);
}

static void
check_rules(const Doctor *doctor)
{
	ListCell *cell;
	ListCell *table;

	foreach (cell, rules_all())
	{
		const Rule *rule = lfirst(cell);

		foreach (table, rule_uncaptured(rule))
			add_item(
				doctor, psprintf("rule %s", rule->name), false,
				psprintf(
					"does not capture %s: %s; fix that and call cdc.rule_edit('%s'), or exclude the table",
					((Uncaptured *) lfirst(table))->table, ((Uncaptured *) lfirst(table))->reason,
					rule->name),
				NULL);
	}
}

static void
check_followers(const Doctor *doctor)
{
	ListCell *cell;

	foreach (cell, doctor->health->followers)
	{
		const Follower *follower = lfirst(cell);

		if (follower->fault)
			add_item(doctor, psprintf("%s %s", follower->kind, follower->name), false,
					 psprintf("%s: %s; see cdc.%s_list()",
							  follower->is_stopped ? "has stopped" : "is waiting", follower->fault,
							  follower->kind),
					 NULL);
	}
}

/* Reading through an inherited gateway is harmless, so one that only serves consumers passes. */
static void
check_gateways(const Doctor *doctor)
{
	ListCell *cell;

	foreach (cell, sql_query("SELECT id FROM cdc.gateway WHERE id IN (SELECT gateway_id FROM "
							 "cdc.stream UNION SELECT gateway_id FROM cdc.replica) ORDER BY name"))
	{
		const Gateway *gateway = gateway_by_id(row_int32(lfirst(cell), "id"));
		const char *obstacle = gateway_obstacle(gateway);

		if (obstacle)
			add_item(doctor, psprintf("gateway %s", gateway->name), false, obstacle, NULL);
	}
}

static void
check_publications(const Doctor *doctor)
{
	ListCell *cell;

	foreach (cell, sql_query("SELECT * FROM cdc.harmful_publication"))
		add_item(
			doctor, psprintf("publication %s", row_text(lfirst(cell), "name")), false,
			psprintf("includes the tables of schema cdc, which stops its subscribers and shows "
					 "them captured rows; run: %s",
					 row_text(lfirst(cell), "remedy")),
			NULL);
}

Datum
cdc_doctor(PG_FUNCTION_ARGS)
{
	Doctor doctor = {.fcinfo = fcinfo};

	result_begin(fcinfo);

	/* The other checks read this release's tables. */
	if (extension_is_outdated())
	{
		add_item(&doctor, "extension", false,
				 "is not yet updated to version " CDC_VERSION "; until then nothing is delivered, "
				 "and the replication slot holds WAL",
				 UPDATE_STATEMENT);
		return (Datum) 0;
	}

	doctor.health = health_now();
	check_server(&doctor);
	check_halted_workers(&doctor);
	check_capture(&doctor);
	check_publications(&doctor);
	check_gateways(&doctor);
	check_changelogs(&doctor);
	check_rules(&doctor);
	check_followers(&doctor);
	return (Datum) 0;
}
