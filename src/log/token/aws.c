/*
 * aws.c
 *		AWS credentials for an MSK token, from the one source that the gateway names.
 *
 * AWS's libraries try one source after another. We do not: a gateway must never
 * fall back on the machine's own role, or call an address that nobody chose.
 * Credentials are fetched anew for each token, which is every few minutes.
 */
#include "postgres.h"

#include <time.h>

#include "log/token/fetch.h"
#include "log/token/msk.h"

#define CONTAINER_HOST "http://169.254.170.2"
#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"

/* NULL if it is unset or empty. */
static const char *
environment(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

static const char *
option_or_environment(const TokenFetch *fetch, const char *option, const char *variable)
{
	const char *value = kafka_option(fetch->gateway, option);

	return value ? value : environment(variable);
}

/* Seconds from "now" until a time such as 2024-01-31T23:59:59Z. 0 if it is malformed. */
static int64
seconds_until(const char *text, time_t now)
{
	struct tm parts = {0};

	return strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) ? timegm(&parts) - now : 0;
}

/* The token must not outlive the credentials. "expiration" is NULL if that is not known. */
static void
sign_token(TokenFetch *fetch, AwsCredentials credentials, const char *expiration,
		   const char *origin)
{
	time_t now = time(NULL);
	int64 life_s = expiration ? seconds_until(expiration, now) : MSK_TOKEN_LIFE_S;

	if (credentials.key_id == NULL || credentials.secret_key == NULL)
		fetch->error = psprintf("found no AWS credentials in %s", origin);
	else if (life_s <= 0)
		fetch->error = psprintf("the AWS credentials in %s have expired", origin);
	else
	{
		fetch->value = msk_token(&credentials, kafka_option(fetch->gateway, "aws.region"), now);
		fetch->life_ms = Min(life_s, MSK_TOKEN_LIFE_S) * 1000;
	}
}

static void
from_keys(TokenFetch *fetch)
{
	sign_token(fetch,
			   (AwsCredentials){kafka_option(fetch->gateway, "aws.access.key.id"),
								kafka_option(fetch->gateway, "aws.secret.access.key"),
								kafka_option(fetch->gateway, "aws.session.token")},
			   NULL, "the gateway's options");
}

static void
from_environment(TokenFetch *fetch)
{
	sign_token(fetch,
			   (AwsCredentials){environment("AWS_ACCESS_KEY_ID"),
								environment("AWS_SECRET_ACCESS_KEY"),
								environment("AWS_SESSION_TOKEN")},
			   NULL, "the server's environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY)");
}

/* The text of the first such element of STS's answer, or NULL. Those we read hold no markup. */
static char *
xml_element(const TokenFetch *fetch, const char *name)
{
	const char *start = strstr(fetch->answer.body, psprintf("<%s>", name));

	if (start == NULL)
		return NULL;
	start = strchr(start, '>') + 1;
	start += strspn(start, " \t\r\n");
	return pnstrdup(start, strcspn(start, "<\r\n"));
}

static void
request_role(TokenFetch *fetch)
{
	const Gateway *gateway = fetch->gateway;
	const char *endpoint = kafka_option(gateway, "aws.sts.endpoint");
	const char *region = kafka_option(gateway, "aws.region");
	const char *role = option_or_environment(fetch, "aws.role.arn", "AWS_ROLE_ARN");
	const char *path =
		option_or_environment(fetch, "aws.web.identity.token.file", "AWS_WEB_IDENTITY_TOKEN_FILE");
	const char *identity;

	if (role == NULL || path == NULL)
	{
		fetch->error = "web_identity needs the options \"aws.role.arn\" and "
					   "\"aws.web.identity.token.file\", or AWS_ROLE_ARN and "
					   "AWS_WEB_IDENTITY_TOKEN_FILE in the server's environment";
		return;
	}
	identity = token_read_file(fetch, path);
	if (identity == NULL)
		return;

	/* The session's name is part of the principal, which must not change on a connection. */
	fetch->request.body =
		psprintf("Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s&RoleSessionName=%s"
				 "&WebIdentityToken=%s",
				 http_escape(role), http_escape(kafka_option(gateway, "aws.role.session.name")),
				 http_escape(identity));
	fetch->request.url = endpoint ? endpoint :
									psprintf("https://sts.%s.amazonaws.com%s/", region,
											 strncmp(region, "cn-", 3) == 0 ? ".cn" : "");
}

