/*
 * filter.h
 *		A changelog's condition on rows.
 */
#ifndef CDC_FILTER_H
#define CDC_FILTER_H

#include "encode/encoder.h"

typedef struct Filter Filter;

/* Takes no lock. The settings must be pinned. */
extern Filter *filter_compile(const char *text, Relation table);

/* The numbers of the columns that it reads. */
extern const Bitmapset *filter_column_numbers(const Filter *filter);

/* NULL counts as false. Follows TOAST pointers, so the caller must know them to be good. */
extern bool filter_passes(Filter *filter, const RowImage *row);

/* These two look only at the text. The names are C strings, each listed once. */
extern List *filter_columns(const char *text);
extern char *filter_rename_column(const char *text, const char *old_name, const char *new_name);

#endif
