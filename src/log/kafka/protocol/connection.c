/*
 * connection.c
 *		A connection to one broker.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "catalog/sql.h"
#include "log/gateway_options.h"
#include "log/kafka/protocol/connection.h"
#include "log/kafka/protocol/errors.h"
#include "log/kafka/protocol/sasl.h"

/* How long calls may be outstanding with no byte moving. Less than a transaction's timeout. */
#define SILENCE_MS 25000

/* Above the 100 MB that a broker takes in one request by default. */
#define MAX_ANSWER_BYTES (128 * 1024 * 1024)
#define MAX_SETUP_ANSWER_BYTES (1024 * 1024)

/* A broker drops the connection at the first request after its session has ended. */
#define SESSION_PERCENT 80

#define KEPT_BUFFER_BYTES (256 * 1024)
#define FINALIZED_FEATURES_TAG 2

const KafkaApiInfo kafka_apis[KAFKA_APIS] = {
	[API_PRODUCE] = {"Produce", 0, 3, 12, 9},
	[API_FETCH] = {"Fetch", 1, 5, 12, 12},
	[API_LIST_OFFSETS] = {"ListOffsets", 2, 2, 7, 6},
	[API_METADATA] = {"Metadata", 3, 4, 12, 9},
	[API_FIND_COORDINATOR] = {"FindCoordinator", 10, 1, 3, 3},
	[API_SASL_HANDSHAKE] = {"SaslHandshake", 17, 1, 1, 2},
	[API_VERSIONS] = {"ApiVersions", 18, 0, 3, 3},
	[API_CREATE_TOPICS] = {"CreateTopics", 19, 2, 4, 5},
	[API_INIT_PRODUCER_ID] = {"InitProducerId", 22, 0, 5, 2},
	[API_ADD_PARTITIONS_TO_TXN] = {"AddPartitionsToTxn", 24, 0, 3, 3},
	[API_END_TXN] = {"EndTxn", 26, 0, 5, 3},
	[API_DESCRIBE_CONFIGS] = {"DescribeConfigs", 32, 1, 2, 4},
	[API_SASL_AUTHENTICATE] = {"SaslAuthenticate", 36, 0, 1, 2},
	[API_CREATE_PARTITIONS] = {"CreatePartitions", 37, 0, 1, 2},
};

typedef enum ConnectionPhase
{
	PHASE_CLOSED,
	PHASE_CONNECTING,
	PHASE_SETUP, /* one call of its own after another */
	PHASE_READY
} ConnectionPhase;

struct KafkaConnection
{
	KafkaClient *client;
	const char *host;
	int port;
	MemoryContext context;
	List *queued; /* of KafkaCall */
	List *sent;	  /* of KafkaCall, or NULL for one that was abandoned */
	bool has_failed;

	/* The rest is of one session, and so is the memory of this context. */
	MemoryContext session_context;
	ConnectionPhase phase;
	KafkaSocket socket;
	Instant deadline;	 /* while anything is outstanding */
	Instant renew_at;	 /* no request is sent after it; 0 before the first */
	Instant session_end; /* of SASL, or 0 */
	int32 correlation_id;
	int16 min_versions[KAFKA_APIS];
	int16 max_versions[KAFKA_APIS];
	bool has_transactions_v2;
	KafkaCall *setup;
	SaslExchange *sasl;
	Span sasl_message;

	StringInfoData output;
	int output_start; /* what is before it has been sent */
	int output_end;	  /* what is after it is an encoding that an error has cut short */

	char head[sizeof(int32)];
	int head_len;
	char *answer; /* NULL while one that nobody wants is read */
	int answer_size;
	int answer_len;
};

static void
trace(const KafkaConnection *connection, const char *event, const char *subject)
{
	ereport(kafka_option(connection->client->gateway, "debug") ? LOG_SERVER_ONLY : DEBUG2,
			errmsg_internal("Kafka broker %s:%d: %s %s", connection->host, connection->port, event,
							subject),
			errhidestmt(true));
}

