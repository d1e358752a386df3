/*
 * source.c
 *		Keeping a token, and renewing it in time.
 *
 * A source outlives its users. Otherwise each retry during an outage of the brokers
 * would cost a token, and identity providers limit those or charge for them.
 */
#include "postgres.h"

#include "utils/datum.h"
#include "utils/memutils.h"

#include "base/printable.h"
#include "log/io_thread.h"
#include "log/token.h"
#include "log/token/fetch.h"

#define SOONEST_RENEWAL_MS 250
#define FILE_RENEWAL_MS 60000

/* A peer that refuses one token mostly refuses the next, and providers limit them. */
#define REFUSAL_PAUSE_MS 2000

/* After a failure the pause doubles, from the first of these to the second. */
#define FIRST_PAUSE_MS 250
#define LONGEST_PAUSE_MS 8000

struct TokenSource
{
	MemoryContext context;
	Gateway gateway; /* only its id and options */
	TokenStep step;
	int users;

	Token token; /* its value is NULL while there is none */
	Instant fetch_at;
	int pause_ms;
	char error[400];

	/* While a fetch is under way. */
	MemoryContext fetch_context;
	TokenFetch *fetch;
	HttpClient *http;
	Instant began_at;
};

static List *sources = NIL;

static void
end_fetch(TokenSource *source)
{
	source->fetch = NULL;
	source->http = NULL;
	MemoryContextReset(source->fetch_context);
}

static void
release_source(void *arg)
{
	TokenSource *source = arg;

	Assert(source->users > 0);
	if (--source->users == 0)
		end_fetch(source);
}

static TokenSource *
create_source(const Gateway *gateway, TokenStep step)
{
	/* Ours is a child of the caller's context until nothing more can fail. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc token source", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TokenSource *source = palloc0(sizeof(TokenSource));

	source->context = context;
	source->fetch_context = AllocSetContextCreate(context, "cdc token fetch", ALLOCSET_SMALL_SIZES);
	source->gateway.id = gateway->id;
	source->gateway.options = DatumGetJsonbPCopy(PointerGetDatum(gateway->options));
	source->step = step;
	source->token.extensions = token_extensions(gateway);

	MemoryContextSwitchTo(TopMemoryContext);
	sources = lappend(sources, source);
	MemoryContextSetParent(context, TopMemoryContext);
	MemoryContextSwitchTo(caller);
	return source;
}

/* Also frees the sources that an edit of the gateway has outdated. */
static TokenSource *
find_source(const Gateway *gateway, TokenStep step)
{
	TokenSource *found = NULL;
	ListCell *cell;

	foreach (cell, sources)
	{
		TokenSource *source = lfirst(cell);
		bool is_current = datum_image_eq(PointerGetDatum(source->gateway.options),
										 PointerGetDatum(gateway->options), false, -1);

		if (source->gateway.id != gateway->id)
			continue;
		if (is_current && source->step == step)
			found = source;
		else if (!is_current && source->users == 0)
		{
			sources = foreach_delete_current(sources, cell);
			MemoryContextDelete(source->context);
		}
	}
	return found;
}

static TokenSource *
use_source(const Gateway *gateway, TokenStep step)
{
	MemoryContextCallback *callback;
	TokenSource *source;

	if (step == NULL)
		return NULL;
	callback = palloc(sizeof(MemoryContextCallback));
	source = find_source(gateway, step);
	if (source == NULL)
		source = create_source(gateway, step);

	source->users++;
	callback->func = release_source;
	callback->arg = source;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	return source;
}

TokenSource *
token_source_for_brokers(const Gateway *gateway)
{
	return use_source(gateway, token_step_for_brokers(gateway));
}

TokenSource *
token_source_for_registry(const Gateway *gateway)
{
	return use_source(gateway, token_step_for_registry(gateway));
}

static void
drop_token(TokenSource *source)
{
	if (source->token.value)
		pfree(source->token.value);
	source->token.value = NULL;
}

/* A token's life is counted from the start of its fetch, which errs on the safe side. */
static void
note_outcome(TokenSource *source, const TokenFetch *fetch)
{
	int64 renewal_ms = Max(fetch->life_ms / 2, SOONEST_RENEWAL_MS);

	if (fetch->value == NULL)
	{
		copy_printable(source->error, fetch->error, sizeof(source->error));
		source->pause_ms = Min(Max(2 * source->pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
		source->fetch_at = monotonic_after(source->pause_ms);
		return;
	}
	if (fetch->may_change)
		renewal_ms = Min(renewal_ms, FILE_RENEWAL_MS);
	drop_token(source);
	source->token.value = MemoryContextStrdup(source->context, fetch->value);
	source->token.expires_at = TimestampTzPlusMilliseconds(source->began_at, fetch->life_ms);
	source->fetch_at = TimestampTzPlusMilliseconds(source->began_at, renewal_ms);
	source->pause_ms = 0;
}

/* Begins a fetch, or hands it its answer. Then sends its next request, or ends it. */
static void
take_step(TokenSource *source)
{
	MemoryContext caller = MemoryContextSwitchTo(source->fetch_context);
	TokenFetch *fetch = source->fetch;

	/* If an error interrupts this, the next poll begins anew. */
	source->fetch = NULL;
	if (fetch)
	{
		fetch->answer = http_answer(source->http, 0);
		fetch->answers++;
		fetch->request = (HttpRequest){0};
	}
	else
	{
		end_fetch(source);
		source->began_at = monotonic_now();
		source->http = http_client_create(
			&(HttpSecurity){.ca_file = kafka_option(&source->gateway, "https.ca.location")});
		fetch = palloc0(sizeof(TokenFetch));
		fetch->gateway = &source->gateway;
	}

	source->step(fetch);
	Assert((fetch->request.url != NULL) + (fetch->error != NULL) + (fetch->value != NULL) == 1);
	if (fetch->request.url)
	{
		http_begin(source->http);
		http_add(source->http, &fetch->request);
		http_send(source->http);
		source->fetch = fetch;
	}
	else
	{
		note_outcome(source, fetch);
		end_fetch(source);
	}
	MemoryContextSwitchTo(caller);
}

static void
renew(TokenSource *source, Waiter *waiter)
{
	while (source->fetch ? http_poll(source->http, waiter) : monotonic_now() >= source->fetch_at)
	{
		take_step(source);

		/* Another user may be waiting for the token. */
		waiter_skip_sleep();
		if (source->fetch == NULL)
			return;
	}
	if (source->fetch == NULL)
		waiter_wake_at(waiter, source->fetch_at);
}

LogStatus
token_poll(TokenSource *source, Waiter *waiter, const Token **token)
{
	renew(source, waiter);
	if (source->token.value && monotonic_now() < source->token.expires_at)
	{
		*token = &source->token;
		return LOG_OK;
	}
	return source->fetch || source->pause_ms == 0 ? LOG_PENDING : LOG_UNAVAILABLE;
}

const char *
token_error(const TokenSource *source)
{
	return source->error;
}

void
token_discard(TokenSource *source)
{
	drop_token(source);
	source->fetch_at =
		Min(source->fetch_at, TimestampTzPlusMilliseconds(source->began_at, REFUSAL_PAUSE_MS));
}

void
token_renew_all(Waiter *waiter)
{
	ListCell *cell;

	foreach (cell, sources)
	{
		TokenSource *source = lfirst(cell);

		if (source->users > 0)
			renew(source, waiter);
	}
}
