/*
 * gateway_options.c
 *		The options of a Kafka gateway.
 *
 * Some of librdkafka's options load a library or run a command as soon as they
 * are set, so a name is looked up here before the library ever sees it.
 */
#include "postgres.h"

#include <curl/curl.h>
#include <librdkafka/rdkafka.h>

#include "utils/varlena.h"

#include "catalog/names.h"
#include "format/options.h"
#include "log/gateway_options.h"

#define CLIENTS (KAFKA_PRODUCER | KAFKA_CONSUMER)
#define SECRET 0x04
#define KAFKA_NAME 0x08 /* the value is made of what a topic's name may hold */

#define MAX_KAFKA_NAME_LEN 200

typedef struct AllowedOption
{
	const char *name;
	int flags;
	const char *choices; /* separated by ", "; NULL leaves the check to librdkafka */
	const char *fallback;
} AllowedOption;

#define MECHANISMS "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512"

/* The contexts that are left out print credentials. */
#define DEBUG_CONTEXTS "generic, broker, topic, metadata, feature, msg, protocol, fetch, admin, eos"

#define OPTION(option, ...) \
	{ \
		.name = option, .flags = __VA_ARGS__ \
	}

static const AllowedOption allowed_options[] = {
	OPTION("progress.topic", KAFKA_NAME, .fallback = DEFAULT_PROGRESS_TOPIC),
	OPTION("transactional.id.prefix", KAFKA_NAME, .fallback = "cdc-"),

	OPTION("auto.register.schemas", 0, .choices = "true, false", .fallback = "true"),
	OPTION("basic.auth.credentials.source", 0, .choices = "USER_INFO, URL"),
	OPTION("basic.auth.user.info", SECRET),
	OPTION("schema.registry.ssl.ca.location", 0),
	OPTION("schema.registry.ssl.certificate.location", 0),
	OPTION("schema.registry.ssl.key.location", 0),
	OPTION("schema.registry.ssl.key.password", SECRET),

	OPTION("security.protocol", CLIENTS),
	OPTION("sasl.mechanism", CLIENTS, .choices = MECHANISMS),
	OPTION("sasl.mechanisms", CLIENTS, .choices = MECHANISMS),
	OPTION("sasl.username", CLIENTS),
	OPTION("sasl.password", CLIENTS | SECRET),
	OPTION("ssl.ca.location", CLIENTS),
	OPTION("ssl.ca.pem", CLIENTS),
	OPTION("ssl.certificate.location", CLIENTS),
	OPTION("ssl.certificate.pem", CLIENTS),
	OPTION("ssl.key.location", CLIENTS),
	OPTION("ssl.key.pem", CLIENTS | SECRET),
	OPTION("ssl.key.password", CLIENTS | SECRET),
	OPTION("ssl.keystore.location", CLIENTS),
	OPTION("ssl.keystore.password", CLIENTS | SECRET),
	OPTION("ssl.crl.location", CLIENTS),
	OPTION("ssl.cipher.suites", CLIENTS),
	OPTION("ssl.curves.list", CLIENTS),
	OPTION("ssl.sigalgs.list", CLIENTS),
	OPTION("ssl.endpoint.identification.algorithm", CLIENTS),
	OPTION("enable.ssl.certificate.verification", CLIENTS),

	OPTION("client.id", CLIENTS),
	OPTION("client.rack", CLIENTS),
	OPTION("debug", CLIENTS),
	OPTION("broker.address.family", CLIENTS),
	OPTION("broker.address.ttl", CLIENTS),
	OPTION("connections.max.idle.ms", CLIENTS),
	OPTION("metadata.max.age.ms", CLIENTS),
	OPTION("topic.metadata.refresh.interval.ms", CLIENTS),
	OPTION("reconnect.backoff.ms", CLIENTS),
	OPTION("reconnect.backoff.max.ms", CLIENTS),
	OPTION("socket.connection.setup.timeout.ms", CLIENTS),
	OPTION("socket.keepalive.enable", CLIENTS),
	OPTION("socket.receive.buffer.bytes", CLIENTS),
	OPTION("socket.send.buffer.bytes", CLIENTS),

	OPTION("acks", KAFKA_PRODUCER, .choices = "all, -1"),
	OPTION("batch.num.messages", KAFKA_PRODUCER),
	OPTION("batch.size", KAFKA_PRODUCER, .fallback = "1000000"),
	OPTION("compression.codec", KAFKA_PRODUCER),
	OPTION("compression.type", KAFKA_PRODUCER),
	OPTION("compression.level", KAFKA_PRODUCER),
	OPTION("linger.ms", KAFKA_PRODUCER),
	OPTION("message.max.bytes", KAFKA_PRODUCER),
	OPTION("request.timeout.ms", KAFKA_PRODUCER),
	OPTION("retry.backoff.ms", KAFKA_PRODUCER),
	OPTION("transaction.timeout.ms", KAFKA_PRODUCER),

	OPTION("check.crcs", KAFKA_CONSUMER),
	OPTION("fetch.wait.max.ms", KAFKA_CONSUMER),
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

/* A restored dump may hold any row, so the allow-list applies here too. */
List *
kafka_client_settings(const Gateway *gateway, int client)
{
	List *settings = kafka_settings_add(NIL, "bootstrap.servers", gateway->brokers);
	ListCell *cell;

	foreach (cell, kafka_settings_from_jsonb(gateway->options))
	{
		KafkaSetting *setting = lfirst(cell);
		const AllowedOption *option = find_option(setting->name);

		if (option && (option->flags & client))
			settings = lappend(settings, setting);
	}
	return settings;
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
		if (strcmp(lfirst(cell), value) == 0)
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
check_with_library(const KafkaSetting *setting, bool secret)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	char reason[256];
	bool valid = rd_kafka_conf_set(conf, setting->name, setting->value, reason, sizeof(reason)) ==
				 RD_KAFKA_CONF_OK;

	rd_kafka_conf_destroy(conf);
	if (!valid)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for gateway option \"%s\"", setting->name),
				secret ? 0 : errdetail_internal("%s", reason),
				errhint("librdkafka's CONFIGURATION.md gives the values of each option."));
}