static void
abandon_call(void *arg)
{
	KafkaCall *call = arg;
	KafkaConnection *connection = call->connection;
	ListCell *cell;

	if (connection == NULL)
		return;
	connection->queued = list_delete_ptr(connection->queued, call);
	foreach (cell, connection->sent)
	{
		if (lfirst(cell) != call)
			continue;
		lfirst(cell) = NULL;
		if (foreach_current_index(cell) == 0)
			connection->answer = NULL;
	}
}

static void
end_call(KafkaCall *call, CallState state, const char *error)
{
	call->connection = NULL;
	call->state = state;
	call->error = error ? MemoryContextStrdup(GetMemoryChunkContext(call), error) : NULL;
	waiter_skip_sleep();
}

static void
end_session(KafkaConnection *connection)
{
	socket_close(&connection->socket);
	MemoryContextReset(connection->session_context);
	list_free(connection->sent);
	connection->sent = NIL;
	connection->phase = PHASE_CLOSED;
	connection->setup = NULL;
	connection->renew_at = connection->session_end = 0;
	connection->output_start = connection->output_end = connection->head_len = 0;
}

/* Ends all calls. The files of TLS are read again for the next try. */
static void
fail(KafkaConnection *connection, CallState state, const char *reason)
{
	const char *error = psprintf("%s:%d: %s", connection->host, connection->port, reason);
	List *calls = list_concat_copy(connection->sent, connection->queued);
	ListCell *cell;

	trace(connection, "failed:", reason);
	foreach (cell, calls)
		if (lfirst(cell))
			end_call(lfirst(cell), state, error);
	list_free(connection->queued);
	connection->queued = NIL;
	connection->has_failed = true;
	SSL_CTX_free(connection->client->tls);
	connection->client->tls = NULL;
	end_session(connection);
}

static void
release_connection(void *arg)
{
	KafkaConnection *connection = arg;
	List *lists[] = {connection->sent, connection->queued};
	ListCell *cell;

	for (size_t i = 0; i < lengthof(lists); i++)
		foreach (cell, lists[i])
			if (lfirst(cell))
				((KafkaCall *) lfirst(cell))->connection = NULL;
	socket_close(&connection->socket);
}

KafkaConnection *
connection_create(KafkaClient *client, const char *host, int port)
{
	KafkaConnection *connection = palloc0(sizeof(KafkaConnection));
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));

	connection->client = client;
	connection->host = pstrdup(host);
	connection->port = port;
	connection->context = CurrentMemoryContext;
	connection->session_context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc Kafka connection", ALLOCSET_SMALL_SIZES);
	connection->socket = CLOSED_SOCKET;
	initStringInfo(&connection->output);
	*callback = (MemoryContextCallback){.func = release_connection, .arg = connection};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	return connection;
}

static void
append_call(const KafkaConnection *connection, List **calls, KafkaCall *call)
{
	MemoryContext caller = MemoryContextSwitchTo(connection->context);

	*calls = lappend(*calls, call);
	MemoryContextSwitchTo(caller);
}

static KafkaCall *
create_call(KafkaConnection *connection, KafkaApi api, CallEncoder encode, void *argument)
{
	KafkaCall *call = palloc(sizeof(KafkaCall));

	*call = (KafkaCall){.api = api,
						.min_version = kafka_apis[api].min_version,
						.max_version = kafka_apis[api].max_version,
						.encode = encode,
						.argument = argument,
						.connection = connection,
						.abandon = {.func = abandon_call, .arg = call}};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &call->abandon);
	return call;
}

KafkaCall *
connection_call(KafkaConnection *connection, KafkaApi api, CallEncoder encode, void *argument)
{
	KafkaCall *call = create_call(connection, api, encode, argument);

	if (connection)
		append_call(connection, &connection->queued, call);
	else
		end_call(call, CALL_FAILED, "the broker that is needed is not in the cluster");
	return call;
}

