/*
 * options.c
 *		Which token a gateway's options ask for, and whether they are complete.
 *
 * gateway_options.c has checked each name, and each value that is a choice.
 */
#include "postgres.h"

#include "log/token.h"
#include "log/token/fetch.h"

#define METHOD "sasl.oauthbearer.method"
#define EXTENSIONS "sasl.oauthbearer.extensions"
#define AWS_SOURCE "aws.credentials.source"
#define BEARER_SOURCE "bearer.auth.credentials.source"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* The options that belong to one source of AWS credentials. */
static const struct
{
	const char *option;
	const char *source;
	bool is_required;
} aws_options[] = {
	{"aws.access.key.id", "keys", true},
	{"aws.secret.access.key", "keys", true},
	{"aws.session.token", "keys", false},
	{"aws.role.arn", "web_identity", false},
	{"aws.role.session.name", "web_identity", false},
	{"aws.web.identity.token.file", "web_identity", false},
	{"aws.sts.endpoint", "web_identity", false},
	{"aws.container.endpoint", "container", false},
	{"aws.container.token.file", "container", false},
	{"aws.instance.endpoint", "instance", false},
};

TokenStep
token_step_for_brokers(const Gateway *gateway)
{
	if (kafka_sasl_mechanism(gateway) == NULL ||
		strcmp(kafka_sasl_mechanism(gateway), "OAUTHBEARER") != 0)
		return NULL;
	return kafka_option_is(gateway, METHOD, "aws_msk_iam") ? aws_step : oauth_step_for_brokers;
}

TokenStep
token_step_for_registry(const Gateway *gateway)
{
	if (kafka_option_is(gateway, BEARER_SOURCE, "SASL_OAUTHBEARER_INHERIT"))
		return token_step_for_brokers(gateway);
	if (kafka_option(gateway, "bearer.auth.token"))
		return static_token_step;
	return kafka_option(gateway, registry_oauth_options.url) ? oauth_step_for_registry : NULL;
}

static char *
trim(const char *text, size_t length)
{
	size_t spaces = Min(strspn(text, " "), length);

	while (length > spaces && text[length - 1] == ' ')
		length--;
	return pnstrdup(text + spaces, length - spaces);
}

List *
token_extensions(const Gateway *gateway)
{
	const char *rest = kafka_option(gateway, EXTENSIONS);
	List *extensions = NIL;

	while (rest && *rest)
	{
		char *pair = pnstrdup(rest, strcspn(rest, ","));
		const char *equals = strchr(pair, '=');
		const char *name = equals ? trim(pair, equals - pair) : "";
		const char *value = equals ? trim(equals + 1, strlen(equals + 1)) : "";

		if (*name == '\0' || name[strspn(name, LETTERS)] != '\0' || strcmp(name, "auth") == 0 ||
			!is_token_text(value))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid value for gateway option \"%s\"", EXTENSIONS),
					errhint("Write it as \"logicalCluster=lkc-1,identityPoolId=pool-1\"."));
		extensions = kafka_settings_add(extensions, name, value);
		rest += strlen(pair);
		rest += strspn(rest, ", ");
	}
	return extensions;
}

static void
require_option(const Gateway *gateway, const char *option, const char *purpose)
{
	if (kafka_option(gateway, option) == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s needs the gateway option \"%s\"", purpose, option),
				errhint("docs/hosted-kafka.md has an example for each service."));
}

/* Refuses every option whose name starts with "prefix". */
static void
refuse_options(const Gateway *gateway, const char *prefix, const char *condition)
{
	ListCell *cell;

	foreach (cell, kafka_settings_from_jsonb(gateway->options))
	{
		const KafkaSetting *setting = lfirst(cell);

		if (strncmp(setting->name, prefix, strlen(prefix)) == 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("gateway option \"%s\" has no effect %s", setting->name, condition),
					errhint("docs/hosted-kafka.md has an example for each service."));
	}
}

/* A URL is shown in lists, so it must hold no password. In case it does, it is not repeated. */
static void
check_url(const Gateway *gateway, const char *option)
{
	const char *url = kafka_option(gateway, option);

	if (url && (!http_url_is_valid(url) || strchr(url, '@')))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway option \"%s\" is not an HTTP or HTTPS URL without credentials",
					   option));
}