/* Only the code of an error is shown: its message may quote the identity token. */
static void
from_web_identity(TokenFetch *fetch)
{
	if (fetch->answers == 0)
		request_role(fetch);
	else if (token_answer_is_ok(fetch, "AWS STS", xml_element(fetch, "Code"), NULL))
		sign_token(fetch,
				   (AwsCredentials){xml_element(fetch, "AccessKeyId"),
									xml_element(fetch, "SecretAccessKey"),
									xml_element(fetch, "SessionToken")},
				   xml_element(fetch, "Expiration"), "the answer of AWS STS");
}

/* A container's agent and an instance's metadata service answer alike. */
static void
sign_with_answer(TokenFetch *fetch, const char *peer)
{
	const Value *body = http_read_json(fetch->answer.body);

	if (token_answer_is_ok(fetch, peer, NULL, NULL))
		sign_token(fetch,
				   (AwsCredentials){value_member_text(body, SPAN("AccessKeyId")),
									value_member_text(body, SPAN("SecretAccessKey")),
									value_member_text(body, SPAN("Token"))},
				   value_member_text(body, SPAN("Expiration")), psprintf("the answer of %s", peer));
}

static void
request_from_agent(TokenFetch *fetch)
{
	const char *url = option_or_environment(fetch, "aws.container.endpoint",
											"AWS_CONTAINER_CREDENTIALS_FULL_URI");
	const char *relative = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	const char *path = option_or_environment(fetch, "aws.container.token.file",
											 "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	const char *token =
		path ? token_read_file(fetch, path) : environment("AWS_CONTAINER_AUTHORIZATION_TOKEN");

	if (fetch->error)
		return;
	if (url == NULL && relative == NULL)
	{
		fetch->error = "container needs the option \"aws.container.endpoint\", or "
					   "AWS_CONTAINER_CREDENTIALS_FULL_URI or _RELATIVE_URI in the server's "
					   "environment";
		return;
	}
	fetch->request.url = url ? url : psprintf(CONTAINER_HOST "%s", relative);
	if (token)
		fetch->request.headers = list_make1(psprintf("Authorization: %s", token));
}

static void
from_container(TokenFetch *fetch)
{
	if (fetch->answers == 0)
		request_from_agent(fetch);
	else
		sign_with_answer(fetch, "the container's credentials endpoint");
}

/* IMDSv2 takes three requests: for a session, for the role's name, and for its credentials. */
static void
from_instance(TokenFetch *fetch)
{
	const char *peer = "the instance metadata service";
	const char *endpoint = kafka_option(fetch->gateway, "aws.instance.endpoint");
	char *line;

	if (fetch->answers == 0)
	{
		fetch->request = (HttpRequest){
			.method = "PUT",
			.url = http_join(endpoint, "/latest/api/token"),
			.headers = list_make1("X-aws-ec2-metadata-token-ttl-seconds: 60"),
			.body = "",
		};
		return;
	}
	if (fetch->answers == 3)
	{
		sign_with_answer(fetch, peer);
		return;
	}
	if (!token_answer_is_ok(fetch, peer, fetch->answers == 2 ? "has the instance a role?" : NULL,
							NULL))
		return;

	line = pnstrdup(fetch->answer.body, strcspn(fetch->answer.body, "\r\n"));
	if (!is_token_text(line))
	{
		fetch->error = psprintf("%s gave an unexpected answer", peer);
		return;
	}
	if (fetch->answers == 1)
		fetch->headers = list_make1(psprintf("X-aws-ec2-metadata-token: %s", line));
	fetch->request.headers = fetch->headers;
	fetch->request.url =
		http_join(endpoint, psprintf(INSTANCE_ROLES "%s", fetch->answers == 2 ? line : ""));
}

void
aws_step(TokenFetch *fetch)
{
	static const struct
	{
		const char *name;
		TokenStep step;
	} sources[] = {
		{"keys", from_keys},
		{"environment", from_environment},
		{"web_identity", from_web_identity},
		{"container", from_container},
		{"instance", from_instance},
	};

	for (size_t i = 0; i < lengthof(sources); i++)
	{
		if (kafka_option_is(fetch->gateway, "aws.credentials.source", sources[i].name) &&
			kafka_option(fetch->gateway, "aws.region"))
		{
			sources[i].step(fetch);
			return;
		}
	}
	fetch->error = "gateway option \"aws.credentials.source\" or \"aws.region\" is missing";
}
