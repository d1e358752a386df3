/*
 * blame.h
 *		Tracing the task worker's crashes to a consumer and its record.
 *
 * Where a consumer has killed the worker again and again, an error is raised
 * instead. The consumer then fails as for any other, with all before it applied.
 */
#ifndef CDC_CONSUME_BLAME_H
#define CDC_CONSUME_BLAME_H

#include "base/record.h"

/* Begins a consumer's transaction. */
extern void blame_begin_turn(int32 consumer_id);

/* Whether it has crashed of late. Rows inserted in bulk would crash at another's record. */
extern bool blame_is_sought(void);

/* Before the turn's first record is read. "progress" differs once more has been applied. */
extern void blame_enter_reading(uint64 progress);

/* Before and after a record is applied. */
extern void blame_enter_record(const Record *record);
extern void blame_leave_record(void);

/* After the turn, however it went. */
extern void blame_end_turn(int32 consumer_id, bool has_stopped);

#endif
