/*
 * origin.c
 *		The replication origin that applied rows carry.
 *
 * An origin belongs to the whole server, and serves one process at a time. Each takes the first
 * of cdc_1, cdc_2 and so on that is free, so a dropped database leaves none behind.
 */
#include "postgres.h"

#include "replication/origin.h"
#include "replication/slot.h"

#include "base/compat.h"
#include "consume/origin.h"
#include "format/options.h"

static RepOriginId own_origin = InvalidRepOriginId;

static void
set_up(void *name)
{
	RepOriginId origin = replorigin_by_name(name, true);

	if (origin == InvalidRepOriginId)
		origin = replorigin_create(name);
	cdc_origin_setup(origin);
	own_origin = origin;
}

void
origin_acquire(void)
{
	for (int number = 1; own_origin == InvalidRepOriginId && number <= cdc_max_origins; number++)
	{
		const ErrorData *error = transaction_try(set_up, psprintf("cdc_%d", number));

		if (error && error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED)
			break;
	}
}

void
origin_begin(const Consumer *consumer)
{
	ListCell *cell;

	replorigin_session_origin = own_origin;
	foreach (cell, own_origin == InvalidRepOriginId ? changelogs_of_table(consumer->target) : NIL)
	{
		const Changelog *changelog = lfirst(cell);

		if (!changelog->removed && changelog_options(changelog)->skips_origins)
			ereport(
				ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg(
					"no replication origin is free, so the table's changelog would send the rows on"),
				errhint("Raise %s.", CppAsString2(cdc_max_origins)));
	}
}

void
origin_before_commit(void)
{
	replorigin_session_origin_timestamp = GetCurrentTimestamp();
}

void
origin_end(void)
{
	replorigin_session_origin = InvalidRepOriginId;
	replorigin_session_origin_timestamp = 0;
}
