/*
 * chunk.h
 *		Reading, sending and marking the next chunk of a copy.
 */
#ifndef CDC_CHUNK_H
#define CDC_CHUNK_H

#include "copy/job.h"

/*
 * Runs transactions of its own, and advances the job or sets when to try again.
 * Returns false if the link can no longer be used.
 */
extern bool copy_next_chunk(CopyJob *job, CopyLink *link);

extern void copy_release_snapshot(CopyJob *job);

#endif
