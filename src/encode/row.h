/*
 * row.h
 *		Writing and comparing some columns of a row.
 */
#ifndef CDC_ROW_H
#define CDC_ROW_H

#include "encode/encoder.h"
#include "encode/layout.h"

typedef struct RowView
{
	const RowImage *image;
	const Bitmapset *logged; /* the only columns that it holds; NULL for all */
	bool is_copied;			 /* its TOAST pointers may be followed */
	const List *raw;		 /* in place of an image: RawField, for some of the columns */
} RowView;

/* Lists of LayoutColumn that the headers of a record name. */
typedef struct RowNotes
{
	List *unchanged;
	List *json_nulls;
} RowNotes;

/* What is being done, for the report of an error: a column's name, or NULL. */
extern const char *column_in_hand;

/*
 * Whether a value of varying length stayed behind on disk. By now that may be
 * gone, so only decode/toast.c may follow the pointer.
 */
static inline bool
is_unchanged_toast(const RowImage *row, AttrNumber number)
{
	return !row->nulls[number - 1] &&
		   VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(row->values[number - 1]));
}

/* The numbers of the columns whose unchanged TOAST values the encoder should be given. */
extern const Bitmapset *encoder_toast_to_read(const Encoder *encoder);

/* An object, an Avro record or a CSV line. "notes" may be NULL. */
extern void put_row(Output output, const List *columns, const RowView *row, RowNotes *notes);

/* The same without the braces of an object. Returns whether it has written nothing. */
extern bool put_fields(Output output, const List *columns, const RowView *row, RowNotes *notes);

/* The name of a further field, with what goes around it. */
extern void put_field_name(Output output, const char *name, bool is_first);

/* One value by itself. */
extern void put_column(Output output, LayoutColumn *column, const RowView *row);

/* The same as Connect's StringConverter and headers have it. Returns false for a null. */
extern bool put_plain(StringInfo out, LayoutColumn *column, const RowView *row);

/* Whether the row holds the values of all these columns. */
extern bool row_has_columns(const RowView *row, const List *columns);

/* Whether two rows, which hold these columns, are written alike. */
extern bool rows_look_alike(const List *columns, Syntax syntax, const RowView *a, const RowView *b);

/* A hash of what is written for these columns. */
extern uint64 row_hash(const List *columns, Syntax syntax, const RowView *row, uint64 seed);

#endif
