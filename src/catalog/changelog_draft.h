/*
 * changelog_draft.h
 *		What DDL has made of a changelog, before that is in the changelog's row.
 *
 * Several transactions can alter one table at a time, through its types, its
 * schema or its partitions, and others can manage its changelogs meanwhile. If DDL
 * updated the changelog's row it would wait for them, and could deadlock. So each
 * transaction keeps a draft, a row of its own that is laid over the changelog's
 * whenever that is read, also by capture.
 *
 * The commit folds the draft into the row. If someone has locked the row, the
 * draft is committed as it is. All readers then see it, until the next to lock
 * the row folds it.
 */
#ifndef CDC_CHANGELOG_DRAFT_H
#define CDC_CHANGELOG_DRAFT_H

#include "utils/snapshot.h"

#include "catalog/changelog.h"

/* The parts that count only if DDL has changed them. A drop always does. These are stored. */
#define DRAFT_VERSION 0x01 /* and the table's name */
#define DRAFT_NAMES 0x02   /* the lists of columns, the filter and the mask */
#define DRAFT_COPY 0x04
#define DRAFT_MISFIT 0x08
#define DRAFT_LOSS 0x10
#define DRAFT_DIVERGENCE 0x20

/* Adds these parts to the transaction's draft. */
extern void draft_store(const Changelog *changelog, int parts);

/*
 * Tells capture the table_stamp() of the version that the transaction's rows name.
 * The rows that it has held back for want of such a version go out at this point.
 */
extern void draft_stamp(const Changelog *changelog, int64 stamp);
extern bool draft_row_is_stamping(const Row *row);

/* Lays the drafts over a changelog that was read under this snapshot, and returns that. */
extern Changelog *drafts_apply(Changelog *changelog, Snapshot snapshot);
extern Changelog *draft_apply_own(Changelog *changelog);

/*
 * For changelog_store(): returns what is to replace "row". A new copy goes into
 * the draft instead, since DDL may commit a later one first.
 */
extern Changelog *draft_rebase(const Changelog *changelog, const Row *row);

/* Folds a changelog's committed drafts, or all that there are, unless a row is locked. */
extern void drafts_fold(int32 topic_id);
extern void drafts_sweep(void);

/* For the end of the transaction. The drafts are settled with these tables' versions locked. */
extern bool drafts_may_exist(void);
extern List *drafted_tables(void);
extern void drafts_settle(void);
extern void drafts_forget(void);

#endif
