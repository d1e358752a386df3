/*
 * upgrade.c
 *		What the script of the upgrade from 1.0 cannot do in SQL.
 */
#include "postgres.h"

#include "access/table.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "api/gateway.h"
#include "base/settings.h"
#include "catalog/changelog.h"
#include "catalog/gateway.h"
#include "catalog/instance.h"
#include "catalog/secret.h"
#include "catalog/sql.h"
#include "ddl/follow.h"
#include "ddl/replica_identity.h"
#include "definition/partition_tree.h"
#include "encode/codec.h"
#include "encode/encoder.h"

PG_FUNCTION_INFO_V1(cdc_database_identity);
PG_FUNCTION_INFO_V1(cdc_move_secrets);
PG_FUNCTION_INFO_V1(cdc_update_changelogs);
PG_FUNCTION_INFO_V1(cdc_generation_text);
PG_FUNCTION_INFO_V1(cdc_partition_key_text);

Datum
cdc_database_identity(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(database_identity());
}

/* 1.0 kept them in its tables. */
Datum
cdc_move_secrets(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach (cell, gateways_all())
		gateway_update(lfirst(cell), gateway_as_shown(lfirst(cell)));

	foreach (cell, sql_query("SELECT mask_salt FROM cdc.stream UNION "
							 "SELECT mask_salt FROM cdc.changelog WHERE mask_salt IS NOT NULL"))
	{
		const char *salt = row_text(lfirst(cell), "mask_salt");

		sql_execute("WITH streams AS (UPDATE cdc.stream SET mask_salt = $2 WHERE mask_salt = $1) "
					"UPDATE cdc.changelog SET mask_salt = $2 WHERE mask_salt = $1",
					arg_text(salt), arg_text(salt_store(salt)));
	}
	sql_execute("UPDATE cdc.changelog_draft SET mask_salt = NULL");
	PG_RETURN_VOID();
}

/* Whether 1.0 has sent one of its columns as a string, which would now become a struct. */
static bool
has_extension_type(Relation table)
{
	TupleDesc desc = RelationGetDescr(table);

	for (int i = 0; i < desc->natts; i++)
	{
		Oid type = TupleDescAttr(desc, i)->atttypid;
		Oid element = OidIsValid(type) ? get_base_element_type(type) : InvalidOid;

		if (OidIsValid(type) && codec_for_extension_type(codec_begin(
									"", OidIsValid(element) ? element : type, -1, NULL)))
			return true;
	}
	return false;
}

/*
 * The update holds our tables, for which the application may be waiting with its own
 * locked. So it gives up on one of those well before that is taken for a deadlock.
 */
static void
hold_against_table(void *argument)
{
	Changelog *changelog = argument;
	int guc_level = encoder_pin_settings(false);
	const Encoder *encoder;
	Relation table;

	setting_override("lock_timeout", psprintf("%d", Max(DeadlockTimeout / 5, 1)));
	table = table_open(changelog->source, AccessShareLock);
	encoder = encoder_create(table, changelog);
	if (changelog_options(changelog)->has_schemas && has_extension_type(table))
		changelog_default_option(changelog, "extension.types.handling.mode", "string");
	table_close(table, NoLock);
	if (encoder_key_signature(encoder) == changelog->key_signature)
		changelog->key_schemas = encoder_key_schemas(encoder);
	if (leaves_needing_identity(changelog, partition_tree(changelog->source)))
	{
		set_replica_identities(changelog, partition_tree(changelog->source));
		changelog->table_version = follow_table(changelog->source);
	}
	changelog->is_of_1_0 = false;
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, guc_level);
}

/* Stores the options that stand for 1.0's defaults, and folds its drafts in. */
Datum
cdc_update_changelogs(PG_FUNCTION_ARGS)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc update", ALLOCSET_DEFAULT_SIZES);
	List *changelogs = changelogs_all();
	MemoryContext caller = MemoryContextSwitchTo(context);
	ListCell *cell;

	foreach (cell, changelogs)
	{
		Changelog *changelog = changelog_lock(((Changelog *) lfirst(cell))->topic_id);
		const ErrorData *error = NULL;

		if (OidIsValid(changelog->source) && !changelog->removed)
			error = transaction_try(hold_against_table, changelog);
		if (error)
			ereport(WARNING,
					errmsg("could not check the replica identity of table %s: %s",
						   changelog->source_name, error->message),
					errhint("Call cdc.changelog_edit() for it, with no other argument."));
		changelog_store(changelog);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	PG_RETURN_VOID();
}

/* The script of 1.0 declares these two, and that of the update drops them. */
Datum
cdc_generation_text(PG_FUNCTION_ARGS)
{
	require_extension_updated();
	PG_RETURN_NULL();
}

Datum
cdc_partition_key_text(PG_FUNCTION_ARGS)
{
	return cdc_generation_text(fcinfo);
}
