/*
 * http.c
 *		Requests to a schema registry, in rounds that run in the background.
 *
 * Even libcurl's multi interface blocks when it has to drop a name lookup, so
 * it runs on a thread.
 */
#include "postgres.h"

#include <curl/curl.h>

#include "lib/stringinfo.h"

#include "log/gateway_options.h"
#include "log/io_thread.h"
#include "log/registry/http.h"

#define CONNECT_TIMEOUT_MS 5000L
#define REQUEST_TIMEOUT_MS 15000L
#define POLL_MS 100
#define MAX_ANSWER_BYTES (16 * 1024 * 1024)

static const struct
{
	const char *name;
	CURLoption option;
} curl_options[] = {
	{"basic.auth.user.info", CURLOPT_USERPWD},
	{"schema.registry.ssl.ca.location", CURLOPT_CAINFO},
	{"schema.registry.ssl.certificate.location", CURLOPT_SSLCERT},
	{"schema.registry.ssl.key.location", CURLOPT_SSLKEY},
	{"schema.registry.ssl.key.password", CURLOPT_KEYPASSWD},
};

typedef struct Exchange
{
	char *url;
	char *request; /* or NULL */
	CURL *handle;
	long status;
	char *answer; /* from malloc() */
	size_t answer_len;
	char error[CURL_ERROR_SIZE];
} Exchange;

struct HttpClient
{
	IoThread *thread;
	MemoryContext round_context;
	char *base_url;
	char *option_values[lengthof(curl_options)];
	CURLM *multi;
	int count;
	Exchange exchanges[HTTP_ROUND_SIZE];
};

static size_t
collect_answer(char *data, size_t size, size_t count, void *arg)
{
	Exchange *exchange = arg;
	size_t length = exchange->answer_len + count;
	char *grown = length <= MAX_ANSWER_BYTES ? realloc(exchange->answer, length) : NULL;

	if (grown == NULL)
		return 0;
	memcpy(grown + exchange->answer_len, data, count);
	exchange->answer = grown;
	exchange->answer_len = length;
	return count;
}

/* Redirects are not followed, and no proxy is taken from the server's environment. */
static void
start_exchange(HttpClient *client, Exchange *exchange, struct curl_slist *headers)
{
	CURL *handle = client->multi && headers ? curl_easy_init() : NULL;

	exchange->handle = handle;
	if (handle == NULL)
		return;
	curl_easy_setopt(handle, CURLOPT_URL, exchange->url);
	curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(handle, CURLOPT_PROXY, "");
	curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, REQUEST_TIMEOUT_MS);
	curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, exchange->error);
	curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect_answer);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(handle, CURLOPT_PRIVATE, exchange);
	curl_easy_setopt(handle, CURLOPT_KEYPASSWD, ""); /* or OpenSSL would prompt for one */
	if (exchange->request)
		curl_easy_setopt(handle, CURLOPT_POSTFIELDS, exchange->request);
	for (size_t i = 0; i < lengthof(curl_options); i++)
	{
		if (client->option_values[i])
			curl_easy_setopt(handle, curl_options[i].option, client->option_values[i]);
	}
	curl_multi_add_handle(client->multi, handle);
}

static void
note_results(CURLM *multi)
{
	CURLMsg *message;
	int left;

	while ((message = curl_multi_info_read(multi, &left)))
	{
		Exchange *exchange;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
		if (message->data.result == CURLE_OK)
			curl_easy_getinfo(message->easy_handle, CURLINFO_RESPONSE_CODE, &exchange->status);
	}
}

static void
run_round(void *state)
{
	HttpClient *client = state;
	struct curl_slist *headers =
		curl_slist_append(NULL, "Content-Type: application/vnd.schemaregistry.v1+json");
	int running = 0;

	if (client->multi == NULL)
		client->multi = curl_multi_init();
	for (int i = 0; i < client->count; i++)
		start_exchange(client, &client->exchanges[i], headers);

	while (curl_multi_perform(client->multi, &running) == CURLM_OK && running > 0 &&
		   !io_thread_is_abandoned(client->thread))
		curl_multi_poll(client->multi, NULL, 0, POLL_MS, NULL);
	note_results(client->multi);

	for (int i = 0; i < client->count; i++)
	{
		curl_multi_remove_handle(client->multi, client->exchanges[i].handle);
		curl_easy_cleanup(client->exchanges[i].handle);
	}
	curl_slist_free_all(headers);
}

static void
disconnect(void *state)
{
	HttpClient *client = state;

	curl_multi_cleanup(client->multi);
	client->multi = NULL;
}

static void
forget_round(HttpClient *client)
{
	for (int i = 0; i < client->count; i++)
		free(client->exchanges[i].answer);
	client->count = 0;
}

static void
clean_up(void *state)
{
	forget_round(state);
	disconnect(state);
}

HttpClient *
http_client_create(const Gateway *gateway)
{
	static bool curl_is_initialized = false;
	IoThread *thread = io_thread_create(sizeof(HttpClient), disconnect, clean_up);
	HttpClient *client = io_thread_state(thread);
	MemoryContext context = io_thread_context(thread);
	char *url = MemoryContextStrdup(context, gateway->schema_registry);

	/* This also keeps every protocol but HTTP and HTTPS out of a restored row. */
	kafka_check_registry_url(url);
	if (!curl_is_initialized)
		curl_is_initialized = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;

	for (char *last = url + strlen(url) - 1; *last == '/'; last--)
		*last = '\0';
	client->thread = thread;
	client->base_url = url;
	for (size_t i = 0; i < lengthof(curl_options); i++)
	{
		const char *value = kafka_option(gateway, curl_options[i].name);

		client->option_values[i] = value ? MemoryContextStrdup(context, value) : NULL;
	}
	return client;
}

void
http_begin(HttpClient *client)
{
	forget_round(client);
	client->round_context = MemoryContextSwitchTo(io_thread_prepare(client->thread));
}

void
http_add(HttpClient *client, const char *path, const char *body)
{
	MemoryContext caller = MemoryContextSwitchTo(client->round_context);
	Exchange exchange = {
		.url = psprintf("%s%s", client->base_url, path),
		.request = body ? pstrdup(body) : NULL,
	};

	Assert(client->count < HTTP_ROUND_SIZE);
	client->exchanges[client->count++] = exchange;
	MemoryContextSwitchTo(caller);
}

void
http_send(HttpClient *client)
{
	io_thread_submit(client->thread, run_round);
}

bool
http_poll(HttpClient *client, Waiter *waiter)
{
	return io_thread_poll(client->thread, waiter);
}

HttpAnswer
http_answer(HttpClient *client, int index)
{
	const Exchange *exchange = &client->exchanges[index];

	if (exchange->status == 0)
		return (HttpAnswer){0, pstrdup(exchange->error[0] ? exchange->error : "no answer")};
	return (HttpAnswer){(int) exchange->status,
						exchange->answer ? pnstrdup(exchange->answer, exchange->answer_len) : ""};
}

char *
http_escape(const char *text)
{
	StringInfoData out;

	initStringInfo(&out);
	for (; *text; text++)
	{
		if (!IS_HIGHBIT_SET(*text) && (isalnum((unsigned char) *text) || strchr("._-", *text)))
			appendStringInfoChar(&out, *text);
		else
			appendStringInfo(&out, "%%%02X", (unsigned char) *text);
	}
	return out.data;
}
