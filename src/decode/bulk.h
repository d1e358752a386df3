/*
 * bulk.h
 *		Keeping bulk writes to uncaptured tables out of the reorder buffer.
 */
#ifndef CDC_BULK_H
#define CDC_BULK_H

#include "replication/logical.h"

/* Has the server decode the record that was read last, unless no changelog can need it. */
extern void bulk_decode_or_skip(LogicalDecodingContext *decoding);

#endif
