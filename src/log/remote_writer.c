/*
 * remote_writer.c
 *		The log writer for topics on another PostgreSQL server.
 */
#include "postgres.h"

#include "log/implementations.h"

LogWriter *
remote_writer_create(const Gateway *gateway, const char *name)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("gateway \"%s\" leads to a PostgreSQL server", gateway->name));
}