static void
check_setting(const KafkaSetting *setting)
{
	const AllowedOption *option = find_option(setting->name);

	if (option == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("gateway option \"%s\" is unknown or not allowed", abbreviated(setting->name)),
			errdetail("Options that load code, run commands or weaken delivery are refused."),
			strcmp(setting->name, "sasl.jaas.config") == 0 ?
				errhint("Use \"sasl.username\" and \"sasl.password\".") :
				errhint("docs/kafka.md lists the options."));

	check_secrecy(setting, option->flags & SECRET);
	if (option->choices)
		check_choice(setting->name, setting->value, option->choices);
	else if (strcmp(setting->name, "debug") == 0)
		check_debug_contexts(setting->value);
	else if (option->flags & KAFKA_NAME)
		check_kafka_name(setting);
	else if (option->flags & CLIENTS)
		check_with_library(setting, option->flags & SECRET);
}

/* Without a mechanism librdkafka picks Kerberos, for which it runs a command. */
static void
check_sasl(const Gateway *gateway)
{
	const char *protocol = kafka_option(gateway, "security.protocol");
	bool uses_sasl = protocol && pg_strncasecmp(protocol, "sasl", 4) == 0;
	bool has_user = kafka_option(gateway, "sasl.username");
	bool has_password = kafka_option(gateway, "sasl.password");
	bool has_mechanism =
		kafka_option(gateway, "sasl.mechanism") || kafka_option(gateway, "sasl.mechanisms");

	if (uses_sasl && !(has_mechanism && has_user && has_password))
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

/* With a slash in a password, what comes before it would be taken for the host. */
static bool
has_credentials_in_path(const char *url)
{
	const char *path = strchr(strstr(url, "://") + 3, '/');

	return path && strchr(path, '@');
}

/* The URL may hold a password, so it is not repeated. */
void
kafka_check_registry_url(const char *url)
{
	CURLU *parsed = curl_url();
	bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;

	curl_url_cleanup(parsed);
	if (!valid || strpbrk(url, "?#") ||
		(pg_strncasecmp(url, "http://", 7) != 0 && pg_strncasecmp(url, "https://", 8) != 0) ||
		has_credentials_in_path(url))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("schema_registry is not an HTTP or HTTPS URL"),
			errhint("Give one URL with no query, such as https://registry:8081. Percent-encode a "
					"password in it, or use the option \"basic.auth.user.info\"."));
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
		kafka_check_registry_url(gateway->schema_registry);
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
		else if (token == WJB_VALUE && (option == NULL || (option->flags & SECRET)))
			value = (JsonbValue){.type = jbvString,
								 .val.string = {sizeof(MASKED_SECRET) - 1, MASKED_SECRET}};
		result = pushJsonbValue(&state, token, token < WJB_BEGIN_ARRAY ? &value : NULL);
	}
	return JsonbValueToJsonb(result);
}

char *
kafka_public_registry(const Gateway *gateway)
{
	char *url = gateway->schema_registry;
	const char *scheme_end = url ? strstr(url, "://") : NULL;
	const char *credentials_end = scheme_end ? strrchr(scheme_end, '@') : NULL;

	if (credentials_end == NULL)
		return url;
	return psprintf("%.*s://" MASKED_SECRET "%s", (int) (scheme_end - url), url, credentials_end);
}
