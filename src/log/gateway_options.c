/*
 * gateway_options.c
 *		The options of a Kafka gateway.
 *
 * They have librdkafka's names, which people know from their other clients.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/varlena.h"

#include "catalog/names.h"
#include "format/options.h"
#include "log/gateway_options.h"
#include "log/http.h"

#define MAX_KAFKA_NAME_LEN 200

/* The longest string of Kafka's protocol. */
#define MAX_STRING_LEN PG_INT16_MAX

#define DAY_MS 86400000

typedef enum OptionType
{
	OPTION_TEXT,
	OPTION_SECRET,
	OPTION_NAME, /* made of what a topic's name may hold */
	OPTION_CHOICE,
	OPTION_BOOLEAN,
	OPTION_NUMBER
} OptionType;

typedef struct AllowedOption
{
	const char *name;
	OptionType type;
	const char *fallback;
	const char *choices; /* separated by ", " */
	int min;
	int max;
} AllowedOption;

#define MECHANISMS "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER"
#define CODECS "none, gzip, snappy, lz4, zstd"
#define DEBUG_CONTEXTS "generic, broker, topic, metadata, feature, msg, protocol, fetch, admin, eos"

/* clang-format off */
#define TEXT(option, value) {.name = (option), .type = OPTION_TEXT, .fallback = (value)}
#define SECRET(option) {.name = (option), .type = OPTION_SECRET}
#define NAME(option, value) {.name = (option), .type = OPTION_NAME, .fallback = (value)}
#define CHOICE(option, value, list) {(option), OPTION_CHOICE, (value), .choices = (list)}
#define BOOLEAN(option, value) {.name = (option), .type = OPTION_BOOLEAN, .fallback = (value)}
#define NUMBER(option, value, low, high) {(option), OPTION_NUMBER, (value), NULL, (low), (high)}
/* clang-format on */

