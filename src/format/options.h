/*
 * options.h
 *		A changelog's format and options, parsed.
 */
#ifndef CDC_OPTIONS_H
#define CDC_OPTIONS_H

#include "catalog/changelog.h"

#define DEFAULT_PLACEHOLDER "__debezium_unavailable_value"

typedef enum RecordFormat
{
	RECORD_FORMAT_JSON,
	RECORD_FORMAT_DEBEZIUM,
	RECORD_FORMAT_AVRO,
	RECORD_FORMAT_DELIMITED
} RecordFormat;

/* The modes that end in READABLE are those of format json. */
typedef enum DecimalMode
{
	DECIMAL_PRECISE,
	DECIMAL_DOUBLE,
	DECIMAL_STRING,
	DECIMAL_READABLE
} DecimalMode;

typedef enum TimeMode
{
	TIME_ADAPTIVE,
	TIME_ADAPTIVE_MICROSECONDS,
	TIME_CONNECT,
	TIME_MICROSECONDS,
	TIME_NANOSECONDS,
	TIME_ISOSTRING,
	TIME_READABLE
} TimeMode;

typedef enum IntervalMode
{
	INTERVAL_NUMERIC,
	INTERVAL_STRING,
	INTERVAL_READABLE
} IntervalMode;

typedef enum BinaryMode
{
	BINARY_BYTES,
	BINARY_BASE64,
	BINARY_BASE64_URL_SAFE,
	BINARY_HEX
} BinaryMode;

/* What a TRUNCATE of the table sends. */
typedef enum TruncateMode
{
	TRUNCATE_AS_DELETES,
	TRUNCATE_AS_RECORD,
	TRUNCATE_AS_NOTHING
} TruncateMode;

/* What a flat row has for a delete. */
typedef enum FlatDeleteMode
{
	FLAT_DELETE_TO_TOMBSTONE,
	FLAT_DELETE_TO_NULL,
	FLAT_DELETE_DROP,
	FLAT_DELETE_REWRITE,
	FLAT_DELETE_REWRITE_WITH_TOMBSTONE
} FlatDeleteMode;

/* A field of the envelope or a column, that is sent under another name. */
typedef struct AddedField
{
	const char *source;
	const char *name;
} AddedField;

/* Debezium's ByLogicalTableRouter, and then Connect's RegexRouter. An unused pattern is NULL. */
typedef struct RouteOptions
{
	const char *regex;
	const char *replacement;
	const char *key_field; /* that tells the tables apart, or NULL */
	const char *key_regex;
	const char *key_replacement;
	const char *rename_regex;
	const char *rename_replacement;
} RouteOptions;

/* Debezium's EventRouter. The names are those of columns. */
typedef struct OutboxOptions
{
	const char *id;
	const char *key;
	const char *payload;
	const char *timestamp; /* or NULL */
	const char *route_by;
	const char *regex;
	const char *replacement;
	List *headers;	/* of AddedField */
	List *envelope; /* likewise */
	bool expands_json;
	bool tombstone_on_empty;
	bool fails_on_update;
	int max_topics;
} OutboxOptions;

typedef struct ChangelogOptions
{
	RecordFormat format;
	bool has_envelope;
	bool has_schemas; /* Connect's: the formats debezium and avro */
	bool schema_block;
	bool context_headers;
	bool optional_columns;

	FlatDeleteMode flat_deletes;
	List *added_fields; /* of AddedField, in a flat row */
	List *added_headers;
	const char *key_field; /* the column that is the key by itself, or NULL */
	bool key_schema_block;
	bool key_is_plain;	 /* as Connect's StringConverter writes it */
	bool value_is_plain; /* likewise, or as the bytes that it is */
	RouteOptions route;
	OutboxOptions *outbox; /* or NULL */

	DecimalMode decimal_mode;
	TimeMode time_mode;
	IntervalMode interval_mode;
	BinaryMode binary_mode;
	bool arrays_as_text;
	bool extension_types_as_text; /* those of PostGIS and pgvector */
	int money_digits;			  /* after the point, or -1 to go by lc_monetary */
	bool reads_unchanged;		  /* TOAST values, rather than always send the placeholder */
	const char *placeholder;

	bool tombstones;
	const char *skipped_operations; /* their letters */
	bool skip_unchanged;
	bool skips_origins; /* leaves out what a consumer or a subscription has applied */
	TruncateMode truncate_mode;
	bool provide_transaction_metadata;
	bool include_schema_changes;
	bool copy_on_rewrite;
	int64 copy_max_rows_per_second; /* 0 for no limit */
} ChangelogOptions;

/* Fills in the format's defaults. Refuses an unknown format, option or value by name. */
extern ChangelogOptions *changelog_options(const Changelog *changelog);

static inline bool
operation_is_skipped(const ChangelogOptions *options, char op)
{
	for (const char *skipped = options->skipped_operations; *skipped; skipped++)
		if (*skipped == op)
			return true;
	return false;
}

/* Whether rows that leave by a truncate or with a partition are to stay downstream. */
static inline bool
keeps_departed_rows(const ChangelogOptions *options)
{
	return operation_is_skipped(options, 't') || operation_is_skipped(options, 'd');
}

/* Whether a changelog of these options needs to know the key of each old row. */
static inline bool
needs_old_rows(const ChangelogOptions *options)
{
	return !operation_is_skipped(options, 'u') || !operation_is_skipped(options, 'd');
}

/* One member of a JSON object of options or masks. */
typedef struct Setting
{
	char *name;
	char *value; /* the text of a scalar; NULL for null, an array or an object */
	bool is_null;
} Setting;

/* A string, number or boolean as text, else NULL. */
extern char *scalar_text(const JsonbValue *value);

/* A list of Setting. "argument" names the object in errors; a NULL object is empty. */
extern List *settings_of_object(Jsonb *object, const char *argument);

/* The parts of a list as Connect reads one, as C strings: trimmed, and without empty ones. */
extern List *split_trimmed(const char *text, char separator);

#endif
