/*
 * kind.c
 *		The table of the kinds of log.
 */
#include "postgres.h"

#include "log/implementations.h"

static const LogKind kinds[] = {
	[GATEWAY_NONE] = {.name = "local",
					  .create_writer = local_writer_create,
					  .create_reader = local_reader_create,
					  .has_peer = true},
	[GATEWAY_KAFKA] = {.name = "kafka",
					   .create_writer = kafka_writer_create,
					   .create_reader = kafka_reader_create,
					   .check = kafka_check,
					   .has_foreign_topics = true,
					   .has_topic_config = true,
					   .has_partition_lag = true},
	[GATEWAY_POSTGRESQL] = {.name = "postgresql",
							.create_writer = remote_writer_create,
							.create_reader = remote_reader_create,
							.check = remote_check,
							.has_peer = true},
};

const LogKind *
log_kind(const Gateway *gateway)
{
	Assert(gateway == NULL || gateway->kind != GATEWAY_NONE);
	return &kinds[gateway ? gateway->kind : GATEWAY_NONE];
}

const LogKind *
log_kind_by_gateway_id(int32 gateway_id)
{
	return log_kind(gateway_id != 0 ? gateway_by_id(gateway_id) : NULL);
}
