/*
 * standby_mark.h
 *		Telling a promoted standby from a backup that was recovered.
 *
 * Both are on a new timeline, and either may have the slot. So a standby leaves a file that
 * says that this data directory follows a primary, and any other recovery removes it.
 */
#ifndef CDC_CATALOG_STANDBY_MARK_H
#define CDC_CATALOG_STANDBY_MARK_H

/* For the launcher, during recovery. */
extern void standby_mark_renew(void);

/* Whether this server is in recovery to follow a primary. */
extern bool is_streaming_standby(void);

/* Whether it did that when it was last in recovery. */
extern bool was_promoted(void);

#endif
