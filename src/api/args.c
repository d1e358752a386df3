/*
 * args.c
 *		Arguments of the SQL-callable functions.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "api/args.h"
#include "base/compat.h"
#include "catalog/names.h"
#include "catalog/sql.h"

#define MAX_INTERVAL_YEARS 100

void
require_writable(FunctionCallInfo fcinfo)
{
	if (RecoveryInProgress())
		ereport(
			ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
			errmsg("cannot execute cdc.%s() on a standby", get_func_name(fcinfo->flinfo->fn_oid)),
			errhint("Run it on the primary."));
	if (XactReadOnly)
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot execute cdc.%s() in a read-only transaction",
					   get_func_name(fcinfo->flinfo->fn_oid)),
				errhint("Run it in a transaction that may write."));
}

const char *
argument_name(FunctionCallInfo fcinfo, int n)
{
	HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	char **names;
	char *modes;
	Oid *types;

	if (!HeapTupleIsValid(function))
		elog(ERROR, "cache lookup failed for function %u", fcinfo->flinfo->fn_oid);
	(void) get_func_arg_info(function, &types, &names, &modes);
	ReleaseSysCache(function);
	return names ? names[n] : psprintf("$%d", n + 1);
}

static void
refuse_missing(FunctionCallInfo fcinfo, int n, int sqlstate, const char *fault)
{
	ereport(ERROR, errcode(sqlstate),
			errmsg("argument \"%s\" must not %s", argument_name(fcinfo, n), fault),
			errhint("Give a value. In psql, \\df cdc.%s shows the arguments.",
					get_func_name(fcinfo->flinfo->fn_oid)));
}

Datum
required_arg(FunctionCallInfo fcinfo, int n)
{
	if (PG_ARGISNULL(n))
		refuse_missing(fcinfo, n, ERRCODE_NULL_VALUE_NOT_ALLOWED, "be null");
	return PG_GETARG_DATUM(n);
}

/* In place. */
static char *
trim(char *text)
{
	size_t len = strlen(text);

	while (len > 0 && scanner_isspace(text[len - 1]))
		text[--len] = '\0';
	while (scanner_isspace(*text))
		text++;
	return text;
}

char *
text_arg(FunctionCallInfo fcinfo, int n)
{
	char *value = trim(TextDatumGetCString(required_arg(fcinfo, n)));

	if (*value == '\0')
		refuse_missing(fcinfo, n, ERRCODE_INVALID_PARAMETER_VALUE, "be empty");
	return value;
}

char *
optional_text_arg(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : trim(TextDatumGetCString(PG_GETARG_DATUM(n)));
}

bool
bool_arg(FunctionCallInfo fcinfo, int n)
{
	return DatumGetBool(required_arg(fcinfo, n));
}

int32
int_arg(FunctionCallInfo fcinfo, int n, int32 min, int32 max)
{
	int32 value = DatumGetInt32(required_arg(fcinfo, n));

	if (value < min || value > max)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%d is out of range for \"%s\"", value, argument_name(fcinfo, n)),
				errhint("Give a number from %d to %d.", min, max));
	return value;
}

int64
milliseconds_arg(FunctionCallInfo fcinfo, int n)
{
	const Interval *interval = DatumGetIntervalP(required_arg(fcinfo, n));
	const double ms_per_day = SECS_PER_DAY * 1000.0;
	int years = interval->month / MONTHS_PER_YEAR;
	int months = interval->month % MONTHS_PER_YEAR;
	double days = years * DAYS_PER_YEAR + months * DAYS_PER_MONTH + interval->day;
	double ms = days * ms_per_day + (double) interval->time / 1000;

	if (ms < 0 || ms > MAX_INTERVAL_YEARS * DAYS_PER_YEAR * ms_per_day)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is out of range for \"%s\"",
					   DatumGetCString(DirectFunctionCall1(interval_out, PG_GETARG_DATUM(n))),
					   argument_name(fcinfo, n)),
				errhint("Give an interval from 0 to %d years.", MAX_INTERVAL_YEARS));
	return (int64) ceil(ms);
}

