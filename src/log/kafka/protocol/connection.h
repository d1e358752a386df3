/*
 * connection.h
 *		A connection to one broker.
 *
 * It connects when it has a call, and again after a failure or when its SASL session
 * nears its end. It never repeats a request that it has begun to send.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_CONNECTION_H
#define CDC_LOG_KAFKA_PROTOCOL_CONNECTION_H

#include "log/kafka/protocol/call.h"
#include "log/kafka/protocol/socket.h"
#include "log/token.h"

/* What the connections to one cluster share. */
typedef struct KafkaClient
{
	const Gateway *gateway;
	TokenSource *tokens; /* or NULL */
	SSL_CTX *tls;		 /* made when it is needed */
} KafkaClient;

typedef struct KafkaConnection KafkaConnection;

/* It lasts as long as the current memory context. */
extern KafkaConnection *connection_create(KafkaClient *client, const char *host, int port);

/*
 * The call and its answer are in the current memory context. Resetting that abandons
 * it. With a NULL connection it has failed already.
 */
extern KafkaCall *connection_call(KafkaConnection *connection, KafkaApi api, CallEncoder encode,
								  void *argument);

/* Sends and receives what it can without waiting. */
extern void connection_poll(KafkaConnection *connection, Waiter *waiter);

extern bool connection_is_ready(const KafkaConnection *connection);
extern bool connection_has_failed(const KafkaConnection *connection); /* in its last try */

#endif
