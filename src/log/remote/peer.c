/*
 * peer.c
 *		Another PostgreSQL server as a peer: each request is one call of cdc.serve() there.
 *
 * libpq would block in looking up a name, and without blocking it never gives up
 * on a silent host. So it is handed one numeric address at a time.
 */
#include "postgres.h"

#include "libpq-fe.h"
#include "libpq/pqcomm.h"
#include "storage/fd.h"
#include "storage/latch.h"

#include "base/compat.h"
#include "catalog/sql.h"
#include "log/peer.h"
#include "log/resolver.h"

#define CONNECT_TIMEOUT_MS 5000
#define SILENCE_TIMEOUT_MS 15000

/* One of the hosts of the connection string. */
typedef struct Host
{
	char *name;
	char *port;
	List *addresses;	/* yet to be tried; "" leaves it to libpq */
	Resolver *resolver; /* until they are known */
} Host;

typedef enum Phase
{
	PHASE_NEW,
	PHASE_CHOOSING, /* the next address */
	PHASE_CONNECTING,
	PHASE_IDLE,
	PHASE_ASKING
} Phase;

typedef struct RemotePeer
{
	Peer base;
	MemoryContext context;
	MemoryContextCallback cleanup;
	char *conninfo;
	List *hosts;
	Phase phase;
	Instant deadline;
	PGconn *connection;
	int connect_events; /* what connecting waits for */
	PGresult *result;
} RemotePeer;

static void
disconnect(void *arg)
{
	RemotePeer *remote = arg;

	PQclear(remote->result);
	remote->result = NULL;
	if (remote->connection == NULL)
		return;
	PQfinish(remote->connection);
	remote->connection = NULL;
	ReleaseExternalFD();
}

/* One line, and only ASCII, since the other side's encoding is not known. */
static LogStatus
fail(RemotePeer *remote, LogStatus status, const char *text)
{
	char *out = remote->base.error;
	int len = 0;

	for (; *text && len < (int) sizeof(remote->base.error) - 1; text++)
	{
		if ((unsigned char) *text > ' ')
			out[len++] = IS_HIGHBIT_SET(*text) ? '?' : *text;
		else if (len > 0 && out[len - 1] != ' ')
			out[len++] = ' ';
	}
	out[len > 0 && out[len - 1] == ' ' ? len - 1 : len] = '\0';
	return status;
}

static LogStatus
fail_connection(RemotePeer *remote)
{
	return fail(remote, LOG_UNAVAILABLE, PQerrorMessage(remote->connection));
}

static void
allow(RemotePeer *remote, int ms)
{
	remote->deadline = monotonic_after(ms);
}

/* The values of a comma-separated option. Never NIL. */
static List *
option_values(const PQconninfoOption *options, const char *keyword)
{
	const char *text = "";
	List *values = NIL;

	for (; options->keyword; options++)
		if (options->val && strcmp(options->keyword, keyword) == 0)
			text = options->val;
	for (;; text++)
	{
		size_t len = strcspn(text, ",");

		values = lappend(values, pnstrdup(text, len));
		text += len;
		if (*text == '\0')
			return values;
	}
}

static char *
value_for_host(const List *values, int n)
{
	return list_nth(values, Min(n, list_length(values) - 1));
}

static bool
find_hosts(RemotePeer *remote)
{
	/* The parser's own message would quote the string, password and all. */
	PQconninfoOption *options = PQconninfoParse(remote->conninfo, NULL);
	MemoryContext caller;
	List *names;
	List *addresses;
	List *ports;

	if (options == NULL)
		return false;
	caller = MemoryContextSwitchTo(remote->context);
	names = option_values(options, "host");
	addresses = option_values(options, "hostaddr");
	ports = option_values(options, "port");
	PQconninfoFree(options);

	for (int i = 0; i < Max(list_length(names), list_length(addresses)); i++)
	{
		Host *host = palloc0(sizeof(Host));
		char *address = value_for_host(addresses, i);

		host->name = value_for_host(names, i);
		host->port = value_for_host(ports, i);
		if (address[0] != '\0' || host->name[0] == '\0' || is_unixsock_path(host->name))
			host->addresses = list_make1(address);
		else
			host->resolver = resolver_start(host->name);
		remote->hosts = lappend(remote->hosts, host);
	}
	MemoryContextSwitchTo(caller);
	return true;
}

