/*
 * setup.c
 *		The steps that adding, editing, moving and resyncing a changelog share.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "api/args.h"
#include "api/report.h"
#include "api/setup.h"
#include "api/source.h"
#include "base/compat.h"
#include "catalog/route_topic.h"
#include "catalog/secret.h"
#include "ddl/follow.h"
#include "ddl/replica_identity.h"
#include "definition/partition_tree.h"
#include "encode/encoder.h"
#include "encode/hidden.h"
#include "format/options.h"

#define SLOT_WAIT_MS 30000
#define BRIEF_SLOT_WAIT_MS 5000

#define SALT_OPTION "mask.salt"

enum
{
	ARG_COLUMNS,
	ARG_EXCLUDE_COLUMNS,
	ARG_KEY_COLUMNS,
	ARG_FILTER,
	ARG_MASK,
	ARG_OPTIONS
};

/* Before anything is parsed or compared. changelog_store() has the exact rule. */
static void
check_size(FunctionCallInfo fcinfo, int n)
{
	if (!PG_ARGISNULL(n) && VARSIZE_ANY(PG_GETARG_VARLENA_PP(n)) > CHANGELOG_MAX_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("argument \"%s\" is too large", argument_name(fcinfo, n)),
				errhint("A changelog's whole definition may take %d bytes.", CHANGELOG_MAX_BYTES));
}

/* The salt is a secret, so it is kept apart. Options without one keep the one there is. */
static void
take_options(Jsonb *options, Changelog *changelog)
{
	JsonbValue salt;
	const char *given;
	const char *present;

	changelog->options = options;
	if (!getKeyJsonValueFromContainer(&options->root, SALT_OPTION, strlen(SALT_OPTION), &salt))
		return;
	if (salt.type != jbvString || salt.val.string.len == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"%s\" must be a string that is not empty", SALT_OPTION),
				errhint("Leave it out to use the stream's random salt."));
	given = pnstrdup(salt.val.string.val, salt.val.string.len);
	present = secret_value(changelog->mask_salt);
	if (present == NULL || strcmp(given, present) != 0)
		changelog->mask_salt = salt_store(given);
	changelog->options = DatumGetJsonbP(DirectFunctionCall2(jsonb_delete, JsonbPGetDatum(options),
															CStringGetTextDatum(SALT_OPTION)));
}

void
take_choices(FunctionCallInfo fcinfo, int first, Changelog *changelog)
{
	for (int n = first; n <= first + ARG_OPTIONS; n++)
		check_size(fcinfo, n);

	if (!PG_ARGISNULL(first + ARG_COLUMNS))
		changelog->columns = text_list_arg(fcinfo, first + ARG_COLUMNS);
	if (!PG_ARGISNULL(first + ARG_EXCLUDE_COLUMNS))
		changelog->exclude_columns = text_list_arg(fcinfo, first + ARG_EXCLUDE_COLUMNS);
	if (!PG_ARGISNULL(first + ARG_KEY_COLUMNS))
		changelog->key_columns = text_list_arg(fcinfo, first + ARG_KEY_COLUMNS);
	if (!PG_ARGISNULL(first + ARG_FILTER))
	{
		char *filter = optional_text_arg(fcinfo, first + ARG_FILTER);

		changelog->filter = *filter ? filter : NULL;
	}
	if (!PG_ARGISNULL(first + ARG_MASK))
	{
		Jsonb *mask = object_arg(fcinfo, first + ARG_MASK);

		changelog->mask = JB_ROOT_COUNT(mask) > 0 ? mask : NULL;
	}
	if (!PG_ARGISNULL(first + ARG_OPTIONS))
		take_options(object_arg(fcinfo, first + ARG_OPTIONS), changelog);
}

void
await_slot(bool will_copy)
{
	const char *obstacle = server_obstacle();
	long timeout = will_copy ? BRIEF_SLOT_WAIT_MS : SLOT_WAIT_MS;

	if (instance_get()->status == INSTANCE_DETACHED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot start a changelog while the database is detached"),
				errhint("Run cdc.attach() first."));
	if (!instance_await_slot(obstacle ? 0 : timeout) && !will_copy)
	{
		obstacle = obstacle_of(instance_get());
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("propagate_existing_data => false would miss changes, because the "
					   "replication slot is not ready"),
				obstacle ? errdetail("Capture is %s.", obstacle) : 0,
				errhint("Leave propagate_existing_data on. Or commit cdc.stream_create(), and add "
						"the changelog before any other write of a later transaction."));
	}
	if (obstacle)
		ereport(WARNING, errmsg("nothing is sent yet: %s", obstacle),
				errhint("SELECT * FROM cdc.doctor() shows what to change."));
}

void
begin_epoch(Changelog *changelog)
{
	changelog->epoch = instance_new_epoch(changelog->epoch);
	changelog->lost_reason = NULL;
	changelog->schema_mismatch = changelog->divergence = NULL;
	changelog->stale_rows = false;
}

static void
store_schemas(int32 topic_id, const Batch *schemas)
{
	foreach_record (schema, schemas)
		(void) topic_schema_store(topic_id, schema);
}

