/*
 * verbs.c
 *		The REST paths, and the SQL call behind each.  docs/console.md lists them for users.
 */
#include <string.h>

#include "console/rest.h"

#define STREAM "path", "stream"
#define SOURCE "path", "source"
#define TARGET "path", "target"
#define GATEWAY "dstcluster", "gateway"

static const Verb verbs[] = {
	{"stream/create", VERB_CHANGES | VERB_RIGHTS, "stream_create", NULL, {STREAM}},
	{"stream/edit", VERB_CHANGES | VERB_RIGHTS, "stream_edit", NULL, {STREAM}},
	{"stream/delete", VERB_CHANGES, "stream_delete", NULL, {STREAM}},
	{"stream/purge", VERB_CHANGES, "stream_purge", NULL, {STREAM}},
	{"stream/info", VERB_ONE, "stream_list", NULL, {STREAM}},
	{"stream/list", 0, "stream_list", NULL, {STREAM}},

	{"stream/topic/create", VERB_CHANGES | VERB_TOPIC, "topic_create", NULL, {NULL}},
	{"stream/topic/edit", VERB_CHANGES | VERB_TOPIC, "topic_edit", NULL, {NULL}},
	{"stream/topic/delete", VERB_CHANGES | VERB_TOPIC, "topic_delete", NULL, {NULL}},
	{"stream/topic/info", VERB_TOPIC, "topic_info", NULL, {NULL}},
	{"stream/topic/list", 0, "topic_list", NULL, {STREAM}},

	{"table/changelog/add", VERB_CHANGES, "changelog_add", NULL, {SOURCE}},
	{"table/changelog/edit", VERB_CHANGES, "changelog_edit", NULL, {SOURCE}},
	{"table/changelog/pause", VERB_CHANGES, "changelog_pause", NULL, {SOURCE}},
	{"table/changelog/resume", VERB_CHANGES, "changelog_resume", NULL, {SOURCE}},
	{"table/changelog/skip", VERB_CHANGES, "changelog_skip", NULL, {SOURCE}},
	{"table/changelog/remove", VERB_CHANGES, "changelog_remove", NULL, {SOURCE}},
	{"table/changelog/info", 0, "changelog_info", NULL, {"path", "changelog"}},
	{"table/changelog/list", 0, "changelog_list", NULL, {SOURCE}},

	{"stream/cursor/delete", VERB_CHANGES | VERB_TOPIC, "cursor_delete", NULL, {NULL}},
	{"stream/cursor/list", VERB_TOPIC, "cursor_list", NULL, {STREAM}},

	{"stream/replica/autosetup", VERB_CHANGES, "replica_autosetup", NULL, {STREAM}},
	{"stream/replica/pause", VERB_CHANGES, "replica_pause", NULL, {STREAM}},
	{"stream/replica/resume", VERB_CHANGES, "replica_resume", NULL, {STREAM}},
	{"stream/replica/remove", VERB_CHANGES, "replica_remove", NULL, {STREAM}},
	{"stream/replica/list", 0, "replica_list", NULL, {STREAM}},
	{"stream/upstream/list", 0, "upstream_list", NULL, {STREAM}},

	{"cluster/gateway/set",
	 VERB_CHANGES | VERB_OR_REPLACE,
	 "gateway_create",
	 NULL,
	 {GATEWAY, "gateways", "brokers"}},
	{"cluster/gateway/delete", VERB_CHANGES, "gateway_delete", NULL, {GATEWAY}},
	{"cluster/gateway/list", 0, "gateway_list", NULL, {GATEWAY}},

	{"consumer/pause", VERB_CHANGES, "consumer_pause", NULL, {TARGET}},
	{"consumer/resume", VERB_CHANGES, "consumer_resume", NULL, {TARGET}},
	{"consumer/skip", VERB_CHANGES, "consumer_skip", NULL, {TARGET}},
	{"consumer/list", 0, "consumer_list", NULL, {TARGET}},

	{"doctor", 0, "doctor", NULL, {NULL}},
	{"status",
	 0,
	 NULL,
	 "SELECT *, extract(epoch FROM lag_time) AS lag_seconds FROM cdc.status",
	 {NULL}},
	{"database/list", 0, NULL, DATABASES_SQL, {NULL}},
};

const Verb *
rest_find(const char *path)
{
	for (size_t i = 0; i < lengthof(verbs); i++)
		if (strcmp(verbs[i].path, path) == 0)
			return &verbs[i];
	return NULL;
}
