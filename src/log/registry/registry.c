/*
 * registry.c
 *		A client of a Confluent-compatible schema registry.
 *
 * A schema is looked up before it is registered, so an account that may only
 * read gets by while nothing changes. The schemas of one subject go one after
 * another, oldest first; different subjects go side by side.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/json.h"

#include "base/printable.h"
#include "log/gateway_options.h"
#include "log/io_thread.h"
#include "log/registry.h"
#include "log/registry/endpoint.h"
#include "parse/value.h"

/* How long one round may hold up the topics that need no registry. */
#define STALL_MS 2000

#define SUBJECT_SIZE 264
#define ERROR_SIZE 480

#define NO_REGISTRY "the gateway has no schema_registry; give it one with cdc.gateway_edit()"

typedef struct Publication
{
	int32 schema_id;
	char *request; /* NULL once it has its result */
	bool is_absent;
	int32 published_id;
	char *refusal;
} Publication;

typedef struct RegistrySubject
{
	char name[SUBJECT_SIZE];
	List *publications;
	bool is_queued; /* or in the round */
	char error[ERROR_SIZE];
} RegistrySubject;

struct Registry
{
	MemoryContext context;
	RegistryEndpoint *endpoint; /* NULL if there is no registry */
	bool may_register;
	char error[ERROR_SIZE];

	HTAB *subjects;
	List *queue;
	List *round;
	Instant stalls_at;

	char *path_asked; /* by a GET whose answer was not yet taken */
};