static void
check_transaction_topic(const Changelog *changelog, const Changelog *events, const Stream *stream)
{
	if (events->kind != CHANGELOG_TRANSACTION || events->topic_id == changelog->topic_id)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("provide.transaction.metadata needs topic \"%s:%s\", which has another use",
					   stream->name, TRANSACTION_TOPIC),
				errhint("Use another stream, or another name for that topic."));
	if (strcmp(events->format, changelog->format) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("topic \"%s:%s\" is in format %s, not %s", stream->name, TRANSACTION_TOPIC,
					   events->format, changelog->format),
				errhint("Give one format to all changelogs of a stream that set "
						"provide.transaction.metadata, or delete that topic."));
}

Changelog *
transaction_topic_after(int32 topic_id, const Changelog *changelog)
{
	Changelog *events = changelog_lock(topic_id);

	events->paused =
		changelog->paused && sql_row("SELECT FROM cdc.changelog WHERE transaction_topic_id = $1 "
									 "AND topic_id <> $2 AND NOT (paused OR removed) LIMIT 1",
									 arg_int32(topic_id), arg_int32(changelog->topic_id)) == NULL;
	return events;
}

/* The first changelog that asks for the stream's BEGIN and END records decides their form. */
static int32
prepare_transaction_topic(const Changelog *changelog, const Stream *stream)
{
	const Topic *topic = topic_ensure(stream, TRANSACTION_TOPIC);
	const Changelog *former;
	Changelog events = {.topic_id = topic->id,
						.kind = CHANGELOG_TRANSACTION,
						.format = changelog->format,
						.server_name = changelog->server_name,
						.external_name = topic->external_name,
						.compact = changelog->compact,
						.options = changelog->options,
						.paused = changelog->paused,
						.use_existing_topic = true,
						.take_over = changelog->take_over};
	Batch schemas;

	(void) topic_lock(topic->id);
	former = changelog_by_topic(topic->id);
	check_transaction_topic(changelog, former ? former : &events, stream);
	if (former == NULL)
	{
		initStringInfo(&schemas);
		encode_transaction_schemas(&events, &schemas);
		store_schemas(topic->id, &schemas);
		begin_epoch(&events);
		changelog_store(&events);
	}
	else if (former->paused)
		changelog_store(transaction_topic_after(topic->id, changelog));
	return topic->id;
}

static Encoding
check_encoding(Changelog *changelog)
{
	Relation table = table_open(changelog->source, NoLock);
	int guc_level = encoder_pin_settings(false);
	const Encoder *encoder;
	const AttrNumber *key;
	Encoding encoding;
	Batch schemas;

	hide_unnamed_columns(changelog, table);
	encoder = encoder_create(table, changelog);
	encoder_check_table(encoder, table, partition_tree(changelog->source));
	AtEOXact_GUC(false, guc_level);
	table_close(table, NoLock);

	initStringInfo(&schemas);
	encoder_append_schemas(encoder, &schemas);
	store_schemas(changelog->topic_id, &schemas);
	changelog->key_schemas = encoder_key_schemas(encoder);
	encoding = (Encoding){.key_signature = encoder_key_signature(encoder),
						  .is_keyed = encoder_key_columns(encoder, &key) > 0,
						  .carries_truncates = encoder_carries_truncates(encoder)};
	encoding.can_reset = encoding.is_keyed || encoding.carries_truncates;
	encoding.resets_by_default =
		encoding.can_reset && !keeps_departed_rows(changelog_options(changelog));
	return encoding;
}

/* The prefix is all that keeps a stream from the other topics behind its gateway. */
static void
check_may_route(const Stream *stream, const char *start_of_name)
{
	if (stream->gateway_id &&
		strncmp(start_of_name, stream->topic_prefix, strlen(stream->topic_prefix)) != 0)
		gateway_check_use(gateway_by_id(stream->gateway_id), GetUserId());
}

static void
prepare_route(Changelog *changelog, const Stream *stream, const ChangelogOptions *options)
{
	const Changelog *former = changelog_by_topic(changelog->topic_id);
	const char *topic = route_of(options, changelog->external_name).topic;

	changelog->route_topic_id = options->outbox ? ROUTED_BY_ROW : 0;
	if (options->outbox)
		check_may_route(stream, strcmp(options->outbox->regex, "(?<routedByValue>.*)") == 0 ?
									options->outbox->replacement :
									"");
	else if (topic)
	{
		check_may_route(stream, topic);
		changelog->route_topic_id = route_topic_ensure(stream, changelog, topic)->id;
	}
	if (former && former->route_topic_id != changelog->route_topic_id)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot change where the records of table %s are routed",
					   changelog->source_name),
				errhint("Remove the changelog and delete its topic, then add it again."));
}

Encoding
prepare_changelog(Changelog *changelog, const Stream *stream)
{
	const ChangelogOptions *options = changelog_options(changelog);
	const char *obstacle = gateway_obstacle(gateway_by_id(stream->gateway_id));

	stream_check_right(stream, GetUserId(), RIGHT_PRODUCE);
	if (obstacle)
		ereport(WARNING, errmsg("nothing is sent yet: %s", obstacle));
	source_check(changelog->source);
	source_check_partitions(changelog->source);
	changelog->is_of_1_0 = false;
	set_replica_identities(changelog, partition_tree(changelog->source));
	changelog->source_name = qualified_relation_name(changelog->source);
	changelog->table_version = follow_table(changelog->source);
	changelog->transaction_topic_id =
		options->provide_transaction_metadata ? prepare_transaction_topic(changelog, stream) : 0;
	prepare_route(changelog, stream, options);
	return check_encoding(changelog);
}
