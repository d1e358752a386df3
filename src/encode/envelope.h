/*
 * envelope.h
 *		What follows "before" and "after" in Debezium's envelope.
 */
#ifndef CDC_ENVELOPE_H
#define CDC_ENVELOPE_H

#include "encode/encoder.h"
#include "encode/schema.h"
#include "format/options.h"

typedef struct Envelope Envelope;

extern Envelope *envelope_create(Relation table, const char *server_name, Syntax syntax,
								 bool with_transaction);

/* "row" is the schema of before and after. */
extern ConnectSchema *envelope_schema(const char *topic, ConnectSchema *row);

/* From "source" to the end. "earlier" counts the events that this change has already given. */
extern void put_envelope_rest(Output output, Envelope *envelope, const Change *change, char op,
							  int earlier);

/* One field of the envelope, taken out of it. */
typedef struct EnvelopeField
{
	const char *path; /* as "op" or "source.table" */
	ConnectSchema *schema;
} EnvelopeField;

/* By a path or a bare name. NULL if there is none. */
extern EnvelopeField *envelope_field(const char *name);

/* Its value as text, or NULL. */
extern const char *envelope_text(const Envelope *envelope, const EnvelopeField *field,
								 const Change *change, char op, int earlier);

/* The same in BEGIN, END and every event between them. */
extern void put_transaction_id(Output output, const ChangeSource *source);

#endif
