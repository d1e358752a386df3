/*
 * guard.h
 *		Keeps one changelog's encoding error from the others.
 */
#ifndef CDC_GUARD_H
#define CDC_GUARD_H

#include "decode/tables.h"

/* The changelog's encoder. If it cannot encode the table as of that commit, the encoder has a
 * fault. */
extern ChangelogEncoder *guarded_open_encoder(Relation table, Changelog *changelog,
											  XLogRecPtr commit_lsn);

/* As encoder_encode(), but an error or the encoder's fault becomes a RECORD_GAP. */
extern int guarded_encode(const ChangelogEncoder *target, const Change *change, Batch *out);

#endif
