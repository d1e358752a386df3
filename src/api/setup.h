/*
 * setup.h
 *		The steps that adding, editing, moving and resyncing a changelog share.
 */
#ifndef CDC_SETUP_H
#define CDC_SETUP_H

#include "fmgr.h"

#include "api/report.h"
#include "catalog/changelog.h"
#include "catalog/topic.h"

/* What the encoder makes of a definition. */
typedef struct Encoding
{
	int64 key_signature;
	bool is_keyed;
	bool carries_truncates;
	bool can_reset;			/* by a truncate record, or by deletes */
	bool resets_by_default; /* it can, and its options do not keep rows downstream */
} Encoding;

/*
 * Takes what is not NULL of the arguments columns, exclude_columns,
 * key_columns, filter, mask and options, the first of which has number "first".
 */
extern void take_choices(FunctionCallInfo fcinfo, int first, Changelog *changelog);

/*
 * Changes made before the slot is ready reach a topic only through a copy, so
 * without one it is an error if waiting does not help. Call it before locking.
 */
extern void await_slot(bool will_copy);

/*
 * Holds the definition against its table, which sources_lock() has locked, and
 * stores what its records will need: the table's version, schemas, and the
 * topics beside its own. The caller stores the changelog.
 */
extern Encoding prepare_changelog(Changelog *changelog, const Stream *stream);

/* Starts a new epoch, which leaves the states "lost" and "failed". */
extern void begin_epoch(Changelog *changelog);

/*
 * A topic of BEGIN and END records is paused while all the changelogs that
 * report to it are. Locks its row, and returns it as it is to be stored.
 */
extern Changelog *transaction_topic_after(int32 topic_id, const Changelog *changelog);

/* changelog_resync.c: points a locked changelog at a table that sources_lock() has locked. */
extern void move_changelog(Changelog *changelog, const Stream *stream, Oid table);

/* changelog_edit.c */

/* Whether "after" keeps back something of the table that "before" sends. */
extern bool hides_more(const Changelog *before, const Changelog *after);

/* Gives a changelog the columns, key, filter, mask and options of "wanted". Takes its locks. */
extern void replace_choices(const Report *report, const Changelog *wanted);

#endif
