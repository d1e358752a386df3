/*
 * schema.h
 *		Kafka Connect's schemas, and their texts in JSON and Avro.
 */
#ifndef CDC_SCHEMA_H
#define CDC_SCHEMA_H

#include "nodes/pg_list.h"

#include "encode/output.h"

#define CONNECT_TYPE(name) "org.apache.kafka.connect.data." name
#define DEBEZIUM_DATA(name) "io.debezium.data." name
#define DEBEZIUM_TIME(name) "io.debezium.time." name

typedef enum ConnectType
{
	CONNECT_BOOLEAN,
	CONNECT_INT16,
	CONNECT_INT32,
	CONNECT_INT64,
	CONNECT_FLOAT,
	CONNECT_DOUBLE,
	CONNECT_STRING,
	CONNECT_BYTES,
	CONNECT_ARRAY,
	CONNECT_MAP, /* whose keys are no strings; its items are structs of a key and a value */
	CONNECT_STRUCT
} ConnectType;

/* Its strings are UTF-8. */
typedef struct ConnectSchema
{
	ConnectType type;
	bool optional;
	const char *name;
	int version; /* or 0 */
	const char *doc;
	List *parameters;		  /* names and values in turn */
	const char *default_json; /* or NULL */

	/* For a required field with no default: what Avro reads where older records lack it. */
	const char *fallback_json;

	struct ConnectSchema *items; /* of an array */
	List *field_names;			 /* of a struct */
	List *fields;
} ConnectSchema;

extern ConnectSchema *schema_plain(ConnectType type);
extern ConnectSchema *schema_named(ConnectType type, const char *name, int version);
extern ConnectSchema *schema_array(ConnectSchema *items);

/* Marks it, and returns it. */
extern ConnectSchema *schema_optional(ConnectSchema *schema);

extern void schema_add_field(ConnectSchema *parent, const char *name, ConnectSchema *field);
extern void schema_add_plain(ConnectSchema *parent, const char *name, ConnectType type,
							 bool optional);
extern void schema_add_parameter(ConnectSchema *schema, const char *name, const char *value);
extern bool schema_is(const ConnectSchema *schema, const char *name);

/* The JSON object of a schema's parameters. */
extern void put_schema_parameters(Output output, const ConnectSchema *schema);

/* The schema block of Connect's JSON converter. */
extern void put_schema_block(Output output, const ConnectSchema *schema);

/* The schema that Confluent's Avro converter makes of it. */
extern Fragment avro_schema_text(const ConnectSchema *schema);

/* The name in Avro of a column, given in UTF-8. */
extern char *avro_field_name(const char *name);

#endif
