/*
 * socket.c
 *		A socket to a broker, with or without TLS, that never blocks.
 */
#include "postgres.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "storage/fd.h"
#include "storage/latch.h"

#include "log/gateway_options.h"
#include "log/kafka/protocol/socket.h"

/* The server lets others have a third of a process's descriptors. Waiting needs some of those. */
#define SPARE_DESCRIPTORS 16
#define max_sockets() (max_safe_fds / 3 - SPARE_DESCRIPTORS)

static int open_sockets;

static void
close_descriptor(KafkaSocket *socket)
{
	if (socket->descriptor == PGINVALID_SOCKET)
		return;
	closesocket(socket->descriptor);
	socket->descriptor = PGINVALID_SOCKET;
	ReleaseExternalFD();
	open_sockets--;
	waiter_skip_sleep();
}

void
socket_close(KafkaSocket *socket)
{
	SSL_free(socket->tls);
	close_descriptor(socket);
	*socket = CLOSED_SOCKET;
}

/* 0 leaves the system's default. */
static void
set_option(pgsocket descriptor, int level, int name, int value)
{
	if (value != 0)
		(void) setsockopt(descriptor, level, name, &value, sizeof(value));
}

static bool
open_descriptor(KafkaSocket *peer, const Gateway *gateway, int family)
{
	if (open_sockets >= max_sockets() || !AcquireExternalFD())
	{
		peer->error = psprintf("a process may have %d connections to Kafka; raise "
							   "max_files_per_process and the system's limit",
							   max_sockets());
		return false;
	}
	peer->descriptor = socket(family, SOCK_STREAM, 0);
	if (peer->descriptor == PGINVALID_SOCKET)
	{
		peer->error = pstrdup(strerror(errno));
		ReleaseExternalFD();
		return false;
	}
	open_sockets++;
	set_option(peer->descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(peer->descriptor, SOL_SOCKET, SO_KEEPALIVE,
			   kafka_option_bool(gateway, "socket.keepalive.enable"));
	set_option(peer->descriptor, SOL_SOCKET, SO_SNDBUF,
			   kafka_option_int(gateway, "socket.send.buffer.bytes"));
	set_option(peer->descriptor, SOL_SOCKET, SO_RCVBUF,
			   kafka_option_int(gateway, "socket.receive.buffer.bytes"));
	return true;
}

static void
try_address(KafkaSocket *socket, const Gateway *gateway, const char *number, int port)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
	const char *service = psprintf("%d", port);
	struct sockaddr_storage address;
	struct addrinfo *found;
	socklen_t size;
	int code;

	if (!kafka_option_is(gateway, "broker.address.family", "any"))
		hints.ai_family =
			kafka_option_is(gateway, "broker.address.family", "v4") ? AF_INET : AF_INET6;
	if ((code = getaddrinfo(number, service, &hints, &found)) != 0)
	{
		socket->error = gai_strerror(code);
		return;
	}
	size = found->ai_addrlen;
	memcpy(&address, found->ai_addr, size);
	freeaddrinfo(found);

	socket->error = NULL;
	if (open_descriptor(socket, gateway, address.ss_family) &&
		(!pg_set_noblock(socket->descriptor) ||
		 (connect(socket->descriptor, (struct sockaddr *) &address, size) < 0 &&
		  errno != EINPROGRESS && errno != EINTR)))
	{
		socket->error = pstrdup(strerror(errno));
		close_descriptor(socket);
	}
}

static void
check_connection(KafkaSocket *socket)
{
	struct pollfd ready = {.fd = socket->descriptor, .events = POLLOUT};
	socklen_t size = sizeof(int);
	int code = 0;

	if (poll(&ready, 1, 0) <= 0)
		socket->awaited |= WL_SOCKET_WRITEABLE;
	else if (getsockopt(socket->descriptor, SOL_SOCKET, SO_ERROR, &code, &size) == 0 && code == 0)
		socket->is_connected = true;
	else
	{
		socket->error = pstrdup(strerror(code ? code : errno));
		close_descriptor(socket);
	}
}

/* Tries the host's addresses in turn. The error is that of the last. */
static void
connect_tcp(KafkaSocket *socket, const Gateway *gateway, const char *host, int port, Waiter *waiter)
{
	if (socket->resolver == NULL)
		socket->resolver = resolver_start(host);
	if (socket->descriptor == PGINVALID_SOCKET)
	{
		const char *error;

		if (!resolver_poll(socket->resolver, waiter))
			return;
		socket->addresses = resolver_addresses(socket->resolver, &error);
		socket->error = psprintf("could not resolve the name: %s", error);
	}
	else
		check_connection(socket);

	while (socket->descriptor == PGINVALID_SOCKET && socket->addresses != NIL)
	{
		try_address(socket, gateway, linitial(socket->addresses), port);
		socket->addresses = list_delete_first(socket->addresses);
		if (socket->descriptor != PGINVALID_SOCKET)
			check_connection(socket);
	}
}

/* Takes what a call of OpenSSL has returned. */
static int
tls_result(KafkaSocket *socket, int result)
{
	int code = result > 0 ? SSL_ERROR_NONE : SSL_get_error(socket->tls, result);

	if (code == SSL_ERROR_WANT_READ)
		socket->awaited |= WL_SOCKET_READABLE;
	else if (code == SSL_ERROR_WANT_WRITE)
		socket->awaited |= WL_SOCKET_WRITEABLE;
	else if (code != SSL_ERROR_NONE)
		socket->error = psprintf("TLS: %s", tls_error(socket->tls));
	return Max(result, 0);
}

static void
clear_errors(void)
{
	ERR_clear_error();
	errno = 0;
}

bool
socket_connect(KafkaSocket *socket, const Gateway *gateway, const char *host, int port,
			   SSL_CTX *tls, Waiter *waiter)
{
	if (!socket->is_connected)
		connect_tcp(socket, gateway, host, port, waiter);
	if (!socket->is_connected || tls == NULL)
		return socket->is_connected;

	if (socket->tls == NULL)
		socket->tls = tls_session_create(tls, gateway, socket->descriptor, host);
	if (socket->tls == NULL)
	{
		socket->error = tls_error(NULL);
		return false;
	}
	clear_errors();
	return tls_result(socket, SSL_connect(socket->tls)) > 0;
}

static int
plain_result(KafkaSocket *socket, ssize_t result, int event)
{
	if (result == 0)
		socket->error = "the connection was closed";
	else if (result < 0 && (errno == EAGAIN || errno == EINTR))
		socket->awaited |= event;
	else if (result < 0)
		socket->error = pstrdup(strerror(errno));
	return (int) Max(result, 0);
}

int
socket_send(KafkaSocket *socket, const char *data, int len)
{
	if (socket->tls == NULL)
		return plain_result(socket, send(socket->descriptor, data, len, 0), WL_SOCKET_WRITEABLE);
	clear_errors();
	return tls_result(socket, SSL_write(socket->tls, data, len));
}

int
socket_receive(KafkaSocket *socket, char *data, int len)
{
	if (socket->tls == NULL)
		return plain_result(socket, recv(socket->descriptor, data, len, 0), WL_SOCKET_READABLE);
	clear_errors();
	return tls_result(socket, SSL_read(socket->tls, data, len));
}

void
socket_await(KafkaSocket *socket, Waiter *waiter)
{
	if (socket->descriptor != PGINVALID_SOCKET && socket->awaited != 0)
		waiter_add_socket(waiter, socket->descriptor, socket->awaited);
	socket->awaited = 0;
}
