/*
 * reply.c
 *		The answer to one HTTP request, and errors as JSON.
 */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <microhttpd.h>

#include "console/reply.h"

/* By SQLSTATE or its class.  The first match counts. */
static const struct
{
	const char *prefix;
	unsigned int status;
} statuses[] = {
	{"42501", MHD_HTTP_FORBIDDEN},
	{"42704", MHD_HTTP_NOT_FOUND},
	{"42P01", MHD_HTTP_NOT_FOUND},
	{"42710", MHD_HTTP_CONFLICT},
	{"57014", MHD_HTTP_GATEWAY_TIMEOUT},
	{"08", MHD_HTTP_SERVICE_UNAVAILABLE},
	{"0A", MHD_HTTP_BAD_REQUEST},
	{"22", MHD_HTTP_BAD_REQUEST},
	{"23", MHD_HTTP_CONFLICT},
	{"25", MHD_HTTP_CONFLICT},
	{"28", MHD_HTTP_UNAUTHORIZED},
	{"2B", MHD_HTTP_CONFLICT},
	{"3D", MHD_HTTP_NOT_FOUND},
	{"3F", MHD_HTTP_NOT_FOUND},
	{"40", MHD_HTTP_CONFLICT},
	{"42", MHD_HTTP_BAD_REQUEST},
	{"53", MHD_HTTP_SERVICE_UNAVAILABLE},
	{"54", MHD_HTTP_BAD_REQUEST},
	{"55", MHD_HTTP_CONFLICT},
	{"57", MHD_HTTP_SERVICE_UNAVAILABLE},
};

void *
allocated(void *pointer)
{
	if (pointer == NULL)
	{
		fputs("cdc-console: out of memory\n", stderr);
		_Exit(EXIT_FAILURE);
	}
	return pointer;
}

FILE *
reply_begin(Reply *reply, unsigned int status, const char *content_type)
{
	free(reply->body);
	*reply = (Reply){.status = status, .content_type = content_type};
	return allocated(open_memstream(&reply->body, &reply->size));
}

static unsigned int
status_of(const char *sqlstate)
{
	for (size_t i = 0; i < lengthof(statuses); i++)
		if (strncmp(sqlstate, statuses[i].prefix, strlen(statuses[i].prefix)) == 0)
			return statuses[i].status;
	return MHD_HTTP_INTERNAL_SERVER_ERROR;
}

/* Results are made JSON by the server.  An error cannot be, since it may have no session. */
static void
write_member(FILE *out, const char *name, const char *value)
{
	if (value == NULL)
		return;
	fprintf(out, ", \"%s\": \"", name);
	for (const unsigned char *c = (const unsigned char *) value; *c; c++)
	{
		if (*c < ' ' || *c == '"' || *c == '\\')
			fprintf(out, "\\u%04x", *c);
		else
			fputc(*c, out);
	}
	fputc('"', out);
}

bool
reply_error(Reply *reply, unsigned int status, const char *sqlstate, const char *message,
			const char *detail, const char *hint)
{
	FILE *out = reply_begin(reply, status ? status : status_of(sqlstate), "application/json");

	fputs("{\"status\": \"ERROR\"", out);
	write_member(out, "sqlstate", sqlstate);
	write_member(out, "message", message);
	write_member(out, "detail", detail);
	write_member(out, "hint", hint);
	fputs("}\n", out);
	fclose(out);
	return false;
}

bool
reply_errorf(Reply *reply, unsigned int status, const char *sqlstate, const char *hint,
			 const char *format, ...)
{
	char message[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	/* What is quoted from a request need not be UTF-8, which JSON must be. */
	for (char *c = message; *c; c++)
		if ((unsigned char) *c > '~')
			*c = '?';
	return reply_error(reply, status, sqlstate, message, NULL, hint);
}
