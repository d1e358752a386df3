/*
 * fields.h
 *		Cutting a row into the bytes of its fields, without reading their values.
 *
 * It is for comparing what an encoder has written. Malformed text gives some fields, and no error.
 */
#ifndef CDC_PARSE_FIELDS_H
#define CDC_PARSE_FIELDS_H

#include "parse/schema.h"

typedef struct FieldReader
{
	Span rest;
	const Schema *avro; /* the row's; NULL in JSON and CSV */
	const List *csv;	/* the names, as C strings; NIL in JSON and Avro */
	int count;			/* read so far */
} FieldReader;

extern bool next_field(FieldReader *reader, RawField *field);

/* A reader for the fields within the one that was just read. */
extern FieldReader fields_within(const FieldReader *reader, const RawField *field);

#endif
