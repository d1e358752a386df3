/*
 * parcel.h
 *		A batch of one topic's records in the publisher's memory.
 */
#ifndef CDC_PARCEL_H
#define CDC_PARCEL_H

#include "nodes/pg_list.h"

#include "base/record.h"

typedef struct Parcel
{
	Batch batch;
	Position first;
	Position last;
	int64 timestamp; /* of the first record */
	bool in_bucket;
	bool reusable; /* it began full-sized; keeping those that grew would add a spare each write */
} Parcel;

/* Appends the record to the last of a list of parcels, or a new one. Returns the bytes it took. */
extern int64 parcels_append(List **parcels, const Record *record);

/* Appends a copy of a batch that is in the bucket, as a parcel of its own. */
extern Parcel *parcels_append_stored(List **parcels, const Batch *batch);

extern void parcel_free(Parcel *parcel);

/* Frees the spare parcels that are kept while records flow. */
extern void parcels_trim(void);

/* Lists of parcels must be allocated here. */
extern MemoryContext parcel_context(void);

#endif
