/*
 * framing.h
 *		What stands around a key or value to name its schema.
 */
#ifndef CDC_FRAMING_H
#define CDC_FRAMING_H

#include "base/record.h"
#include "encode/schema.h"
#include "format/options.h"

/* Connect's schema block, Confluent's five bytes, or nothing. */
typedef struct Framing
{
	Fragment prefix;
	Fragment suffix;
	Fragment avro_schema;
	int32 avro_id; /* local; 0 unless the format is avro */
} Framing;

/* The text of the schema as the format has it, and the framing for such a text. */
extern Fragment framing_schema_text(const ChangelogOptions *options, bool is_key,
									const ConnectSchema *schema);
extern Framing framing_of_text(const ChangelogOptions *options, Fragment schema);

extern Framing framing_create(const ChangelogOptions *options, bool is_key,
							  const ConnectSchema *schema);

/* Appends a RECORD_SCHEMA, if it has an Avro schema. */
extern void framing_append_schema(const Framing *framing, bool is_key, Batch *out);

static inline void
put_frame_begin(Output output, const Framing *framing)
{
	if (framing->prefix.len > 0)
		put_fragment(output, framing->prefix);
}

static inline void
put_frame_end(Output output, const Framing *framing)
{
	if (framing->suffix.len > 0)
		put_fragment(output, framing->suffix);
}

#endif