static const AllowedOption allowed_options[] = {
	TEXT("client.id", "cdc"),
	TEXT("debug", NULL),
	NAME("progress.topic", DEFAULT_PROGRESS_TOPIC),
	NAME("transactional.id.prefix", "cdc-"),

	TEXT("client.rack", NULL),
	CHOICE("broker.address.family", "any", "any, v4, v6"),
	NUMBER("connections.max.idle.ms", "180000", 0, PG_INT32_MAX),
	NUMBER("socket.connection.setup.timeout.ms", "10000", 1000, PG_INT32_MAX),
	BOOLEAN("socket.keepalive.enable", "true"),
	NUMBER("socket.receive.buffer.bytes", NULL, 0, 100000000),
	NUMBER("socket.send.buffer.bytes", NULL, 0, 100000000),

	CHOICE("acks", "all", "all, -1"),
	NUMBER("batch.num.messages", "10000", 1, 1000000),
	NUMBER("batch.size", "1000000", 1, PG_INT32_MAX),
	CHOICE("compression.codec", NULL, CODECS),
	CHOICE("compression.type", "lz4", CODECS),
	NUMBER("compression.level", "-1", -1, 12),
	NUMBER("message.max.bytes", NULL, 1000, 1000000000),
	NUMBER("request.timeout.ms", "20000", 1, 900000),
	NUMBER("retry.backoff.ms", "10", 1, 300000),
	NUMBER("transaction.timeout.ms", "30000", 1000, PG_INT32_MAX),

	BOOLEAN("check.crcs", "true"),
	NUMBER("fetch.wait.max.ms", "100", 0, 300000),

	CHOICE("security.protocol", "plaintext", "plaintext, ssl, sasl_plaintext, sasl_ssl"),
	CHOICE("sasl.mechanism", NULL, MECHANISMS),
	CHOICE("sasl.mechanisms", NULL, MECHANISMS),
	TEXT("sasl.username", NULL),
	SECRET("sasl.password"),
	TEXT("ssl.ca.location", NULL),
	TEXT("ssl.ca.pem", NULL),
	TEXT("ssl.certificate.location", NULL),
	TEXT("ssl.certificate.pem", NULL),
	TEXT("ssl.key.location", NULL),
	SECRET("ssl.key.pem"),
	SECRET("ssl.key.password"),
	TEXT("ssl.keystore.location", NULL),
	SECRET("ssl.keystore.password"),
	TEXT("ssl.crl.location", NULL),
	TEXT("ssl.cipher.suites", NULL),
	TEXT("ssl.curves.list", NULL),
	TEXT("ssl.sigalgs.list", NULL),
	CHOICE("ssl.endpoint.identification.algorithm", "https", "https, none"),
	BOOLEAN("enable.ssl.certificate.verification", "true"),

	CHOICE("sasl.oauthbearer.method", NULL, "oidc, aws_msk_iam"),
	TEXT("sasl.oauthbearer.client.id", NULL),
	SECRET("sasl.oauthbearer.client.secret"),
	TEXT("sasl.oauthbearer.token.endpoint.url", NULL),
	TEXT("sasl.oauthbearer.scope", NULL),
	TEXT("sasl.oauthbearer.extensions", NULL),
	TEXT("https.ca.location", NULL),

	TEXT("aws.region", NULL),
	CHOICE("aws.credentials.source", NULL, "keys, environment, web_identity, container, instance"),
	TEXT("aws.access.key.id", NULL),
	SECRET("aws.secret.access.key"),
	SECRET("aws.session.token"),
	TEXT("aws.role.arn", NULL),
	TEXT("aws.role.session.name", "cdc"),
	TEXT("aws.web.identity.token.file", NULL),
	TEXT("aws.sts.endpoint", NULL),
	TEXT("aws.container.endpoint", NULL),
	TEXT("aws.container.token.file", NULL),
	TEXT("aws.instance.endpoint", "http://169.254.169.254"),

	BOOLEAN("auto.register.schemas", "true"),
	CHOICE("basic.auth.credentials.source", NULL, "USER_INFO, URL"),
	SECRET("basic.auth.user.info"),
	CHOICE("bearer.auth.credentials.source", NULL,
		   "STATIC_TOKEN, OAUTHBEARER, SASL_OAUTHBEARER_INHERIT"),
	SECRET("bearer.auth.token"),
	TEXT("bearer.auth.issuer.endpoint.url", NULL),
	TEXT("bearer.auth.client.id", NULL),
	SECRET("bearer.auth.client.secret"),
	TEXT("bearer.auth.scope", NULL),
	TEXT("bearer.auth.logical.cluster", NULL),
	TEXT("bearer.auth.identity.pool.id", NULL),
	TEXT("schema.registry.ssl.ca.location", NULL),
	TEXT("schema.registry.ssl.certificate.location", NULL),
	TEXT("schema.registry.ssl.key.location", NULL),
	SECRET("schema.registry.ssl.key.password"),

	/* These tune timers that we do not have. People paste them along with the rest. */
	NUMBER("broker.address.ttl", NULL, 0, DAY_MS),
	NUMBER("linger.ms", NULL, 0, 900000),
	NUMBER("metadata.max.age.ms", NULL, 1, DAY_MS),
	NUMBER("reconnect.backoff.ms", NULL, 0, DAY_MS),
	NUMBER("reconnect.backoff.max.ms", NULL, 0, DAY_MS),
	NUMBER("topic.metadata.refresh.interval.ms", NULL, -1, DAY_MS),
};

static const AllowedOption *
find_option(const char *name)
{
	for (size_t i = 0; i < lengthof(allowed_options); i++)
	{
		if (strcmp(allowed_options[i].name, name) == 0)
			return &allowed_options[i];
	}
	return NULL;
}

List *
kafka_settings_add(List *settings, const char *name, const char *value)
{
	KafkaSetting *setting = palloc(sizeof(KafkaSetting));

	setting->name = pstrdup(name);
	setting->value = pstrdup(value);
	return lappend(settings, setting);
}

