/*
 * wal.h
 *		Reading WAL no further than the required standbys have it.
 */
#ifndef CDC_WAL_H
#define CDC_WAL_H

#include "access/xlogreader.h"

#include "base/waiter.h"

/*
 * The routines for a decoding context. When no more can be read, they call
 * "before_sleep" and then "sleep", over and over.
 */
extern XLogReaderRoutine *wal_reader(void (*before_sleep)(void), void (*sleep)(Waiter *));

/* For each transaction that is decoded. Under load, several are read at one wake-up. */
extern void wal_count_changes(int64 changes);

/* The end of the WAL that is flushed here and on every standby that must have it. */
extern XLogRecPtr wal_safe_end(void);

#endif