/* Appends the request to the output, in the highest version that both sides know. */
static void
encode_call(KafkaConnection *connection, KafkaCall *call)
{
	const KafkaApiInfo *api = &kafka_apis[call->api];
	WireOut out = {.buffer = &connection->output,
				   .version = Min(call->max_version, connection->max_versions[call->api])};
	uint32 size;

	if (out.version < Max(call->min_version, connection->min_versions[call->api]))
	{
		end_call(call, CALL_UNSUPPORTED,
				 psprintf("%s:%d does not take the request %s", connection->host, connection->port,
						  api->name));
		return;
	}
	trace(connection, "sending", api->name);
	call->correlation_id = connection->correlation_id =
		(connection->correlation_id + 1) % (1 << 30);
	connection->output.len = connection->output_end;
	wire_put_int32(&out, 0);
	wire_put_int16(&out, api->key);
	wire_put_int16(&out, out.version);
	wire_put_int32(&out, call->correlation_id);
	wire_put_string(&out, kafka_option(connection->client->gateway, "client.id"));
	out.is_flexible = out.version >= api->flexible_from;
	wire_put_tags(&out);
	call->encode(&out, call->argument);
	wire_put_tags(&out);
	size = pg_hton32(connection->output.len - connection->output_end - sizeof(size));
	memcpy(connection->output.data + connection->output_end, &size, sizeof(size));

	call->answer = (WireIn){.version = out.version, .is_flexible = out.is_flexible};
	if (connection->sent == NIL && connection->phase == PHASE_READY)
		connection->deadline = monotonic_after(SILENCE_MS);
	append_call(connection, &connection->sent, call);
	connection->output_end = connection->output.len;
}

static void
note_traffic(KafkaConnection *connection)
{
	if (connection->phase == PHASE_READY)
		connection->deadline = monotonic_after(SILENCE_MS);
}

static void
send_output(KafkaConnection *connection)
{
	StringInfo output = &connection->output;

	while (connection->output_start < connection->output_end)
	{
		int sent = socket_send(&connection->socket, output->data + connection->output_start,
							   connection->output_end - connection->output_start);

		if (sent == 0)
			return;
		connection->output_start += sent;
		note_traffic(connection);
	}
	connection->output_start = connection->output_end = 0;
	if (output->maxlen > KEPT_BUFFER_BYTES)
	{
		output->data = repalloc(output->data, KEPT_BUFFER_BYTES);
		output->maxlen = KEPT_BUFFER_BYTES;
	}
}

/* Reads an answer's size, and makes room for it. Returns whether its body is next. */
static bool
receive_head(KafkaConnection *connection)
{
	WireIn head = wire_of(((Span){connection->head, sizeof(connection->head)}));
	int limit = connection->phase == PHASE_READY ? MAX_ANSWER_BYTES : MAX_SETUP_ANSWER_BYTES;
	KafkaCall *call = connection->sent ? linitial(connection->sent) : NULL;

	while (connection->head_len < (int) sizeof(connection->head))
	{
		int got = socket_receive(&connection->socket, connection->head + connection->head_len,
								 (int) sizeof(connection->head) - connection->head_len);

		if (got == 0)
			return false;
		connection->head_len += got;
		connection->answer = NULL;
		connection->answer_len = 0;
	}
	connection->answer_size = wire_int32(&head);
	if (connection->sent == NIL || connection->answer_size <= 0 || connection->answer_size > limit)
	{
		connection->socket.error = "its answer is not Kafka's, or is too large";
		return false;
	}
	if (call && connection->answer == NULL)
		connection->answer =
			MemoryContextAlloc(GetMemoryChunkContext(call), connection->answer_size);
	return true;
}

