/*
 * peer.c
 *		This database as a peer.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/sql.h"
#include "log/local/serve.h"
#include "log/peer.h"

typedef struct LocalPeer
{
	Peer base;
	Oid role;
	const Message *request;
	Message *reply;
} LocalPeer;

LogStatus
peer_fail(Peer *peer, LogStatus status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(peer->error, sizeof(peer->error), format, args);
	va_end(args);
	return status;
}

static void
answer(void *arg)
{
	LocalPeer *local = arg;
	Oid user;
	int security_context;

	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(local->role, security_context | SECURITY_LOCAL_USERID_CHANGE);
	local->reply = serve(local->request, false);
	SetUserIdAndSecContext(user, security_context);
}

static LogStatus
local_call(Peer *peer, const Message *request, Waiter *waiter, Message **reply)
{
	LocalPeer *local = (LocalPeer *) peer;
	ErrorData *error;

	local->request = request;
	error = transaction_try(answer, local);
	if (error)
		return peer_fail(peer, status_of_sqlstate(error->sqlerrcode), "%s",
						 error_summary(error->message, error->hint));
	*reply = local->reply;
	return LOG_OK;
}

Peer *
local_peer_create(Oid role)
{
	LocalPeer *local = palloc0(sizeof(LocalPeer));

	local->base.call = local_call;
	local->role = role;
	return &local->base;
}
