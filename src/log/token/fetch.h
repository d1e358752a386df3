/*
 * fetch.h
 *		The ways to get one token, each as a series of HTTP requests.
 */
#ifndef CDC_LOG_TOKEN_FETCH_H
#define CDC_LOG_TOKEN_FETCH_H

#include "log/gateway_options.h"
#include "log/http.h"

/* It lives in a memory context of its own, which is current in each step. */
typedef struct TokenFetch
{
	const Gateway *gateway;
	int answers;	   /* how many requests have been answered */
	HttpAnswer answer; /* the last of those */
	List *headers;	   /* for a step to keep until the next */

	/* A step sets one of these three. */
	HttpRequest request;
	char *error;
	char *value;

	/* With the value. */
	int64 life_ms;
	bool may_change; /* whatever its life, look again soon */
} TokenFetch;

/* Called once to begin with, and then with the answer to each request that it makes. */
typedef void (*TokenStep)(TokenFetch *fetch);

/* The names of the options for one OAuth client. */
typedef struct OAuthOptions
{
	const char *url;
	const char *client_id;
	const char *client_secret;
	const char *scope;
} OAuthOptions;

extern const OAuthOptions broker_oauth_options;
extern const OAuthOptions registry_oauth_options;

extern void oauth_step_for_brokers(TokenFetch *fetch);
extern void oauth_step_for_registry(TokenFetch *fetch);
extern void static_token_step(TokenFetch *fetch);
extern void aws_step(TokenFetch *fetch);

/* The step for the gateway's brokers or for its registry, or NULL if they take no token. */
extern TokenStep token_step_for_brokers(const Gateway *gateway);
extern TokenStep token_step_for_registry(const Gateway *gateway);

/* The gateway's SASL extensions, as a list of KafkaSetting. */
extern List *token_extensions(const Gateway *gateway);

/* The path of a "file:" URL, or NULL if it is another. */
extern const char *token_file_path(const char *url);

/* Whether the text can be a header's value and a SASL token: printable ASCII with no space. */
extern bool is_token_text(const char *text);

/* These set the fetch's error if they return NULL or false. "peer" is for messages. */
extern char *token_read_file(TokenFetch *fetch, const char *path);
extern bool token_answer_is_ok(TokenFetch *fetch, const char *peer, const char *reason,
							   const char *secret);

#endif
