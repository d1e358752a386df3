/*
 * request.h
 *		libmicrohttpd's callbacks: who may ask, and what is served at each path.
 */
#ifndef CDC_CONSOLE_REQUEST_H
#define CDC_CONSOLE_REQUEST_H

#include <stdbool.h>

#include <microhttpd.h>

typedef struct ConsoleOptions
{
	const char *conninfo;
	bool uses_tls;
} ConsoleOptions;

/* "options" is the ConsoleOptions.  Each connection has a thread, and they share nothing else. */
extern enum MHD_Result request_handle(void *options, struct MHD_Connection *connection,
									  const char *path, const char *method, const char *version,
									  const char *data, size_t *size, void **state);
extern void request_end(void *options, struct MHD_Connection *connection, void **state,
						enum MHD_RequestTerminationCode reason);

#endif