static void
deliver_answer(KafkaConnection *connection, KafkaCall *call)
{
	WireIn *in = &call->answer;

	in->next = connection->answer;
	in->end = connection->answer + connection->answer_size;
	if (wire_int32(in) != call->correlation_id)
	{
		connection->socket.error = "it answered another request";
		return;
	}

	/* A client that asks for too new a version must be able to read this header. */
	if (call->api != API_VERSIONS)
		wire_skip_tags(in);
	call->has_transactions_v2 = connection->has_transactions_v2;
	end_call(call, CALL_ANSWERED, NULL);
}

static void
receive_answers(KafkaConnection *connection)
{
	while (connection->socket.error == NULL && receive_head(connection))
	{
		char unwanted[BLCKSZ];
		int missing = connection->answer_size - connection->answer_len;
		int got = connection->answer ?
					  socket_receive(&connection->socket,
									 connection->answer + connection->answer_len, missing) :
					  socket_receive(&connection->socket, unwanted, Min(missing, BLCKSZ));

		if (got == 0)
			return;
		note_traffic(connection);
		connection->answer_len += got;
		if (got == missing && linitial(connection->sent))
			deliver_answer(connection, linitial(connection->sent));
		if (got == missing && connection->socket.error == NULL)
		{
			connection->sent = list_delete_first(connection->sent);
			connection->head_len = 0;
		}
		CHECK_FOR_INTERRUPTS();
	}
}

static void
encode_versions(WireOut *out, void *connection)
{
	if (out->version < 3)
		return;
	wire_put_string(out, "cdc");
	wire_put_string(out, CDC_VERSION);
}

static void
encode_handshake(WireOut *out, void *connection)
{
	wire_put_string(out, kafka_sasl_mechanism(((KafkaConnection *) connection)->client->gateway));
}

static void
encode_authenticate(WireOut *out, void *connection)
{
	wire_put_bytes(out, ((KafkaConnection *) connection)->sasl_message);
}

static void
begin_setup_call(KafkaConnection *connection, KafkaApi api, CallEncoder encode)
{
	MemoryContext caller = MemoryContextSwitchTo(connection->session_context);

	connection->setup = create_call(connection, api, encode, connection);
	MemoryContextSwitchTo(caller);
	encode_call(connection, connection->setup);
}

static void
become_ready(KafkaConnection *connection)
{
	trace(connection, "is", "connected");
	connection->phase = PHASE_READY;
	connection->setup = NULL;
	connection->has_failed = false;
}

static bool
has_transactions_v2(WireIn *tags)
{
	for (uint64 n = wire_unsigned_varint(tags); n > 0 && !tags->is_malformed; n--)
	{
		uint64 tag = wire_unsigned_varint(tags);
		Span field = wire_take(tags, (uint32) wire_unsigned_varint(tags));
		WireIn in = wire_of(field);

		in.is_flexible = true;
		for (int i = tag == FINALIZED_FEATURES_TAG ? wire_count(&in) : 0; i > 0; i--)
		{
			Span name = wire_string(&in);

			if (wire_int16(&in) >= 2 && span_equals(name, SPAN("transaction.version")))
				return true;
			(void) wire_int16(&in);
			wire_skip_tags(&in);
		}
	}
	return false;
}

static const char *
take_versions(KafkaConnection *connection, WireIn *in)
{
	int16 code = wire_int16(in);

	if (code == KAFKA_UNSUPPORTED_VERSION && in->version > 0)
	{
		connection->max_versions[API_VERSIONS] = 0;
		begin_setup_call(connection, API_VERSIONS, encode_versions);
		return NULL;
	}
	if (code != 0)
		return kafka_error_name(code);
	for (int i = wire_count(in); i > 0; i--)
	{
		int16 key = wire_int16(in);
		int16 min = wire_int16(in);
		int16 max = wire_int16(in);

		wire_skip_tags(in);
		for (int api = 0; api < KAFKA_APIS; api++)
		{
			if (kafka_apis[api].key != key)
				continue;
			connection->min_versions[api] = min;
			connection->max_versions[api] = max;
		}
	}
	(void) wire_take(in, in->is_flexible ? sizeof(int32) : 0); /* throttle time */
	connection->has_transactions_v2 = in->is_flexible && has_transactions_v2(in) &&
									  connection->max_versions[API_PRODUCE] >= 12 &&
									  connection->max_versions[API_END_TXN] >= 5;
	if (connection->sasl)
		begin_setup_call(connection, API_SASL_HANDSHAKE, encode_handshake);
	else
		become_ready(connection);
	return NULL;
}

