/*
 * selection.h
 *		The changelogs that the arguments (source, changelog) name.
 */
#ifndef CDC_SELECTION_H
#define CDC_SELECTION_H

#include "fmgr.h"

#include "api/report.h"

/* The changelog of a 'stream:topic' argument. Checks no rights. */
extern Report *changelog_arg(FunctionCallInfo fcinfo, int n);

/*
 * For a call that changes them: a list of Report, not empty, for the first two
 * arguments. Refuses a user who may not manage all of them. Takes no lock.
 */
extern List *selected_changelogs(FunctionCallInfo fcinfo);
extern void check_may_manage(const Report *report);

/* Refuses a changelog that was removed or never had a table. */
extern void check_is_of_table(const Report *report);

/* Also one whose table is gone, or is not the current user's to give away. */
extern void check_source_of(const Report *report);

/* Locks the tables of a list of Report against writers. Comes before lock_changelog(). */
extern void lock_sources_of(const List *reports);

/* Locks the row, and returns it as it is then, to be changed and stored. */
extern Changelog *lock_changelog(const Report *report);

#endif
