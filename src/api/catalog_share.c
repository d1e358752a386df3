/*
 * catalog_share.c
 *		cdc.catalog_share() and cdc.catalog_unshare().
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "api/args.h"
#include "api/scan.h"
#include "api/shared_catalog.h"
#include "api/users.h"
#include "catalog/names.h"
#include "catalog/outbox.h"
#include "definition/share.h"
#include "log/kind.h"
#include "log/reader.h"

PG_FUNCTION_INFO_V1(cdc_catalog_share);
PG_FUNCTION_INFO_V1(cdc_catalog_unshare);

static Gateway *
sharing_gateway_arg(FunctionCallInfo fcinfo)
{
	Gateway *gateway = gateway_arg(fcinfo, 0);

	require_writable(fcinfo);
	if (!has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_DATA))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to share the catalog"),
			errhint(
				"It has the definitions of everybody's tables, so it takes a member of pg_read_all_data."));
	if (!log_kind(gateway)->has_peer)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("gateway \"%s\" does not lead to a PostgreSQL database", gateway->name),
				errhint("Use one that was created with \"conninfo\"."));
	return gateway;
}

/* Returns whether the topic there has records that are to be replaced. If it cannot be reached, a
 * rival fails the share later. */
static bool
check_name_is_free(Gateway *gateway, Stream *stream)
{
	TopicRef ref = {gateway, stream, &(Topic){.name = SHARE_TOPIC}};
	const SharedCatalog *catalog;
	LogExtent *extents;

	if (scan_try_extents(&ref, &extents) == 0)
		return false;
	catalog = shared_catalog_read(&ref);
	if (catalog->is_sharing &&
		(catalog->identity == NULL || strcmp(catalog->identity, share_identity()) != 0))
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("database %s shares its catalog as \"%s\"", catalog->database,
				   stream->name + strlen(SHARE_STREAM_PREFIX)),
			errhint(
				"Choose another name. If that database is gone, delete stream \"%s\" behind the gateway.",
				stream->name));
	return true;
}

Datum
cdc_catalog_share(PG_FUNCTION_ARGS)
{
	Gateway *gateway = sharing_gateway_arg(fcinfo);
	const char *instance = text_arg(fcinfo, 1);
	Stream wanted = {.name = psprintf(SHARE_STREAM_PREFIX "%s", instance),
					 .owner = GetUserId(),
					 .gateway_id = gateway->id,
					 .default_partitions = 1,
					 .create_topics = true};
	bool has_ended;
	Stream *stream = share_stream_of(gateway->id, &has_ended);
	Changelog *changelog;
	const Topic *topic;
	bool replaces;

	check_name("instance", instance, MAX_NAME_LEN - strlen(SHARE_STREAM_PREFIX));
	if (stream && strcmp(stream->name, wanted.name) != 0)
	{
		if (!has_ended)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("the catalog is shared through gateway \"%s\" as \"%s\"", gateway->name,
						   stream->name + strlen(SHARE_STREAM_PREFIX)),
					errhint("Call cdc.catalog_unshare() first."));
		gateway_release_share(gateway);
		stream = NULL;
	}
	wanted.topic_prefix = psprintf("%s.", wanted.name);
	replaces = check_name_is_free(gateway, &wanted);
	if (stream == NULL && !stream_insert(stream = &wanted))
		report_duplicate("stream", wanted.name, false);

	topic = topic_ensure(stream, SHARE_TOPIC);
	outbox_prepare_topic(stream, topic);
	changelog = changelog_lock(topic->id);
	changelog->use_existing_topic = replaces;
	changelog_store(changelog);
	share_begin(topic);
	PG_RETURN_VOID();
}

Datum
cdc_catalog_unshare(PG_FUNCTION_ARGS)
{
	const Gateway *gateway = sharing_gateway_arg(fcinfo);
	bool has_ended;
	const Stream *stream = share_stream_of(gateway->id, &has_ended);

	if (stream == NULL || has_ended)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the catalog is not shared through gateway \"%s\"", gateway->name));
	share_end(topic_ensure(stream, SHARE_TOPIC));
	PG_RETURN_VOID();
}

void
gateway_release_share(const Gateway *gateway)
{
	bool has_ended;
	const Stream *stream = share_stream_of(gateway->id, &has_ended);
	ListCell *cell;

	if (!has_ended)
		return;
	await_outbound(stream, 0);
	check_stream_unused(stream);
	foreach (cell, topics_of_stream(stream->id))
		release_topic(stream, lfirst(cell), false);
	stream_delete(stream->id);
}
