/*
 * transaction_event.c
 *		The BEGIN and END records of the transaction topic.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "encode/envelope.h"
#include "encode/framing.h"

#define METADATA_NAME(name) "io.debezium.connector.common.TransactionMetadata" name

typedef struct EventFrames
{
	Syntax syntax;
	Framing key;
	Framing value;
} EventFrames;

static EventFrames *
build_frames(const ChangelogOptions *options)
{
	EventFrames *frames = palloc(sizeof(EventFrames));
	ConnectSchema *key = schema_named(CONNECT_STRUCT, METADATA_NAME("Key"), 1);
	ConnectSchema *value = schema_named(CONNECT_STRUCT, METADATA_NAME("Value"), 1);
	ConnectSchema *collection = schema_named(CONNECT_STRUCT, "event.collection", 1);

	schema_add_plain(key, "id", CONNECT_STRING, false);

	schema_add_plain(collection, "data_collection", CONNECT_STRING, false);
	schema_add_plain(collection, "event_count", CONNECT_INT64, false);

	schema_add_plain(value, "status", CONNECT_STRING, false);
	schema_add_plain(value, "id", CONNECT_STRING, false);
	schema_add_plain(value, "event_count", CONNECT_INT64, true);
	schema_add_field(value, "data_collections",
					 schema_optional(schema_array(schema_optional(collection))));
	schema_add_plain(value, "ts_ms", CONNECT_INT64, false);

	frames->syntax = options->format == RECORD_FORMAT_AVRO ? SYNTAX_AVRO : SYNTAX_CONNECT_JSON;
	frames->key = framing_create(options, true, key);
	frames->value = framing_create(options, false, value);
	return frames;
}

/* No topic's name is in these schemas, so a process needs each kind only once. */
static const EventFrames *
frames_of(const Changelog *changelog)
{
	static EventFrames *plain;
	static EventFrames *with_block;
	static EventFrames *avro;

	const ChangelogOptions *options = changelog_options(changelog);
	EventFrames **frames = options->schema_block ? &with_block : &plain;

	if (options->format == RECORD_FORMAT_AVRO)
		frames = &avro;
	if (*frames == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		*frames = build_frames(options);
		MemoryContextSwitchTo(caller);
	}
	return *frames;
}

static void
put_counts(Output output, const List *counts)
{
	int64 total = 0;
	const ListCell *cell;

	foreach (cell, counts)
		total += ((CollectionCount *) lfirst(cell))->events;
	put_present(output, false);
	put_int(output, total);

	put_punctuation(output, ",\"data_collections\":");
	put_present(output, false);
	put_array_begin(output, list_length(counts));
	foreach (cell, counts)
	{
		const CollectionCount *count = lfirst(cell);

		if (foreach_current_index(cell) > 0)
			put_punctuation(output, ",");
		put_present(output, false);
		put_punctuation(output, "{\"data_collection\":");
		put_server_string(output, count->name, (int) strlen(count->name));
		put_punctuation(output, ",\"event_count\":");
		put_int(output, count->events);
		put_punctuation(output, "}");
	}
	put_array_end(output);
}

static void
put_event(Output output, const ChangeSource *source, const List *counts)
{
	put_punctuation(output, "{\"status\":");
	put_cstring(output, counts != NIL ? "END" : "BEGIN");
	put_punctuation(output, ",\"id\":");
	put_transaction_id(output, source);
	put_punctuation(output, ",\"event_count\":");
	if (counts != NIL)
		put_counts(output, counts);
	else
	{
		put_null(output, false);
		put_punctuation(output, ",\"data_collections\":");
		put_null(output, false);
	}
	put_punctuation(output, ",\"ts_ms\":");
	put_int(output, record_time(source->commit_time));
	put_punctuation(output, "}");
}

void
encode_transaction_event(const Changelog *changelog, const ChangeSource *source, const List *counts,
						 Batch *out)
{
	const EventFrames *frames = frames_of(changelog);
	Output output = {out, frames->syntax};
	int start = record_begin(out);

	put_frame_begin(output, &frames->key);
	put_punctuation(output, "{\"id\":");
	put_transaction_id(output, source);
	put_punctuation(output, "}");
	put_frame_end(output, &frames->key);
	record_end_key(out, start);

	put_frame_begin(output, &frames->value);
	put_event(output, source, counts);
	put_frame_end(output, &frames->value);
	record_end_value(out, start);

	record_end(out, start)->flags = output.syntax == SYNTAX_AVRO ? RECORD_LOCAL_SCHEMA : 0;
}

void
encode_transaction_schemas(const Changelog *changelog, Batch *out)
{
	const EventFrames *frames = frames_of(changelog);

	framing_append_schema(&frames->key, true, out);
	framing_append_schema(&frames->value, false, out);
}
