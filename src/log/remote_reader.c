/*
 * remote_reader.c
 *		The log reader for topics on another PostgreSQL server.
 */
#include "postgres.h"

#include "log/implementations.h"

LogReader *
remote_reader_create(const Gateway *gateway, const Stream *stream, const Topic *topic)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("gateway \"%s\" leads to a PostgreSQL server", gateway->name));
}
