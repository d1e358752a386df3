/*
 * metrics.c
 *		The health of this database in Prometheus's text format.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/health.h"
#include "api/rule_apply.h"
#include "catalog/rule.h"

/* The samples of one metric must stand together, after its HELP and TYPE. */
typedef struct Exposition
{
	StringInfoData text;
	const char *database; /* escaped */
	const char *metric;
} Exposition;

PG_FUNCTION_INFO_V1(cdc_metrics);

static char *
escaped(const char *value)
{
	StringInfoData label;

	initStringInfo(&label);
	for (const char *c = value; *c; c++)
	{
		if (*c == '\\' || *c == '"' || *c == '\n')
			appendStringInfoChar(&label, '\\');
		appendStringInfoChar(&label, *c == '\n' ? 'n' : *c);
	}
	return label.data;
}

static void
begin_metric(Exposition *out, const char *metric, const char *help)
{
	out->metric = metric;
	appendStringInfo(&out->text, "# HELP cdc_%s %s\n# TYPE cdc_%s %s\n", metric, help, metric,
					 strstr(metric, "_total") ? "counter" : "gauge");
}

/* "labels" is empty, or starts with a comma. */
static void
add_sample(Exposition *out, const char *labels, double value)
{
	appendStringInfo(&out->text, "cdc_%s{database=\"%s\"%s} %.15g\n", out->metric, out->database,
					 labels, value);
}

static void
add_metric(Exposition *out, const char *metric, const char *help, int64 value)
{
	begin_metric(out, metric, help);
	add_sample(out, "", (double) value);
}

static void
add_activity(Exposition *out, const Health *health, Activity activity)
{
	for (int kind = 0; kind < WORKER_KINDS; kind++)
		add_sample(out, psprintf(",worker=\"%s\"", worker_kind_names[kind]),
				   health->workers[kind].activity == activity);
}

static void
add_workers(Exposition *out, const Health *health)
{
	const WorkerHealth *publisher = &health->workers[WORKER_PUBLISHER];

	begin_metric(out, "worker_down", "Whether the worker is needed and not running.");
	add_activity(out, health, ACTIVITY_DOWN);
	begin_metric(out, "worker_stalled", "Whether the worker is held up by something else.");
	add_activity(out, health, ACTIVITY_STALLED);
	add_metric(out, "lag_bytes", "Committed WAL that is neither delivered nor bucketed.",
			   publisher->lag_bytes);
	begin_metric(out, "lag_seconds", "Age of the oldest undelivered record that is not paused.");
	add_sample(out, "", (double) publisher->lag_ms / 1000);
}

static void
add_space(Exposition *out, const Health *health)
{
	const SlotHealth *slot = &health->slot;

	if (slot->exists)
	{
		add_metric(out, "wal_held_bytes", "WAL that the replication slot keeps.", slot->held_bytes);
		add_metric(out, "spill_bytes_total", "Decoded changes that were spilled to disk.",
				   slot->spill_bytes);
	}
	if (slot->has_limit)
		add_metric(out, "wal_headroom_bytes", "WAL that can be written before the slot is lost.",
				   slot->headroom_bytes);
	add_metric(out, "bucket_bytes", "Size of all buckets.", health->bucket_bytes);
	if (health->bucket_limit >= 0)
		add_metric(out, "bucket_limit_bytes", "The setting cdc.max_bucket_size.",
				   health->bucket_limit);
}

static double
records_sent(const Report *report)
{
	return (double) report->records_sent;
}

static double
pending_records(const Report *report)
{
	return (double) report->bucket.records;
}

static double
pending_bytes(const Report *report)
{
	return (double) report->bucket.bytes;
}

static double
pending_age(const Report *report)
{
	if (report->bucket.records == 0)
		return 0;
	return (double) TimestampDifferenceMilliseconds(report->bucket.oldest, GetCurrentTimestamp()) /
		   1000;
}

static double
copy_ratio(const Report *report)
{
	return report->copy_percent / 100;
}

static double
lost_name(const Report *report)
{
	return report->taken_name != NULL;
}

static const struct
{
	const char *name;
	const char *help;
	double (*value)(const Report *report);
} changelog_metrics[] = {
	{"changelog_records_sent_total", "Records that were delivered.", records_sent},
	{"changelog_pending_records", "Records in the bucket.", pending_records},
	{"changelog_pending_bytes", "Size of the bucket.", pending_bytes},
	{"changelog_pending_age_seconds", "Age of the oldest record in the bucket.", pending_age},
	{"changelog_copy_ratio", "How much of the copy is done; 1 if none is due.", copy_ratio},
	{"changelog_name_taken", "Whether another table has taken the name that its table had.",
	 lost_name},
};

/* An address holds no character that would need escaping. */
static void
add_changelogs(Exposition *out, const List *reports)
{
	ListCell *cell;

	begin_metric(out, "changelog_state", "1 for the state that the changelog is in.");
	foreach (cell, reports)
	{
		const Report *report = lfirst(cell);

		for (ChangelogState state = 0; state < CHANGELOG_STATES; state++)
			add_sample(out,
					   psprintf(",changelog=\"%s\",state=\"%s\"", report->address,
								changelog_state_names[state]),
					   report->state == state);
	}

	for (size_t i = 0; i < lengthof(changelog_metrics); i++)
	{
		begin_metric(out, changelog_metrics[i].name, changelog_metrics[i].help);
		foreach (cell, reports)
		{
			const Report *report = lfirst(cell);

			add_sample(out, psprintf(",changelog=\"%s\"", report->address),
					   changelog_metrics[i].value(report));
		}
	}
}

static void
add_faults(Exposition *out, const List *followers, bool stopped)
{
	ListCell *cell;

	foreach (cell, followers)
	{
		const Follower *follower = lfirst(cell);

		add_sample(out,
				   psprintf(",kind=\"%s\",name=\"%s\"", follower->kind, escaped(follower->name)),
				   follower->fault && follower->is_stopped == stopped);
	}
}

static void
add_followers(Exposition *out, const List *followers)
{
	begin_metric(out, "follower_stopped", "Whether the consumer or replica needs fixing.");
	add_faults(out, followers, true);
	begin_metric(out, "follower_waiting", "Whether the consumer or replica is held up.");
	add_faults(out, followers, false);
}

static void
add_rules(Exposition *out, const List *rules)
{
	ListCell *cell;

	begin_metric(out, "rule_uncaptured_tables",
				 "Tables that match the rule and have no changelog.");
	foreach (cell, rules)
		add_sample(out, psprintf(",rule=\"%s\"", ((Rule *) lfirst(cell))->name),
				   list_length(rule_uncaptured(lfirst(cell))));
}

Datum
cdc_metrics(PG_FUNCTION_ARGS)
{
	const Health *health = health_now();
	const List *rules = rules_all();
	Exposition out = {.database = escaped(get_database_name(MyDatabaseId))};

	initStringInfo(&out.text);
	add_workers(&out, health);
	add_space(&out, health);
	if (health->reports != NIL)
		add_changelogs(&out, health->reports);
	if (rules != NIL)
		add_rules(&out, rules);
	if (health->followers != NIL)
		add_followers(&out, health->followers);
	PG_RETURN_TEXT_P(cstring_to_text_with_len(out.text.data, out.text.len));
}
