/*
 * gateway.c
 *		SQL functions for gateways.
 */
#include "postgres.h"

#include "libpq-fe.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/args.h"
#include "api/gateway.h"
#include "api/result.h"
#include "api/shared_catalog.h"
#include "api/users.h"
#include "base/compat.h"
#include "catalog/instance.h"
#include "catalog/names.h"
#include "catalog/replica.h"
#include "log/gateway_options.h"
#include "log/kind.h"
#include "log/token.h"

#define MAX_ADDRESS_BYTES 8192
#define MAX_OPTIONS_BYTES (1024 * 1024)

/* Of gateway_create and gateway_edit. */
enum
{
	ARG_GATEWAY,
	ARG_BROKERS,
	ARG_CONNINFO,
	ARG_SCHEMA_REGISTRY,
	ARG_DELIVERY,
	ARG_OPTIONS,
	ARG_IF_NOT_EXISTS
};

PG_FUNCTION_INFO_V1(cdc_gateway_create);
PG_FUNCTION_INFO_V1(cdc_gateway_edit);
PG_FUNCTION_INFO_V1(cdc_gateway_claim);
PG_FUNCTION_INFO_V1(cdc_gateway_delete);
PG_FUNCTION_INFO_V1(cdc_gateway_list);
PG_FUNCTION_INFO_V1(cdc_gateway_grant);
PG_FUNCTION_INFO_V1(cdc_gateway_revoke);

/* A gateway makes the server connect to any address, and read files as its own user. */
static void
require_superuser(FunctionCallInfo fcinfo)
{
	require_writable(fcinfo);
	if (!superuser())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be superuser to execute cdc.%s()", get_func_name(fcinfo->flinfo->fn_oid)),
			errhint("A superuser can define a gateway and grant its use."));
}

static Gateway *
locked_gateway_arg(FunctionCallInfo fcinfo)
{
	const Gateway *gateway;

	require_superuser(fcinfo);
	gateway = gateway_arg(fcinfo, ARG_GATEWAY);
	return still_there(gateway_lock(gateway->id), "gateway", gateway->name);
}

/* Without its passwords. NULL if it cannot be parsed. */
static char *
public_conninfo(const char *conninfo)
{
	PQconninfoOption *options = conninfo ? PQconninfoParse(conninfo, NULL) : NULL;
	StringInfoData shown;

	if (options == NULL)
		return NULL;
	initStringInfo(&shown);
	for (const PQconninfoOption *option = options; option->keyword; option++)
	{
		bool is_secret = option->dispchar[0] == '*' || strstr(option->keyword, "scram_");

		if (option->val)
			appendStringInfo(&shown, "%s%s=%s", shown.len ? " " : "", option->keyword,
							 is_secret ? MASKED_SECRET : option->val);
	}
	PQconninfoFree(options);
	return shown.data;
}

Gateway *
gateway_as_shown(const Gateway *gateway)
{
	Gateway *shown = palloc(sizeof(Gateway));

	*shown = *gateway;
	shown->conninfo = public_conninfo(gateway->conninfo);
	shown->schema_registry = kafka_public_registry(gateway);
	shown->options = kafka_public_options(gateway);
	return shown;
}

/* The parts of a connection string that say where it leads. */
static char *
server_of(const char *conninfo)
{
	static const char *const keywords[] = {"service", "host", "hostaddr", "port", "dbname"};
	PQconninfoOption *options = PQconninfoParse(conninfo, NULL);
	StringInfo server = makeStringInfo();

	for (const PQconninfoOption *option = options; option && option->keyword; option++)
		for (size_t i = 0; i < lengthof(keywords); i++)
			if (option->val && strcmp(option->keyword, keywords[i]) == 0)
				appendStringInfo(server, "%s=%s ", option->keyword, option->val);
	PQconninfoFree(options);
	return server->data;
}

