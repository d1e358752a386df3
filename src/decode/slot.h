/*
 * slot.h
 *		Making the replication slot, and confirming it.
 */
#ifndef CDC_SLOT_H
#define CDC_SLOT_H

#include "replication/logical.h"

/*
 * Makes a slot, which waits for the transactions that have written. An error or
 * a crash before that leaves none. Returns the LSN that it starts at.
 */
extern XLogRecPtr slot_create(const char *name, XLogReaderRoutine *reader);

/* For capture: notes the record that was just decoded. */
extern void slot_note_record(XLogReaderState *reader);

/* For capture: confirms what the publisher allows, and asks it for more if that would help. */
extern void slot_keep_up(XLogRecPtr decoded_lsn);

#endif
