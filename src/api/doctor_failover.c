/*
 * doctor_failover.c
 *		cdc.doctor()'s word on whether a failover would keep the changelogs.
 */
#include "postgres.h"

#include "replication/slot.h"
#include "replication/walreceiver.h"

#include "api/doctor.h"
#include "base/compat.h"
#include "base/settings.h"
#include "catalog/names.h"
#include "catalog/standby_mark.h"

#define ITEM "failover"
#define WOULD_LOSE "a promotion would lose the changelogs: "

static char *
how_to_carry_slot(const Instance *instance)
{
	if (CDC_DECODES_ON_STANDBY)
		return pstrdup(
			"it needs cdc preloaded and hot_standby_feedback, and then makes one in a moment");
	return psprintf(
		"on this release another tool must carry slot %s over, as Patroni does with \"slots\"",
		instance->slot_name);
}

static void
check_on_standby(const Doctor *doctor)
{
	const Instance *instance = doctor->health->instance;
	const ReplicationSlot *slot = instance_slot(instance);
	const char *lack = NULL;

	if (!hot_standby_feedback)
	{
		add_item(doctor, ITEM, false, WOULD_LOSE "hot_standby_feedback is off",
				 "ALTER SYSTEM SET hot_standby_feedback = on");
		add_item(doctor, "reload", false, "reload the configuration after the fix above",
				 "SELECT pg_catalog.pg_reload_conf()");
		return;
	}
	if (slot == NULL || cdc_slot_is_invalidated(slot))
		lack = psprintf("this standby has no valid slot; %s", how_to_carry_slot(instance));
	else if (!slot_has_its_wal(slot))
		lack =
			"this standby's slot needs WAL from before its base backup, so a newer one must replace it";
	else if (slot->data.persistency != RS_PERSISTENT ||
			 slot->data.confirmed_flush > instance_slot_mark())
		lack =
			"the primary has not yet passed the start of this standby's slot, which it does with its next commits";
	else if (!was_promoted() && !cdc_slot_was_synced(slot))
		lack = "cdc is not preloaded here, or this server follows no primary";
	add_item(doctor, ITEM, lack == NULL,
			 lack ? psprintf(WOULD_LOSE "%s", lack) :
					psprintf("this standby has slot %s, so a promotion keeps the changelogs",
							 instance->slot_name),
			 NULL);
}

/* A standby that has a logical slot says so by the catalog_xmin of its feedback. */
static const char *
lack_of_standby(const Row *standby, const Instance *instance)
{
	const char *slot = row_text(standby, "slot");

	if (slot == NULL)
		return "uses no physical slot, so only its own cdc.doctor() can tell whether it has ours";
	if (!row_bool(standby, "has_logical_slot"))
		return psprintf("has no slot that holds back vacuum; %s", how_to_carry_slot(instance));
	if (!row_bool(standby, "is_awaited") && !has_name(synchronized_standby_slot_names(), slot))
		return psprintf(
			"can take over in a switchover, but after a crash it may lack changes that were published; "
			"make it synchronous, or add %s to cdc.synchronized_standby_slots",
			slot);
	return NULL;
}

static void
check_on_primary(const Doctor *doctor)
{
	List *standbys = sql_query(
		"SELECT r.application_name AS name, s.slot_name::text AS slot, s.catalog_xmin IS NOT NULL AS has_logical_slot,"
		" sync_state IN ('sync', 'quorum') OR s.slot_name = ANY (regexp_split_to_array("
		"  current_setting('synchronized_standby_slots', true), '[ ,]+')) AS is_awaited"
		" FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) LEFT JOIN pg_replication_slots s ON active_pid = pid"
		" WHERE a.datid IS NULL AND r.replay_lsn IS NOT NULL ORDER BY 1");
	StringInfoData detail;
	bool ok = standbys == NIL;
	ListCell *cell;

	initStringInfo(&detail);
	foreach (cell, standbys)
	{
		const char *lack = lack_of_standby(lfirst(cell), doctor->health->instance);

		ok |= lack == NULL;
		appendStringInfo(&detail, "%sstandby \"%s\" %s", detail.len ? ". The " : "the ",
						 row_text(lfirst(cell), "name"),
						 lack ? lack : "keeps the changelogs, once its own cdc.doctor() agrees");
	}
	add_item(doctor, ITEM, ok, standbys ? detail.data : "no standby is connected", NULL);
}

void
check_failover(const Doctor *doctor)
{
	if (doctor->health->instance->status != INSTANCE_READY)
		return;
	if (RecoveryInProgress())
		check_on_standby(doctor);
	else
		check_on_primary(doctor);
}
