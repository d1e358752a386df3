/*
 * rest.c
 *		Turns a REST request into an SQL call, and its rows into JSON.
 *
 * The function's arguments are looked up in the server's catalog, so the console knows none of
 * them but MapR's other names.  A parameter that names a column of the result keeps the rows
 * that have its value.  Only text from the catalog and from this program goes into the
 * statement; the request's values are bound to it.
 */
#include <stdlib.h>
#include <string.h>

#include <microhttpd.h>

#include "console/rest.h"

/* The arguments of a function, and then its columns.  Of two, the one that takes no cdc.spec. */
static const char *const signature_sql =
	"SELECT name, pg_catalog.quote_ident(name), pg_catalog.format_type(type, NULL), "
	"       n <= pronargs, n <= pronargs - pronargdefaults "
	"FROM pg_catalog.pg_proc, "
	"     unnest(proargnames, proargtypes::oid[]) WITH ORDINALITY AS a (name, type, n) "
	"WHERE pronamespace = 'cdc'::regnamespace AND proname = $1 "
	"  AND 'cdc.spec'::regtype <> ALL (proargtypes) ORDER BY n";

enum
{
	SIGNATURE_NAME,
	SIGNATURE_QUOTED,
	SIGNATURE_TYPE,
	SIGNATURE_IS_ARGUMENT,
	SIGNATURE_IS_REQUIRED
};

/* Gives right $2 on stream $1 to the roles of $3 alone, a list such as 'u:ann | g:ops | p'. */
#define ROLES_SQL \
	"SELECT CASE who WHEN 'p' THEN 'public' ELSE regexp_replace(who, '^[ug]:', '') END AS role " \
	"FROM regexp_split_to_table(btrim($3), '\\s*\\|\\s*') who WHERE who <> ''"
static const char *const grant_sql =
	"SELECT cdc.stream_grant($1, role, ARRAY[$2]) FROM (" ROLES_SQL ") wanted";
static const char *const revoke_sql =
	"SELECT cdc.stream_revoke(stream, holder, ARRAY[$2]) "
	"FROM cdc.stream_list(), unnest(grants) entry, "
	"     unnest(parse_ident(substring(entry FROM '^(.*)='))) holder "
	"WHERE stream = btrim($1) AND holder NOT IN (" ROLES_SQL ")";

static const struct
{
	const char *parameter;
	const char *right;
} rights[] = {
	{"produceperm", "produce"},
	{"consumeperm", "consume"},
	{"topicperm", "topic"},
	{"adminperm", "admin"},
};

typedef struct Call
{
	const Verb *verb;
	Parameters *parameters;
	char *topic_address; /* allocated, or NULL */
	FILE *sql;
	const char *values[MAX_PARAMETERS];
	int count;
} Call;

/* MapR's name for an argument or column. */
static const char *
rest_name(const Verb *verb, const char *name)
{
	for (size_t i = 0; i < lengthof(verb->aliases) && verb->aliases[i]; i += 2)
		if (strcmp(verb->aliases[i + 1], name) == 0)
			return verb->aliases[i];
	return name;
}

/* The request's value for an argument or column, under either of its names, or NULL. */
static const char *
take_value(Call *call, const char *name)
{
	const char *value;

	if (call->topic_address && strcmp(name, "topic") == 0)
		return call->topic_address;
	value = parameters_take(call->parameters, rest_name(call->verb, name));
	return value ? value : parameters_take(call->parameters, name);
}

static void
join_topic_address(Call *call)
{
	const char *topic = parameters_take(call->parameters, "topic");
	const char *stream = topic ? parameters_take(call->parameters, "path") : NULL;

	if (topic && asprintf(&call->topic_address, "%s%s%s", stream ? stream : "", stream ? ":" : "",
						  topic) < 0)
		allocated(NULL);
}

static bool
is_true(const PGresult *result, int row, int column)
{
	return *PQgetvalue(result, row, column) == 't';
}

/* Writes "name => $n" for an argument.  A list is given as in MapR, with commas and no braces. */
static void
write_argument(Call *call, const char *quoted, const char *type, const char *value)
{
	fprintf(call->sql, "%s%s => ", call->count > 0 ? ", " : "", quoted);
	call->values[call->count++] = value;
	if (strstr(type, "[]") && *value != '{')
		fprintf(call->sql, "('{' || $%d || '}')::%s", call->count, type);
	else
		fprintf(call->sql, "$%d::%s", call->count, type);
}