List *
kafka_settings_from_jsonb(Jsonb *object)
{
	List *settings = NIL;
	ListCell *cell;

	foreach (cell, settings_of_object(object, "options"))
	{
		const Setting *member = lfirst(cell);

		if (member->value == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("option \"%s\" must be a string, a number or a boolean",
						   abbreviated(member->name)),
					errhint("Leave it out to have its default."));
		settings = kafka_settings_add(settings, member->name, member->value);
	}
	return settings;
}

const char *
kafka_option(const Gateway *gateway, const char *name)
{
	JsonbValue value;
	const char *text = NULL;

	if (gateway->options &&
		getKeyJsonValueFromContainer(&gateway->options->root, name, (int) strlen(name), &value))
		text = scalar_text(&value);
	return text ? text : find_option(name)->fallback;
}

int
kafka_option_int(const Gateway *gateway, const char *name)
{
	const char *value = kafka_option(gateway, name);

	return value ? (int) strtol(value, NULL, 0) : 0;
}

bool
kafka_option_bool(const Gateway *gateway, const char *name)
{
	bool value;

	return !parse_bool(kafka_option(gateway, name), &value) || value;
}

bool
kafka_option_is(const Gateway *gateway, const char *name, const char *choice)
{
	const char *value = kafka_option(gateway, name);

	return value && pg_strcasecmp(value, choice) == 0;
}

bool
kafka_uses_tls(const Gateway *gateway)
{
	return kafka_option_is(gateway, "security.protocol", "ssl") ||
		   kafka_option_is(gateway, "security.protocol", "sasl_ssl");
}

const char *
kafka_sasl_mechanism(const Gateway *gateway)
{
	const char *mechanism = kafka_option(gateway, "sasl.mechanism");

	if (pg_strncasecmp(kafka_option(gateway, "security.protocol"), "sasl", 4) != 0)
		return NULL;
	if (mechanism == NULL)
		mechanism = kafka_option(gateway, "sasl.mechanisms");
	return mechanism ? asc_toupper(mechanism, strlen(mechanism)) : "PLAIN";
}

static List *
split_at_commas(const char *text)
{
	List *items;

	return SplitGUCList(pstrdup(text), ',', &items) ? items : NIL;
}

static void
check_choice(const char *name, const char *value, const char *choices)
{
	ListCell *cell;

	foreach (cell, split_at_commas(choices))
	{
		if (pg_strcasecmp(lfirst(cell), value) == 0)
			return;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for gateway option \"%s\": \"%s\"", name, abbreviated(value)),
			errhint("Allowed values: %s.", choices));
}

static void
check_debug_contexts(const char *value)
{
	List *contexts = split_at_commas(value);
	ListCell *cell;

	if (contexts == NIL)
		contexts = list_make1(pstrdup(value));
	foreach (cell, contexts)
		check_choice("debug", lfirst(cell), DEBUG_CONTEXTS);
}

static const char *
skip_name(const char *text)
{
	while (is_name_character(*text))
		text++;
	return text;
}

static void
check_kafka_name(const KafkaSetting *setting)
{
	const char *end = skip_name(setting->value);

	if (*end != '\0' || end == setting->value || end - setting->value > MAX_KAFKA_NAME_LEN)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for gateway option \"%s\": \"%s\"", setting->name,
					   abbreviated(setting->value)),
				errhint("Use 1 to %d letters, digits, \".\", \"_\" or \"-\".", MAX_KAFKA_NAME_LEN));
}

/* Only the options that are meant for a secret are kept out of lists and errors. */
static void
check_secrecy(const KafkaSetting *setting, bool secret)
{
	if (!secret && strstr(setting->value, "PRIVATE KEY-----"))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway option \"%s\" must not hold a private key", setting->name),
				errhint("Give the key in \"ssl.key.pem\", or the path of its file."));
	if (secret && strcmp(setting->value, MASKED_SECRET) == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway option \"%s\" is masked, and has no value to keep", setting->name),
				errhint("Give the secret itself."));
}

