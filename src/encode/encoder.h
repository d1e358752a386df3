/*
 * encoder.h
 *		Changes of one table to records. Capture, the copy and the plugin share it.
 */
#ifndef CDC_ENCODER_H
#define CDC_ENCODER_H

#include "nodes/bitmapset.h"
#include "utils/rel.h"

#include "base/record.h"
#include "base/span.h"
#include "catalog/changelog.h"
#include "encode/route.h"

/*
 * The SQLSTATE of a value that the format cannot carry. Its message names the
 * column and the remedy and holds no row data, so it may be shown and logged.
 */
#define ERRCODE_CDC_UNENCODABLE MAKE_SQLSTATE('2', '2', 'C', '0', '1')

/* An envelope's source.version, by which format json is told from debezium without schemas. */
#define SOURCE_VERSION "cdc-1.0"
#define JSON_SOURCE_VERSION SOURCE_VERSION "-json"

/* Headers that hold a JSON array of the names of some fields of the new row. */
#define UNCHANGED_HEADER "cdc.unchanged"   /* placeholders for unchanged TOAST values */
#define JSON_NULLS_HEADER "cdc.json_nulls" /* JSON's null, not SQL's */

/* On the two halves of a key change: the key of the other. */
#define OLD_KEY_HEADER "__debezium.oldkey"
#define NEW_KEY_HEADER "__debezium.newkey"

/* In a flat row: "true" if it stands for a delete. */
#define DELETED_FIELD "__deleted"

/* The key of a truncate on a compacted stream. It is never framed as Avro. */
#define TRUNCATE_KEY "\"__cdc_truncate\""

typedef struct Encoder Encoder;

/*
 * A row in the column order of the encoder's table. An unchanged TOAST value is
 * an on-disk pointer, which only a copied row may follow.
 */
typedef struct RowImage
{
	Datum *values;
	bool *nulls;
} RowImage;

/* What all the changes of one transaction, or all the rows of one chunk, have in common. */
typedef struct ChangeSource
{
	uint64 serial; /* differs from that of the source before it, so encoders can cache */
	TransactionId xid;
	XLogRecPtr commit_lsn;
	TimestampTz commit_time;
	TimestampTz now;
	const char *origin; /* the replication origin, or NULL */
	XLogRecPtr origin_lsn;
} ChangeSource;

typedef enum SnapshotMarker
{
	COPY_MIDDLE,
	COPY_FIRST,
	COPY_LAST
} SnapshotMarker;

typedef struct Change
{
	char op;				/* r, c, u, d or t */
	const RowImage *before; /* NULL if no old row was logged */
	const RowImage *after;

	/* The column numbers that the replica identity logs; NULL with none or all. */
	const Bitmapset *identity;
	bool identity_is_full;
	bool is_locked_out; /* an unchanged TOAST value exists, and could not be read */

	const ChangeSource *source;
	XLogRecPtr lsn;
	SnapshotMarker marker; /* for op r */
	bool forced;		   /* a copy's truncate or delete: skipped.operations does not apply */

	/* The events before this one in the transaction: all, and of this changelog. */
	int64 total_order;
	int64 collection_order;
} Change;

/*
 * Checks the changelog's definition against the table and precomputes what it
 * can, in the current memory context. Keeps no pointer into either argument.
 * Takes no lock on a user's table, and works under a historic snapshot.
 */
extern Encoder *encoder_create(Relation table, const Changelog *changelog);

/*
 * Applies the filter, masks and options, and appends the change's records, if
 * any: several for a key change or a tombstone. Sets their flags and table
 * version, and leaves topic, position and time to the caller. Returns how many
 * are not tombstones. May allocate in the current context, which the caller
 * resets; after an error the caller also cuts "out" back.
 */
extern int encoder_encode(Encoder *encoder, const Change *change, Batch *out);

/* Appends a RECORD_SCHEMA for each Avro schema that the records use. */
extern void encoder_append_schemas(const Encoder *encoder, Batch *out);

/* Changes whenever the same row could get other key bytes. Survives a dump and restore. */
extern int64 encoder_key_signature(const Encoder *encoder);

extern const Route *encoder_route(const Encoder *encoder);

/* The column numbers of the key, in its order. Returns 0 for a keyless table. */
extern int encoder_key_columns(const Encoder *encoder, const AttrNumber **columns);

extern int64 keyless_signature(void);

/* What to store as Changelog.key_schemas. */
extern List *encoder_key_schemas(const Encoder *encoder);

/*
 * Appends the records that delete a key which is known only as a topic has it: its
 * bytes, and the RawField of each of its columns.
 */
extern void encoder_encode_stale_key(Encoder *encoder, const ChangeSource *source, Span key,
									 const List *fields, Batch *out);

/* Whether it says with op "t" that the table was emptied. If not, that takes deletes. */
extern bool encoder_carries_truncates(const Encoder *encoder);

/*
 * Raises an error if a leaf among "members", which it does not lock, logs too little
 * of old rows. Warns of what works only in part. Each names its remedy.
 */
extern void encoder_check_table(const Encoder *encoder, Relation table, const List *members);

/* What may be shown of an error from encoder_encode(): never a row's data. */
extern char *encoder_describe_error(const ErrorData *error);

/*
 * Pins the settings that output functions and filters depend on, for encoders
 * to run under. Workers keep them; a backend passes the result to AtEOXact_GUC().
 */
extern int encoder_pin_settings(bool for_session);

/* One changelog's share of a transaction. */
typedef struct CollectionCount
{
	const char *name; /* schema.table */
	int64 events;
} CollectionCount;

/*
 * Appends BEGIN, or with a list of CollectionCount END, for a changelog of kind
 * CHANGELOG_TRANSACTION. The second appends the schemas of those records.
 */
extern void encode_transaction_event(const Changelog *changelog, const ChangeSource *source,
									 const List *counts, Batch *out);
extern void encode_transaction_schemas(const Changelog *changelog, Batch *out);

/* Whether it leaves out the changes of transactions that have a replication origin. */
extern bool encoder_skips_origins(const Encoder *encoder);

#endif
