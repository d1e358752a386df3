/*
 * connector.c
 *		Taking the keys of a Debezium connector one by one.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/connector.h"
#include "base/pattern.h"
#include "catalog/names.h"

#define MAX_CONFIG_BYTES (256 * 1024)
#define MAX_REFUSALS_SHOWN 20

/* Keys that change no record: they are about Connect, the connection, the slot, or pace. */
static const char *const needless_keys[] = {
	"name|tasks\\.max(\\.enforce)?|config\\.action\\.reload|connector\\.plugin\\.version",
	"(database|driver|slot|publication|heartbeat|signal|notification|errors|offsets?)\\..*",
	"(schema\\.history|incremental\\.snapshot|guardrail|openlineage|message\\.prefix)\\..*",
	"plugin\\.name|publish\\.via\\.partition\\.root|replica\\.identity\\.autoset\\.values",
	"max\\.(batch|queue)\\.size(\\.in\\.bytes)?|query\\.fetch\\.size|topic\\.cache\\.size",
	"(poll|status\\.update|xmin\\.fetch|transaction\\.boundary)\\.interval\\.ms",
	"(streaming\\.delay|retriable\\.restart\\.connector\\.wait|executor\\.shutdown\\.timeout)\\.ms",
	"flush\\.lsn\\.source|lsn\\.flush\\..*|exactly\\.once\\.support|transaction\\.boundary",
	"snapshot\\.(fetch\\.size|delay\\.ms|lock\\.timeout\\.ms|max\\.threads(\\.multiplier)?)",
	"snapshot\\.((locking|isolation|query)\\.mode|tables\\.order\\..*|database\\.errors\\..*)",
	"event\\.processing\\.failure\\.handling\\.mode|schema\\.refresh\\.mode|read\\.only",
	"include\\.(schema\\.changes|unknown\\.datatypes)|table\\.ignore\\.builtin",
	"custom\\.metric\\.tags|topic\\.heartbeat\\.(prefix|name)|topic\\.creation\\.enable",

	/* The gateway has these. */
	"(producer|admin)\\.override\\.(?!partitioner|interceptor).*",
	"(key|value)\\.converter\\.(schema\\.registry|basic\\.auth|bearer\\.auth)\\..*",
	"(key|value)\\.converter\\.auto\\.register\\.schemas",
};

Connector *
connector_open(Jsonb *config)
{
	Connector *connector = palloc0(sizeof(Connector));
	JsonbValue *inner =
		getKeyJsonValueFromContainer(&config->root, "config", strlen("config"), NULL);
	ListCell *cell;

	if (VARSIZE(config) > MAX_CONFIG_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("argument \"config\" is too large"),
				errhint("Use at most %d bytes.", MAX_CONFIG_BYTES));
	connector->unread = settings_of_object(config, "config");
	if (inner && inner->type == jbvBinary)
	{
		(void) connector_take_matching(connector, "name|type|tasks|config|initial_state");
		connector->unread =
			list_concat(connector->unread, settings_of_object(JsonbValueToJsonb(inner), "config"));
	}
	foreach (cell, connector->unread)
	{
		const Setting *setting = lfirst(cell);

		/* An empty prefix is no prefix. Anything else that is empty has its default. */
		if (setting->is_null || (setting->value && setting->value[0] == '\0' &&
								 !pattern_matches(".*\\.prefix", setting->name)))
			connector->unread = foreach_delete_current(connector->unread, cell);
	}
	return connector;
}

void
connector_refuse(Connector *connector, const char *key, const char *why)
{
	/* A salt stands in the name of its key. */
	const char *salt = strstr(key, ".with.salt.");

	connector->refusals = lappend(
		connector->refusals,
		psprintf("\"%s\" %s",
				 abbreviated(salt ? psprintf("%.*s.with.salt.*", (int) (salt - key), key) : key),
				 why));
}

List *
connector_take_matching(Connector *connector, const char *pattern)
{
	List *taken = NIL;
	ListCell *cell;

	foreach (cell, connector->unread)
	{
		Setting *setting = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (!pattern_matches(pattern, setting->name))
			continue;
		taken = lappend(taken, setting);
		connector->unread = foreach_delete_current(connector->unread, cell);
	}
	return taken;
}

const char *
connector_value(Connector *connector, const Setting *setting, const char *fallback)
{
	List *trimmed = setting->value ? split_trimmed(setting->value, '\0') : NIL;

	if (setting->value == NULL)
		connector_refuse(connector, setting->name,
						 "must be a string, with commas between the items of a list");
	else if (pattern_matches(".*\\$\\{\\w+:.*", setting->value))
		connector_refuse(connector, setting->name,
						 "refers to a configuration provider, and needs its value");
	else if (trimmed)
		return linitial(trimmed);
	return fallback;
}

const char *
connector_take(Connector *connector, const char *key, const char *fallback)
{
	List *taken = connector_take_matching(connector, pattern_quote(key));

	return taken ? connector_value(connector, llast(taken), fallback) : fallback;
}

bool
connector_take_bool(Connector *connector, const char *key, bool fallback)
{
	const char *value = connector_take(connector, key, NULL);

	if (value && !pattern_matches("(?i)true|false", value))
		connector_refuse(connector, key, "must be true or false");
	return value ? pg_strcasecmp(value, "true") == 0 : fallback;
}

void
connector_expect(Connector *connector, const char *key, const char *pattern)
{
	const char *value = connector_take(connector, key, NULL);

	if (value && !pattern_matches(psprintf("(?i)%s", pattern), value))
		connector_refuse(connector, key,
						 psprintf("has no equivalent for \"%s\"", abbreviated(value)));
}

void
connector_set_option(Connector *connector, const char *name, const char *value)
{
	if (value)
		connector->options = lappend(lappend(connector->options, pstrdup(name)), pstrdup(value));
}

void
connector_finish(Connector *connector)
{
	StringInfoData text;
	ListCell *cell;

	for (size_t i = 0; i < lengthof(needless_keys); i++)
		(void) connector_take_matching(connector, needless_keys[i]);
	foreach (cell, connector->unread)
		connector_refuse(connector, ((Setting *) lfirst(cell))->name,
						 "is unknown, or has no equivalent");
	if (connector->refusals == NIL)
		return;

	initStringInfo(&text);
	foreach (cell, list_truncate(connector->refusals, MAX_REFUSALS_SHOWN))
		appendStringInfo(&text, "%s%s", text.len ? "; " : "", (char *) lfirst(cell));
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot translate the connector: %s", text.data),
		errhint(
			"Take out what its consumers can do without. \"Moving from Debezium\" lists what has no equivalent."));
}
