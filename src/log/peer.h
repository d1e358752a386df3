/*
 * peer.h
 *		Someone who answers messages: another PostgreSQL server, or this database.
 */
#ifndef CDC_PEER_H
#define CDC_PEER_H

#include "log/message.h"

typedef struct Peer Peer;

struct Peer
{
	/*
	 * Never waits: on LOG_PENDING it has added to the waiter, and is to be
	 * repeated with the same request. Any other status but LOG_OK sets "error",
	 * and the peer must be dropped. The reply is in the current memory context.
	 */
	LogStatus (*call)(Peer *peer, const Message *request, Waiter *waiter, Message **reply);

	char error[512]; /* never holds a secret */
};

/* A peer lives in the current memory context, and its connection ends with that. */
extern Peer *remote_peer_create(const Gateway *gateway);

/* Answers with the role's rights, each time in a transaction of its own. */
extern Peer *local_peer_create(Oid role);

/* Sets the error, and returns the status. */
extern LogStatus peer_fail(Peer *peer, LogStatus status, const char *format, ...)
	pg_attribute_printf(3, 4);

#endif
