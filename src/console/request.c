/*
 * request.c
 *		libmicrohttpd's callbacks: who may ask, and what is served at each path.
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "console/metrics.h"
#include "console/request.h"
#include "console/rest.h"

#define MAX_FORM_BYTES 65536
#define REQUEST_SECONDS 80

/* The Makefile makes these from the files in page/. */
extern const char page_index_html[], page_console_css[], page_console_js[], page_chart_js[],
	page_table_js[];

static const struct
{
	const char *path;
	const char *content_type;
	const char *text;
} assets[] = {
	{"/", "text/html; charset=utf-8", page_index_html},
	{"/console.css", "text/css; charset=utf-8", page_console_css},
	{"/console.js", "text/javascript; charset=utf-8", page_console_js},
	{"/chart.js", "text/javascript; charset=utf-8", page_chart_js},
	{"/table.js", "text/javascript; charset=utf-8", page_table_js},
};

static const char *const common_headers[][2] = {
	{"Cache-Control", "no-store"},
	{"Content-Security-Policy",
	 "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"},
	{"Cross-Origin-Resource-Policy", "same-origin"},
	{"X-Content-Type-Options", "nosniff"},
};

typedef struct Request
{
	struct MHD_Connection *connection;
	Login login;
	char *user;		/* libmicrohttpd's */
	char *password; /* the same */
	Parameters parameters;
	struct MHD_PostProcessor *form;
	Reply reply; /* has a status once the request is refused or answered */
} Request;

