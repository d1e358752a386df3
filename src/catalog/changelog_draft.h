/*
 * changelog_draft.h
 *		What the DDL of an open transaction has made of a changelog.
 *
 * Several transactions can alter one table at a time, through its types, its
 * schema or its partitions. If each updated the changelog's row they would wait
 * for each other, and could deadlock. So each keeps a draft, a row of its own
 * that is laid over the changelog's whenever that is read, also by capture. The
 * commit merges the two and deletes the draft, so nobody else ever sees it.
 */
#ifndef CDC_CHANGELOG_DRAFT_H
#define CDC_CHANGELOG_DRAFT_H

#include "catalog/changelog.h"

/* The parts that count only if DDL has changed them. A drop, a loss and a divergence always do. */
#define DRAFT_VERSION 0x01 /* and the table's name */
#define DRAFT_NAMES 0x02   /* the lists of columns, the filter and the mask */
#define DRAFT_COPY 0x04
#define DRAFT_MISFIT 0x08

/* Adds these parts to the transaction's draft. The caller has locked the followed table. */
extern void draft_store(const Changelog *changelog, int parts);

/* Lays the transaction's draft, if there is one, over a changelog, and returns that. */
extern Changelog *draft_apply(Changelog *changelog);

/* End a draft, by updating the changelog's row or not. */
extern void draft_settle(int32 topic_id);
extern void draft_discard(int32 topic_id);

/* For the end of the transaction. */
extern bool drafts_may_exist(void);
extern void drafts_lock_changelogs(void);
extern void drafts_settle(void);
extern void drafts_forget(void);

#endif
