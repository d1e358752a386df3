/*
 * origin.h
 *		The replication origin that applied rows carry.
 */
#ifndef CDC_CONSUME_ORIGIN_H
#define CDC_CONSUME_ORIGIN_H

#include "catalog/consumer.h"

/* Outside a transaction: takes an origin for this process, if it has none and one is free. */
extern void origin_acquire(void);

/* Before the consumer's first write, until origin_end() after the transaction. */
extern void origin_begin(const Consumer *consumer);
extern void origin_end(void);

/* The server takes the time of such a commit from here. */
extern void origin_before_commit(void);

#endif