List *
text_list_arg(FunctionCallInfo fcinfo, int n)
{
	List *texts = PG_ARGISNULL(n) ? NIL : text_array_to_list(PG_GETARG_DATUM(n));
	ListCell *cell;

	foreach (cell, texts)
	{
		if (lfirst(cell) == NULL)
			refuse_missing(fcinfo, n, ERRCODE_NULL_VALUE_NOT_ALLOWED, "contain nulls");
		lfirst(cell) = trim(lfirst(cell));
		if (*(char *) lfirst(cell) == '\0')
			refuse_missing(fcinfo, n, ERRCODE_INVALID_PARAMETER_VALUE, "contain empty strings");
	}
	return texts;
}

Jsonb *
object_arg(FunctionCallInfo fcinfo, int n)
{
	Jsonb *object = PG_ARGISNULL(n) ? NULL : PG_GETARG_JSONB_P(n);

	/* The value may hold a secret, so it is not shown. */
	if (object && !JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" must be a JSON object", argument_name(fcinfo, n)),
				errhint("Write it as '{\"name\": \"value\"}'."));
	return object;
}

Jsonb *
empty_object(void)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum("{}")));
}

List *
partitions_arg(FunctionCallInfo fcinfo, int n, int32 partitions)
{
	bool *wanted = palloc0(partitions * sizeof(bool));
	List *result = NIL;

	if (!PG_ARGISNULL(n))
	{
		ArrayIterator elements = array_create_iterator(PG_GETARG_ARRAYTYPE_P(n), 0, NULL);
		Datum element;
		bool isnull;

		while (array_iterate(elements, &element, &isnull))
		{
			int32 partition = DatumGetInt32(element);

			if (isnull)
				refuse_missing(fcinfo, n, ERRCODE_NULL_VALUE_NOT_ALLOWED, "contain nulls");
			if (partition < 0 || partition >= partitions)
				ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the topic has no partition %d", partition),
						errhint("Its partitions are numbered from 0 to %d.", partitions - 1));
			wanted[partition] = true;
		}
	}
	for (int32 partition = 0; partition < partitions; partition++)
		if (wanted[partition] || PG_ARGISNULL(n))
			result = lappend_int(result, partition);
	return result;
}

Oid
find_by_identifier(const char *name, Oid (*lookup)(const char *name, bool missing_ok))
{
	Oid found = strlen(name) < NAMEDATALEN ? lookup(name, true) : InvalidOid;
	List *identifiers;

	if (!OidIsValid(found) && SplitIdentifierString(pstrdup(name), ',', &identifiers) &&
		list_length(identifiers) == 1)
		found = lookup(linitial(identifiers), true);
	return found;
}

Oid
schema_arg(FunctionCallInfo fcinfo, int n)
{
	const char *name = text_arg(fcinfo, n);
	Oid schema = find_by_identifier(name, get_namespace_oid);

	if (!OidIsValid(schema))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("schema \"%s\" does not exist", abbreviated(name)),
				errhint("Name one schema. In psql, \\dn lists them."));
	return schema;
}

Oid
role_arg(FunctionCallInfo fcinfo, int n)
{
	const char *name = text_arg(fcinfo, n);
	Oid role = find_by_identifier(name, get_role_oid);

	if (!OidIsValid(role) && pg_strcasecmp(name, "public") != 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("role \"%s\" does not exist", abbreviated(name)),
				errhint("Name one role of pg_roles, or public."));
	return role;
}

/* "similar" is the row of an object whose name differs only in letter case or schema, or NULL. */
static void
refuse_unknown(const char *what, const char *name, const Row *similar)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("%s \"%s\" does not exist", what, abbreviated(name)),
			similar ? errhint("Perhaps you meant \"%s\".", row_text(similar, "name")) :
					  errhint("See cdc.%s_list(), or create it with cdc.%s_create().", what, what));
}

