/*
 * changelog_draft.h
 *		Reading the drafts of release 1.0.
 *
 * DDL in 1.0 wrote a row of cdc.changelog_draft in place of the changelog's, and could
 * commit it. Such rows are in its WAL and its dumps. They are laid over the changelog
 * whenever that is read, and go when it is next stored. No new ones are written.
 */
#ifndef CDC_CATALOG_CHANGELOG_DRAFT_H
#define CDC_CATALOG_CHANGELOG_DRAFT_H

#include "utils/snapshot.h"

#include "catalog/changelog.h"

/* "snapshot" is the one that the changelog was read under, or NULL for the latest. */
extern Changelog *drafts_apply(Changelog *changelog, Snapshot snapshot);

/* The caller has locked the changelog's row. */
extern void drafts_delete(int32 topic_id);

#endif