static void
check_number(const KafkaSetting *setting, const AllowedOption *option)
{
	char *end;
	double value = strtod(setting->value, &end);

	if (end == setting->value || *end != '\0' || !(value >= option->min && value <= option->max))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for gateway option \"%s\": \"%s\"", setting->name,
					   abbreviated(setting->value)),
				errhint("Give a number from %d to %d.", option->min, option->max));
}

static void
check_setting(const KafkaSetting *setting)
{
	const AllowedOption *option = find_option(setting->name);
	bool unused;

	if (option == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("gateway option \"%s\" is unknown or not allowed", abbreviated(setting->name)),
			strcmp(setting->name, "sasl.jaas.config") == 0 ?
				errhint("Use \"sasl.username\" and \"sasl.password\".") :
				errhint("docs/kafka.md lists the options."));

	check_secrecy(setting, option->type == OPTION_SECRET);
	if (option->type == OPTION_CHOICE)
		check_choice(setting->name, setting->value, option->choices);
	else if (option->type == OPTION_BOOLEAN && !parse_bool(setting->value, &unused))
		check_choice(setting->name, setting->value, "true, false");
	else if (option->type == OPTION_NUMBER)
		check_number(setting, option);
	else if (option->type == OPTION_NAME)
		check_kafka_name(setting);
	else if (strcmp(setting->name, "debug") == 0)
		check_debug_contexts(setting->value);
	else if (strncmp(setting->name, "client.", 7) == 0 && strlen(setting->value) > MAX_STRING_LEN)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway option \"%s\" is too long", setting->name));
}

static void
check_sasl(const Gateway *gateway)
{
	const char *protocol = kafka_option(gateway, "security.protocol");
	bool uses_sasl = kafka_sasl_mechanism(gateway) != NULL;
	bool uses_token = uses_sasl && strcmp(kafka_sasl_mechanism(gateway), "OAUTHBEARER") == 0;
	bool has_user = kafka_option(gateway, "sasl.username");
	bool has_password = kafka_option(gateway, "sasl.password");
	bool has_mechanism =
		kafka_option(gateway, "sasl.mechanism") || kafka_option(gateway, "sasl.mechanisms");

	if (uses_sasl && !uses_token && !(has_mechanism && has_user && has_password))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("security protocol \"%s\" needs more options", protocol),
				errhint("Give \"sasl.username\", \"sasl.password\" and \"sasl.mechanism\" (%s).",
						MECHANISMS));
	if (!uses_sasl && has_password)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"sasl.password\" has no effect without SASL"),
				errhint("Set \"security.protocol\" to \"sasl_ssl\" or \"sasl_plaintext\"."));
}

static bool
is_broker_address(const char *address)
{
	const char *scheme = strstr(address, "://");
	const char *host = scheme ? scheme + 3 : address;
	const char *rest = skip_name(host);
	char *end;
	long port;

	if (*host == '[' && strchr(host, ']'))
		rest = strchr(host, ']') + 1;
	if (rest == host || *rest != ':')
		return rest != host && *rest == '\0';
	port = strtol(rest + 1, &end, 10);
	return *end == '\0' && port > 0 && port <= PG_UINT16_MAX;
}

static void
check_brokers(const char *brokers)
{
	List *addresses = split_at_commas(brokers);
	bool valid = addresses != NIL && strchr(brokers, '"') == NULL;
	ListCell *cell;

	foreach (cell, addresses)
		valid = valid && is_broker_address(lfirst(cell));
	if (valid)
		return;

	/* A connection string in the place of the brokers may hold a password. */
	if (strpbrk(brokers, "@="))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the list of brokers must not hold credentials or settings"),
				errhint("Give those in options. Name a PostgreSQL server with conninfo => '...'."));
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid list of brokers: \"%s\"", abbreviated(brokers)),
			errhint("Give host:port, or several of them separated by commas."));
}