static const char *
take_handshake(KafkaConnection *connection, WireIn *in)
{
	int16 code = wire_int16(in);

	if (code == KAFKA_UNSUPPORTED_SASL_MECHANISM)
		return psprintf("it does not offer this sasl.mechanism, but for example %s",
						wire_count(in) > 0 ? wire_text(in) : "none");
	if (code != 0)
		return psprintf("%s; see security.protocol", kafka_error_name(code));
	begin_setup_call(connection, API_SASL_AUTHENTICATE, encode_authenticate);
	return NULL;
}

static const char *
take_authenticate(KafkaConnection *connection, WireIn *in)
{
	int16 code = wire_int16(in);
	const char *error = wire_text(in);
	Span answer = wire_bytes(in);
	int64 session_ms = in->version >= 1 ? wire_int64(in) : 0;
	MemoryContext caller;

	if (code != 0 && connection->client->tokens)
		token_discard(connection->client->tokens);
	if (code != 0)
		return error ? error : kafka_error_name(code);

	caller = MemoryContextSwitchTo(connection->session_context);
	error = sasl_step(connection->sasl, answer, &connection->sasl_message);
	MemoryContextSwitchTo(caller);
	if (error)
		return error;
	if (connection->sasl_message.data)
		begin_setup_call(connection, API_SASL_AUTHENTICATE, encode_authenticate);
	else
		become_ready(connection);
	if (session_ms > 0)
		connection->session_end =
			monotonic_after(Min(session_ms, PG_INT32_MAX) * SESSION_PERCENT / 100);
	return NULL;
}

static void
take_setup_answer(KafkaConnection *connection)
{
	KafkaCall *call = connection->setup;
	const char *error = call->error;

	if (error == NULL)
		error = call->api == API_VERSIONS		? take_versions(connection, &call->answer) :
				call->api == API_SASL_HANDSHAKE ? take_handshake(connection, &call->answer) :
												  take_authenticate(connection, &call->answer);
	if (call->answer.is_malformed)
		fail(connection, CALL_FAILED, "its answer is malformed");
	else if (error)
		fail(connection, call->api == API_VERSIONS ? CALL_FAILED : CALL_DENIED, error);
}

/* The token comes first, so that no broker is kept waiting for its endpoint. */
static void
begin_session(KafkaConnection *connection, Waiter *waiter)
{
	KafkaClient *client = connection->client;
	const Token *token = NULL;
	LogStatus status = client->tokens ? token_poll(client->tokens, waiter, &token) : LOG_OK;
	MemoryContext caller;

	if (status == LOG_UNAVAILABLE)
		fail(connection, CALL_DENIED, psprintf("no token: %s", token_error(client->tokens)));
	if (status != LOG_OK)
		return;
	caller = MemoryContextSwitchTo(connection->session_context);
	connection->sasl = kafka_sasl_mechanism(client->gateway) ?
						   sasl_begin(client->gateway, token, &connection->sasl_message) :
						   NULL;
	MemoryContextSwitchTo(caller);
	connection->phase = PHASE_CONNECTING;
	connection->deadline =
		monotonic_after(kafka_option_int(client->gateway, "socket.connection.setup.timeout.ms"));
}

