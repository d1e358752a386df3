/*
 * envelope.c
 *		What follows "before" and "after" in Debezium's envelope.
 *
 * All but the LSN, the operation and the place in the transaction is the same
 * for a whole ChangeSource, so it is written once and copied in four pieces.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "encode/envelope.h"

/* A JSON array of two LSNs as strings, with room for the escapes of its quotes. */
#define MAX_SEQUENCE_LEN (2 * MAX_INT64_CHARS + 12)

typedef enum EnvelopePiece
{
	UP_TO_SEQUENCE,
	UP_TO_LSN,
	UP_TO_TRANSACTION,
	AFTER_OP,
	PIECE_COUNT
} EnvelopePiece;

struct Envelope
{
	Syntax syntax;
	bool with_transaction;
	Fragment server_names; /* version, connector and name */
	Fragment database_name;
	Fragment table_names;
	const char *names[4]; /* of the server, the database, the schema and the table */

	/* What the rest was written for. */
	uint64 serial;
	const char *snapshot;

	StringInfoData pieces;
	int bounds[PIECE_COUNT + 1];
	char sequence[MAX_SEQUENCE_LEN];
	int sequence_start; /* where the change's own LSN goes */
};

static ConnectSchema *
source_schema(void)
{
	ConnectSchema *source =
		schema_named(CONNECT_STRUCT, "io.debezium.connector.postgresql.Source", 1);
	ConnectSchema *snapshot = schema_named(CONNECT_STRING, DEBEZIUM_DATA("Enum"), 1);

	schema_add_parameter(snapshot, "allowed",
						 "true,first,first_in_data_collection,last_in_data_collection,last,false,"
						 "incremental");
	snapshot->default_json = "\"false\"";

	schema_add_plain(source, "version", CONNECT_STRING, false);
	schema_add_plain(source, "connector", CONNECT_STRING, false);
	schema_add_plain(source, "name", CONNECT_STRING, false);
	schema_add_plain(source, "ts_ms", CONNECT_INT64, false);
	schema_add_field(source, "snapshot", schema_optional(snapshot));
	schema_add_plain(source, "db", CONNECT_STRING, false);
	schema_add_plain(source, "sequence", CONNECT_STRING, true);
	schema_add_plain(source, "ts_us", CONNECT_INT64, true);
	schema_add_plain(source, "ts_ns", CONNECT_INT64, true);
	schema_add_plain(source, "schema", CONNECT_STRING, false);
	schema_add_plain(source, "table", CONNECT_STRING, false);
	schema_add_plain(source, "txId", CONNECT_INT64, true);
	schema_add_plain(source, "lsn", CONNECT_INT64, true);
	schema_add_plain(source, "xmin", CONNECT_INT64, true);
	schema_add_plain(source, "origin", CONNECT_STRING, true);
	schema_add_plain(source, "origin_lsn", CONNECT_INT64, true);
	return source;
}

ConnectSchema *
envelope_schema(const char *topic, ConnectSchema *row)
{
	ConnectSchema *envelope = schema_named(CONNECT_STRUCT, psprintf("%s.Envelope", topic), 2);
	ConnectSchema *block = schema_named(CONNECT_STRUCT, "event.block", 1);

	schema_add_plain(block, "id", CONNECT_STRING, false);
	schema_add_plain(block, "total_order", CONNECT_INT64, false);
	schema_add_plain(block, "data_collection_order", CONNECT_INT64, false);

	schema_add_field(envelope, "before", schema_optional(row));
	schema_add_field(envelope, "after", row);
	schema_add_field(envelope, "source", source_schema());
	schema_add_field(envelope, "transaction", schema_optional(block));
	schema_add_plain(envelope, "op", CONNECT_STRING, false);
	schema_add_plain(envelope, "ts_ms", CONNECT_INT64, true);
	schema_add_plain(envelope, "ts_us", CONNECT_INT64, true);
	schema_add_plain(envelope, "ts_ns", CONNECT_INT64, true);
	return envelope;
}

