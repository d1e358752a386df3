/*
 * serve.c
 *		cdc.serve(): what the gateway of another database calls.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"

#include "api/args.h"
#include "base/allocator.h"
#include "base/compat.h"
#include "log/local/serve.h"

PG_FUNCTION_INFO_V1(cdc_serve);

Datum
cdc_serve(PG_FUNCTION_ARGS)
{
	const bytea *bytes = PG_GETARG_BYTEA_PP(0);
	const char *error;
	const Message *request =
		message_decode(VARDATA_ANY(bytes), (int) VARSIZE_ANY_EXHDR(bytes), &error);

	if (request == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("%s", error));

	/* This session is a gateway's, and will get request after request of a megabyte. */
	malloc_keep_freed_blocks();
	if (request->verb >= VERB_OPEN)
	{
		require_writable(fcinfo);

		/* The sender forgets what we have answered for, so that must be safe. */
		if (synchronous_commit < SYNCHRONOUS_COMMIT_ON)
			(void) set_config_option("synchronous_commit", "on", PGC_USERSET, PGC_S_SESSION,
									 GUC_ACTION_LOCAL, true, 0, false);
	}
	PG_RETURN_BYTEA_P(message_encode(serve(request, true)));
}