static void
ignore_notice(void *arg, const char *message)
{
}

static void
start_connecting(RemotePeer *remote, const Host *host, const char *address)
{
	/* Later values override those of the string, but for empty ones. */
	const char *keywords[] = {"dbname", "host", "hostaddr", "port", "fallback_application_name",
							  NULL};
	const char *values[] = {remote->conninfo, host->name, address, host->port, "cdc", NULL};

	if (!AcquireExternalFD())
	{
		(void) fail(remote, LOG_UNAVAILABLE, "too many open files");
		return;
	}
	remote->connection = PQconnectStartParams(keywords, values, true);
	if (remote->connection == NULL)
	{
		ReleaseExternalFD();
		(void) fail(remote, LOG_UNAVAILABLE, "out of memory");
		return;
	}
	PQsetNoticeProcessor(remote->connection, ignore_notice, NULL);
	remote->connect_events = WL_SOCKET_WRITEABLE;
	remote->phase = PHASE_CONNECTING;
}

/* Each of the steps below returns LOG_OK if the next may follow at once. */
static LogStatus
choose_address(RemotePeer *remote, Waiter *waiter)
{
	Host *host;

	if (remote->hosts == NIL)
		return LOG_UNAVAILABLE;
	host = linitial(remote->hosts);
	if (host->resolver)
	{
		const char *error = "no answer in time";

		if (resolver_poll(host->resolver, waiter))
		{
			MemoryContext caller = MemoryContextSwitchTo(remote->context);

			host->addresses = resolver_addresses(host->resolver, &error);
			MemoryContextSwitchTo(caller);
		}
		else if (monotonic_now() < remote->deadline)
		{
			waiter_wake_at(waiter, remote->deadline);
			return LOG_PENDING;
		}
		host->resolver = NULL;
		if (host->addresses == NIL)
			(void) fail(remote, LOG_UNAVAILABLE,
						psprintf("could not look up host \"%s\": %s", host->name, error));
	}

	allow(remote, CONNECT_TIMEOUT_MS);
	if (host->addresses == NIL)
		remote->hosts = list_delete_first(remote->hosts);
	else
	{
		start_connecting(remote, host, linitial(host->addresses));
		host->addresses = list_delete_first(host->addresses);
	}
	return LOG_OK;
}

static bool
socket_is_ready(RemotePeer *remote, int events)
{
	return (WaitLatchOrSocket(NULL, events | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							  PQsocket(remote->connection), 0, 0) &
			events) != 0;
}

static LogStatus
wait_on_socket(RemotePeer *remote, Waiter *waiter, int events)
{
	if (monotonic_now() >= remote->deadline)
		return fail(remote, LOG_UNAVAILABLE,
					psprintf("the server at \"%s\", port %s, does not answer",
							 PQhost(remote->connection), PQport(remote->connection)));
	waiter_add_socket(waiter, PQsocket(remote->connection), events);
	waiter_wake_at(waiter, remote->deadline);
	return LOG_PENDING;
}

static LogStatus
go_on_connecting(RemotePeer *remote, Waiter *waiter)
{
	if (PQstatus(remote->connection) == CONNECTION_BAD)
		(void) fail_connection(remote);
	else if (!socket_is_ready(remote, remote->connect_events))
	{
		if (wait_on_socket(remote, waiter, remote->connect_events) == LOG_PENDING)
			return LOG_PENDING;
	}
	else
	{
		PostgresPollingStatusType next = PQconnectPoll(remote->connection);

		if (next == PGRES_POLLING_OK && PQsetnonblocking(remote->connection, 1) == 0)
			remote->phase = PHASE_IDLE;
		remote->connect_events =
			next == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE;
		return LOG_OK;
	}
	disconnect(remote);
	remote->phase = PHASE_CHOOSING;
	return LOG_OK;
}

static LogStatus
send_request(RemotePeer *remote, const Message *request)
{
	bytea *bytes = message_encode(request);
	const char *value = VARDATA(bytes);
	int len = (int) (VARSIZE(bytes) - VARHDRSZ);
	Oid type = BYTEAOID;
	int binary = 1;
	bool sent = PQsendQueryParams(remote->connection, "SELECT cdc.serve($1)", 1, &type, &value,
								  &len, &binary, binary);

	pfree(bytes);
	allow(remote, SILENCE_TIMEOUT_MS);
	remote->phase = PHASE_ASKING;
	return sent ? LOG_OK : fail_connection(remote);
}

