/*
 * session.h
 *		A connection to PostgreSQL as the caller of one request.
 */
#ifndef CDC_CONSOLE_SESSION_H
#define CDC_CONSOLE_SESSION_H

#include <time.h>

#include <libpq-fe.h>

#include "console/reply.h"

typedef struct Login
{
	const char *conninfo; /* from the command line */
	const char *user;
	const char *password;
	time_t deadline; /* of the whole request, by monotonic_seconds() */
} Login;

typedef struct Session
{
	PGconn *connection;
	const Login *login;
} Session;

extern time_t monotonic_seconds(void);

/* Logs in to "database", or if that is NULL to the conninfo's.  False with an error. */
extern bool session_open(Session *session, const Login *login, const char *database, Reply *reply);

/* Runs one statement.  The caller clears its result, which is NULL with an error. */
extern PGresult *session_query(Session *session, const char *sql, int count,
							   const char *const *values, Reply *reply);

/* The same, without the result. */
extern bool session_command(Session *session, const char *sql, int count, const char *const *values,
							Reply *reply);

/* Rolls back a transaction that is still open. */
extern void session_close(Session *session);

/* The names of the databases that the session's role may connect to. */
#define DATABASES_SQL \
	"SELECT datname AS database, datname = pg_catalog.current_database() AS is_default " \
	"FROM pg_catalog.pg_database WHERE datallowconn AND NOT datistemplate " \
	"AND pg_catalog.has_database_privilege(oid, 'CONNECT') ORDER BY 1"

#endif
