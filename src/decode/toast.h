/*
 * toast.h
 *		Reading the TOAST values that an update has left unchanged, which WAL lacks.
 */
#ifndef CDC_DECODE_TOAST_H
#define CDC_DECODE_TOAST_H

#include "encode/encoder.h"

typedef enum ToastResult
{
	TOAST_FOUND,
	TOAST_GONE,	 /* a later change has replaced or deleted it */
	TOAST_LOCKED /* maintenance or DDL has kept us out for cdc.outage_timeout */
} ToastResult;

/*
 * Reads the value that a column of the row points to, into the current memory
 * context. It may be compressed. Runs in a decoding callback, where "table" and
 * "row" are as of the change. May invalidate all caches, and keeps no lock.
 */
extern ToastResult toast_read_unchanged(Relation table, const RowImage *row, AttrNumber column,
										Datum *value);

#endif