Registry *
registry_create(const Gateway *gateway)
{
	Registry *registry = palloc0(sizeof(Registry));
	HASHCTL subjects = {.keysize = SUBJECT_SIZE,
						.entrysize = sizeof(RegistrySubject),
						.hcxt = CurrentMemoryContext};

	registry->context = CurrentMemoryContext;
	registry->endpoint = gateway->schema_registry ? endpoint_create(gateway) : NULL;
	registry->may_register = kafka_option_bool(gateway, "auto.register.schemas");
	registry->subjects =
		hash_create("cdc subjects", 16, &subjects, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	return registry;
}

const char *
registry_error(const Registry *registry)
{
	return registry->error;
}

static void
describe_answer(HttpAnswer answer, char *out)
{
	const char *message =
		answer.status ? value_member_text(http_read_json(answer.body), SPAN("message")) : NULL;
	const char *text;

	if (answer.status == 0)
		text = psprintf("cannot reach the schema registry: %s", answer.body);
	else if (answer.status == HTTP_UNAUTHORIZED || answer.status == HTTP_FORBIDDEN)
		text = psprintf(
			"the schema registry denies access (HTTP %d); see the gateway's credentials for it",
			answer.status);
	else if (message)
		text = psprintf("the schema registry answered HTTP %d: %s", answer.status, message);
	else
		text = psprintf("the schema registry gave an unexpected answer (HTTP %d); see its URL",
						answer.status);
	copy_printable(out, text, ERROR_SIZE);
}

/* A web server that is no registry also says "not found", but with no error code. */
static bool
says_not_found(HttpAnswer answer)
{
	int64 code;
	Value *member = answer.status == HTTP_NOT_FOUND ?
						value_member(http_read_json(answer.body), SPAN("error_code")) :
						NULL;

	return member && value_to_int64(member, &code);
}

static RegistrySubject *
find_subject(Registry *registry, const LogTopic *topic, const TopicSchema *schema)
{
	char name[SUBJECT_SIZE];
	bool found;
	RegistrySubject *subject;

	snprintf(name, sizeof(name), "%s-%s", topic->topic->external_name,
			 schema->is_key ? "key" : "value");
	subject = hash_search(registry->subjects, name, HASH_ENTER, &found);
	if (!found)
	{
		subject->publications = NIL;
		subject->is_queued = false;
	}
	return subject;
}

static Publication *
find_publication(const RegistrySubject *subject, const TopicSchema *schema)
{
	ListCell *cell;

	foreach (cell, subject->publications)
	{
		Publication *publication = lfirst(cell);

		if (schema ? publication->schema_id == schema->id : publication->request != NULL)
			return publication;
	}
	return NULL;
}

#define next_publication(subject) find_publication(subject, NULL)

static void
enqueue(Registry *registry, RegistrySubject *subject)
{
	MemoryContext caller = MemoryContextSwitchTo(registry->context);

	subject->is_queued = true;
	registry->queue = lappend(registry->queue, subject);
	MemoryContextSwitchTo(caller);
}

static void
add_publication(Registry *registry, RegistrySubject *subject, const TopicSchema *schema)
{
	MemoryContext caller = MemoryContextSwitchTo(registry->context);
	Publication *publication = palloc0(sizeof(Publication));
	StringInfoData request;

	initStringInfo(&request);
	appendStringInfoString(&request, "{\"schema\":");
	escape_json(&request, schema->text);
	appendStringInfoChar(&request, '}');

	publication->schema_id = schema->id;
	publication->request = request.data;
	subject->publications = lappend(subject->publications, publication);
	MemoryContextSwitchTo(caller);
}

static void
start_round(Registry *registry)
{
	MemoryContext caller;

	endpoint_begin(registry->endpoint);
	while (registry->queue != NIL && list_length(registry->round) < HTTP_ROUND_SIZE)
	{
		RegistrySubject *subject = linitial(registry->queue);
		Publication *publication = next_publication(subject);

		endpoint_add(registry->endpoint,
					 psprintf("/subjects/%s%s", http_escape(subject->name),
							  publication->is_absent ? "/versions" : ""),
					 publication->request);
		registry->queue = list_delete_first(registry->queue);
		caller = MemoryContextSwitchTo(registry->context);
		registry->round = lappend(registry->round, subject);
		MemoryContextSwitchTo(caller);
	}
	registry->stalls_at = monotonic_after(STALL_MS);
}

/* Returns false if the answer settles nothing. */
static bool
note_answer(Registry *registry, RegistrySubject *subject, HttpAnswer answer)
{
	Publication *publication = next_publication(subject);
	Value *member =
		answer.status == HTTP_OK ? value_member(http_read_json(answer.body), SPAN("id")) : NULL;
	const char *refusal = NULL;
	int64 id;

	if (member && value_to_int64(member, &id) && id > 0 && id <= PG_INT32_MAX)
		publication->published_id = (int32) id;
	else if (says_not_found(answer) && !publication->is_absent)
	{
		publication->is_absent = true;
		if (registry->may_register)
			return true;
		refusal = "the schema is not registered, and auto.register.schemas is off";
	}
	else
	{
		describe_answer(answer, subject->error);
		if (answer.status != HTTP_CONFLICT && answer.status != HTTP_UNPROCESSABLE &&
			answer.status != HTTP_BAD_REQUEST)
			return false;
		refusal = subject->error;
	}

	if (refusal)
		publication->refusal = MemoryContextStrdup(
			registry->context, psprintf("subject \"%s\": %s", subject->name, refusal));
	pfree(publication->request);
	publication->request = NULL;
	return true;
}

static void
finish_round(Registry *registry)
{
	const char *outage = NULL;
	ListCell *cell;

	foreach (cell, registry->round)
	{
		RegistrySubject *subject = lfirst(cell);
		HttpAnswer answer = endpoint_answer(registry->endpoint, foreach_current_index(cell));

		subject->is_queued = false;
		if (note_answer(registry, subject, answer) && next_publication(subject))
			enqueue(registry, subject);
		if (answer.status == 0)
			outage = subject->error;
	}
	list_free(registry->round);
	registry->round = NIL;

	/* The others would fare no better. */
	while (outage && registry->queue != NIL)
	{
		RegistrySubject *subject = llast(registry->queue);

		subject->is_queued = false;
		strlcpy(subject->error, outage, ERROR_SIZE);
		registry->queue = list_delete_last(registry->queue);
	}
}

/* Returns whether there is nothing left to ask. */
static bool
advance(Registry *registry, Waiter *waiter)
{
	while (registry->round != NIL || registry->queue != NIL)
	{
		if (registry->round == NIL)
			start_round(registry);
		if (!endpoint_poll(registry->endpoint, waiter))
			return false;
		finish_round(registry);
	}
	if (registry->endpoint)
		endpoint_rest(registry->endpoint);
	return true;
}

void
registry_publish(Registry *registry, List *topics)
{
	Waiter unused = {0};
	ListCell *topic_cell;
	ListCell *cell;

	if (registry->endpoint == NULL)
		return;

	/* A failure from before this call must not answer it. */
	if (registry->round != NIL && endpoint_poll(registry->endpoint, &unused))
		finish_round(registry);

	foreach (topic_cell, topics)
	{
		const LogTopic *topic = lfirst(topic_cell);

		foreach (cell, topic->schemas)
		{
			RegistrySubject *subject = find_subject(registry, topic, lfirst(cell));

			if (((TopicSchema *) lfirst(cell))->is_dormant)
				continue;
			if (find_publication(subject, lfirst(cell)) == NULL)
				add_publication(registry, subject, lfirst(cell));
			if (!subject->is_queued && next_publication(subject))
				enqueue(registry, subject);
		}
	}
}

/* Returns what keeps the schema from having a result, or NULL. */
static const char *
hand_over(Registry *registry, const LogTopic *topic, TopicSchema *schema)
{
	RegistrySubject *subject = find_subject(registry, topic, schema);
	Publication *publication = find_publication(subject, schema);

	/* A schema that has arrived since the call to publish is left to the next. */
	if (publication == NULL)
		return registry->endpoint ? NULL : NO_REGISTRY;
	if (publication->request)
		return subject->is_queued ? "the schema registry does not answer" : subject->error;

	schema->published_id = publication->published_id;
	schema->refusal = publication->refusal ? pstrdup(publication->refusal) : NULL;

	/* Whoever asks again has fixed something. */
	if (publication->refusal)
	{
		subject->publications = list_delete_ptr(subject->publications, publication);
		pfree(publication->refusal);
		pfree(publication);
	}
	return NULL;
}

static bool
any_has_schemas(const List *topics)
{
	ListCell *cell;

	foreach (cell, topics)
	{
		if (((LogTopic *) lfirst(cell))->schemas != NIL)
			return true;
	}
	return false;
}

bool
registry_poll_published(Registry *registry, List *topics, Waiter *waiter)
{
	if (!any_has_schemas(topics) || advance(registry, waiter) ||
		monotonic_now() >= registry->stalls_at)
		return true;
	waiter_wake_at(waiter, registry->stalls_at);
	return false;
}

void
registry_set_results(Registry *registry, LogTopic *topic)
{
	ListCell *cell;

	foreach (cell, topic->schemas)
	{
		const char *error = hand_over(registry, topic, lfirst(cell));

		if (error && topic->status == LOG_OK)
		{
			topic->status = LOG_UNAVAILABLE;
			topic->error = pstrdup(error);
		}
	}
}

static LogStatus
get(Registry *registry, Waiter *waiter, const char *path, HttpAnswer *answer)
{
	if (registry->endpoint == NULL)
	{
		strlcpy(registry->error, NO_REGISTRY, ERROR_SIZE);
		return LOG_REFUSED;
	}

	while (endpoint_poll(registry->endpoint, waiter))
	{
		bool is_answered = registry->path_asked && strcmp(registry->path_asked, path) == 0;

		if (registry->path_asked)
			pfree(registry->path_asked);
		registry->path_asked = is_answered ? NULL : MemoryContextStrdup(registry->context, path);
		if (is_answered)
		{
			*answer = endpoint_answer(registry->endpoint, 0);
			endpoint_rest(registry->endpoint);
			if (answer->status == HTTP_OK && http_read_json(answer->body))
				return LOG_OK;
			describe_answer(*answer, registry->error);
			return says_not_found(*answer) ? LOG_REFUSED : LOG_UNAVAILABLE;
		}
		endpoint_begin(registry->endpoint);
		endpoint_add(registry->endpoint, path, NULL);
	}
	return LOG_PENDING;
}

static LogStatus
get_schema(Registry *registry, Waiter *waiter, const char *path, char **text)
{
	HttpAnswer answer;
	LogStatus status = get(registry, waiter, path, &answer);
	Value *body;
	const char *type;
	char *schema;

	if (status != LOG_OK)
		return status;
	body = json_read(document_from_utf8(span_of(answer.body)), true);
	type = value_member_text(body, SPAN("schemaType"));
	schema = value_member_text(body, SPAN("schema"));
	if (schema == NULL || (type && strcmp(type, "AVRO") != 0))
	{
		strlcpy(registry->error, "what the schema registry holds is no Avro schema", ERROR_SIZE);
		return LOG_REFUSED;
	}
	*text = pg_server_to_any(schema, (int) strlen(schema), PG_UTF8);
	return LOG_OK;
}

LogStatus
registry_schema_by_id(Registry *registry, Waiter *waiter, int32 id, char **text)
{
	return get_schema(registry, waiter, psprintf("/schemas/ids/%d", id), text);
}

LogStatus
registry_schema_by_subject(Registry *registry, Waiter *waiter, const char *subject, int32 version,
						   char **text)
{
	char *name = http_escape(pg_server_to_any(subject, (int) strlen(subject), PG_UTF8));
	char *number = version ? psprintf("%d", version) : "latest";

	return get_schema(registry, waiter, psprintf("/subjects/%s/versions/%s", name, number), text);
}

LogStatus
registry_check(Registry *registry, Waiter *waiter)
{
	HttpAnswer answer;

	return get(registry, waiter, "/subjects", &answer);
}