static void
put_name(Output output, const char *name)
{
	put_server_string(output, name, (int) strlen(name));
}

Envelope *
envelope_create(Relation table, const char *server_name, Syntax syntax, bool with_transaction)
{
	Envelope *envelope = palloc0(sizeof(Envelope));
	Output output = output_create(syntax);

	envelope->syntax = syntax;
	envelope->with_transaction = with_transaction;
	initStringInfo(&envelope->pieces);
	envelope->names[0] = utf8_copy(server_name);
	envelope->names[1] = utf8_copy(get_database_name(MyDatabaseId));
	envelope->names[2] = utf8_copy(get_namespace_name(RelationGetNamespace(table)));
	envelope->names[3] = utf8_copy(RelationGetRelationName(table));

	put_punctuation(output, ",\"source\":{\"version\":");
	put_cstring(output, syntax == SYNTAX_JSON ? JSON_SOURCE_VERSION : SOURCE_VERSION);
	put_punctuation(output, ",\"connector\":");
	put_cstring(output, "postgresql");
	put_punctuation(output, ",\"name\":");
	put_name(output, server_name);
	envelope->server_names = output_finish(output);

	output = output_create(syntax);
	put_punctuation(output, ",\"db\":");
	put_name(output, get_database_name(MyDatabaseId));
	envelope->database_name = output_finish(output);

	output = output_create(syntax);
	put_punctuation(output, ",\"schema\":");
	put_name(output, get_namespace_name(RelationGetNamespace(table)));
	put_punctuation(output, ",\"table\":");
	put_name(output, RelationGetRelationName(table));
	envelope->table_names = output_finish(output);
	return envelope;
}

static void
put_optional_int(Output output, int64 value, bool is_known)
{
	if (is_known)
	{
		put_present(output, false);
		put_int(output, value);
	}
	else
		put_null(output, false);
}

static void
put_fine_times(Output output, TimestampTz time)
{
	uint64 micros = time + UNIX_EPOCH_OFFSET_MS * 1000;

	put_punctuation(output, ",\"ts_us\":");
	put_optional_int(output, (int64) micros, true);
	put_punctuation(output, ",\"ts_ns\":");
	put_optional_int(output, (int64) (micros * 1000), true);
}

static void
put_origin(Output output, const ChangeSource *source)
{
	put_punctuation(output, ",\"origin\":");
	if (source->origin)
	{
		put_present(output, false);
		put_name(output, source->origin);
	}
	else
		put_null(output, false);
	put_punctuation(output, ",\"origin_lsn\":");
	put_optional_int(output, (int64) source->origin_lsn, source->origin != NULL);
}

static void
prepare_pieces(Envelope *envelope, const ChangeSource *source, const char *snapshot)
{
	Output output = {&envelope->pieces, envelope->syntax};

	resetStringInfo(output.out);
	put_fragment(output, envelope->server_names);
	put_punctuation(output, ",\"ts_ms\":");
	put_int(output, record_time(source->commit_time));
	put_punctuation(output, ",\"snapshot\":");
	put_present(output, true);
	put_word(output, snapshot, (int) strlen(snapshot));
	put_fragment(output, envelope->database_name);
	put_punctuation(output, ",\"sequence\":");
	put_present(output, false);
	envelope->bounds[UP_TO_SEQUENCE + 1] = output.out->len;

	put_fine_times(output, source->commit_time);
	put_fragment(output, envelope->table_names);
	put_punctuation(output, ",\"txId\":");
	put_optional_int(output, source->xid, TransactionIdIsValid(source->xid));
	put_punctuation(output, ",\"lsn\":");
	put_present(output, false);
	envelope->bounds[UP_TO_LSN + 1] = output.out->len;

	put_punctuation(output, ",\"xmin\":");
	put_null(output, false);
	put_origin(output, source);
	put_punctuation(output, "},\"transaction\":");
	envelope->bounds[UP_TO_TRANSACTION + 1] = output.out->len;

	put_punctuation(output, ",\"ts_ms\":");
	put_optional_int(output, record_time(source->now), true);
	put_fine_times(output, source->now);
	put_punctuation(output, "}");
	envelope->bounds[AFTER_OP + 1] = output.out->len;
}