List *
kafka_broker_addresses(const Gateway *gateway)
{
	check_brokers(gateway->brokers);
	return split_at_commas(gateway->brokers);
}

/* A password may hold a comma, so only one that comes before a URL separates. */
static List *
split_urls(const char *text)
{
	List *urls = NIL;

	for (const char *comma = strchr(text, ','); comma; comma = strchr(comma + 1, ','))
	{
		const char *next = comma + 1 + strspn(comma + 1, " ");
		size_t length = comma - text;

		if (pg_strncasecmp(next, "http://", 7) != 0 && pg_strncasecmp(next, "https://", 8) != 0)
			continue;
		while (length > 0 && text[length - 1] == ' ')
			length--;
		urls = lappend(urls, pnstrdup(text, length));
		text = next;
	}
	return lappend(urls, pstrdup(text));
}

/* With a slash in a password, what comes before it would be taken for the host. */
static bool
has_credentials_in_path(const char *url)
{
	const char *path = strchr(strstr(url, "://") + 3, '/');

	return path && strchr(path, '@');
}

/* A URL may hold a password, so it is not repeated. */
List *
kafka_registry_urls(const Gateway *gateway)
{
	List *urls = split_urls(gateway->schema_registry);
	ListCell *cell;

	foreach (cell, urls)
		if (!http_url_is_valid(lfirst(cell)) || strpbrk(lfirst(cell), "?#") ||
			has_credentials_in_path(lfirst(cell)))
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("schema_registry is not an HTTP or HTTPS URL, or a list of them"),
				errhint("Give URLs with no query, such as https://registry:8081. Percent-encode a "
						"password in one, or use the option \"basic.auth.user.info\"."));
	return urls;
}

void
kafka_check_options(const Gateway *gateway)
{
	ListCell *cell;

	foreach (cell, kafka_settings_from_jsonb(gateway->options))
	{
		const KafkaSetting *setting = lfirst(cell);

		if (gateway->kind != GATEWAY_KAFKA)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("gateway option \"%s\" applies only to Kafka", abbreviated(setting->name)),
				errhint("Put the settings of a PostgreSQL gateway in its conninfo."));
		check_setting(setting);
	}
	check_sasl(gateway);
	if (gateway->kind == GATEWAY_KAFKA)
		check_brokers(gateway->brokers);
	if (gateway->schema_registry)
		(void) kafka_registry_urls(gateway);
}

Jsonb *
kafka_public_options(const Gateway *gateway)
{
	JsonbParseState *state = NULL;
	JsonbIterator *members = JsonbIteratorInit(&gateway->options->root);
	JsonbIteratorToken token;
	JsonbValue value;
	JsonbValue *result = NULL;
	const AllowedOption *option = NULL;

	while ((token = JsonbIteratorNext(&members, &value, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			option = find_option(pnstrdup(value.val.string.val, value.val.string.len));
		else if (token == WJB_VALUE && (option == NULL || option->type == OPTION_SECRET))
			value = (JsonbValue){.type = jbvString,
								 .val.string = {sizeof(MASKED_SECRET) - 1, MASKED_SECRET}};
		result = pushJsonbValue(&state, token, token < WJB_BEGIN_ARRAY ? &value : NULL);
	}
	return JsonbValueToJsonb(result);
}

char *
kafka_public_registry(const Gateway *gateway)
{
	StringInfo shown = makeStringInfo();
	ListCell *cell;

	if (gateway->schema_registry == NULL)
		return NULL;
	foreach (cell, split_urls(gateway->schema_registry))
	{
		const char *url = lfirst(cell);
		const char *scheme_end = strstr(url, "://");
		const char *credentials_end = scheme_end ? strrchr(scheme_end, '@') : NULL;

		if (shown->len > 0)
			appendStringInfoChar(shown, ',');
		if (credentials_end)
			appendStringInfo(shown, "%.*s://" MASKED_SECRET, (int) (scheme_end - url), url);
		appendStringInfoString(shown, credentials_end ? credentials_end : url);
	}
	return shown->data;
}
