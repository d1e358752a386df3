/*
 * schema.h
 *		The schemas that records come with: Kafka Connect's, and Avro's.
 */
#ifndef CDC_PARSE_SCHEMA_H
#define CDC_PARSE_SCHEMA_H

#include "nodes/pg_list.h"

#include "parse/value.h"

#define SCHEMA_MAX_BYTES (4 * 1024 * 1024)

/* How a value is written. */
typedef enum SchemaKind
{
	SCHEMA_NULL,
	SCHEMA_BOOLEAN,
	SCHEMA_INT16,
	SCHEMA_INT32,
	SCHEMA_INT64,
	SCHEMA_FLOAT,
	SCHEMA_DOUBLE,
	SCHEMA_STRING,
	SCHEMA_BYTES,
	SCHEMA_FIXED,
	SCHEMA_ENUM,
	SCHEMA_ARRAY,
	SCHEMA_MAP,
	SCHEMA_STRUCT,
	SCHEMA_UNION
} SchemaKind;

/* What it stands for. */
typedef enum Meaning
{
	MEANS_ITSELF,
	MEANS_DECIMAL,
	MEANS_SCALED_DECIMAL, /* a struct that carries its own scale */
	MEANS_DATE,
	MEANS_TIME,
	MEANS_TIMESTAMP,
	MEANS_DURATION,
	MEANS_BITS,
	MEANS_POINT,
	MEANS_GEOMETRY,
	MEANS_JSON_TEXT
} Meaning;

#define MILLISECONDS 1000
#define MICROSECONDS 1000000
#define NANOSECONDS 1000000000

typedef struct Schema
{
	SchemaKind kind;
	Meaning meaning;
	Oid type;			 /* the SQL type of that meaning, or InvalidOid */
	int per_second;		 /* the unit of a time */
	int32 scale;		 /* of a decimal */
	int32 size;			 /* a decimal's precision or a count of bits; 0 if not known */
	int32 fixed_len;	 /* of SCHEMA_FIXED */
	struct Schema *item; /* of an array or map */
	List *members;		 /* of SchemaMember: fields, symbols or branches */
} Schema;

typedef struct SchemaMember
{
	Span name;
	Schema *schema;
} SchemaMember;

/* A schema does not point into the tree that it is made from. */
extern Schema *schema_from_connect(const Value *json);
extern Schema *schema_from_avro(const Value *json);

/* The one branch of a union that is not null; NULL if it has several. Else the schema itself. */
extern const Schema *schema_not_null(const Schema *schema);

/* The schema of a struct's field, without its null branch. NULL if there is none. */
extern const Schema *schema_field(const Schema *schema, Span name);

/* The SQL type that holds every value of the schema. */
extern Oid schema_sql_type(const Schema *schema, int32 *typmod);

/* The tree of Avro's binary form. */
extern Value *avro_read(Span bytes, const Schema *schema);

/* Takes the bytes of one value off the front. A null has no data. */
extern Span avro_take_value(Span *rest, const Schema *schema);

#endif
