/*
 * http.h
 *		Requests to a schema registry, in rounds that run in the background.
 */
#ifndef CDC_LOG_REGISTRY_HTTP_H
#define CDC_LOG_REGISTRY_HTTP_H

#include "base/waiter.h"
#include "catalog/gateway.h"

#define HTTP_ROUND_SIZE 8

typedef struct HttpClient HttpClient;

typedef struct HttpAnswer
{
	int status; /* 0 if there was no answer */
	char *body; /* or else why not */
} HttpAnswer;

/* It lasts as long as the current memory context. */
extern HttpClient *http_client_create(const Gateway *gateway);

/* A round: begin, add up to HTTP_ROUND_SIZE requests, send, and poll until it is done. */
extern void http_begin(HttpClient *client);
extern void http_add(HttpClient *client, const char *path, const char *body /* NULL to GET */);
extern void http_send(HttpClient *client);
extern bool http_poll(HttpClient *client, Waiter *waiter);
extern HttpAnswer http_answer(HttpClient *client, int index);

/* Text as one segment of a path. */
extern char *http_escape(const char *text);

#endif
