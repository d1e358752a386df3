/*
 * rollback.h
 *		Fixing what a rolled-back savepoint does to decoding's view of the catalogs.
 */
#ifndef CDC_ROLLBACK_H
#define CDC_ROLLBACK_H

#include "replication/logical.h"

/* Call this for each record of WAL, before the server decodes it. */
extern void rollback_note_record(LogicalDecodingContext *decoding);

#endif