/* A new password does not count, nor does a list of brokers that keeps one of them. */
static bool
has_another_address(const Gateway *before, const Gateway *after)
{
	if (after->kind == GATEWAY_POSTGRESQL)
		return strcmp(server_of(before->conninfo), server_of(after->conninfo)) != 0;
	return sql_row("SELECT WHERE regexp_split_to_array(lower($1), '\\s*,\\s*') && "
				   "regexp_split_to_array(lower($2), '\\s*,\\s*')",
				   arg_text(before->brokers), arg_text(after->brokers)) == NULL;
}

/* NULL keeps the value, and so does the masked form that gateway_list shows of it. */
static void
take_address(FunctionCallInfo fcinfo, int n, char **address, const char *shown)
{
	char *given = optional_text_arg(fcinfo, n);

	if (given == NULL || (shown && strcmp(given, shown) == 0))
		return;
	if (strlen(given) > MAX_ADDRESS_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("argument \"%s\" is too long", argument_name(fcinfo, n)),
				errhint("Use at most %d bytes.", MAX_ADDRESS_BYTES));
	if (strstr(given, MASKED_SECRET))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" holds a masked password", argument_name(fcinfo, n)),
				errhint("To change any part of it, give it whole, with the password."));
	*address = *given ? given : NULL;
}

/* A secret that is given in its masked form keeps its value. */
static void
take_options(FunctionCallInfo fcinfo, Gateway *gateway)
{
	Jsonb *given = object_arg(fcinfo, ARG_OPTIONS);

	if (given == NULL)
		return;
	if (VARSIZE(given) > MAX_OPTIONS_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("the options are too large"),
				errhint("Use at most %d bytes.", MAX_OPTIONS_BYTES));
	gateway->options = row_jsonb(
		sql_row("SELECT coalesce(jsonb_object_agg(key, CASE WHEN value = $2 -> key THEN $3 -> key "
				"ELSE value END), '{}') AS options FROM jsonb_each($1)",
				arg_pointer(JSONBOID, given), arg_pointer(JSONBOID, kafka_public_options(gateway)),
				arg_pointer(JSONBOID, gateway->options)),
		"options");
}

static bool
parse_delivery(const char *delivery)
{
	if (pg_strcasecmp(delivery, "exactly_once") == 0)
		return true;
	if (pg_strcasecmp(delivery, "at_least_once") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown delivery \"%s\"", abbreviated(delivery)),
				errhint("Use 'exactly_once' or 'at_least_once'."));
	return false;
}

static void
check_gateway(const Gateway *gateway)
{
	if (gateway->kind == GATEWAY_NONE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway \"%s\" needs exactly one of brokers and conninfo", gateway->name),
				errhint("Give brokers for Kafka, or conninfo for another PostgreSQL server."));

	/* libpq's own message may quote a password. */
	if (gateway->kind == GATEWAY_POSTGRESQL && public_conninfo(gateway->conninfo) == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("conninfo is not a valid connection string"),
				errhint("Write it as 'host=... dbname=... user=...', or as a postgresql:// URI."));
	if (gateway->kind == GATEWAY_POSTGRESQL && gateway->schema_registry)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("schema_registry applies only to Kafka"),
				errhint("Leave it out: another PostgreSQL server keeps the schemas itself."));
	kafka_check_options(gateway);
	token_check_options(gateway);
}

static void
take_definition(FunctionCallInfo fcinfo, Gateway *gateway)
{
	take_address(fcinfo, ARG_BROKERS, &gateway->brokers, NULL);
	take_address(fcinfo, ARG_CONNINFO, &gateway->conninfo, public_conninfo(gateway->conninfo));
	gateway->kind = gateway_kind_of_address(gateway->brokers, gateway->conninfo);
	take_address(fcinfo, ARG_SCHEMA_REGISTRY, &gateway->schema_registry,
				 kafka_public_registry(gateway));
	if (!PG_ARGISNULL(ARG_DELIVERY))
		gateway->exactly_once = parse_delivery(text_arg(fcinfo, ARG_DELIVERY));
	take_options(fcinfo, gateway);
	check_gateway(gateway);
}

static void
store_edit(const Gateway *before, Gateway *after)
{
	if (after->kind != before->kind)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway \"%s\" cannot change between Kafka and PostgreSQL", before->name),
				errhint("Create another gateway."));
	after->id = before->id;
	after->home = has_another_address(before, after) ? database_identity() : before->home;
	gateway_update(after, gateway_as_shown(after));
}

