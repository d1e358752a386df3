/*
 * encoder_internal.h
 *		The Encoder, for the files that make, check and run it.
 */
#ifndef CDC_ENCODER_INTERNAL_H
#define CDC_ENCODER_INTERNAL_H

#include "encode/envelope.h"
#include "encode/filter.h"
#include "encode/framing.h"
#include "encode/key_frames.h"
#include "encode/row.h"

struct Encoder
{
	const Layout *layout;
	const ChangelogOptions *options;
	Filter *filter; /* or NULL */
	Envelope *envelope;
	List *added_fields; /* of flat_row.c */
	List *added_headers;
	struct Outbox *outbox; /* or NULL */
	KeyFrames key_frames;
	Framing value_frame;
	Framing null_frame;		  /* of a flat row that is null, whose schema must be optional */
	Fragment context_headers; /* as a record stores them */

	const char *table_name;
	int32 topic_id;
	int32 table_version;
	bool compact;
	bool requires_logged_key; /* a change whose old key is not logged is an error */

	/* For an update's new row, with its unchanged TOAST values taken from the old. */
	int natts;
	Bitmapset *toastable;
	RowImage completed;

	Bitmapset *toast_to_read; /* see encoder_toast_to_read() */
};

/* One thing that happened to one key. A change gives none, one or two. */
typedef struct OutputEvent
{
	char op;
	const RowView *before; /* or NULL */
	const RowView *after;  /* or NULL */
	const RowView *other;  /* in a key change, the row with the other key */
	Span raw_key;		   /* in place of the key of a row, unless it has no data */
} OutputEvent;

/* Appends its record and tombstone, unless its operation is skipped. Returns 1 or 0. */
extern int emit_event(Encoder *encoder, const Change *change, const OutputEvent *event, int earlier,
					  Batch *out);

/* flat_row.c: Debezium's ExtractNewRecordState. */

/* Returns the schema of the value, given that of the row. */
extern ConnectSchema *flat_row_prepare(Encoder *encoder, ConnectSchema *row);
extern void put_flat_row(Output output, const Encoder *encoder, const Change *change,
						 const OutputEvent *event, int earlier, RowNotes *notes);

/* With "only_op", as for a tombstone that is kept, the others are left out. */
extern void add_flat_headers(Batch *out, int start, const Encoder *encoder, const Change *change,
							 char op, int earlier);

/* event_router.c: Debezium's EventRouter. */
extern void event_router_prepare(Encoder *encoder);
extern void event_router_append_schemas(const Encoder *encoder, Batch *out);

/* Begins the record of a row, with its key, value and own headers. Returns its start. */
extern int event_router_begin_record(const Encoder *encoder, const RowView *row, Output output);

#endif
