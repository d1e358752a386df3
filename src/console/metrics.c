/*
 * metrics.c
 *		cdc.metrics() of every database, as one page for Prometheus.
 *
 * The format wants all samples of a metric together, after one HELP and one TYPE.  So the
 * databases' pages are not joined: their lines are sorted by metric.
 */
#include <stdlib.h>
#include <string.h>

#include <microhttpd.h>

#include "console/metrics.h"

/* Within a metric the lines go in this order. */
typedef enum LineKind
{
	LINE_HELP,
	LINE_TYPE,
	LINE_SAMPLE
} LineKind;

typedef struct Line
{
	const char *text;
	const char *metric; /* within the text, and not terminated */
	size_t metric_length;
	LineKind kind;
} Line;

static void
write_up(FILE *out, const char *database, bool is_up)
{
	fputs("# HELP cdc_up Whether the console could read the database's metrics.\n"
		  "# TYPE cdc_up gauge\n"
		  "cdc_up{database=\"",
		  out);
	for (const char *c = database; *c; c++)
	{
		if (strchr("\\\"\n", *c))
			fputc('\\', out);
		fputc(*c == '\n' ? 'n' : *c, out);
	}
	fprintf(out, "\"} %d\n", is_up);
}

/* Writes nothing for a database that lacks cdc, or that the role may not monitor. */
static void
write_database(FILE *out, const Login *login, const char *database)
{
	Session session;
	Reply error = {0};
	PGresult *result = NULL;

	if (session_open(&session, login, database, &error))
		result = session_query(&session, "SELECT cdc.metrics()", 0, NULL, &error);
	if (result)
		fputs(PQgetvalue(result, 0, 0), out);
	if (result || error.status == MHD_HTTP_CONFLICT || error.status >= 500)
		write_up(out, database, result != NULL);
	PQclear(result);
	free(error.body);
	session_close(&session);
}

static Line
parse_line(const char *text)
{
	Line line = {.text = text, .metric = text, .kind = LINE_SAMPLE};

	if (strncmp(text, "# HELP ", 7) == 0 || strncmp(text, "# TYPE ", 7) == 0)
	{
		line.kind = text[2] == 'H' ? LINE_HELP : LINE_TYPE;
		line.metric += 7;
	}
	line.metric_length = strcspn(line.metric, " {");
	return line;
}

static int
compare_metric_and_kind(const Line *a, const Line *b)
{
	int order = strncmp(a->metric, b->metric,
						a->metric_length < b->metric_length ? a->metric_length : b->metric_length);

	if (order == 0)
		order = (int) a->metric_length - (int) b->metric_length;
	return order ? order : (int) a->kind - (int) b->kind;
}

static int
compare_lines(const void *left, const void *right)
{
	const Line *a = left;
	const Line *b = right;
	int order = compare_metric_and_kind(a, b);

	return order ? order : (a->text > b->text) - (a->text < b->text);
}

/* Writes the lines of "pages", which it cuts up, by metric. */
static void
write_sorted(FILE *out, char *pages)
{
	size_t count = 1;
	Line *lines;
	char *rest;

	for (const char *c = pages; *c; c++)
		count += *c == '\n';
	lines = allocated(calloc(count, sizeof(Line)));
	count = 0;
	for (char *text = strtok_r(pages, "\n", &rest); text; text = strtok_r(NULL, "\n", &rest))
		lines[count++] = parse_line(text);
	qsort(lines, count, sizeof(Line), compare_lines);

	for (size_t i = 0; i < count; i++)
		if (i == 0 || lines[i].kind == LINE_SAMPLE ||
			compare_metric_and_kind(&lines[i - 1], &lines[i]) != 0)
			fprintf(out, "%s\n", lines[i].text);
	free(lines);
}

void
metrics_reply(Session *session, Reply *reply)
{
	PGresult *databases = session_query(session, DATABASES_SQL, 0, NULL, reply);
	char *pages;
	size_t size;
	FILE *out;

	if (databases == NULL)
		return;
	session_close(session); /* a request has one connection at a time */

	out = allocated(open_memstream(&pages, &size));
	for (int row = 0; row < PQntuples(databases); row++)
		write_database(out, session->login, PQgetvalue(databases, row, 0));
	fclose(out);
	PQclear(databases);

	/* An empty page would look to Prometheus like a healthy server. */
	if (size == 0)
		reply_error(reply, 0, "42501", "there is no database with cdc that you may monitor", NULL,
					"Log in as a member of pg_monitor.");
	else
	{
		out = reply_begin(reply, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8");
		write_sorted(out, pages);
		fclose(out);
	}
	free(pages);
}
