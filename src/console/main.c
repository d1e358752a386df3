/*
 * main.c
 *		cdc-console: REST, metrics and a page for the extension's SQL calls.
 *
 * It keeps no state and has no login of its own.  Each request connects to PostgreSQL with the
 * credentials that it brings.
 */
#include <err.h>
#include <getopt.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <libpq-fe.h>

#include "console/reply.h"
#include "console/request.h"

#define MAX_CONNECTIONS 32
#define MAX_HEAD_BYTES 32768
#define IDLE_SECONDS 10

static const char *const usage =
	"cdc-console serves cdc's SQL calls over REST, with metrics and a page.\n"
	"\n"
	"Usage: cdc-console [OPTION]...\n"
	"\n"
	"  -d, --dbname=CONNINFO   the server and its default database, without a user\n"
	"  -l, --listen=HOST:PORT  where to listen (default: 127.0.0.1:8443)\n"
	"      --tls-cert=FILE     the certificate, in PEM; needed beyond loopback\n"
	"      --tls-key=FILE      its private key\n"
	"      --help              show this help\n";

static const struct option long_options[] = {
	{"dbname", required_argument, NULL, 'd'},	{"listen", required_argument, NULL, 'l'},
	{"tls-cert", required_argument, NULL, 'c'}, {"tls-key", required_argument, NULL, 'k'},
	{"help", no_argument, NULL, 'h'},			{NULL, 0, NULL, 0},
};

static char *
read_file(const char *path)
{
	FILE *file = fopen(path, "r");
	char *text = NULL;
	size_t size = 0;

	if (file == NULL)
		err(EXIT_FAILURE, "could not open \"%s\"", path);
	if (getdelim(&text, &size, '\0', file) < 0)
		errx(EXIT_FAILURE, "\"%s\" is empty or cannot be read", path);
	fclose(file);
	return text;
}

/* Takes "host:port", or "[address]:port" for IPv6. */
static struct sockaddr *
resolve(const char *listen)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	const char *colon = strrchr(listen, ':');
	int bracket = *listen == '[';
	long port = colon ? strtol(colon + 1, NULL, 10) : 0;
	struct addrinfo *found;
	char host[NI_MAXHOST];
	int error;

	if (port < 1 || port > 65535)
		errx(EXIT_FAILURE, "--listen takes HOST:PORT, not \"%s\"", listen);
	snprintf(host, sizeof(host), "%.*s", (int) (colon - listen) - 2 * bracket, listen + bracket);
	if ((error = getaddrinfo(host, colon + 1, &hints, &found)) != 0)
		errx(EXIT_FAILURE, "could not resolve \"%s\": %s", listen, gai_strerror(error));
	return found->ai_addr;
}

static bool
is_loopback(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *) address)->sin6_addr);
	return ntohl(((const struct sockaddr_in *) address)->sin_addr.s_addr) >> 24 == 127;
}

/* As in psql, what is neither a URI nor has a "=" is a database's name. */
static void
check_conninfo(const char *conninfo)
{
	char *error;

	if ((strchr(conninfo, '=') || strstr(conninfo, "://")) &&
		PQconninfoParse(conninfo, &error) == NULL)
		errx(EXIT_FAILURE, "invalid connection string: %s", (char *) allocated(error));
}

static struct MHD_Daemon *
start(struct sockaddr *address, ConsoleOptions *options, char *certificate, char *key)
{
	struct MHD_OptionItem items[] = {
		{MHD_OPTION_SOCK_ADDR, 0, address},
		{MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, NULL},
		{MHD_OPTION_PER_IP_CONNECTION_LIMIT, is_loopback(address) ? 0 : MAX_CONNECTIONS / 2, NULL},
		{MHD_OPTION_CONNECTION_MEMORY_LIMIT, MAX_HEAD_BYTES, NULL},
		{MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL},
		{options->uses_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, certificate},
		{MHD_OPTION_HTTPS_MEM_KEY, 0, key},
		{MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
		{MHD_OPTION_END, 0, NULL},
	};
	unsigned int flags =
		MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ERROR_LOG;

	if (options->uses_tls)
		flags |= MHD_USE_TLS;
	if (address->sa_family == AF_INET6)
		flags |= MHD_USE_IPv6;
	return MHD_start_daemon(flags, 0, NULL, NULL, request_handle, options, MHD_OPTION_ARRAY, items,
							MHD_OPTION_NOTIFY_COMPLETED, request_end, NULL, MHD_OPTION_END);
}

int
main(int argc, char **argv)
{
	/* An empty conninfo would have libpq take the name of a request's database for one. */
	ConsoleOptions options = {.conninfo = "fallback_application_name=cdc-console"};
	const char *listen = "127.0.0.1:8443";
	const char *certificate = NULL;
	const char *key = NULL;
	struct sockaddr *address;
	int option;

	while ((option = getopt_long(argc, argv, "d:l:", long_options, NULL)) != -1)
	{
		if (option == 'd')
			options.conninfo = *optarg ? optarg : options.conninfo;
		else if (option == 'l')
			listen = allocated(strdup(optarg));
		else if (option == 'c')
			certificate = optarg;
		else if (option == 'k')
			key = optarg;
		else
		{
			fputs(usage, option == 'h' ? stdout : stderr);
			return option == 'h' ? EXIT_SUCCESS : EXIT_FAILURE;
		}
	}
	if (optind < argc)
		errx(EXIT_FAILURE, "unexpected argument \"%s\": try --help", argv[optind]);
	if ((certificate == NULL) != (key == NULL))
		errx(EXIT_FAILURE, "--tls-cert and --tls-key go together");
	options.uses_tls = certificate != NULL;
	check_conninfo(options.conninfo);

	address = resolve(listen);
	if (!options.uses_tls && !is_loopback(address))
		errx(EXIT_FAILURE, "\"%s\" is not loopback, so passwords need --tls-cert and --tls-key",
			 listen);

	signal(SIGPIPE, SIG_IGN);
	if (start(address, &options, certificate ? read_file(certificate) : NULL,
			  key ? read_file(key) : NULL) == NULL)
		errx(EXIT_FAILURE, "could not listen on \"%s\"", listen);
	printf("listening on %s://%s/\n", options.uses_tls ? "https" : "http", listen);
	fflush(stdout);

	/* A signal ends the program.  The server rolls back what a request had not committed. */
	for (;;)
		pause();
}
