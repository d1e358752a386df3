/*
 * message.c
 *		The bytes of a message. One function for each part both writes and reads it.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "log/message.h"

#define PROTOCOL_VERSION 1

#define MALFORMED "malformed cdc message"

#define MAX_TEXT_BYTES 4096
#define MAX_ELEMENTS 1000000

/* Leaves room to count on without overflow. */
#define MAX_OFFSET (PG_INT64_MAX / 2)

typedef struct Wire
{
	StringInfoData bytes;
	bool reading;
	const char *error; /* once set, all that is read is empty */
} Wire;

Message *
message_create(Verb verb)
{
	Message *message = palloc0(sizeof(Message));

	message->verb = verb;
	return message;
}

MessageItem *
message_add_item(Message *message, const char *name)
{
	MessageItem *item = palloc0(sizeof(MessageItem));

	item->name = pstrdup(name);
	item->status = LOG_OK;
	message->items = lappend(message->items, item);
	return item;
}

Mark *
item_add_mark(MessageItem *item, int32 partition, int64 first_offset, int64 next_offset)
{
	Mark *mark = palloc(sizeof(Mark));

	*mark = (Mark){partition, first_offset, next_offset, -1, 0};
	item->marks = lappend(item->marks, mark);
	return mark;
}

Chunk *
item_add_chunk(MessageItem *item, int32 partition, int64 first_offset, int64 next_offset,
			   bytea *batch)
{
	Chunk *chunk = palloc(sizeof(Chunk));

	*chunk = (Chunk){partition, first_offset, next_offset, batch};
	item->chunks = lappend(item->chunks, chunk);
	return chunk;
}

void
item_fail(MessageItem *item, LogStatus status, const char *error)
{
	*item = (MessageItem){.name = item->name, .status = status, .error = pstrdup(error)};
}

LogStatus
status_of_sqlstate(int sqlstate)
{
	switch (sqlstate)
	{
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_DUPLICATE_OBJECT:
		case ERRCODE_INVALID_NAME:
		case ERRCODE_NAME_TOO_LONG:
		case ERRCODE_WRONG_OBJECT_TYPE:
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
			return LOG_REFUSED;
		default:
			return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_DATA_EXCEPTION ? LOG_REFUSED :
																			 LOG_UNAVAILABLE;
	}
}

char *
error_summary(const char *message, const char *hint)
{
	return hint ? psprintf("%s. %s", message, hint) : pstrdup(message);
}

static int
unread(const Wire *wire)
{
	return wire->bytes.len - wire->bytes.cursor;
}

/* Returns the value that it was given to write, or the one that it has read. */
static int64
wire_number(Wire *wire, int64 value, int64 min, int64 max)
{
	if (!wire->reading)
	{
		pq_sendint64(&wire->bytes, value);
		return value;
	}
	if (wire->error == NULL && unread(wire) >= (int) sizeof(int64))
	{
		value = pq_getmsgint64(&wire->bytes);
		if (value >= min && value <= max)
			return value;
	}
	wire->error = wire->error ? wire->error : MALFORMED;
	return min;
}

#define wire_field(wire, field, min, max) ((field) = wire_number(wire, (int64) (field), min, max))
#define wire_bool(wire, field) wire_field(wire, field, 0, 1)
#define wire_any(wire, field) wire_field(wire, field, PG_INT64_MIN, PG_INT64_MAX)
#define wire_offset(wire, field) wire_field(wire, field, 0, MAX_OFFSET)
#define wire_partition(wire, field) wire_field(wire, field, 0, MAX_PARTITIONS - 1)

/* Writes the bytes, or returns those that it has read. A length of -1 stands for none. */
static const char *
wire_bytes(Wire *wire, const char *bytes, int *len, int min_len, int max_len)
{
	*len = (int) wire_number(wire, *len, min_len, Min(max_len, unread(wire) - (int) sizeof(int64)));
	if (wire->reading)
		return pq_getmsgbytes(&wire->bytes, Max(*len, 0));
	if (bytes)
		pq_sendbytes(&wire->bytes, bytes, *len);
	return NULL;
}

static void
wire_bytea(Wire *wire, bytea **value)
{
	int len = *value ? (int) VARSIZE_ANY_EXHDR(*value) : -1;
	const char *read =
		wire_bytes(wire, *value ? VARDATA_ANY(*value) : NULL, &len, -1, PG_INT32_MAX);

	if (read && len >= 0)
		*value = cstring_to_text_with_len(read, len);
}

static void
wire_string(Wire *wire, char **text, int max_len)
{
	int len = *text ? (int) strnlen(*text, max_len) : 0;
	const char *read = wire_bytes(wire, *text, &len, 0, max_len);

	if (read)
		*text = pnstrdup(read, len);
}

/* The two databases may differ in encoding: what is not text here is read as question marks. */
static void
wire_text(Wire *wire, char **text)
{
	wire_string(wire, text, MAX_TEXT_BYTES);
	if (wire->reading && *text && !pg_verifymbstr(*text, (int) strlen(*text), true))
		for (char *c = *text; *c; c++)
			if (IS_HIGHBIT_SET(*c))
				*c = '?';
}

