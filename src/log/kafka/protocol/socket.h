/*
 * socket.h
 *		A socket to a broker, with or without TLS, that never blocks.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_SOCKET_H
#define CDC_LOG_KAFKA_PROTOCOL_SOCKET_H

#include "base/waiter.h"
#include "log/kafka/protocol/tls.h"
#include "log/resolver.h"

/* Start from a closed one. Its memory is in the context that is current while it connects. */
typedef struct KafkaSocket
{
	pgsocket descriptor;
	SSL *tls;
	Resolver *resolver;
	List *addresses; /* those that are yet to be tried */
	bool is_connected;
	int awaited;	   /* the events that the last calls lacked */
	const char *error; /* set by a call that has failed */
} KafkaSocket;

#define CLOSED_SOCKET ((KafkaSocket){.descriptor = PGINVALID_SOCKET})

/* Repeat it until it returns true or sets the error. "tls" is NULL for plain text. */
extern bool socket_connect(KafkaSocket *socket, const Gateway *gateway, const char *host, int port,
						   SSL_CTX *tls, Waiter *waiter);

/* How many bytes were moved. 0 if that would block, or if the error is set. */
extern int socket_send(KafkaSocket *socket, const char *data, int len);
extern int socket_receive(KafkaSocket *socket, char *data, int len);

/* Adds what the calls since the last time were blocked on. */
extern void socket_await(KafkaSocket *socket, Waiter *waiter);

/* Raises no error. */
extern void socket_close(KafkaSocket *socket);

#endif
