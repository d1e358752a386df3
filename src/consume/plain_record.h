/*
 * plain_record.h
 *		What a record without Debezium's envelope may be, besides a row.
 */
#ifndef CDC_CONSUME_PLAIN_RECORD_H
#define CDC_CONSUME_PLAIN_RECORD_H

#include "consume/target.h"
#include "parse/event.h"

/* Raises an error that names the format, if the value is an envelope that we do not read. */
extern void refuse_foreign_envelope(const Value *value);

/*
 * The event as this table is to take it: unwrapped, or as the delete that it marks. Raises an
 * error for a value that is no row.
 */
extern Event plain_record_event(const Event *event, const Target *target);

#endif
