/*
 * run.h
 *		The starts of the publisher in this server's history.
 *
 * Progress names the run that wrote it. A copy of the data directory shares the
 * slot's name and the timeline with its original, but not the runs since.
 */
#ifndef CDC_RUN_H
#define CDC_RUN_H

#include "access/xlogdefs.h"

/* Records a new run and returns its random id. Commit before writing any progress. */
extern uint64 run_begin(void);

/* Whether that run is an earlier one of ours, and can have delivered the commit at "lsn". */
extern bool run_could_deliver(uint64 run, XLogRecPtr lsn);

#endif