static LogStatus
fail_with_result(RemotePeer *remote)
{
	const char *code = PQresultErrorField(remote->result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(remote->result, PG_DIAG_MESSAGE_PRIMARY);
	int sqlstate;

	if (code == NULL || strlen(code) != 5 || message == NULL)
		return fail_connection(remote);
	sqlstate = MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
	if (sqlstate == ERRCODE_UNDEFINED_SCHEMA || sqlstate == ERRCODE_UNDEFINED_FUNCTION)
		return fail(remote, LOG_UNAVAILABLE,
					"the other database lacks the extension: run CREATE EXTENSION cdc there");
	return fail(remote, status_of_sqlstate(sqlstate),
				error_summary(message, PQresultErrorField(remote->result, PG_DIAG_MESSAGE_HINT)));
}

/* LOG_OK once the statement has ended, and so committed. */
static LogStatus
receive_result(RemotePeer *remote, Waiter *waiter)
{
	int unsent = PQflush(remote->connection);
	int events = WL_SOCKET_READABLE | (unsent > 0 ? WL_SOCKET_WRITEABLE : 0);

	if (unsent < 0)
		return fail_connection(remote);
	if (socket_is_ready(remote, events))
		allow(remote, SILENCE_TIMEOUT_MS);
	if (!PQconsumeInput(remote->connection))
		return fail_connection(remote);
	while (!PQisBusy(remote->connection))
	{
		PGresult *result = PQgetResult(remote->connection);

		if (result == NULL)
			return LOG_OK;
		PQclear(remote->result);
		remote->result = result;
		if (PQresultStatus(result) != PGRES_TUPLES_OK)
			return fail_with_result(remote);
	}
	return wait_on_socket(remote, waiter, events);
}

static bool
answers(const Message *reply, const Message *request)
{
	return reply->verb == request->verb &&
		   (request->items == NIL ? request->verb == VERB_LIST || reply->items == NIL :
									list_length(reply->items) == list_length(request->items));
}

static LogStatus
take_reply(RemotePeer *remote, const Message *request, Message **reply)
{
	const char *error = NULL;

	*reply = NULL;
	if (PQntuples(remote->result) == 1 && PQnfields(remote->result) == 1)
		*reply = message_decode(PQgetvalue(remote->result, 0, 0), PQgetlength(remote->result, 0, 0),
								&error);
	PQclear(remote->result);
	remote->result = NULL;
	remote->phase = PHASE_IDLE;
	if (*reply == NULL || !answers(*reply, request))
		return fail(remote, LOG_UNAVAILABLE, error ? error : "the reply does not fit the request");
	return LOG_OK;
}

static LogStatus
remote_call(Peer *peer, const Message *request, Waiter *waiter, Message **reply)
{
	RemotePeer *remote = (RemotePeer *) peer;
	LogStatus status = LOG_OK;

	while (status == LOG_OK)
	{
		switch (remote->phase)
		{
			case PHASE_NEW:
				if (!find_hosts(remote))
					return fail(remote, LOG_UNAVAILABLE, "the gateway's conninfo is not valid");
				allow(remote, CONNECT_TIMEOUT_MS);
				remote->phase = PHASE_CHOOSING;
				break;
			case PHASE_CHOOSING:
				status = choose_address(remote, waiter);
				break;
			case PHASE_CONNECTING:
				status = go_on_connecting(remote, waiter);
				break;
			case PHASE_IDLE:
				status = send_request(remote, request);
				break;
			case PHASE_ASKING:
				status = receive_result(remote, waiter);
				if (status == LOG_OK)
					return take_reply(remote, request, reply);
				break;
		}
	}
	return status;
}

Peer *
remote_peer_create(const Gateway *gateway)
{
	RemotePeer *remote = palloc0(sizeof(RemotePeer));

	remote->base.call = remote_call;
	remote->context = CurrentMemoryContext;
	remote->conninfo = pstrdup(gateway->conninfo);
	remote->cleanup = (MemoryContextCallback){.func = disconnect, .arg = remote};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &remote->cleanup);
	return &remote->base;
}