/* A quote inside the string of the sequence. */
static inline char *
write_quote(char *to, Syntax syntax)
{
	if (syntax != SYNTAX_AVRO)
		*to++ = '\\';
	*to++ = '"';
	return to;
}

/* The commit's LSN comes first, so that the pairs sort in commit order. */
static void
prepare_sequence(Envelope *envelope, const ChangeSource *source)
{
	char *to = envelope->sequence;

	*to++ = '[';
	to = write_quote(to, envelope->syntax);
	to = write_uint(to, source->commit_lsn);
	to = write_quote(to, envelope->syntax);
	*to++ = ',';
	to = write_quote(to, envelope->syntax);
	envelope->sequence_start = (int) (to - envelope->sequence);
}

static inline void
put_piece(Output output, const Envelope *envelope, EnvelopePiece piece)
{
	put_raw(output, envelope->pieces.data + envelope->bounds[piece],
			envelope->bounds[piece + 1] - envelope->bounds[piece]);
}

static inline void
put_source(Output output, Envelope *envelope, XLogRecPtr lsn)
{
	char *digits = envelope->sequence + envelope->sequence_start;
	char *digits_end = write_uint(digits, lsn);
	char *end = write_quote(digits_end, output.syntax);

	*end++ = ']';
	put_piece(output, envelope, UP_TO_SEQUENCE);
	put_word(output, envelope->sequence, (int) (end - envelope->sequence));
	put_piece(output, envelope, UP_TO_LSN);
	if (output.syntax == SYNTAX_AVRO)
		put_int(output, (int64) lsn);
	else
		put_raw(output, digits, (int) (digits_end - digits));
	put_piece(output, envelope, UP_TO_TRANSACTION);
}

void
put_transaction_id(Output output, const ChangeSource *source)
{
	char id[2 * MAX_INT64_CHARS + 1];
	char *to = write_uint(id, source->xid);

	*to++ = ':';
	put_word(output, id, (int) (write_uint(to, source->commit_lsn) - id));
}

static void
put_transaction(Output output, const Change *change, int earlier)
{
	put_present(output, false);
	put_punctuation(output, "{\"id\":");
	put_transaction_id(output, change->source);
	put_punctuation(output, ",\"total_order\":");
	put_int(output, change->total_order + earlier + 1);
	put_punctuation(output, ",\"data_collection_order\":");
	put_int(output, change->collection_order + earlier + 1);
	put_punctuation(output, "}");
}

/* Equal markers are the same pointer. */
static inline const char *
snapshot_marker(const Change *change, char op)
{
	static const char *const markers[] = {[COPY_MIDDLE] = "true",
										  [COPY_FIRST] = "first",
										  [COPY_LAST] = "last",
										  [COPY_LAST + 1] = "false"};

	return markers[op == 'r' ? change->marker : COPY_LAST + 1];
}

void
put_envelope_rest(Output output, Envelope *envelope, const Change *change, char op, int earlier)
{
	const char *snapshot = snapshot_marker(change, op);

	if (envelope->serial != change->source->serial || envelope->snapshot != snapshot)
	{
		/* An error half way must leave nothing that looks valid. */
		envelope->snapshot = NULL;
		prepare_pieces(envelope, change->source, snapshot);
		prepare_sequence(envelope, change->source);
		envelope->serial = change->source->serial;
		envelope->snapshot = snapshot;
	}

	put_source(output, envelope, change->lsn);
	if (envelope->with_transaction && op != 'r' && !change->forced)
		put_transaction(output, change, earlier);
	else
		put_null(output, false);
	put_punctuation(output, ",\"op\":");
	put_word(output, &op, 1);
	put_piece(output, envelope, AFTER_OP);
}

