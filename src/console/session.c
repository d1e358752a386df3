/*
 * session.c
 *		A connection to PostgreSQL as the caller of one request.
 *
 * libpq is used without blocking, so that a server that hangs holds no request past its deadline.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include <microhttpd.h>

#include "console/session.h"

#define CONNECT_SECONDS 5

time_t
monotonic_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec;
}

/* Returns false once the deadline has passed. */
static bool
wait_for_socket(PGconn *connection, short events, time_t deadline)
{
	struct pollfd socket = {.fd = PQsocket(connection), .events = events};
	time_t left;

	while ((left = deadline - monotonic_seconds()) >= 0)
		if (poll(&socket, 1, (int) left * 1000 + 100) > 0)
			return true;
	return false;
}

/*
 * libpq gives the SQLSTATE of a refused login only within its verbose message, after the
 * severity.  That message names the server's address, so the caller, who has proved nothing
 * yet, is not shown it.
 */
static bool
report_refusal(PGconn *connection, Reply *reply)
{
	const char *message = PQerrorMessage(connection);

	if (strstr(message, ":  28P01: ") || strstr(message, ":  28000: "))
		return reply_error(reply, 0, "28000", "the server refused this login", NULL,
						   "Give the name and password of a PostgreSQL role.");
	if (strstr(message, ":  3D000: "))
		return reply_error(reply, 0, "3D000", "the database does not exist", NULL, NULL);
	if (strstr(message, ":  42501: "))
		return reply_error(reply, 0, "42501", "permission denied for the database", NULL, NULL);

	fprintf(stderr, "cdc-console: could not connect: %s\n", *message ? message : "timeout");
	return reply_error(reply, 0, "08001", "could not connect to the server", NULL,
					   "The console's log has the cause.");
}

static void
ignore_notice(void *argument, const char *message)
{
}

bool
session_open(Session *session, const Login *login, const char *database, Reply *reply)
{
	/* Only the first "dbname" is read as a conninfo, and what follows overrides it. */
	const char *const keywords[] = {"dbname",		   "dbname",		   "user", "password",
									"client_encoding", "application_name", NULL};
	const char *const values[] = {login->conninfo, database,	  login->user, login->password,
								  "UTF8",		   "cdc-console", NULL};
	PGconn *connection = allocated(PQconnectStartParams(keywords, values, true));
	time_t deadline = monotonic_seconds() + CONNECT_SECONDS;
	PostgresPollingStatusType state = PGRES_POLLING_WRITING;

	*session = (Session){connection, login};
	PQsetErrorVerbosity(connection, PQERRORS_VERBOSE);
	PQsetNoticeProcessor(connection, ignore_notice, NULL);
	while (PQstatus(connection) != CONNECTION_BAD && state != PGRES_POLLING_OK &&
		   wait_for_socket(connection, state == PGRES_POLLING_READING ? POLLIN : POLLOUT,
						   deadline < login->deadline ? deadline : login->deadline))
		state = PQconnectPoll(connection);

	if (PQstatus(connection) != CONNECTION_OK)
		return report_refusal(connection, reply);

	/* Under trust, peer or cert it is the console that the server believes, not the caller. */
	if (!PQconnectionUsedPassword(connection))
		return reply_error(reply, 0, "42501", "the server did not ask for the password", NULL,
						   "Have pg_hba.conf ask the console's connections for a password, as "
						   "scram-sha-256 does.");
	PQsetnonblocking(connection, true);

	/* The server gives up first, so that a call that is reported as too slow has had no effect. */
	return session_command(session, "SET statement_timeout = '70 s'", 0, NULL, reply);
}

/* Returns false if the connection is lost or the deadline has passed. */
static bool
wait_for_result(const Session *session)
{
	int unsent;

	while ((unsent = PQflush(session->connection)) > 0 || PQisBusy(session->connection))
	{
		if (!wait_for_socket(session->connection, unsent ? POLLIN | POLLOUT : POLLIN,
							 session->login->deadline) ||
			!PQconsumeInput(session->connection))
			return false;
	}
	return true;
}

PGresult *
session_query(Session *session, const char *sql, int count, const char *const *values, Reply *reply)
{
	PGresult *result = NULL;
	PGresult *next;
	bool is_alive = PQsendQueryParams(session->connection, sql, count, NULL, values, NULL, NULL, 0);

	/* The last result counts: an implicit commit can fail after the rows have come. */
	while (is_alive && (is_alive = wait_for_result(session)) &&
		   (next = PQgetResult(session->connection)) != NULL)
	{
		PQclear(result);
		result = next;
	}

	if (PQresultErrorField(result, PG_DIAG_SQLSTATE))
		reply_error(reply, 0, PQresultErrorField(result, PG_DIAG_SQLSTATE),
					PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY),
					PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL),
					PQresultErrorField(result, PG_DIAG_MESSAGE_HINT));
	else if (!is_alive || PQresultStatus(result) == PGRES_FATAL_ERROR)
		reply_error(reply, 0, "08006", "the server did not answer", NULL,
					"A change may or may not have been made: look before you repeat it.");
	else
		return result;
	PQclear(result);
	return NULL;
}

bool
session_command(Session *session, const char *sql, int count, const char *const *values,
				Reply *reply)
{
	PGresult *result = session_query(session, sql, count, values, reply);
	bool succeeded = result != NULL;

	PQclear(result);
	return succeeded;
}

void
session_close(Session *session)
{
	PQfinish(session->connection);
	session->connection = NULL;
}