static void
check_header_value(const Gateway *gateway, const char *option)
{
	const char *value = kafka_option(gateway, option);

	if (value && !is_token_text(value))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for gateway option \"%s\"", option),
				errhint("Give one word of ASCII, with no space or line break."));
}

static void
check_oauth(const Gateway *gateway, const OAuthOptions *options, const char *purpose)
{
	require_option(gateway, options->url, purpose);
	if (token_file_path(kafka_option(gateway, options->url)))
	{
		refuse_options(gateway, options->client_id, "with a token file");
		refuse_options(gateway, options->client_secret, "with a token file");
		refuse_options(gateway, options->scope, "with a token file");
		return;
	}
	check_url(gateway, options->url);
	require_option(gateway, options->client_id, purpose);
	require_option(gateway, options->client_secret, purpose);
}

static void
check_aws(const Gateway *gateway)
{
	const char *region = kafka_option(gateway, "aws.region");

	require_option(gateway, "aws.region", "aws_msk_iam");
	require_option(gateway, AWS_SOURCE, "aws_msk_iam");
	if (*region == '\0' || region[strspn(region, "abcdefghijklmnopqrstuvwxyz0123456789-")] != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for gateway option \"aws.region\""),
				errhint("Give its code, such as \"eu-west-1\"."));

	for (size_t i = 0; i < lengthof(aws_options); i++)
	{
		const char *option = aws_options[i].option;

		if (!kafka_option_is(gateway, AWS_SOURCE, aws_options[i].source))
			refuse_options(gateway, option,
						   psprintf("unless \"%s\" is %s", AWS_SOURCE, aws_options[i].source));
		else if (aws_options[i].is_required)
			require_option(gateway, option, "the source keys");
		if (strstr(option, ".endpoint"))
			check_url(gateway, option);
	}
	refuse_options(gateway, "sasl.oauthbearer.client.", "with aws_msk_iam");
	refuse_options(gateway, broker_oauth_options.url, "with aws_msk_iam");
	refuse_options(gateway, broker_oauth_options.scope, "with aws_msk_iam");
}

static void
check_registry(const Gateway *gateway)
{
	TokenStep step = token_step_for_registry(gateway);

	if (kafka_option_is(gateway, BEARER_SOURCE, "STATIC_TOKEN"))
		require_option(gateway, "bearer.auth.token", "STATIC_TOKEN");
	if (kafka_option_is(gateway, BEARER_SOURCE, "SASL_OAUTHBEARER_INHERIT"))
		require_option(gateway, broker_oauth_options.url, "SASL_OAUTHBEARER_INHERIT");
	if (kafka_option_is(gateway, BEARER_SOURCE, "OAUTHBEARER") || step == oauth_step_for_registry)
		check_oauth(gateway, &registry_oauth_options, "the registry's OAuth client");

	if (step)
		refuse_options(gateway, "basic.auth.", "with a bearer token");
	else
		refuse_options(
			gateway, "bearer.auth.",
			psprintf("without \"bearer.auth.token\" or \"%s\"", registry_oauth_options.url));
	check_header_value(gateway, "bearer.auth.token");
	check_header_value(gateway, "bearer.auth.logical.cluster");
	check_header_value(gateway, "bearer.auth.identity.pool.id");
}

void
token_check_options(const Gateway *gateway)
{
	TokenStep step = token_step_for_brokers(gateway);

	if (step == NULL)
		refuse_options(
			gateway, "sasl.oauthbearer.",
			"unless \"security.protocol\" is SASL and \"sasl.mechanism\" is OAUTHBEARER");
	else
		refuse_options(gateway, "sasl.password", "with OAUTHBEARER");

	if (step == aws_step)
		check_aws(gateway);
	else
		refuse_options(gateway, "aws.", "unless \"" METHOD "\" is aws_msk_iam");
	if (step == oauth_step_for_brokers)
		check_oauth(gateway, &broker_oauth_options, "OAUTHBEARER");
	(void) token_extensions(gateway);
	check_registry(gateway);
}
