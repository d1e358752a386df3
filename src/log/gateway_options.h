/*
 * gateway_options.h
 *		The options of a Kafka gateway.
 */
#ifndef CDC_LOG_GATEWAY_OPTIONS_H
#define CDC_LOG_GATEWAY_OPTIONS_H

#include "catalog/gateway.h"

typedef struct KafkaSetting
{
	const char *name;
	const char *value;
} KafkaSetting;

/* Which of librdkafka's clients an option is meant for. */
#define KAFKA_PRODUCER 0x01
#define KAFKA_CONSUMER 0x02

/*
 * Refuses, by name, an option that is not on the allow-list or has a bad value,
 * and a malformed "brokers" or "schema_registry". A conninfo gateway takes no
 * options. Opens no file and no connection.
 */
extern void kafka_check_options(const Gateway *gateway);
extern void kafka_check_registry_url(const char *url);

/* The options and the registry's URL (or NULL) as they may be shown: secrets are masked. */
extern Jsonb *kafka_public_options(const Gateway *gateway);
extern char *kafka_public_registry(const Gateway *gateway);

/* An option's value, or its default, or NULL. */
extern const char *kafka_option(const Gateway *gateway, const char *name);

/* What one kind of client gets of the gateway, as a list of KafkaSetting. */
extern List *kafka_client_settings(const Gateway *gateway, int client);

/* The members of an object of scalars, or of NULL, as a list of KafkaSetting. */
extern List *kafka_settings_from_jsonb(Jsonb *object);
extern List *kafka_settings_add(List *settings, const char *name, const char *value);

#endif