static const char *
header(const Request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

/* Whether a Host header names loopback in a way that no DNS server has a say in. */
static bool
is_loopback_host(const char *host)
{
	char name[INET_ADDRSTRLEN + 1];
	struct in_addr address;

	if (strncmp(host, "[::1]", 5) == 0)
		return true;
	snprintf(name, sizeof(name), "%.*s", (int) strcspn(host, ":"), host);
	return strcasecmp(name, "localhost") == 0 ||
		   (inet_pton(AF_INET, name, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

/*
 * Whether a page of another site has made a browser send this.  A browser adds the credentials
 * that it remembers to such a request too.  A link to the console's page is let through.
 */
static bool
is_from_another_site(const Request *request, const char *path)
{
	const char *site = header(request, "Sec-Fetch-Site");
	const char *origin = header(request, "Origin");
	const char *host = header(request, "Host");

	if (site)
		return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0 &&
			   strcmp(path, "/") != 0;
	if (origin == NULL)
		return false;
	origin = strstr(origin, "://");
	return origin == NULL || host == NULL || strcasecmp(origin + 3, host) != 0;
}

static enum MHD_Result
add_query_parameter(void *argument, enum MHD_ValueKind kind, const char *name, size_t name_size,
					const char *value, size_t size)
{
	Request *request = argument;

	/* An empty name comes from a spare "&". */
	return name_size == 0 || parameters_add(&request->parameters, name, value ? value : "", size,
											false, &request->reply) ?
			   MHD_YES :
			   MHD_NO;
}

static enum MHD_Result
add_form_parameter(void *argument, enum MHD_ValueKind kind, const char *name, const char *filename,
				   const char *content_type, const char *encoding, const char *data,
				   uint64_t offset, size_t size)
{
	Request *request = argument;

	return parameters_add(&request->parameters, name ? name : "", data ? data : "", size,
						  offset > 0, &request->reply) ?
			   MHD_YES :
			   MHD_NO;
}

/* Checks what can be told from the headers, and gets ready for a form.  False with an error. */
static bool
admit(Request *request, const ConsoleOptions *options, const char *path)
{
	const char *host = header(request, "Host");
	const char *length = header(request, "Content-Length");
	unsigned long long form_bytes = length ? strtoull(length, NULL, 10) : 0;
	Reply *reply = &request->reply;

	/* Without a certificate to check, a site could point its own name at loopback. */
	if (!options->uses_tls && host && !is_loopback_host(host))
		return reply_error(reply, 0, "42501", "the request is for another host", NULL,
						   "Without TLS, address the console as localhost or 127.0.0.1.");
	if (is_from_another_site(request, path))
		return reply_error(reply, 0, "42501", "another site may not call the console", NULL, NULL);

	/* libpq would replace an empty name or password by those of the console's own user. */
	request->user = MHD_basic_auth_get_username_password(request->connection, &request->password);
	if (!request->user || !*request->user || !request->password || !*request->password)
		return reply_error(reply, 0, "28000", "a login is needed", NULL,
						   "Give the name and password of a PostgreSQL role.");
	request->login = (Login){options->conninfo, request->user, request->password,
							 monotonic_seconds() + REQUEST_SECONDS};

	if (header(request, "Transfer-Encoding"))
		return reply_error(reply, MHD_HTTP_LENGTH_REQUIRED, "08P01",
						   "a form needs a Content-Length", NULL, NULL);
	if (form_bytes > MAX_FORM_BYTES)
		return reply_errorf(reply, 413, "54000", NULL, "a form has at most %d bytes",
							MAX_FORM_BYTES);
	if (form_bytes > 0 && (request->form = MHD_create_post_processor(
							   request->connection, 1024, add_form_parameter, request)) == NULL)
		return reply_error(reply, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "0A000",
						   "the body is not a form", NULL,
						   "Pass parameters in the query string, or URL-encoded in the body.");

	MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, add_query_parameter,
								request);
	return reply->status == 0;
}

static bool
check_method(const char *method, bool changes, Reply *reply)
{
	if (strcmp(method, "POST") == 0 ||
		(!changes && (strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0)))
		return true;
	reply_errorf(reply, MHD_HTTP_METHOD_NOT_ALLOWED, "0A000",
				 changes ? "What changes anything takes POST." : NULL, "this path does not take %s",
				 method);
	reply->allow = changes ? "POST" : "GET, HEAD, POST";
	return false;
}

static bool
reply_with_asset(const char *path, Reply *reply)
{
	for (size_t i = 0; i < lengthof(assets); i++)
	{
		if (strcmp(assets[i].path, path) == 0)
		{
			FILE *body = reply_begin(reply, MHD_HTTP_OK, assets[i].content_type);

			fputs(assets[i].text, body);
			fclose(body);
			return true;
		}
	}
	return false;
}

/* The page logs in too, so that a browser asks again for a password that is wrong. */
static void
answer(Request *request, const char *path, const char *method)
{
	const Verb *verb = strncmp(path, "/rest/", 6) == 0 ? rest_find(path + 6) : NULL;
	const char *database = verb ? parameters_take(&request->parameters, "database") : NULL;
	Reply *reply = &request->reply;
	Session session;

	if (!check_method(method, verb && (verb->flags & VERB_CHANGES), reply))
		return;
	if (session_open(&session, &request->login, database, reply))
	{
		if (verb)
			rest_call(verb, &session, &request->parameters, reply);
		else if (strcmp(path, "/metrics") == 0)
			metrics_reply(&session, reply);
		else if (!reply_with_asset(path, reply))
			reply_errorf(reply, 0, "42704", NULL, "there is nothing at \"%s\"", path);
	}
	session_close(&session);
}

static enum MHD_Result
send_reply(Request *request)
{
	Reply *reply = &request->reply;
	struct MHD_Response *response =
		allocated(MHD_create_response_from_buffer(reply->size, reply->body, MHD_RESPMEM_MUST_FREE));
	enum MHD_Result result;

	reply->body = NULL;
	MHD_add_response_header(response, "Content-Type", reply->content_type);
	for (size_t i = 0; i < lengthof(common_headers); i++)
		MHD_add_response_header(response, common_headers[i][0], common_headers[i][1]);
	if (reply->allow)
		MHD_add_response_header(response, "Allow", reply->allow);
	if (reply->status == MHD_HTTP_UNAUTHORIZED)
		MHD_add_response_header(response, "WWW-Authenticate",
								"Basic realm=\"PostgreSQL\", charset=\"UTF-8\"");
	result = MHD_queue_response(request->connection, reply->status, response);
	MHD_destroy_response(response);
	return result;
}

static void
report_bad_form(Request *request)
{
	if (request->reply.status == 0)
		reply_error(&request->reply, 0, "22P02", "the form is not well formed", NULL, NULL);
}

/* Is called with the headers, then with each piece of the body, and once more at its end. */
enum MHD_Result
request_handle(void *options, struct MHD_Connection *connection, const char *path,
			   const char *method, const char *version, const char *data, size_t *size,
			   void **state)
{
	Request *request = *state;

	if (request == NULL)
	{
		*state = request = allocated(calloc(1, sizeof(Request)));
		request->connection = connection;
		return admit(request, options, path) ? MHD_YES : send_reply(request);
	}

	if (*size > 0)
	{
		if (monotonic_seconds() > request->login.deadline)
			return MHD_NO;
		if (request->reply.status == 0 && MHD_post_process(request->form, data, *size) != MHD_YES)
			report_bad_form(request);
		*size = 0;
		return MHD_YES;
	}

	/* This hands over the form's last parameter. */
	if (request->form && MHD_destroy_post_processor(request->form) != MHD_YES)
		report_bad_form(request);
	request->form = NULL;

	if (request->reply.status == 0)
		answer(request, path, method);
	return send_reply(request);
}

void
request_end(void *options, struct MHD_Connection *connection, void **state,
			enum MHD_RequestTerminationCode reason)
{
	Request *request = *state;

	if (request == NULL)
		return;
	if (request->form)
		MHD_destroy_post_processor(request->form);
	parameters_free(&request->parameters);
	MHD_free(request->user);
	MHD_free(request->password);
	free(request->reply.body);
	free(request);
	*state = NULL;
}
