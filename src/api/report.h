/*
 * report.h
 *		A changelog's state, as users see it.
 *
 * It is put together from the definition, the publisher's findings, the bucket
 * and shared memory, and needs no worker to be running.
 */
#ifndef CDC_REPORT_H
#define CDC_REPORT_H

#include "catalog/topic.h"
#include "catalog/topic_state.h"
#include "log/local/bucket.h"

typedef enum ChangelogState
{
	STATE_STARTING,
	STATE_COPYING,
	STATE_REPLICATING,
	STATE_PAUSED,
	STATE_BUFFERING,
	STATE_FAILED,
	STATE_LOST,
	STATE_DROPPED
} ChangelogState;

#define CHANGELOG_STATES (STATE_DROPPED + 1)

extern const char *const changelog_state_names[CHANGELOG_STATES];

typedef struct Report
{
	const Changelog *changelog;
	const Stream *stream;
	const Topic *topic;
	const char *address;
	const TopicState *found;
	BucketSummary bucket;

	ChangelogState state;
	ErrorState error_state;
	const char *last_error;
	const char *taken_name; /* see changelog_taken_name() */
	bool is_up_to_date;
	int64 records_sent;
	double copy_percent;
	TimestampTz copy_expected_end; /* or 0 */
} Report;

/* NULL if its topic was deleted meanwhile. */
extern Report *report_on(const Changelog *changelog);

/* A list of Report for the changelogs that the current user may see, by address. */
extern List *visible_reports(const List *changelogs);
extern bool changelog_is_visible(const Changelog *changelog, const Stream *stream);

/* A removed changelog lives on while records wait in its bucket. */
extern bool changelog_is_alive(const Changelog *changelog);
extern bool changelog_is_dropped(const Changelog *changelog);
extern bool copy_is_due(const Changelog *changelog, const TopicState *found);

/* Refuses to throw away what waits in the bucket, and names "force" as the way to. */
extern void check_bucket_empty(const Changelog *changelog, const char *address);

extern int32 actual_partitions(const Stream *stream, const Topic *topic, const TopicState *found);

/* What only a restart of the server fixes, or NULL. */
extern const char *server_obstacle(void);

/* The transactions that a worker waits for, as it does while it makes the slot, or NULL. */
extern const char *slot_blockers(pid_t pid);

/* Why changes are not being captured now, as in "waiting for ...", or NULL if they are. */
extern const char *obstacle_of(const Instance *instance);

#endif
