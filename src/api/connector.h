/*
 * connector.h
 *		The configuration of a Debezium connector, as cdc.from_debezium() reads it.
 *
 * Each key is taken by the code that translates it. Whatever is left at the end is refused by
 * name, unless it is known to be needless. No message shows a value that may be a secret.
 */
#ifndef CDC_API_CONNECTOR_H
#define CDC_API_CONNECTOR_H

#include "format/options.h"

typedef struct Connector
{
	List *unread;	/* of Setting */
	List *refusals; /* sentences, one for each key that cannot be translated */

	/* The translation so far. */
	const char *format;
	List *options;			/* names and values in turn */
	List *masks;			/* patterns and rules in turn */
	const char *key_column; /* of all tables, or NULL */
} Connector;

/* Takes the JSON that Connect's REST API takes or shows, with or without "config" around it. */
extern Connector *connector_open(Jsonb *config);

/* The value of a key, or the fallback if it is absent or empty. */
extern const char *connector_take(Connector *connector, const char *key, const char *fallback);
extern bool connector_take_bool(Connector *connector, const char *key, bool fallback);

/* All the keys that match a pattern, as a list of Setting, and the value of one. */
extern List *connector_take_matching(Connector *connector, const char *pattern);
extern const char *connector_value(Connector *connector, const Setting *setting,
								   const char *fallback);

/* For a key that has an equivalent only with some values, which a pattern gives. */
extern void connector_expect(Connector *connector, const char *key, const char *pattern);

/* "why" goes on from the key's name. */
extern void connector_refuse(Connector *connector, const char *key, const char *why);

/* Does nothing with NULL. */
extern void connector_set_option(Connector *connector, const char *name, const char *value);

/* Raises one error for all keys that were refused or not taken. */
extern void connector_finish(Connector *connector);

/* connector_records.c: the keys that shape records, as the format, options and masks. */
extern void connector_read_records(Connector *connector);

#endif