static void
connect_socket(KafkaConnection *connection, Waiter *waiter)
{
	KafkaClient *client = connection->client;
	Waiter own = {0};
	MemoryContext caller;
	bool is_connected;

	if (client->tls == NULL && kafka_uses_tls(client->gateway))
		client->tls = tls_context_create(client->gateway, &connection->socket.error);
	if (connection->socket.error)
		return;
	caller = MemoryContextSwitchTo(connection->session_context);
	is_connected = socket_connect(&connection->socket, client->gateway, connection->host,
								  connection->port, client->tls, &own);
	MemoryContextSwitchTo(caller);
	waiter_merge(waiter, &own);
	if (!is_connected)
		return;

	for (int api = 0; api < KAFKA_APIS; api++)
	{
		connection->min_versions[api] = 0;
		connection->max_versions[api] = api == API_VERSIONS ? PG_INT16_MAX : -1;
	}
	connection->phase = PHASE_SETUP;
	begin_setup_call(connection, API_VERSIONS, encode_versions);
}

/* A load balancer may drop a connection in silence, so one that was long idle is not trusted. */
static void
send_queued(KafkaConnection *connection)
{
	int idle_ms = kafka_option_int(connection->client->gateway, "connections.max.idle.ms");

	if (connection->renew_at != 0 && monotonic_now() >= connection->renew_at)
	{
		if (connection->sent == NIL)
			end_session(connection);
		return;
	}
	while (connection->queued != NIL)
	{
		encode_call(connection, linitial(connection->queued));
		connection->queued = list_delete_first(connection->queued);
		send_output(connection);
	}
	connection->renew_at = idle_ms > 0 ? monotonic_after(idle_ms) : PG_INT64_MAX;
	if (connection->session_end != 0)
		connection->renew_at = Min(connection->renew_at, connection->session_end);
}

static void
advance(KafkaConnection *connection, Waiter *waiter)
{
	/* Also shows that the broker has closed an idle connection, before anything is sent on it. */
	if (connection->phase >= PHASE_SETUP)
		receive_answers(connection);
	if (connection->phase == PHASE_SETUP && connection->setup->state != CALL_PENDING)
		take_setup_answer(connection);
	if (connection->phase == PHASE_READY && connection->socket.error && connection->sent == NIL &&
		connection->renew_at != 0)
		end_session(connection);
	if (connection->phase == PHASE_READY && connection->queued && !connection->socket.error)
		send_queued(connection);

	if (connection->phase == PHASE_CLOSED && connection->queued)
		begin_session(connection, waiter);
	if (connection->phase == PHASE_CONNECTING)
		connect_socket(connection, waiter);
	if (connection->phase >= PHASE_SETUP && !connection->socket.error)
	{
		send_output(connection);
		connection->socket.awaited |= WL_SOCKET_READABLE;
	}
}

void
connection_poll(KafkaConnection *connection, Waiter *waiter)
{
	if (connection->queued == NIL && connection->sent == NIL)
		return;
	advance(connection, waiter);

	if (connection->socket.error && connection->phase == PHASE_SETUP)
		fail(connection, CALL_FAILED,
			 psprintf("%s; see security.protocol", connection->socket.error));
	else if (connection->socket.error)
		fail(connection, CALL_FAILED, connection->socket.error);
	else if (connection->phase == PHASE_CLOSED ||
			 (connection->phase == PHASE_READY && connection->sent == NIL))
		connection->socket.awaited = 0;
	else if (monotonic_now() >= connection->deadline)
		fail(connection, CALL_FAILED, "no answer in time");
	else
	{
		socket_await(&connection->socket, waiter);
		waiter_wake_at(waiter, connection->deadline);
	}
}

bool
connection_is_ready(const KafkaConnection *connection)
{
	return connection->phase == PHASE_READY;
}

bool
connection_has_failed(const KafkaConnection *connection)
{
	return connection->has_failed;
}
