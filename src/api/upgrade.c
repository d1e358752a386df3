/*
 * upgrade.c
 *		What the script of the upgrade from 1.0 cannot do in SQL.
 */
#include "postgres.h"

#include "fmgr.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"

#include "api/gateway.h"
#include "catalog/gateway.h"
#include "catalog/instance.h"
#include "catalog/secret.h"
#include "catalog/sql.h"

PG_FUNCTION_INFO_V1(cdc_database_identity);
PG_FUNCTION_INFO_V1(cdc_move_secrets);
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
