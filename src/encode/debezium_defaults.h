/*
 * debezium_defaults.h
 *		What Debezium's schemas have in place of a real value.
 *
 * Each is written once, without the branch of an Avro union.
 */
#ifndef CDC_ENCODE_DEBEZIUM_DEFAULTS_H
#define CDC_ENCODE_DEBEZIUM_DEFAULTS_H

#include "utils/rel.h"

#include "encode/codec.h"

/* The default for the column's schema, if it gets one. Evaluates no user-defined code. */
extern bool find_schema_default(Relation table, Form_pg_attribute column, Codec *codec,
								Datum *value);

/* What a required field holds if the old row was not logged whole. */
extern void put_filler(Output output, Codec *codec);

/* The least value of a schema. */
extern void put_zero(Output output, const ConnectSchema *schema);

/* A value of the schema that says "unchanged TOAST value". */
extern void put_placeholder(Output output, const ConnectSchema *schema, const char *placeholder);

#endif