/* Writes a query of the function's rows.  False with an error. */
static bool
write_function_call(Call *call, const PGresult *signature, Reply *reply)
{
	int row = 0;

	fprintf(call->sql, "SELECT * FROM cdc.%s(", call->verb->function);
	for (; row < PQntuples(signature) && is_true(signature, row, SIGNATURE_IS_ARGUMENT); row++)
	{
		const char *name = PQgetvalue(signature, row, SIGNATURE_NAME);
		const char *value = take_value(call, name);

		if (value)
			write_argument(call, PQgetvalue(signature, row, SIGNATURE_QUOTED),
						   PQgetvalue(signature, row, SIGNATURE_TYPE), value);
		else if (is_true(signature, row, SIGNATURE_IS_REQUIRED))
			return reply_errorf(reply, 0, "22004", NULL, "parameter \"%s\" is missing",
								rest_name(call->verb, name));
		else if ((call->verb->flags & VERB_OR_REPLACE) && strcmp(name, "or_replace") == 0)
			fputs(", or_replace => true", call->sql);
	}
	fputs(") result WHERE true", call->sql);

	for (; row < PQntuples(signature); row++)
	{
		const char *value = take_value(call, PQgetvalue(signature, row, SIGNATURE_NAME));

		if (value == NULL)
			continue;
		call->values[call->count++] = value;
		fprintf(call->sql, " AND %s = $%d", PQgetvalue(signature, row, SIGNATURE_QUOTED),
				call->count);
	}
	return true;
}

/* Writes the whole statement, whose one row has the count of the rows and the reply's body. */
static bool
write_statement(Call *call, Session *session, Reply *reply)
{
	PGresult *signature;
	bool is_valid = true;

	fputs("SELECT count(*), json_build_object('status', 'OK', 'total', count(*), "
		  "'data', coalesce(json_agg(found), '[]')) FROM (",
		  call->sql);
	if (call->verb->function == NULL)
		fputs(call->verb->query, call->sql);
	else if ((signature = session_query(session, signature_sql, 1, &call->verb->function, reply)))
	{
		is_valid = write_function_call(call, signature, reply);
		PQclear(signature);
	}
	else
		is_valid = false;
	fputs(") found", call->sql);
	return is_valid;
}

/* The grants come first, since a caller who gives up "admin" can then do nothing more. */
static bool
set_rights(Session *session, const char *stream, const char *const *lists, Reply *reply)
{
	for (size_t i = 0; i < lengthof(rights); i++)
	{
		const char *values[] = {stream, rights[i].right, lists[i]};

		if (lists[i] && !(session_command(session, grant_sql, 3, values, reply) &&
						  session_command(session, revoke_sql, 3, values, reply)))
			return false;
	}
	return true;
}

static void
run_statement(Call *call, const char *sql, Session *session, Reply *reply)
{
	int flags = call->verb->flags;
	const char *lists[lengthof(rights)] = {NULL};
	const char *unknown;
	PGresult *result;

	for (size_t i = 0; i < lengthof(rights) && (flags & VERB_RIGHTS); i++)
		lists[i] = parameters_take(call->parameters, rights[i].parameter);
	if ((unknown = parameters_left_over(call->parameters)) != NULL)
	{
		reply_errorf(reply, 0, "22023", "The parameters are those of the SQL call.",
					 "%s takes no parameter \"%s\"", call->verb->path, unknown);
		return;
	}

	if (!session_command(session, "BEGIN", 0, NULL, reply) ||
		(result = session_query(session, sql, call->count, call->values, reply)) == NULL)
		return;

	if ((flags & VERB_ONE) && strcmp(PQgetvalue(result, 0, 0), "0") == 0)
		reply_error(reply, 0, "42704", "it does not exist, or you have no right on it", NULL, NULL);
	else if (set_rights(session, call->values[0], lists, reply) &&
			 session_command(session, "COMMIT", 0, NULL, reply))
	{
		FILE *body = reply_begin(reply, MHD_HTTP_OK, "application/json");

		fprintf(body, "%s\n", PQgetvalue(result, 0, 1));
		fclose(body);
	}
	PQclear(result);
}

void
rest_call(const Verb *verb, Session *session, Parameters *parameters, Reply *reply)
{
	char *sql;
	size_t size;
	Call call = {.verb = verb, .parameters = parameters};
	bool is_valid;

	if (verb->flags & VERB_TOPIC)
		join_topic_address(&call);
	call.sql = allocated(open_memstream(&sql, &size));
	is_valid = write_statement(&call, session, reply);
	fclose(call.sql);

	if (is_valid)
		run_statement(&call, sql, session, reply);
	free(call.topic_address);
	free(sql);
}
