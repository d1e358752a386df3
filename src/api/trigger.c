/*
 * trigger.c
 *		The trigger on the configuration tables.
 */
#include "postgres.h"

#include "commands/trigger.h"

#include "ipc/shared.h"

PG_FUNCTION_INFO_V1(cdc_config_changed);

Datum
cdc_config_changed(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("cdc.config_changed() must be called as a trigger"));
	config_changed_at_commit();
	return PointerGetDatum(NULL);
}
