/*
 * batch.h
 *		The stored form of a batch.
 */
#ifndef CDC_BATCH_H
#define CDC_BATCH_H

#include "base/record.h"

/* Raise it with any change to the layout of Record, and go on reading the older ones. */
#define BATCH_FORMAT_VERSION 1

extern bytea *batch_pack(const Batch *batch);

/*
 * Appends the records of a detoasted value to "out". Checks every length, so
 * the bytes may come from anyone.
 */
extern void batch_unpack(const bytea *packed, Batch *out);

/* The same, but leaves out the records before an offset. */
extern void batch_unpack_from(const bytea *packed, int64 offset, Batch *out);

#endif
