/*
 * http.c
 *		HTTP requests, in rounds that run in the background.
 *
 * Even libcurl's multi interface blocks when it has to drop a name lookup, so
 * it runs on a thread.
 */
#include "postgres.h"

#include <curl/curl.h>

#include "lib/stringinfo.h"

#include "base/printable.h"
#include "log/gateway_options.h"
#include "log/io_thread.h"
#include "log/http.h"

#define CONNECT_TIMEOUT_MS 5000L
#define REQUEST_TIMEOUT_MS 15000L
#define POLL_MS 100
#define MAX_ANSWER_BYTES (16 * 1024 * 1024)

typedef struct Exchange
{
	HttpRequest request;
	struct curl_slist *headers;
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
	HttpSecurity security;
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

static void
set_text(CURL *handle, CURLoption option, const char *value)
{
	if (value)
		curl_easy_setopt(handle, option, value);
}

/* Redirects are not followed, and no proxy is taken from the server's environment. */
static void
start_exchange(HttpClient *client, Exchange *exchange)
{
	const HttpRequest *request = &exchange->request;
	const HttpSecurity *security = &client->security;
	CURL *handle = client->multi ? curl_easy_init() : NULL;
	ListCell *cell;

	exchange->handle = handle;
	if (handle == NULL)
		return;
	foreach (cell, request->headers)
	{
		struct curl_slist *longer = curl_slist_append(exchange->headers, lfirst(cell));

		if (longer == NULL)
			return;
		exchange->headers = longer;
	}
	curl_easy_setopt(handle, CURLOPT_URL, request->url);
	curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(handle, CURLOPT_PROXY, "");
	curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, REQUEST_TIMEOUT_MS);
	curl_easy_setopt(handle, CURLOPT_HTTPHEADER, exchange->headers);
	curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, exchange->error);
	curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect_answer);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(handle, CURLOPT_PRIVATE, exchange);
	curl_easy_setopt(handle, CURLOPT_KEYPASSWD, ""); /* or OpenSSL would prompt for one */
	set_text(handle, CURLOPT_CUSTOMREQUEST, request->method);
	set_text(handle, CURLOPT_POSTFIELDS, request->body);
	set_text(handle, CURLOPT_USERNAME, request->user);
	set_text(handle, CURLOPT_PASSWORD, request->password);
	set_text(handle, CURLOPT_USERPWD, security->user_info);
	set_text(handle, CURLOPT_CAINFO, security->ca_file);
	set_text(handle, CURLOPT_SSLCERT, security->certificate_file);
	set_text(handle, CURLOPT_SSLKEY, security->key_file);
	set_text(handle, CURLOPT_KEYPASSWD, security->key_password);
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
	int running = 0;

	if (client->multi == NULL)
		client->multi = curl_multi_init();
	for (int i = 0; i < client->count; i++)
		start_exchange(client, &client->exchanges[i]);

	while (curl_multi_perform(client->multi, &running) == CURLM_OK && running > 0 &&
		   !io_thread_is_abandoned(client->thread))
		curl_multi_poll(client->multi, NULL, 0, POLL_MS, NULL);
	note_results(client->multi);

	for (int i = 0; i < client->count; i++)
	{
		curl_multi_remove_handle(client->multi, client->exchanges[i].handle);
		curl_easy_cleanup(client->exchanges[i].handle);
		curl_slist_free_all(client->exchanges[i].headers);
	}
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
	curl_multi_cleanup(((HttpClient *) state)->multi);
}

static char *
copy_text(const char *text)
{
	return text ? pstrdup(text) : NULL;
}

HttpClient *
http_client_create(const HttpSecurity *security)
{
	static bool curl_is_initialized = false;
	IoThread *thread = io_thread_create(sizeof(HttpClient), clean_up);
	HttpClient *client = io_thread_state(thread);
	MemoryContext caller = MemoryContextSwitchTo(io_thread_context(thread));

	if (!curl_is_initialized)
		curl_is_initialized = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
	client->thread = thread;
	client->security =
		(HttpSecurity){copy_text(security->user_info), copy_text(security->ca_file),
					   copy_text(security->certificate_file), copy_text(security->key_file),
					   copy_text(security->key_password)};
	MemoryContextSwitchTo(caller);
	return client;
}

void
http_begin(HttpClient *client)
{
	forget_round(client);
	client->round_context = MemoryContextSwitchTo(io_thread_prepare(client->thread));
}

/* A URL of another protocol can come from a restored row or the environment. It gets no answer. */
void
http_add(HttpClient *client, const HttpRequest *request)
{
	MemoryContext caller = MemoryContextSwitchTo(client->round_context);
	Exchange exchange = {
		.request = {.method = copy_text(request->method),
					.url = pstrdup(http_url_is_valid(request->url) ? request->url : ""),
					.user = copy_text(request->user),
					.password = copy_text(request->password),
					.body = copy_text(request->body)}};
	ListCell *cell;

	Assert(client->count < HTTP_ROUND_SIZE);
	foreach (cell, request->headers)
		exchange.request.headers = lappend(exchange.request.headers, pstrdup(lfirst(cell)));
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
		if (!IS_HIGHBIT_SET(*text) && (isalnum((unsigned char) *text) || strchr("._-~", *text)))
			appendStringInfoChar(&out, *text);
		else
			appendStringInfo(&out, "%%%02X", (unsigned char) *text);
	}
	return out.data;
}

Value *
http_read_json(const char *body)
{
	char *text = palloc(strlen(body) + 1);

	copy_printable(text, body, strlen(body) + 1);
	for (char *escape = strchr(text, '\\'); escape && escape[1]; escape = strchr(escape + 2, '\\'))
	{
		if (escape[1] == 'u')
			*escape = '?';
	}
	return json_read(span_of(text), true);
}

bool
http_url_is_valid(const char *url)
{
	CURLU *parsed = curl_url();
	bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;

	curl_url_cleanup(parsed);
	return valid &&
		   (pg_strncasecmp(url, "http://", 7) == 0 || pg_strncasecmp(url, "https://", 8) == 0);
}

char *
http_join(const char *url, const char *path)
{
	int length = (int) strlen(url);

	while (length > 0 && url[length - 1] == '/')
		length--;
	return psprintf("%.*s%s", length, url, path);
}