static bool
same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

/* An update would make its writer start again. */
static void
replace_gateway(const Gateway *present, Gateway *wanted)
{
	if (!same_text(present->brokers, wanted->brokers) ||
		!same_text(present->conninfo, wanted->conninfo) ||
		!same_text(present->schema_registry, wanted->schema_registry) ||
		present->exactly_once != wanted->exactly_once ||
		compareJsonbContainers(&present->options->root, &wanted->options->root) != 0)
		store_edit(still_there(gateway_lock(present->id), "gateway", present->name), wanted);
}

static Datum
create_gateway(PG_FUNCTION_ARGS)
{
	Gateway gateway = {.exactly_once = true, .options = empty_object()};
	OnConflict on_conflict = on_conflict_arg(fcinfo, ARG_IF_NOT_EXISTS);
	const Gateway *present;

	require_superuser(fcinfo);
	gateway.name = text_arg(fcinfo, ARG_GATEWAY);
	check_name("gateway", gateway.name, MAX_NAME_LEN);
	take_definition(fcinfo, &gateway);
	gateway.home = database_identity();
	present = gateway_by_name(gateway.name);
	if (present && on_conflict == CONFLICT_REPLACE)
		replace_gateway(present, &gateway);
	else if (present || !gateway_insert(&gateway, gateway_as_shown(&gateway)))
		report_duplicate("gateway", gateway.name, on_conflict == CONFLICT_SKIP);
	PG_RETURN_VOID();
}

Datum
cdc_gateway_create(PG_FUNCTION_ARGS)
{
	return call_with_secrets(create_gateway, fcinfo);
}

static Datum
edit_gateway(PG_FUNCTION_ARGS)
{
	Gateway *gateway = locked_gateway_arg(fcinfo);
	Gateway before = *gateway;

	take_definition(fcinfo, gateway);
	store_edit(&before, gateway);
	PG_RETURN_VOID();
}

Datum
cdc_gateway_edit(PG_FUNCTION_ARGS)
{
	return call_with_secrets(edit_gateway, fcinfo);
}

Datum
cdc_gateway_claim(PG_FUNCTION_ARGS)
{
	Gateway *gateway = locked_gateway_arg(fcinfo);

	gateway->home = database_identity();
	gateway_update(gateway, gateway_as_shown(gateway));
	PG_RETURN_VOID();
}

Datum
cdc_gateway_delete(PG_FUNCTION_ARGS)
{
	const Gateway *gateway = locked_gateway_arg(fcinfo);

	gateway_release_share(gateway);
	check_gateway_unused(gateway);
	gateway_release_replicas(gateway);
	gateway_delete(gateway->id);
	PG_RETURN_VOID();
}

Datum
cdc_gateway_list(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, gateways_all())
	{
		const Gateway *gateway = gateway_as_shown(lfirst(cell));

		if (is_monitor() || gateway_may_use(gateway, GetUserId()))
			result_add(fcinfo, arg_text(gateway->name), arg_text(log_kind(gateway)->name),
					   arg_text(gateway->brokers), arg_text(gateway->conninfo),
					   arg_text(gateway->schema_registry),
					   arg_text(gateway->exactly_once ? "exactly_once" : "at_least_once"),
					   arg_pointer(JSONBOID, gateway->options),
					   arg_text_list(rights_describe(gateway->id)));
	}
	return (Datum) 0;
}

Datum
cdc_gateway_grant(PG_FUNCTION_ARGS)
{
	const Gateway *gateway = locked_gateway_arg(fcinfo);

	rights_grant(gateway->id, role_arg(fcinfo, 1), RIGHT_USE);
	PG_RETURN_VOID();
}

Datum
cdc_gateway_revoke(PG_FUNCTION_ARGS)
{
	const Gateway *gateway = locked_gateway_arg(fcinfo);

	rights_revoke(gateway->id, role_arg(fcinfo, 1), RIGHT_USE);
	PG_RETURN_VOID();
}