Gateway *
gateway_arg(FunctionCallInfo fcinfo, int n)
{
	const char *name = text_arg(fcinfo, n);
	Gateway *gateway = gateway_by_name(name);

	if (gateway == NULL)
		refuse_unknown(
			"gateway", name,
			sql_row("SELECT name FROM cdc.gateway WHERE lower(name) = lower($1)", arg_text(name)));
	gateway_check_use(gateway, GetUserId());
	return gateway;
}

Stream *
find_stream(const char *name, Right right)
{
	Stream *stream = stream_by_name(name);

	if (stream == NULL)
		refuse_unknown(
			"stream", name,
			sql_row("SELECT name FROM cdc.stream WHERE lower(name) = lower($1)", arg_text(name)));
	stream_check_right(stream, GetUserId(), right);
	return stream;
}

Stream *
stream_arg(FunctionCallInfo fcinfo, int n, Right right)
{
	return find_stream(text_arg(fcinfo, n), right);
}

Topic *
find_topic(const Stream *stream, const char *name)
{
	Topic *topic = topic_by_name(stream->id, name);

	if (topic == NULL)
		refuse_unknown("topic", psprintf("%s:%s", stream->name, name),
					   sql_row("SELECT $2 || ':' || name AS name FROM cdc.topic "
							   "WHERE stream_id = $1 AND lower($3) IN (lower(name), "
							   "lower(substr(name, strpos(name, '.') + 1))) ORDER BY 1 LIMIT 1",
							   arg_int32(stream->id), arg_text(stream->name), arg_text(name)));
	return topic;
}

Stream *
address_arg(FunctionCallInfo fcinfo, int n, Right right, bool stream_will_do, char **topic_name)
{
	char *address = text_arg(fcinfo, n);
	char *colon = strchr(address, ':');

	if (colon ? colon == address || colon[1] == '\0' : !stream_will_do)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid topic address \"%s\"", abbreviated(address)),
				errhint("Write it as 'stream:topic'. See cdc.topic_list()."));
	*topic_name = NULL;
	if (colon)
	{
		*colon = '\0';
		*topic_name = trim(colon + 1);
	}
	return find_stream(trim(address), right);
}

Topic *
topic_arg(FunctionCallInfo fcinfo, int n, Right right, Stream **stream)
{
	char *name;

	*stream = address_arg(fcinfo, n, right, false, &name);
	return find_topic(*stream, name);
}

void *
still_there(void *locked, const char *what, const char *name)
{
	if (locked == NULL)
		refuse_unknown(what, name, NULL);
	return locked;
}

static void
hide_statement(void *arg)
{
	errhidestmt(true);
	errhidecontext(true);
}

Datum
call_with_secrets(PGFunction body, FunctionCallInfo fcinfo)
{
	ErrorContextCallback callback = {.previous = error_context_stack, .callback = hide_statement};
	Datum result;

	error_context_stack = &callback;
	result = body(fcinfo);
	error_context_stack = callback.previous;
	return result;
}

void
report_duplicate(const char *what, const char *name, bool if_not_exists)
{
	if (!if_not_exists)
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("%s \"%s\" already exists", what, name),
			errhint("Choose another name, or pass if_not_exists => true or or_replace => true."));
	ereport(NOTICE, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("%s \"%s\" already exists, skipping", what, name));
}

OnConflict
on_conflict_arg(FunctionCallInfo fcinfo, int n)
{
	bool skips = bool_arg(fcinfo, n);

	if (!bool_arg(fcinfo, n + 1))
		return skips ? CONFLICT_SKIP : CONFLICT_REFUSE;
	if (skips)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("arguments \"if_not_exists\" and \"or_replace\" cannot both be true"),
				errhint("or_replace also creates what does not exist."));
	return CONFLICT_REPLACE;
}

void
refuse_to_replace(const char *what, const char *name, const char *argument)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("%s \"%s\" exists with another \"%s\", which cannot be changed", what, name,
				   argument),
			errhint("Give the value that it has, or remove it first."));
}
