/*
 * report.c
 *		A changelog's state, as users see it.
 */
#include "postgres.h"

#include <math.h>

#include "access/xlog.h"
#include "miscadmin.h"

#include "api/report.h"
#include "api/source.h"
#include "base/settings.h"
#include "catalog/rights.h"
#include "definition/history.h"
#include "ipc/counters.h"
#include "ipc/shared.h"

const char *const changelog_state_names[CHANGELOG_STATES] = {[STATE_STARTING] = "starting",
															 [STATE_COPYING] = "copying",
															 [STATE_REPLICATING] = "replicating",
															 [STATE_PAUSED] = "paused",
															 [STATE_BUFFERING] = "buffering",
															 [STATE_FAILED] = "failed",
															 [STATE_LOST] = "lost",
															 [STATE_DROPPED] = "dropped"};

const char *
server_obstacle(void)
{
	if (!shared_is_loaded())
		return "cdc is not in shared_preload_libraries";
	if (wal_level < WAL_LEVEL_LOGICAL)
		return "wal_level is not logical";
	return NULL;
}

const char *
slot_blockers(pid_t pid)
{
	return row_text(
		sql_row("SELECT string_agg(DISTINCT coalesce('the transaction of process ' || held.pid, "
				"'prepared transaction ' || quote_literal(gid)), ', ') AS blockers "
				"FROM pg_locks wanted JOIN pg_locks held USING (transactionid) "
				"LEFT JOIN pg_prepared_xacts ON transaction = transactionid "
				"WHERE wanted.pid = $1 AND NOT wanted.granted AND held.granted",
				arg_int32(pid)),
		"blockers");
}

static const char *
worker_obstacle(WorkerKind kind)
{
	WorkerState worker = worker_state(my_database_state(), kind);

	if (worker.pid != 0 && *worker.last_error == '\0')
		return NULL;
	return psprintf("waiting for the %s worker%s%s", worker_kind_names[kind],
					*worker.last_error ? ": " : " to start", worker.last_error);
}

static const char *
slot_obstacle(void)
{
	for (WorkerKind kind = WORKER_PUBLISHER; kind <= WORKER_CAPTURE; kind++)
	{
		WorkerState worker = worker_state(my_database_state(), kind);
		const char *blockers = worker.pid ? slot_blockers(worker.pid) : NULL;

		if (blockers)
			return psprintf("waiting for %s to end, to create the replication slot", blockers);
		if (*worker.last_error)
			return worker_obstacle(kind);
	}
	return "waiting for the replication slot to be created";
}

const char *
obstacle_of(const Instance *instance)
{
	const DatabaseState *shared = my_database_state();
	const char *obstacle;

	if (RecoveryInProgress() || instance->status == INSTANCE_NONE)
		return NULL;
	if (server_obstacle())
		return psprintf("waiting for a restart: %s; see cdc.doctor()", server_obstacle());
	if (!cdc_enabled)
		return "waiting for cdc.enabled to be turned on";
	if (shared && shared->holds > 0)
		return "waiting for a session that restores, copies or drops this database to end";
	if (instance->status == INSTANCE_DETACHED)
		return "waiting for cdc.attach()";
	if (instance->status == INSTANCE_LOST)
		return psprintf("waiting for cdc.changelog_resync(): %s", instance->lost_reason);
	if (instance->status == INSTANCE_STARTING)
		return slot_obstacle();
	if (*worker_state(my_database_state(), WORKER_CAPTURE).last_error &&
		!*worker_state(my_database_state(), WORKER_PUBLISHER).last_error)
		return worker_obstacle(WORKER_CAPTURE);
	obstacle = worker_obstacle(WORKER_PUBLISHER);
	return obstacle ? obstacle : worker_obstacle(WORKER_CAPTURE);
}

/* Without the records that the publisher is about to drop. */
static BucketSummary
pending_records(const Changelog *changelog)
{
	BucketSummary bucket = bucket_summary(changelog->topic_id);

	if (position_cmp(bucket.last, changelog->skip_through) <= 0)
		return (BucketSummary){0};
	return bucket;
}

bool
changelog_is_alive(const Changelog *changelog)
{
	return !changelog->removed || pending_records(changelog).records > 0;
}

void
check_bucket_empty(const Changelog *changelog, const char *address)
{
	long long records = pending_records(changelog).records;

	if (records > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg_plural("the bucket of \"%s\" holds %lld undelivered record",
							  "the bucket of \"%s\" holds %lld undelivered records", records,
							  address, records),
				errhint("Resume it and call cdc.flush(), or pass force => true to throw the bucket "
						"away."));
}

bool
changelog_is_dropped(const Changelog *changelog)
{
	return changelog->kind == CHANGELOG_TABLE && !OidIsValid(changelog->source);
}

bool
copy_is_due(const Changelog *changelog, const TopicState *found)
{
	return OidIsValid(changelog->source) && !changelog->removed &&
		   changelog->copy_id > found->copied_id;
}

