/*
 * replica_flush.h
 *		The part of cdc.flush() that waits for replicas.
 */
#ifndef CDC_REPLICA_FLUSH_H
#define CDC_REPLICA_FLUSH_H

#include "utils/timestamp.h"

/* How many requests in a row take records to the end of this database's chains of replicas. */
extern int replica_hops(void);

/* Has each replica make a round that starts after now, and returns the request. */
extern TimestampTz request_replica_flush(void);

/* What is still waited for, as in "waiting for ...", or NULL. Raises an error if it is in vain. */
extern const char *replica_arrears(TimestampTz request);

#endif