static ConnectSchema *
member_schema(const ConnectSchema *parent, const char *name)
{
	ListCell *cell;

	foreach (cell, parent ? parent->field_names : NIL)
		if (strcmp(lfirst(cell), name) == 0)
			return list_nth(parent->fields, foreach_current_index(cell));
	return NULL;
}

EnvelopeField *
envelope_field(const char *name)
{
	const ConnectSchema *envelope = envelope_schema("", schema_plain(CONNECT_STRUCT));
	const char *dot = strchr(name, '.');
	EnvelopeField *field = palloc(sizeof(EnvelopeField));
	const char *parent = dot ? pnstrdup(name, dot - name) :
						 member_schema(member_schema(envelope, "transaction"), name) ?
							   "transaction" :
							   "source";

	*field = (EnvelopeField){name, member_schema(envelope, name)};
	if (field->schema == NULL)
	{
		name = dot ? dot + 1 : name;
		*field = (EnvelopeField){psprintf("%s.%s", parent, name),
								 member_schema(member_schema(envelope, parent), name)};
	}
	if (field->schema == NULL || field->schema->type == CONNECT_STRUCT)
		return NULL;
	field->schema->optional = true;
	return field;
}

static const char *
number_text(int64 value, bool is_known)
{
	return is_known ? psprintf(INT64_FORMAT, value) : NULL;
}

/* "unit" is what follows "ts_". */
static const char *
time_text(TimestampTz time, const char *unit)
{
	int64 micros = time + UNIX_EPOCH_OFFSET_MS * 1000;

	return number_text(*unit == 'm' ? record_time(time) :
					   *unit == 'u' ? micros :
									  (int64) ((uint64) micros * 1000),
					   true);
}

static const char *
source_text(const Envelope *envelope, const char *name, const Change *change, char op)
{
	static const char *const named[] = {"name", "db", "schema", "table"};
	const ChangeSource *source = change->source;

	for (size_t i = 0; i < lengthof(named); i++)
		if (strcmp(name, named[i]) == 0)
			return envelope->names[i];
	if (strncmp(name, "ts_", 3) == 0)
		return time_text(source->commit_time, name + 3);
	if (strcmp(name, "lsn") == 0)
		return number_text((int64) change->lsn, true);
	if (strcmp(name, "txId") == 0)
		return number_text(source->xid, TransactionIdIsValid(source->xid));
	if (strcmp(name, "snapshot") == 0)
		return snapshot_marker(change, op);
	if (strcmp(name, "sequence") == 0)
		return psprintf("[\"" UINT64_FORMAT "\",\"" UINT64_FORMAT "\"]", source->commit_lsn,
						change->lsn);
	if (strcmp(name, "version") == 0)
		return SOURCE_VERSION;
	if (strcmp(name, "connector") == 0)
		return "postgresql";
	if (strcmp(name, "origin") == 0)
		return source->origin ? utf8_copy(source->origin) : NULL;
	return number_text((int64) source->origin_lsn,
					   source->origin && strcmp(name, "origin_lsn") == 0);
}

const char *
envelope_text(const Envelope *envelope, const EnvelopeField *field, const Change *change, char op,
			  int earlier)
{
	const char *name = strchr(field->path, '.');

	if (name == NULL)
		return strcmp(field->path, "op") == 0 ? pnstrdup(&op, 1) :
												time_text(change->source->now, field->path + 3);
	if (field->path[0] == 's')
		return source_text(envelope, name + 1, change, op);
	if (!envelope->with_transaction || op == 'r' || change->forced)
		return NULL;
	if (strcmp(name, ".id") == 0)
		return psprintf("%u:" UINT64_FORMAT, change->source->xid, change->source->commit_lsn);
	return number_text(
		(strcmp(name, ".total_order") == 0 ? change->total_order : change->collection_order) +
			earlier + 1,
		true);
}
