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

/*
 * Refuses, by name, an option that is not on the allow-list or has a bad value,
 * and a malformed "brokers" or "schema_registry". A conninfo gateway takes no
 * options. Opens no file and no connection.
 */
extern void kafka_check_options(const Gateway *gateway);

/* The options and the registry's URLs (or NULL) as they may be shown: secrets are masked. */
extern Jsonb *kafka_public_options(const Gateway *gateway);
extern char *kafka_public_registry(const Gateway *gateway);

/* An option's value, or its default, or NULL. */
extern const char *kafka_option(const Gateway *gateway, const char *name);

/* The same by type. An integer that has neither is 0. Choices are compared in any case. */
extern int kafka_option_int(const Gateway *gateway, const char *name);
extern bool kafka_option_bool(const Gateway *gateway, const char *name);
extern bool kafka_option_is(const Gateway *gateway, const char *name, const char *choice);

extern bool kafka_uses_tls(const Gateway *gateway);
extern const char *kafka_sasl_mechanism(const Gateway *gateway); /* NULL without SASL */

/* The entries of "brokers" and of "schema_registry", as C strings. Neither list is empty. */
extern List *kafka_broker_addresses(const Gateway *gateway);
extern List *kafka_registry_urls(const Gateway *gateway);

/* The members of an object of scalars, or of NULL, as a list of KafkaSetting. */
extern List *kafka_settings_from_jsonb(Jsonb *object);
extern List *kafka_settings_add(List *settings, const char *name, const char *value);

#endif