static void
wire_list(Wire *wire, List **list, Size size, void (*wire_element)(Wire *, void *))
{
	int count = (int) wire_number(wire, list_length(*list), 0, MAX_ELEMENTS);

	for (int i = 0; i < count && wire->error == NULL; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (wire->reading)
			*list = lappend(*list, palloc0(size));
		wire_element(wire, list_nth(*list, i));
	}
}

static void
wire_stream(Wire *wire, Stream *stream)
{
	wire_text(wire, &stream->name);
	wire_bool(wire, stream->is_changelog);
	wire_field(wire, stream->default_partitions, 0, MAX_PARTITIONS);
	wire_field(wire, stream->ttl_ms, 0, (int64) (100 * DAYS_PER_YEAR + 100) * SECS_PER_DAY * 1000);
	wire_bool(wire, stream->compact);
}

static void
wire_mark(Wire *wire, void *element)
{
	Mark *mark = element;

	wire_partition(wire, mark->partition);
	wire_offset(wire, mark->first_offset);
	wire_offset(wire, mark->next_offset);
	wire_field(wire, mark->last_offset, -1, MAX_OFFSET);
	wire_any(wire, mark->last_hash);
}

static void
wire_schema(Wire *wire, void *element)
{
	TopicSchema *schema = element;

	wire_field(wire, schema->id, PG_INT32_MIN, PG_INT32_MAX);
	wire_bool(wire, schema->is_key);
	wire_string(wire, &schema->text, RECORD_MAX_BYTES);
}

static void
wire_chunk(Wire *wire, void *element)
{
	Chunk *chunk = element;

	wire_partition(wire, chunk->partition);
	wire_offset(wire, chunk->first_offset);
	wire_field(wire, chunk->next_offset, chunk->first_offset, MAX_OFFSET);
	wire_bytea(wire, &chunk->batch);
}

static void
wire_cursor(Wire *wire, void *element)
{
	GroupCursor *cursor = element;

	wire_text(wire, &cursor->group);
	wire_partition(wire, cursor->partition);
	wire_offset(wire, cursor->cursor.next_offset);
	wire_field(wire, cursor->cursor.position.epoch, 0, PG_INT64_MAX);
	wire_any(wire, cursor->cursor.position.lsn);
	wire_any(wire, cursor->cursor.position.ordinal);
	wire_field(wire, cursor->cursor.moved_at, 0, END_TIMESTAMP / 2);
}

static void
wire_item(Wire *wire, void *element)
{
	MessageItem *item = element;

	wire_stream(wire, &item->stream);
	wire_text(wire, &item->name);
	wire_field(wire, item->partitions, 0, MAX_PARTITIONS);
	wire_text(wire, &item->provenance.lineage);
	wire_field(wire, item->provenance.generation, 0, PG_INT32_MAX / 2);
	wire_text(wire, &item->provenance.origin_uid);
	wire_text(wire, &item->provenance.origin_label);
	wire_field(wire, item->status, LOG_OK, LOG_FENCED);
	wire_text(wire, &item->error);
	wire_bytea(wire, &item->progress);
	wire_text(wire, &item->foreign_writer);
	wire_bool(wire, item->has_records);
	wire_field(wire, item->known_schemas, 0, PG_INT32_MAX);
	wire_list(wire, &item->marks, sizeof(Mark), wire_mark);
	wire_list(wire, &item->schemas, sizeof(TopicSchema), wire_schema);
	wire_list(wire, &item->chunks, sizeof(Chunk), wire_chunk);
	wire_list(wire, &item->cursors, sizeof(GroupCursor), wire_cursor);
}

static void
wire_message(Wire *wire, Message *message)
{
	if (wire_number(wire, PROTOCOL_VERSION, 1, PG_INT16_MAX) != PROTOCOL_VERSION)
		wire->error = "cdc message has an unknown protocol version: install the same release of "
					  "cdc on both servers";
	wire_field(wire, message->verb, VERB_HELLO, VERB_LEAVE);
	wire_stream(wire, &message->stream);
	wire_text(wire, &message->sender);
	wire_text(wire, &message->label);
	wire_any(wire, message->token);
	wire_bool(wire, message->with_cursors);
	wire_list(wire, &message->items, sizeof(MessageItem), wire_item);
}

bytea *
message_encode(const Message *message)
{
	Wire wire = {.reading = false};

	pq_begintypsend(&wire.bytes);
	wire_message(&wire, unconstify(Message *, message));
	return pq_endtypsend(&wire.bytes);
}

Message *
message_decode(const char *data, int len, const char **error)
{
	Wire wire = {.bytes = {.data = unconstify(char *, data), .len = len}, .reading = true};
	Message *message = palloc0(sizeof(Message));

	wire_message(&wire, message);
	*error = wire.error == NULL && unread(&wire) > 0 ? MALFORMED : wire.error;
	return *error ? NULL : message;
}
