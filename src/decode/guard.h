/*
 * guard.h
 *		Keeps one changelog's encoding error from the others.
 */
#ifndef CDC_GUARD_H
#define CDC_GUARD_H

#include "decode/tables.h"

/* The changelog's sink. If it cannot encode the table as of that commit, the sink has a fault. */
extern Sink *guarded_open_sink(Relation table, Changelog *changelog, XLogRecPtr commit_lsn);

/* As encoder_encode(), but an error or the sink's fault becomes a RECORD_GAP. */
extern int guarded_encode(const Sink *sink, const Change *change, Batch *out);

#endif
