/*
 * trigger.c
 *		The triggers on the configuration tables.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "ipc/shared.h"

PG_FUNCTION_INFO_V1(cdc_config_changed);
PG_FUNCTION_INFO_V1(cdc_check_writer);

static Relation
triggering_table(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("this function must be called as a trigger"));
	return ((TriggerData *) fcinfo->context)->tg_relation;
}

Datum
cdc_config_changed(PG_FUNCTION_ARGS)
{
	(void) triggering_table(fcinfo);
	config_changed_at_commit();
	return PointerGetDatum(NULL);
}

Datum
cdc_check_writer(PG_FUNCTION_ARGS)
{
	Relation table = triggering_table(fcinfo);

	if (!cdc_is_owner_of_relation(RelationGetRelid(table), GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table cdc.%s", RelationGetRelationName(table)),
				errhint("Use the functions of schema cdc."));
	return PointerGetDatum(NULL);
}
