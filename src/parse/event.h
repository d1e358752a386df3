/*
 * event.h
 *		Records of any format to events. The bytes may come from anyone.
 */
#ifndef CDC_PARSE_EVENT_H
#define CDC_PARSE_EVENT_H

#include "base/record.h"
#include "parse/schema.h"

typedef enum DecodeFormat
{
	DECODE_ANY, /* Avro or JSON, or else just text or bytes */
	DECODE_JSON,
	DECODE_DEBEZIUM,
	DECODE_AVRO,
	DECODE_DELIMITED
} DecodeFormat;

/* NULL gives DECODE_ANY. Refuses an unknown name. */
extern DecodeFormat decode_format_by_name(const char *name);

/* A key or a value, without its schema block. */
typedef struct Document
{
	Value *value;		  /* NULL for null */
	const Schema *schema; /* NULL if it came with none */
} Document;

typedef struct Event
{
	const Record *record;
	Document key;
	Document value; /* of a delimited record: its lines */
	bool is_blank;	/* the value is not null, but holds only white space */

	/* Of an envelope. The op of any other record is 0. */
	char op;
	Document before;
	Document after;
	const Value *source;
} Event;

typedef struct Decoder Decoder;

/* Lives, with the schemas that it meets, in the current memory context. */
extern Decoder *decoder_create(DecodeFormat format, char separator);

/* Whether an Avro schema must be added before this record is decoded, and which. */
extern bool decoder_lacks_schema(const Decoder *decoder, const Record *record, int32 *id);

/* Takes UTF-8, or NULL if no schema has the id. */
extern void decoder_add_schema(Decoder *decoder, int32 id, const char *text);

/* Bounds the memory of schemas. Earlier events do not outlast it. */
extern void decoder_trim(Decoder *decoder);

/* The event is in the current memory context, and points into the record. */
extern void decode_event(Decoder *decoder, const Record *record, Event *event);

/* The object in {"payload": ...}, or any other document as it is. */
extern Document without_wrapping(Document document);

/* The value of a record's last header with this name; "data" is NULL if there is none. */
extern Span record_header(const Record *record, Span name);

/* The position of a record, wherever it was read. Zero if it has none. */
extern Position record_position(const Record *record);

/* Returns false if the record has no time, or one out of range. */
extern bool record_timestamptz(const Record *record, TimestampTz *time);

#endif