bool
changelog_is_visible(const Changelog *changelog, const Stream *stream)
{
	return source_is_owned(changelog->source) || stream_is_visible(stream);
}

/* An existing topic that a changelog goes on in keeps the count that it has. */
int32
actual_partitions(const Stream *stream, const Topic *topic, const TopicState *found)
{
	if (stream->is_changelog && found->partitions > 0)
		return found->partitions;
	return Max(topic->partitions, found->partitions);
}

static bool
is_opened(const Report *report)
{
	return report->found->opened && report->found->epoch == report->changelog->epoch;
}

static ChangelogState
state_of(const Report *report, const char *obstacle)
{
	if (report->error_state == ERROR_STATE_LOST)
		return STATE_LOST;
	if (report->error_state == ERROR_STATE_FAILED)
		return STATE_FAILED;
	if (changelog_is_dropped(report->changelog))
		return STATE_DROPPED;
	if (report->changelog->paused)
		return STATE_PAUSED;
	if (report->error_state == ERROR_STATE_BUFFERING && obstacle == NULL)
		return STATE_BUFFERING;
	if (obstacle || !is_opened(report))
		return STATE_STARTING;
	return copy_is_due(report->changelog, report->found) ? STATE_COPYING : STATE_REPLICATING;
}

static const char *
last_error_of(const Report *report, const char *error_state, const char *obstacle)
{
	if (report->state == STATE_LOST || report->state == STATE_FAILED)
		return error_state;
	if (obstacle)
		return obstacle;
	if (report->error_state != ERROR_STATE_NONE)
		return error_state;
	if (report->state == STATE_STARTING)
		return "waiting for the topic to be opened";
	if (report->changelog->removed)
		return "removed; it goes when its bucket is delivered";
	if (report->state == STATE_COPYING &&
		*worker_state(my_database_state(), WORKER_TASK).last_error)
		return worker_obstacle(WORKER_TASK);
	return changelog_warnings(report->changelog, report->taken_name);
}

static bool
workers_have_caught_up(void)
{
	DatabaseState *shared = my_database_state();

	return shared &&
		   pg_atomic_read_u64(&shared->handled_lsn) >= pg_atomic_read_u64(&shared->commit_lsn);
}

static void
add_counters(Report *report)
{
	const TopicCounters *counters = topic_counters(report->topic->id, false);

	report->records_sent = Max(report->found->records_sent, counters ? counters->records_sent : 0);
	if (!copy_is_due(report->changelog, report->found))
		report->copy_percent = 100;
	else if (counters && is_opened(report))
	{
		report->copy_percent = Min(floor(counters->copy_percent * 10) / 10, 99.9);
		if (report->state == STATE_COPYING)
			report->copy_expected_end = counters->copy_expected_end;
	}
}

static Report *
make_report(const Changelog *changelog, const Instance *instance, const char *obstacle)
{
	/* Asked first: a record that moves into the bucket meanwhile must not be missed by both. */
	bool caught_up = obstacle == NULL && workers_have_caught_up();
	Report *report = palloc0(sizeof(Report));
	const char *error_state = NULL;

	report->changelog = changelog;
	report->topic = topic_by_id(changelog->topic_id);
	report->stream = report->topic ? stream_by_id(report->topic->stream_id) : NULL;
	if (report->stream == NULL)
		return NULL;
	report->address = topic_address(report->stream, report->topic);
	report->found = topic_state_get(changelog->topic_id);
	report->bucket = pending_records(changelog);
	report->error_state = error_state_of(changelog, report->found, instance, &error_state);
	report->state = state_of(report, obstacle);
	report->taken_name = changelog_taken_name(changelog);
	report->last_error = last_error_of(report, error_state, obstacle);
	report->is_up_to_date = caught_up && report->error_state == ERROR_STATE_NONE &&
							is_opened(report) && report->bucket.records == 0 &&
							!copy_is_due(changelog, report->found);
	add_counters(report);
	return report;
}

Report *
report_on(const Changelog *changelog)
{
	const Instance *instance = instance_get();

	return make_report(changelog, instance, obstacle_of(instance));
}

static int
compare_addresses(const ListCell *a, const ListCell *b)
{
	return strcmp(((Report *) lfirst(a))->address, ((Report *) lfirst(b))->address);
}

List *
visible_reports(const List *changelogs)
{
	const Instance *instance = instance_get();
	const char *obstacle = obstacle_of(instance);
	List *reports = NIL;
	ListCell *cell;

	foreach (cell, changelogs)
	{
		const Changelog *changelog = lfirst(cell);
		Report *report =
			changelog_is_alive(changelog) ? make_report(changelog, instance, obstacle) : NULL;

		CHECK_FOR_INTERRUPTS();
		if (report && changelog_is_visible(changelog, report->stream))
			reports = lappend(reports, report);
	}
	list_sort(reports, compare_addresses);
	return reports;
}
