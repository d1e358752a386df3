/*
 * oauth.c
 *		Tokens from OAuth's client credentials grant (RFC 6749, 4.4), a file or an option.
 */
#include "postgres.h"

#include <time.h>

#include "common/base64.h"

#include "log/token/fetch.h"

/* The life of a token that does not tell it, and the most that we believe. */
#define ASSUMED_LIFE_S 300
#define MAX_LIFE_S SECS_PER_DAY

const OAuthOptions broker_oauth_options = {
	.url = "sasl.oauthbearer.token.endpoint.url",
	.client_id = "sasl.oauthbearer.client.id",
	.client_secret = "sasl.oauthbearer.client.secret",
	.scope = "sasl.oauthbearer.scope",
};

const OAuthOptions registry_oauth_options = {
	.url = "bearer.auth.issuer.endpoint.url",
	.client_id = "bearer.auth.client.id",
	.client_secret = "bearer.auth.client.secret",
	.scope = "bearer.auth.scope",
};

const char *
token_file_path(const char *url)
{
	if (pg_strncasecmp(url, "file:", 5) != 0)
		return NULL;
	return strncmp(url + 5, "///", 3) == 0 ? url + 7 : url + 5;
}

/* The claims of a JWT, or NULL if the token is none. The signature is the broker's to check. */
static Value *
read_claims(const char *token)
{
	const char *start = strchr(token, '.');
	const char *end = start ? strchr(start + 1, '.') : NULL;
	StringInfoData base64;
	char *claims;

	if (end == NULL)
		return NULL;
	initStringInfo(&base64);
	for (const char *next = start + 1; next < end; next++)
		appendStringInfoChar(&base64, *next == '-' ? '+' : *next == '_' ? '/' : *next);
	while (base64.len % 4 != 0)
		appendStringInfoChar(&base64, '=');

	claims = palloc0(base64.len + 1);
	if (pg_b64_decode(base64.data, base64.len, (void *) claims, base64.len) < 0)
		return NULL;
	return http_read_json(claims);
}

/* "expires_in" is the endpoint's word, or NULL. It is preferred, since it needs no right clock. */
static void
take_token(TokenFetch *fetch, char *token, const char *expires_in, const char *origin)
{
	const char *expiry = value_member_text(read_claims(token), SPAN("exp"));
	double life_s = ASSUMED_LIFE_S;

	if (expires_in)
		life_s = strtod(expires_in, NULL);
	else if (expiry)
		life_s = strtod(expiry, NULL) - (double) time(NULL);

	if (life_s > 0)
	{
		fetch->value = token;
		fetch->life_ms = (int64) (Min(life_s, MAX_LIFE_S) * 1000);
	}
	else
		fetch->error = psprintf("the token from %s has expired", origin);
}

static void
request_token(TokenFetch *fetch, const OAuthOptions *options)
{
	const char *client_id = kafka_option(fetch->gateway, options->client_id);
	const char *secret = kafka_option(fetch->gateway, options->client_secret);
	const char *scope = kafka_option(fetch->gateway, options->scope);

	fetch->request = (HttpRequest){
		.url = kafka_option(fetch->gateway, options->url),
		.user = client_id,
		.password = secret,
		.headers = list_make1("Accept: application/json"),
		.body = psprintf("grant_type=client_credentials%s%s", scope ? "&scope=" : "",
						 scope ? http_escape(scope) : ""),
	};
}

static void
read_answer(TokenFetch *fetch, const OAuthOptions *options)
{
	const Value *body = http_read_json(fetch->answer.body);
	const char *code = value_member_text(body, SPAN("error"));
	const char *description = value_member_text(body, SPAN("error_description"));
	char *token = value_member_text(body, SPAN("access_token"));

	if (!token_answer_is_ok(fetch, "the token endpoint",
							code && description ? psprintf("%s (%s)", code, description) : code,
							kafka_option(fetch->gateway, options->client_secret)))
		return;
	if (token && is_token_text(token))
		take_token(fetch, token, value_member_text(body, SPAN("expires_in")), "the token endpoint");
	else
		fetch->error =
			psprintf("the token endpoint gave no access_token; see \"%s\"", options->url);
}

static void
oauth_step(TokenFetch *fetch, const OAuthOptions *options)
{
	const char *url = kafka_option(fetch->gateway, options->url);
	const char *path = url ? token_file_path(url) : NULL;

	if (url == NULL)
		fetch->error = psprintf("gateway option \"%s\" is missing", options->url);
	else if (path)
	{
		char *token = token_read_file(fetch, path);

		fetch->may_change = true;
		if (token)
			take_token(fetch, token, NULL, psprintf("the file \"%s\"", path));
	}
	else if (fetch->answers == 0)
		request_token(fetch, options);
	else
		read_answer(fetch, options);
}

void
oauth_step_for_brokers(TokenFetch *fetch)
{
	oauth_step(fetch, &broker_oauth_options);
}

void
oauth_step_for_registry(TokenFetch *fetch)
{
	oauth_step(fetch, &registry_oauth_options);
}

void
static_token_step(TokenFetch *fetch)
{
	const char *token = kafka_option(fetch->gateway, "bearer.auth.token");

	if (token && is_token_text(token))
		take_token(fetch, pstrdup(token), NULL, "option \"bearer.auth.token\"");
	else
		fetch->error = "gateway option \"bearer.auth.token\" does not hold one token";
}
