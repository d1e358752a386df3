/*
 * rows.h
 *		Turning the rows of a scan into the records of one chunk.
 */
#ifndef CDC_COPY_ROWS_H
#define CDC_COPY_ROWS_H

#include "copy/comparison.h"
#include "copy/job.h"
#include "copy/scan.h"
#include "encode/filter.h"

typedef struct CopyChunk
{
	CopyJob *job;
	CopyLink *link;
	ChunkMark mark;
	CopyCursor cursor;
	CopyPhase next_phase;

	CopyTable *table;
	const Changelog *changelog;
	Encoder *encoder;
	ChangeSource source;
	int64 rows_per_second; /* 0 for no limit */
	bool hides_updates;	   /* the options keep some updates out of the topic */

	/* How to read. */
	Snapshot snapshot;
	Snapshot latest; /* the same, unless that one was kept */
	bool locks_rows;
	bool rereads;
	bool loses_updated_rows; /* a hidden update can move a row behind a physical scan */
	int64 max_rows;
	Filter *condition;		/* only the rows that meet it are sent; or NULL */
	Comparison *comparison; /* takes the rows in place of the publisher; or NULL */

	/* What has been read. */
	Batch piece; /* not sent yet */
	Size bytes;	 /* sent */
	int64 rows;
	bool at_end;
	bool was_encoding; /* tells the errors that are one row's fault, which is then: */
	BadRow last_row;
} CopyChunk;

/* The size at which a chunk is full. */
extern Size chunk_max_bytes(void);

/* Reads rows until the chunk is full, moves its cursor and closes the scan. */
extern void chunk_read_rows(CopyChunk *chunk, RowScan *scan);

extern void chunk_add_gap(CopyChunk *chunk, const char *reason);

/* Raises ERRCODE_CONNECTION_FAILURE if the link can no longer be used. */
extern void chunk_send_piece(CopyChunk *chunk);

#endif
