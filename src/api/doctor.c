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

#include "api/doctor.h"
#include "api/result.h"
#include "api/rule_apply.h"
#include "base/settings.h"
#include "catalog/gateway.h"
#include "catalog/rule.h"
#include "ipc/crashes.h"
#include "log/local/upkeep.h"

PG_FUNCTION_INFO_V1(cdc_doctor);

void
add_item(const Doctor *doctor, const char *item, bool ok, const char *detail, const char *fix)
{
	result_add(doctor->fcinfo, arg_text(item), arg_bool(ok), arg_text(detail), arg_text(fix));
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
			return "use cdc.changelog_repair() or cdc.changelog_resync()";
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
	check_failover(&doctor);
	check_publications(&doctor);
	check_gateways(&doctor);
	check_changelogs(&doctor);
	check_rules(&doctor);
	check_followers(&doctor);
	return (Datum) 0;
}
