/*
 * digest.h
 *		What a changelog's record says of a row, in a few bytes that can be compared.
 *
 * A row's digest goes by its columns as they are called now, and leaves out nulls. So an
 * old record equals a new one across a rename, a drop, or a column added without values.
 */
#ifndef CDC_COPY_DIGEST_H
#define CDC_COPY_DIGEST_H

#include "base/record.h"
#include "encode/encoder.h"

typedef struct Digester Digester;

typedef struct RecordDigest
{
	bool is_truncate;
	Span key;		 /* without its schema; no data for a null */
	bool has_before; /* only looked for in a table without a key */
	bool has_after;
	uint64 before;
	uint64 after;
} RecordDigest;

/* In the current memory context. Call it in a transaction. */
extern Digester *digester_create(const Changelog *changelog, const Encoder *encoder);

/* Whether an Avro schema must be added before this record is digested, and which. */
extern bool digester_lacks_schema(const Digester *digester, const Record *record, int32 *id);
extern void digester_add_schema(Digester *digester, int32 id, Span text);

/* Returns false for a record that is of another table, on a shared topic. */
extern bool digest_record(Digester *digester, const Record *record, RecordDigest *digest);

/* The RawFields of a key, as a record that was digested had it. */
extern List *digester_key_fields(Digester *digester, Span key);

#endif
