/*
 * http.h
 *		HTTP requests, in rounds that run in the background.
 */
#ifndef CDC_LOG_HTTP_H
#define CDC_LOG_HTTP_H

#include "base/waiter.h"
#include "parse/value.h"

#define HTTP_ROUND_SIZE 8

#define HTTP_OK 200
#define HTTP_BAD_REQUEST 400
#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_NOT_FOUND 404
#define HTTP_CONFLICT 409
#define HTTP_UNPROCESSABLE 422
#define HTTP_SERVER_ERROR 500

typedef struct HttpClient HttpClient;

/* Any member may be NULL. */
typedef struct HttpSecurity
{
	const char *user_info; /* "user:password", for basic authentication */
	const char *ca_file;
	const char *certificate_file;
	const char *key_file;
	const char *key_password;
} HttpSecurity;

typedef struct HttpRequest
{
	const char *method; /* NULL: POST if there is a body, else GET */
	const char *url;
	const char *user; /* with "password", for basic authentication */
	const char *password;
	List *headers; /* of "Name: value" */
	const char *body;
} HttpRequest;

typedef struct HttpAnswer
{
	int status; /* 0 if there was no answer */
	char *body; /* or else why not */
} HttpAnswer;

/* It lasts as long as the current memory context. These functions copy their arguments. */
extern HttpClient *http_client_create(const HttpSecurity *security);

/* A round: begin, add up to HTTP_ROUND_SIZE requests, send, and poll until it is done. */
extern void http_begin(HttpClient *client);
extern void http_add(HttpClient *client, const HttpRequest *request);
extern void http_send(HttpClient *client);
extern bool http_poll(HttpClient *client, Waiter *waiter);
extern HttpAnswer http_answer(HttpClient *client, int index);

/* Parses JSON with all that is not ASCII blotted out, so in any encoding. NULL if malformed. */
extern Value *http_read_json(const char *body);

/* Percent-encodes text, for one segment of a path or one value of a query. */
extern char *http_escape(const char *text);

/* Whether this is a well-formed HTTP or HTTPS URL. */
extern bool http_url_is_valid(const char *url);

/* "path" starts with a slash. */
extern char *http_join(const char *url, const char *path);

#endif
